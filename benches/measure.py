"""Timing, peak memory and tables, for all the benchmarks."""

import argparse
import multiprocessing
import platform
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import fastrpca
from fastrpca._core.runtime import get_available_threads

type Rows = Iterator[list[str]]

# A call is repeated for at least this long, and its minimum time is reported.
MIN_DURATION_SECONDS = 2.0


def measure_best_time[Result](
    call: Callable[[], Result], min_runs: int = 1
) -> tuple[float, Result]:
    best, total, run_count = np.inf, 0.0, 0
    while True:
        start = time.perf_counter()
        result = call()
        seconds = time.perf_counter() - start
        best, total, run_count = min(best, seconds), total + seconds, run_count + 1
        if total >= MIN_DURATION_SECONDS and run_count >= min_runs:
            return best, result
        del result


def _read_process_status(field: str) -> float:
    match = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * float(match[1]) if match else np.nan


def measure_peak_memory(call: Callable[[], object]) -> float:
    """Return the peak increase in resident bytes during ``call``. Linux only."""
    if platform.system() != "Linux":
        return np.nan
    Path("/proc/self/clear_refs").write_text("5")
    before = _read_process_status("VmRSS")
    call()
    return _read_process_status("VmHWM") - before


def run_in_new_process[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Isolate ``function`` from other solvers' heaps and spinning threads."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def get_thread_counts() -> list[int]:
    return sorted({1, get_available_threads()})


def describe_hardware() -> str:
    from threadpoolctl import threadpool_info

    cpu = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", cpu.read_text()) if cpu.exists() else None
    kernels = {pool.get("architecture") for pool in threadpool_info()} - {None}
    return (
        f"{name[1] if name else platform.processor()}, {get_available_threads()} cores, "
        f"{fastrpca.instruction_set()}, BLAS kernels {'/'.join(sorted(kernels))}"
    )


def format_duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1e3 * seconds:.3g} ms"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown, flushing each row as it is produced."""
    for cells in header, ["---"] * len(header):
        print("| " + " | ".join(cells) + " |")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


def build_parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--data", type=Path, help="the research data; see docs/benchmarks.md")
    arguments.add_argument("--figures", type=Path, help="the output directory for charts")
    return arguments
