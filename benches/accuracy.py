"""Recovery on every family beside the peers, the phase transition, and the paper's figure 1."""

import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import fastrpca
from fastrpca._utils.types import Array
from fastrpca.datasets import make_matrix

from . import peers
from .families import EXACT_FAMILIES, FLOAT64_ONLY_FAMILIES, NOISY_FAMILIES, Problem
from .measure import build_parser, print_table

# The peers stop earlier than fastrpca does, so they are held to this looser bound.
PEER_BOUND = 1e-4
PHASE_DIMENSION = 200
RANK_FRACTIONS = np.arange(0.025, 0.51, 0.025)
OUTLIER_FRACTIONS = np.arange(0.025, 0.61, 0.025)


def is_recovered(problem: Problem, dtype: type, bound: float) -> bool:
    result = fastrpca.decompose(problem.M.astype(dtype))
    return result.rank == problem.rank and problem.compute_error(result.low_rank) <= bound


def is_recovered_by_peer(solver: str, problem: Problem) -> bool:
    try:
        return (
            problem.compute_error(peers.SOLVERS[solver](problem.M, problem.rank, False))
            <= PEER_BOUND
        )
    except ArithmeticError, ValueError, RuntimeError:
        return False


def benchmark_exact_families(seeds: range, peer_draws: int) -> Iterator[list[str]]:
    for name, family in EXACT_FAMILIES.items():
        outcomes: list[list[bool]] = [[], [], [], []]
        for draw, seed in enumerate(seeds):
            problem = family(np.random.default_rng(seed))
            outcomes[0].append(is_recovered(problem, np.float64, problem.bound))
            if name not in FLOAT64_ONLY_FAMILIES:
                outcomes[1].append(is_recovered(problem, np.float32, 1e-4))
            # Neither peer accepts missing entries.
            if draw < peer_draws and not np.isnan(problem.M).any():
                outcomes[2].append(is_recovered_by_peer("rpca", problem))
                outcomes[3].append(is_recovered_by_peer("pyrpca", problem))
        yield [
            name,
            *(f"{np.mean(successes):.0%}" if successes else "not run" for successes in outcomes),
        ]


def benchmark_noisy_families(seeds: range, peer_draws: int) -> Iterator[list[str]]:
    for name, family in NOISY_FAMILIES.items():
        scores, peer_errors = [], []
        for draw, seed in enumerate(seeds):
            problem = family(np.random.default_rng(seed))
            result, oracle = fastrpca.decompose(problem.M), problem.compute_oracle_error()
            error = np.linalg.norm(result.low_rank - problem.L) / oracle
            noise = np.median(result.noise / problem.deviation)
            scores.append(
                [
                    result.rank == problem.rank,
                    error,
                    noise,
                    problem.compute_outlier_f1(result.outliers),
                ]
            )
            if draw < peer_draws:
                fits = (
                    peers.SOLVERS[peer](problem.M, problem.rank, True)
                    for peer in ("rpca", "pyrpca")
                )
                peer_errors.append([np.linalg.norm(L - problem.L) / oracle for L in fits])
        has_true_rank, errors, noises, f1s = np.transpose(scores)
        gaussian = [f"{noises.min():.2f} to {noises.max():.2f}", f"{f1s.min():.2f}"]
        yield [
            name,
            f"{has_true_rank.mean():.0%}",
            f"{np.median(errors):.2f}, {errors.max():.2f}",
            *(gaussian if name.startswith("Gaussian") else ["", ""]),
            *(f"{error:.2f}" for error in np.median(peer_errors, 0)),
        ]


