"""How fastrpca's time and memory depend on type, layout, threads, size and method."""

import subprocess
import sys
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import fastrpca
from fastrpca._utils.types import Array
from fastrpca.datasets import make_clip, make_matrix

from .measure import (
    Rows,
    build_parser,
    describe_hardware,
    format_duration,
    get_thread_counts,
    measure_best_time,
    measure_peak_memory,
    print_table,
    run_in_new_process,
)

TALL = (20_000, 500, 5, 0.1)
SQUARE = (2000, 2000, 20, 0.1)


def time_solve(M: Array, **options: Any) -> float:
    return measure_best_time(lambda: tuple(fastrpca.decompose(M, **options)), min_runs=3)[0]


def make_video_matrix() -> Array:
    return make_clip(300, 240, 352, colour=False).frames.reshape(300, -1)


def benchmark_dtypes() -> Rows:
    for name, M in ("tall", make_matrix(*TALL).M), ("video", make_video_matrix()):
        double, single = (time_solve(M.astype(dtype)) for dtype in (np.float64, np.float32))
        yield [f"float64 / float32, {name}", f"{double / single:.2f}"]
    yield ["float32 / uint8, video", f"{single / time_solve(M):.2f}"]


def benchmark_layouts() -> Rows:
    tall, incomplete = make_matrix(*TALL).M, make_matrix(*TALL, missing=0.2).M
    variants = {
        "tall C": tall,
        "tall F": np.asfortranarray(tall),
        "wide C": np.ascontiguousarray(tall.T),
        "wide F": tall.T,
        "20% NaN": incomplete,
    }
    times = {name: time_solve(M) for name, M in variants.items()}
    times["20% masked"] = time_solve(tall, observed=~np.isnan(incomplete))
    yield [
        f"Slowest / fastest solve among {', '.join(times)}",
        f"{max(times.values()) / min(times.values()):.2f}",
    ]


def benchmark_threads() -> Rows:
    count = get_thread_counts()[-1]
    for name, M in (
        ("tall", make_matrix(*TALL).M),
        ("square", make_matrix(*SQUARE).M),
        ("video", make_video_matrix()),
    ):
        speedup = time_solve(M, threads=1) / time_solve(M, threads=count)
        serial = (count / speedup - 1) / max(count - 1, 1)
        yield [f"1 thread / {count}, {name}", f"{speedup:.2f} (serial fraction {serial:.0%})"]


def _measure_time_and_memory(rows: int, columns: int) -> tuple[float, float]:
    """Return the time, and the peak memory beyond M, S and the factors as a fraction of M."""
    M = make_matrix(rows, columns, TALL[2]).M
    fastrpca.decompose(M[:2000])
    # The scores, the offset's one, and two factors of the noise.
    factor_bytes = 8 * (TALL[2] + 3) * (rows + columns)
    overhead = measure_peak_memory(lambda: fastrpca.decompose(M)) - M.nbytes - factor_bytes
    return time_solve(M), overhead / M.nbytes


def benchmark_sizes() -> Rows:
    for rows, columns in (20_000, 500), (200_000, 500), (300_000, 30), (3_000_000, 30):
        seconds, overhead = run_in_new_process(_measure_time_and_memory, rows, columns)
        yield [
            f"{rows:,} x {columns}: time, memory beyond M, S and the factors",
            f"{format_duration(seconds)}, {overhead:.1%} of M",
        ]


def benchmark_rank_estimate() -> Rows:
    M = make_matrix(*TALL).M
    seconds = measure_best_time(lambda: fastrpca.estimate_rank(M))[0]
    yield ["`estimate_rank` / `decompose`, tall", f"{seconds / time_solve(M):.2f}"]


def benchmark_reference() -> Rows:
    M = make_matrix(8000, 400, 5, 0.05).M
    for method, data in ("pssv", M), ("wnnm", M), ("xu2021", 255 * M):
        reference_seconds = measure_best_time(
            lambda method=method, data=data: fastrpca.reference.decompose(data, method=method)
        )[0]
        yield [
            f'Reference / core, `"{method}"`, 8,000 x 400',
            f"{reference_seconds / time_solve(data, method=method):.0f}",
        ]


def benchmark_import() -> Rows:
    code = "import numpy; from time import time; t = time(); import fastrpca; print(time() - t)"
    times = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(9)]
    yield ["`import fastrpca` after NumPy", format_duration(float(np.median(times)))]


def main() -> None:
    build_parser(__doc__).parse_args()
    print(describe_hardware(), end="\n\n")

    def run_benchmarks() -> Rows:
        # NumPy's BLAS threads spin after a call, so they run only where they are being measured.
        with threadpool_limits(1):
            for benchmark in (
                benchmark_dtypes,
                benchmark_layouts,
                benchmark_threads,
                benchmark_sizes,
                benchmark_rank_estimate,
                benchmark_import,
            ):
                yield from benchmark()
        yield from benchmark_reference()

    print_table(["Measure", "Result"], run_benchmarks())


if __name__ == "__main__":
    main()
