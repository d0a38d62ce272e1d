"""Matrices on disk and in Dask, beside the same matrix in memory. Needs 20 GB in TMPDIR."""

import resource
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import fastrpca
from fastrpca._core.options import build_solver_options
from fastrpca._core.solver import solve_with_progress
from fastrpca._utils.inputs import to_input_matrix
from fastrpca._utils.progress import ProgressReporter

from .measure import (
    build_parser,
    describe_hardware,
    format_duration,
    measure_best_time,
    print_table,
    run_in_new_process,
)

COLUMNS, RANK, OUTLIERS = 375, 5, 0.05
BLOCK_ROWS = 20_000
MEMORY_LIMIT_BYTES = 10**9
# The error is measured on a sample of rows with this stride.
ERROR_ROW_STRIDE = 1009


def make_factors(rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return rng.standard_normal((rows, RANK), np.float32), rng.normal(size=(RANK, COLUMNS))


def make_file(path: Path, size: float, dtype: str) -> None:
    rows = int(size / COLUMNS / np.dtype(dtype).itemsize)
    (left, right), rng = make_factors(rows), np.random.default_rng(1)
    M = np.lib.format.open_memmap(path, "w+", dtype, (rows, COLUMNS))
    for start in range(0, rows, BLOCK_ROWS):
        block = left[start : start + BLOCK_ROWS] @ right
        indices = rng.integers(block.size, size=int(OUTLIERS * block.size))
        block.ravel()[indices] += rng.uniform(-10, 10, len(indices))
        M[start : start + BLOCK_ROWS] = block
    M.flush()


def format_error(result: fastrpca.Decomposition) -> str:
    left, right = make_factors(result.shape[0])
    ground_truth, estimate = (
        left[::ERROR_ROW_STRIDE] @ right,
        np.asarray(result.low_rank[::ERROR_ROW_STRIDE]),
    )
    return f"{np.linalg.norm(estimate - ground_truth) / np.linalg.norm(ground_truth):.1e}"


def open_matrix(path: Path, kind: str) -> Any:
    if kind == "HDF5":
        import h5py

        return h5py.File(path.with_suffix(".h5"))["M"]
    if kind == "Zarr":
        import zarr

        return zarr.open_array(path.with_suffix(".zarr"), mode="r")
    return np.load(path, None if kind == "memory" else "r")


def convert_to_stores(path: Path) -> None:
    """Write uncompressed HDF5 and Zarr copies. Random numbers do not compress."""
    import h5py
    import zarr

    M = np.load(path, "r")
    with h5py.File(path.with_suffix(".h5"), "w") as file:
        file["M"] = M
    chunks = (BLOCK_ROWS // 4, COLUMNS)
    zarr.create_array(path.with_suffix(".zarr"), data=M, chunks=chunks, compressors=None)


def compute_factors(M: np.ndarray) -> object:
    """Solve in memory without building S, as for a file."""
    reporter = ProgressReporter(False, None)
    return solve_with_progress(to_input_matrix(M), build_solver_options(), reporter)


def time_solve(path: Path, kind: str) -> tuple[float, int, str]:
    M = open_matrix(path, kind)
    if kind != "memory":
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    # The file is cached by the second run.
    solve = compute_factors if kind == "memory" else fastrpca.decompose
    seconds, _ = measure_best_time(lambda: solve(M), min_runs=2)
    result = fastrpca.decompose(M)
    return seconds, result.rank, format_error(result)


def benchmark_disk(path: Path) -> Iterator[list[object]]:
    baseline = None
    for kind in "memory", "np.memmap", "HDF5", "Zarr":
        seconds, rank, error = run_in_new_process(time_solve, path, kind)
        baseline = baseline or seconds
        yield [kind, format_duration(seconds), f"{seconds / baseline:.2f}", rank, error]


def read_block(path: Path, start: int) -> np.ndarray:
    return np.array(np.load(path, "r")[start : start + 2 * BLOCK_ROWS])


def time_dask_solve(path: Path) -> tuple[float, int, str]:
    """Time a solve of a persisted array, for parity with the in-memory solve."""
    import dask
    import dask.array as da
    from distributed import futures_of, wait

    shape, step = np.load(path, "r").shape, 2 * BLOCK_ROWS
    blocks = [
        da.from_delayed(
            dask.delayed(read_block)(path, start), (min(step, shape[0] - start), COLUMNS), "f8"
        )
        for start in range(0, shape[0], step)
    ]
    M = da.concatenate(blocks).persist()
    if futures_of(M):
        wait(M)
    seconds, result = measure_best_time(lambda: fastrpca.decompose(M), min_runs=2)
    return seconds, result.rank, format_error(result)


def benchmark_dask(path: Path) -> Iterator[list[object]]:
    from distributed import Client, LocalCluster

    baseline, *cells = run_in_new_process(time_solve, path, "memory")
    yield ["memory", format_duration(baseline), "1.00", *cells]
    seconds, *cells = run_in_new_process(time_dask_solve, path)
    yield ["Dask, local threads", format_duration(seconds), f"{seconds / baseline:.2f}", *cells]
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster):
        seconds, *cells = time_dask_solve(path)
    yield ["Dask, two processes", format_duration(seconds), f"{seconds / baseline:.2f}", *cells]


def main() -> None:
    arguments = build_parser(__doc__)
    arguments.add_argument("--only", choices=["disk", "dask"])
    only = arguments.parse_args().only
    print(describe_hardware(), end="\n\n")
    header = ["Source", "Time", "Against memory", "Rank", "Error"]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "M.npy")
        if only != "dask":
            make_file(path, 4e9, "f4")
            convert_to_stores(path)
            print_table(header, benchmark_disk(path))
        if only != "disk":
            make_file(path, 2e9, "f8")
            print_table(header, benchmark_dask(path))


if __name__ == "__main__":
    main()
