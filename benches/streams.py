"""`RobustPCA.partial_fit` beside the batch solve and hyperspy's ORPCA."""

import contextlib
import io
import time
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from itertools import product
from typing import Any

import numpy as np
from hyperspy.learn._rpca import ORPCA
from threadpoolctl import threadpool_limits

from fastrpca import RobustPCA
from fastrpca._utils.types import Array
from fastrpca.datasets import make_matrix

from .measure import (
    build_parser,
    describe_hardware,
    format_duration,
    get_thread_counts,
    measure_best_time,
    print_table,
)

# Rows, columns and rank.
STREAMS = (20_000, 100, 5), (10_000, 1000, 10)
OUTLIERS, NOISE = 0.1, 0.05
HALF_LIVES = None, 1000, 100, 30
# ORPCA gets the most accurate of these for each stream. They include the best of a wider search
# over its four methods, lambda1 from 0.001 and lambda2 from 0.1 to 4.
STATIONARY_SETTINGS = [
    {"method": "CF", "lambda1": lambda1, "lambda2": lambda2}
    for lambda1, lambda2 in product((1, 10), (0.5, 1, 2))
]
# Only its gradient methods forget.
DRIFT_SETTINGS = [
    {"method": "SGD", "lambda1": 1e-6, "lambda2": lambda2, "subspace_learning_rate": rate}
    for lambda2, rate in product((0.25, 0.5), (100, 300, 1000))
]


def compute_subspace_error(components: Array, ground_truth: Array) -> float:
    """The root mean square of the sines of the principal angles, over the leading components."""
    estimated, expected = (
        np.linalg.qr(rows[: len(ground_truth)].T)[0] for rows in (components, ground_truth)
    )
    return float(
        np.linalg.norm(expected - estimated @ (estimated.T @ expected)) / np.sqrt(len(ground_truth))
    )


def compute_row_basis(low_rank: Array, rank: int) -> Array:
    return np.linalg.svd(low_rank[: 10 * rank], full_matrices=False)[2][:rank]


def run_partial_fit(X: Array, batch: int, half_life: float | None = None) -> Array:
    """Fit without the rank, and return the components."""
    model = RobustPCA(half_life=half_life)
    for start in range(0, len(X), batch):
        model.partial_fit(X[start : start + batch])
    return model.components_


def run_orpca(X: Array, rank: int, batch: int, settings: dict[str, Any]) -> Array:
    """Fit with the true rank. ORPCA receives the whole stream and batches it itself."""
    model = ORPCA(rank, training_samples=2 * rank, **settings)
    with contextlib.redirect_stderr(io.StringIO()):
        return model.partial_fit(X, batch_size=batch if batch > 1 else None).components_


def benchmark_tuned_orpca(
    X: Array, ground_truth: Array, batch: int, grid: list[dict[str, Any]]
) -> list[Any]:
    """Return the label, error and time of the most accurate settings in ``grid``."""
    run = partial(run_orpca, X, len(ground_truth), batch)
    with threadpool_limits(1):
        errors = [compute_subspace_error(run(settings), ground_truth) for settings in grid]
    best, times = grid[int(np.nanargmin(errors))], []
    for threads in get_thread_counts():
        with threadpool_limits(threads):
            times.append(measure_best_time(partial(run, best))[0])
    return [f"ORPCA, batches of {batch}, {best}", np.nanmin(errors), min(times)]


def benchmark_call(name: str, call: partial[Array], ground_truth: Array) -> list[Any]:
    seconds, components = measure_best_time(call)
    return [
        f"{name}: rank {len(components)}",
        compute_subspace_error(components, ground_truth),
        seconds,
    ]


def benchmark_stationary(rows: int, columns: int, rank: int) -> Iterator[list[Any]]:
    X, low_rank, _ = make_matrix(rows, columns, rank, OUTLIERS, noise=NOISE, seed=7)
    ground_truth = compute_row_basis(low_rank, rank)
    time.sleep(1)  # NumPy's BLAS threads stop spinning.
    yield benchmark_call("fit", partial(lambda: RobustPCA().fit(X).components_), ground_truth)
    for batch in 100, 1:
        yield benchmark_call(
            f"partial_fit, batches of {batch}", partial(run_partial_fit, X, batch), ground_truth
        )
    for batch in 1, 10:
        yield benchmark_tuned_orpca(X, ground_truth, batch, STATIONARY_SETTINGS)


def benchmark_drift(rows: int, columns: int, rank: int) -> Iterator[list[Any]]:
    """The subspace rotates uniformly into an independent one, which is the ground truth."""
    X, first, _ = make_matrix(rows, columns, rank, OUTLIERS, noise=NOISE, seed=7)
    ground_truth = np.random.default_rng(8).standard_normal((rank, columns))
    last = first @ compute_row_basis(first, rank).T @ ground_truth / np.sqrt(columns)
    angles = np.linspace(0, np.pi / 2, rows)[:, None]
    X += (np.cos(angles) - 1) * first + np.sin(angles) * last
    time.sleep(1)
    for half_life in HALF_LIVES:
        yield benchmark_call(
            f"partial_fit, {half_life=}", partial(run_partial_fit, X, 100, half_life), ground_truth
        )
    yield benchmark_tuned_orpca(X, ground_truth, 1, DRIFT_SETTINGS)


def main() -> None:
    parser = build_parser(__doc__)
    cases = {f"stationary{size[1]}": (benchmark_stationary, size) for size in STREAMS} | {
        "drift": (benchmark_drift, STREAMS[0])
    }
    parser.add_argument("--only", choices=cases, help="run one stream")
    only = parser.parse_args().only
    print(f"{describe_hardware()}, hyperspy {version('hyperspy')}\n")
    for name in [only] if only else cases:
        case, (rows, columns, rank) = cases[name]
        header = [f"{name}: {rows:,} x {columns:,}, rank {rank}", "Subspace error", "Time"]
        results = case(rows, columns, rank)
        print_table(header, ([n, f"{e:.2g}", format_duration(t)] for n, e, t in results))


if __name__ == "__main__":
    main()