def compute_phase_transition(seed: int) -> dict[str, Array]:
    """Return whether each method recovers L to 1e-4, in one draw per cell.

    A cell is skipped, and counts as a failure, if the eight cells up to two steps lower in rank and
    outliers all failed. Failing solves are slow.
    """
    recovered = {
        method: np.zeros((len(OUTLIER_FRACTIONS), len(RANK_FRACTIONS)), bool)
        for method in ("adaptive", "pcp")
    }
    for (row, outlier_fraction), (column, rank) in itertools.product(
        enumerate(OUTLIER_FRACTIONS), enumerate(RANK_FRACTIONS)
    ):
        random = np.random.default_rng([seed, row, column])
        M, L, _ = make_matrix(
            PHASE_DIMENSION,
            PHASE_DIMENSION,
            round(rank * PHASE_DIMENSION),
            outlier_fraction,
            seed=random,
        )
        for method, cells in recovered.items():
            if row < 2 or column < 2 or cells[row - 2 : row + 1, column - 2 : column + 1].any():
                estimate = fastrpca.decompose(M, method=method).low_rank
                cells[row, column] = np.linalg.norm(estimate - L) <= PEER_BOUND * np.linalg.norm(L)
    return recovered


def draw_phase_transition(recovered: dict[str, Array], path: Path) -> None:
    from matplotlib import colors, patches, pyplot

    regions = {
        "neither, or not run": "#f2f2f2",
        "the default only": "#2b7bba",
        "convex PCP only": "#d1495b",
        "both": "#a8cbe6",
    }
    figure, axes = pyplot.subplots(figsize=(6, 4.2), layout="constrained")
    cells = recovered["adaptive"] + 2 * recovered["pcp"]
    axes.pcolormesh(
        RANK_FRACTIONS,
        OUTLIER_FRACTIONS,
        cells,
        cmap=colors.ListedColormap(list(regions.values())),
        vmin=0,
        vmax=3,
    )
    axes.legend(
        handles=[patches.Patch(color=colour, label=name) for name, colour in regions.items()]
    )
    axes.set(
        xlabel="rank / dimension",
        ylabel="outlier fraction",
        title=f"Exact recovery, {PHASE_DIMENSION} x {PHASE_DIMENSION}",
    )
    figure.savefig(path, dpi=100)


def draw_figure_one(path: Path) -> None:
    """Figure 1 of Xu et al., on the 0 to 255 scale that their algorithm assumes."""
    from matplotlib import pyplot

    M = 255 * make_matrix(10_000, 20, rank=3, outliers=0.05).M
    figure, panels = pyplot.subplots(1, 2, figsize=(8, 3.2), layout="constrained", sharey=True)
    for axes, method in zip(panels, ("xu2021", "adaptive"), strict=True):
        history = fastrpca.decompose(M, method=method).history
        for field in "E_L", "E_S", "E_M":
            norms = np.where(history[field] > 0, history[field], np.nan)
            axes.semilogy(np.arange(len(norms)) + 1, norms, label=f"${field}$")
        axes.set(title=f'method="{method}"', xlabel="iteration")
    panels[0].legend()
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--peer-draws", type=int, default=10)
    parser.add_argument("--seed", type=int, default=50_000, help="the first seed")
    arguments = parser.parse_args()
    seeds = range(arguments.seed, arguments.seed + arguments.draws)
    warnings.simplefilter("ignore")
    threadpool_limits(1)
    print(peers.describe_versions(), end="\n\n")
    print_table(
        ["Family", "float64", "float32", "rpca", "pyrpca"],
        benchmark_exact_families(seeds, arguments.peer_draws),
    )
    header = [
        "Noise",
        "True rank",
        "Error: median, worst",
        "`noise` / true noise",
        "Worst F1",
        "rpca",
        "pyrpca",
    ]
    print_table(header, benchmark_noisy_families(seeds, arguments.peer_draws))
    recovered = compute_phase_transition(arguments.seed)
    adaptive, convex = recovered.values()
    both = (adaptive & convex).sum()
    print(f"Cells recovered: the default {adaptive.sum()}, convex PCP {convex.sum()}, both {both}")
    if arguments.figures:
        draw_phase_transition(recovered, arguments.figures / "phase-transition.png")
        draw_figure_one(arguments.figures / "convergence.png")


if __name__ == "__main__":
    main()
