"""The drop-in adapters beside their originals, and the estimator's cost."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyrpca
import skpcp
from tensorly import decomposition as tensorly
from threadpoolctl import threadpool_limits

import fastrpca
from fastrpca import RobustPCA, compat
from fastrpca._utils.types import Array
from fastrpca.datasets import make_matrix

from . import speed
from .measure import (
    Rows,
    build_parser,
    describe_hardware,
    format_duration,
    get_thread_counts,
    measure_best_time,
    print_table,
)


def _solve_ialm(package: object, M: Array) -> Array:
    return package.rpca_pcp_ialm(M, max(M.shape) ** -0.5, verbose=False)[0]


def _solve_certified(_: object, M: Array) -> Array:
    """The row before this one has timed the original."""
    return fastrpca.decompose(M, method="pcp").low_rank


def _solve_estimator(package: object, M: Array) -> Array:
    return package.PCP().fit(M).low_rank_


def _time_best_thread_count(call: Callable[[], Array]) -> tuple[float, Array]:
    """Return the time and result at the faster BLAS thread count."""
    runs = []
    for threads in get_thread_counts():
        with threadpool_limits(threads):
            runs.append(measure_best_time(call))
    return min(runs, key=lambda run: run[0])


def benchmark_adapters(data_directory: Path | None, skips_skpcp: bool) -> Rows:
    for name in "small", "square", "tall", *(["video"] if data_directory else []):
        M, original_runs = speed.load_case(name, data_directory).M, {}
        for label, solve, original in (
            ("rpca_pcp_ialm", _solve_ialm, pyrpca),
            ('"pcp"', _solve_certified, pyrpca),
            ("PCP", _solve_estimator, skpcp),
        ):
            if skips_skpcp and original is skpcp and name != "small":
                continue
            with threadpool_limits(1):
                adapter_run = measure_best_time(partial(solve, compat, M))
            if original not in original_runs:
                original_runs[original] = _time_best_thread_count(partial(solve, original, M))
            original_run = original_runs[original]
            objectives = [
                np.linalg.norm(L, "nuc") + np.abs(M - L).sum() / np.sqrt(max(M.shape))
                for _, L in (adapter_run, original_run)
            ]
            yield [
                f"`{label}`, {name}",
                *(format_duration(seconds) for seconds, _ in (adapter_run, original_run)),
                f"{original_run[0] / adapter_run[0]:.1f}",
                f"{objectives[0] / objectives[1] - 1:+.0e}",
            ]


def benchmark_tensorly() -> Rows:
    rng = np.random.default_rng(0)
    X = np.einsum("ir,jr,kr->ijk", *rng.normal(size=(3, 100, 5)))
    X += 10 * (rng.random(X.shape) < 0.05)
    for noise in 0, 0.1:
        noisy = X + noise * rng.normal(size=X.shape)
        adapter_call, original_call = (
            partial(package.robust_pca, noisy, reg_E=0.03, n_iter_max=500, verbose=0)
            for package in (compat, tensorly)
        )
        seconds, (D, _) = measure_best_time(adapter_call)
        original_seconds, (expected, _) = _time_best_thread_count(original_call)
        yield [
            f"100 x 100 x 100, noise {noise}",
            *map(format_duration, (seconds, original_seconds)),
            f"{original_seconds / seconds:.1f}",
            f"{np.linalg.norm(D - expected) / np.linalg.norm(expected):.0e}",
        ]


def benchmark_wrappers() -> Rows:
    for shape in (200, 20), (100_000, 100):
        X = make_matrix(*shape, rank=3, outliers=0.05, noise=0.01).M
        frame, model = pd.DataFrame(X), RobustPCA().fit(X)
        calls = (
            partial(fastrpca.decompose, X),
            partial(fastrpca.decompose, frame),
            partial(RobustPCA().fit, X),
            partial(model.transform, X),
            partial(model.score_samples, X),
        )
        with threadpool_limits(1):
            times = [format_duration(measure_best_time(call, 5)[0]) for call in calls]
        yield [f"{shape[0]:,} x {shape[1]}", *times]


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--quick", action="store_true", help="run skpcp on the small case only")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print(describe_hardware(), end="\n\n")
    calls = ["`decompose`", "on a DataFrame", "`fit`", "`transform`", "`score_samples`"]
    print_table(["Shape", *calls], benchmark_wrappers())
    header = ["Call", "Ours", "Original", "Speed-up", "Objective, ours / original - 1"]
    print_table(header, benchmark_adapters(arguments.data, arguments.quick))
    header = ["`robust_pca`", "Ours", "tensorly", "Speed-up", "Relative difference of D"]
    print_table(header, benchmark_tensorly())


if __name__ == "__main__":
    main()
