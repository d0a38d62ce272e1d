"""fastrpca beside its peers: time, accuracy and peak memory, all in one run."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from fastrpca import decompose
from fastrpca._utils.types import Array
from fastrpca.datasets import make_matrix

from . import data, peers
from .measure import (
    build_parser,
    describe_hardware,
    format_duration,
    get_thread_counts,
    measure_best_time,
    measure_peak_memory,
    print_table,
    run_in_new_process,
)

# Rows, columns, rank and outlier fraction.
STANDARD_CASES = {
    "small": (200, 100, 5, 0.05),
    "skinny": (10_000, 20, 3, 0.05),
    "square": (1000, 1000, 20, 0.1),
    "tall": (20_000, 500, 5, 0.1),
}
FURTHER_CASES = {
    "tiny": (50, 20, 2, 0.05),
    "wide": (300, 7000, 8, 0.15),
    "table": (150_000, 45, 4, 0.03),
    "medium": (1700, 600, 12, 0.2),
}
LARGE_CASES = {
    "large": (4000, 4000, 5, 0.1),
    "long": (1_000_000, 12, 2, 0.03),
}
NOISY_CASES = {
    "noisy-10": (5000, 500, 10, 0.05),
    "noisy-50": (2000, 1000, 50, 0.05),
}
NOISE = 0.1
VIDEO = "HallAndMonitor"
# The geometric mean is over these.
HEADLINE_CASES = [*STANDARD_CASES, "video", *FURTHER_CASES]
SOLVER_NAMES = ("fastrpca", "AccAltProj", "IRCUR", "Writing L and S")


class Case(NamedTuple):
    M: Array
    ground_truth: Array
    rank: int
    is_noisy: bool
    is_video: bool = False

    def format_score(self, L: Array) -> str:
        if self.is_video:
            return f"AGE {np.abs(np.rint(L.clip(0, 255)) - self.ground_truth).mean():.2f}"
        return f"{np.linalg.norm(L - self.ground_truth) / np.linalg.norm(self.ground_truth):.0e}"


class Run(NamedTuple):
    seconds: float
    score: str
    memory: float

    def __str__(self) -> str:
        return f"{format_duration(self.seconds)}, {self.score}, {self.memory / 1e6:.0f} MB"


def load_case(name: str, directory: Path | None) -> Case:
    if name == "video" and directory:
        frames = data.convert_to_grey(data.read_sbi_frames(directory, VIDEO))
        ground_truth = data.convert_to_grey(
            data.read_rgb_image(directory / "sbi" / VIDEO / "background.png")
        )
        return Case(
            frames.reshape(len(frames), -1).T.astype(float),
            ground_truth.reshape(-1, 1),
            1,
            True,
            True,
        )
    size = (STANDARD_CASES | FURTHER_CASES | LARGE_CASES | NOISY_CASES)[name]
    problem = make_matrix(*size, noise=NOISE * (name in NOISY_CASES), seed=7)
    return Case(problem.M, problem.low_rank, size[2], name in NOISY_CASES)


def prepare_call(solver: str, case: Case, threads: int) -> Callable[[], Array]:
    """Return a call that builds L and S, and returns L."""
    M, rank = case.M, case.rank
    match solver:
        case "fastrpca":
            return partial(peers.solve_fastrpca, M, rank, case.is_noisy, threads=threads)
        case "AccAltProj":
            return partial(peers.solve_accaltproj, M, rank, case.is_noisy)
        case "IRCUR":
            max_entry = float(np.abs(case.ground_truth).max())
            return lambda: peers.solve_ircur(M, rank, max_entry)[0]
        case _:
            left, right = np.ones((len(M), rank)), np.ones((rank, M.shape[1]))
            return lambda: peers.build_outputs(M, left, right)[0]


def _benchmark_solver(solver: str, name: str, directory: Path | None) -> Run:
    """Return the run at the faster thread count."""
    prepare_call(solver, load_case("small", None), 1)()
    case, runs = load_case(name, directory), []
    for threads in get_thread_counts():
        call = prepare_call(solver, case, threads)
        with threadpool_limits(1 if solver == "fastrpca" else threads):
            # The first call also incurs page faults on fresh memory.
            memory = runs[0].memory if runs else measure_peak_memory(call)
            seconds, L = measure_best_time(call)
        runs.append(Run(seconds, case.format_score(L), memory))
    return min(runs)


def _time_tables(solver: str, directory: Path) -> float:
    """Return the total time to impute the real tables, with a tenth of their entries hidden."""
    from .real_tables import IMPUTERS, corrupt_table, estimate_scales

    warnings.simplefilter("ignore")
    impute = IMPUTERS["iterative"] if solver != "fastrpca" else lambda M: tuple(decompose(M))
    total = 0.0
    for path in sorted((directory / "tables").glob("*.npz")):
        M = corrupt_table(np.load(path)["M"].astype(float), "Scattered", np.random.default_rng(0))[
            0
        ]
        standardized = (M - np.nanmedian(M, 0)) / estimate_scales(M)
        # The imputer's regressions are too small to gain from a second BLAS thread.
        with threadpool_limits(1):
            start = time.perf_counter()
            impute(standardized)
            total += time.perf_counter() - start
    return total


def print_table_times(directory: Path) -> None:
    own, peer = (run_in_new_process(_time_tables, name, directory) for name in ("fastrpca", "peer"))
    times = f"{format_duration(own)}, and IterativeImputer {format_duration(peer)}"
    print(f"The real tables take {times}: a ratio of {peer / own:.1f}")


def draw_speedups(ratios: dict[str, dict[str, float]], path: Path) -> None:
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(10, 3.2), layout="constrained")
    for offset, peer in (-0.2, "AccAltProj"), (0.2, "IRCUR"):
        heights = [ratio[peer] for ratio in ratios.values()]
        bars = axes.bar(
            np.arange(len(ratios)) + offset, heights, 0.4, label=f"{peer}, told the rank"
        )
        axes.bar_label(bars, fmt="%.1f", fontsize=8)
    axes.axhline(1, color="black", linewidth=0.5)
    axes.set(yscale="log", ylim=(0.3, 300), ylabel="times as fast as the peer")
    axes.set_xticks(range(len(ratios)), list(ratios))
    axes.legend(loc="upper left")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("cases", nargs="*", help='the default is all, and "tables" with --data')
    arguments = parser.parse_args()
    names = arguments.cases or [
        name
        for name in [*HEADLINE_CASES, *LARGE_CASES, *NOISY_CASES, "tables"]
        if arguments.data or name not in {"video", "tables"}
    ]
    print(f"{describe_hardware()}\n{peers.describe_versions()}\n")
    ratios: dict[str, dict[str, float]] = {}

    def benchmark_case(name: str) -> list[object]:
        own, accaltproj, ircur, writing = (
            run_in_new_process(_benchmark_solver, solver, name, arguments.data)
            for solver in SOLVER_NAMES
        )
        ratios[name] = {
            "AccAltProj": accaltproj.seconds / own.seconds,
            "IRCUR": ircur.seconds / own.seconds,
        }
        cells = (
            f"{ratio:.1f}" for ratio in (*ratios[name].values(), own.seconds / writing.seconds)
        )
        return [name, own, accaltproj, ircur, format_duration(writing.seconds), *cells]

    header = ["Case", *SOLVER_NAMES, "AccAltProj / ours", "IRCUR / ours", "Ours / writing"]
    print_table(header, (benchmark_case(name) for name in names if name != "tables"))
    if headline_names := [name for name in HEADLINE_CASES if name in ratios]:
        for peer in "AccAltProj", "IRCUR":
            mean = geometric_mean(ratios[name][peer] for name in headline_names)
            print(f"Against {peer}, the geometric mean of {', '.join(headline_names)}: {mean:.1f}")
    if "tables" in names:
        print_table_times(arguments.data)
    if arguments.figures:
        draw_speedups(ratios, arguments.figures / "speed.png")


if __name__ == "__main__":
    main()
