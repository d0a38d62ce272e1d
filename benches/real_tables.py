"""Imputation, repair and invariance on real tables, beside ordinary baselines.

A real table has no true L, so entries are hidden or corrupted and must be predicted from the rest.
"""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.metrics import average_precision_score
from threadpoolctl import threadpool_limits

import fastrpca
from fastrpca._utils.types import Array, Mask

from .measure import build_parser, print_table

HIDDEN_FRACTION = 0.1
MAX_RUN_LENGTH = 24
SPIKE_FRACTION = 0.03
SPIKE_SCALES = (5, 15)
# In column scales. A ratio of errors below this is of no practical interest.
MIN_ERROR = 0.01
# The imputers are not robust, so for repair they get entries beyond this many scales as missing.
SCREENING_SCALES = 3.5
SVD_RANKS = (1, 2, 3, 5, 8, 12, 20, 30, 50)
SVD_ITERATIONS = 30
# A transformation moves L if it changes it by this fraction of the mean residual.
MAX_RELATIVE_CHANGE = 0.25
TASKS = ("Scattered", "Runs", "Repair")


class TableScores(NamedTuple):
    rank: int
    # One per task: the error over the best baseline's, and that baseline's name.
    error_ratios: list[float]
    best_baselines: list[str]
    average_precision: float
    flagged_fraction: float
    moved_by: list[str]


def estimate_scales(M: Array) -> Array:
    """Return robust deviations. The mean magnitude takes over in a column of mostly ties."""
    distances = np.abs(M - np.nanmedian(M, 0))
    scales = np.fmax(np.nanmedian(distances, 0) / 0.6745, np.nanmean(distances, 0))
    return np.where(scales > 0, scales, 1)


def draw_run_mask(shape: tuple[int, ...], random: Generator) -> Mask:
    """Cut each column into runs, from an offset of its own, and select some of them."""
    length = min(MAX_RUN_LENGTH, shape[0] // 10)
    is_hidden = random.random((shape[0] // length + 2, shape[1])) < HIDDEN_FRACTION
    columns = np.repeat(is_hidden, length, 0).T
    return np.column_stack([column[random.integers(length) :][: shape[0]] for column in columns])


def corrupt_table(M: Array, task: str, random: Generator) -> tuple[Array, Mask]:
    """Return the input of ``task``, and the entries that it must predict."""
    is_candidate = np.isfinite(M) & (np.nanmax(M, 0) > np.nanmin(M, 0))
    if task == "Repair":
        targets = is_candidate & (random.random(M.shape) < SPIKE_FRACTION)
        signs = np.where(random.random(M.shape) < 0.5, -1, 1)
        spikes = signs * random.uniform(*SPIKE_SCALES, M.shape) * estimate_scales(M)
        return np.where(targets, M + spikes, M), targets
    if task == "Runs":
        targets = is_candidate & draw_run_mask(M.shape, random)
    else:
        targets = is_candidate & (random.random(M.shape) < HIDDEN_FRACTION)
    # A row that lost all of its entries could not be predicted.
    targets[(targets == is_candidate).all(1)] = False
    return np.where(targets, np.nan, M), targets


def iterate_svd_imputations(Z: Array) -> Iterator[Array]:
    """Yield Z completed at each of ``SVD_RANKS``, each starting from the one before."""
    filled = np.nan_to_num(Z)
    for rank in (rank for rank in SVD_RANKS if rank < min(Z.shape)):
        for _ in range(SVD_ITERATIONS):
            means = filled.mean(0)
            U, s, Vt = np.linalg.svd(filled - means, full_matrices=False)
            filled = np.where(np.isnan(Z), means + U[:, :rank] * s[:rank] @ Vt[:rank], Z)
        yield filled


def impute_by_svd(Z: Array) -> Array:
    """The rank is the one that best predicts a held-out part of the entries."""
    is_held_out = np.isfinite(Z) & (np.random.default_rng(0).random(Z.shape) < HIDDEN_FRACTION)
    candidates = iterate_svd_imputations(np.where(is_held_out, np.nan, Z))
    best = np.argmin([np.abs(filled - Z)[is_held_out].mean() for filled in candidates])
    return next(filled for index, filled in enumerate(iterate_svd_imputations(Z)) if index == best)


IMPUTERS: dict[str, Callable[[Array], Array]] = {
    "SVD": impute_by_svd,
    "iterative": IterativeImputer(keep_empty_features=True, random_state=0).fit_transform,
    "neighbours": KNNImputer(keep_empty_features=True).fit_transform,
}


def predict_with_baselines(M: Array, screens_outliers: bool) -> Iterator[tuple[str, Array]]:
    """Each baseline gets standardised columns."""
    medians, scales = np.nanmedian(M, 0), estimate_scales(M)
    Z = (M - medians) / scales
    yield "median", np.broadcast_to(medians, M.shape)
    yield "PCP", medians + scales * fastrpca.decompose(Z, method="pcp").low_rank
    screened = np.where(np.abs(Z) > SCREENING_SCALES, np.nan, Z) if screens_outliers else Z
    for name, impute in IMPUTERS.items():
        yield name, medians + scales * impute(screened)


def find_moving_transformations(M: Array, low_rank: Array, random: Generator) -> list[str]:
    """Return the changes of M that should leave L as it is, but do not."""
    scales, is_observed = estimate_scales(M), np.isfinite(M)
    tolerance = MAX_RELATIVE_CHANGE * np.mean(np.abs(M - low_rank) / scales, where=is_observed)

    def is_moved(
        rows: Array | slice = slice(None), factors: object = 1, shifts: object = 0
    ) -> bool:
        restored = (fastrpca.decompose(M[rows] * factors + shifts).low_rank - shifts) / factors
        changes = np.abs(restored - low_rank[rows]) / scales
        return bool(np.mean(changes, where=is_observed[rows]) > tolerance)

    outcomes = {
        "units": is_moved(factors=10 ** random.uniform(-2, 2, len(scales))),
        "offsets": is_moved(shifts=30 * scales),
        "scale": is_moved(factors=1000),
        "order": is_moved(random.permutation(len(M))),
        "subset": is_moved(np.sort(random.choice(len(M), round(0.98 * len(M)), replace=False))),
    }
    return [name for name, has_moved in outcomes.items() if has_moved]


def score_table(M: Array, seed: int) -> TableScores:
    random, scales, is_observed = np.random.default_rng(seed), estimate_scales(M), np.isfinite(M)
    error_ratios, best_baselines = [], []
    for task in TASKS:
        corrupted, targets = corrupt_table(M, task, random)
        result = fastrpca.decompose(corrupted)
        predictions = dict(predict_with_baselines(corrupted, task == "Repair"), own=result.low_rank)
        errors = {
            name: max(np.mean(np.abs(values - M) / scales, where=targets), MIN_ERROR)
            for name, values in predictions.items()
        }
        own_error = errors.pop("own")
        best_baselines.append(min(errors, key=errors.__getitem__))
        error_ratios.append(own_error / errors[best_baselines[-1]])
    # The last task is the one with spikes.
    z_scores = np.abs(result.sparse) / np.maximum(result.noise, 1e-9 * scales)
    original = fastrpca.decompose(M)
    return TableScores(
        original.rank,
        error_ratios,
        best_baselines,
        average_precision_score(targets[is_observed], z_scores[is_observed]),
        original.outliers[is_observed].mean(),
        find_moving_transformations(M, original.low_rank, random),
    )


def benchmark_tables(paths: list[Path], seed: int) -> Iterator[list[object]]:
    """The last row has the geometric means of the ratios, and the plain means of the rest."""
    tables = []
    for path in paths:
        M = np.load(path)["M"].astype(float)
        tables.append(scores := score_table(M, seed))
        ratios = zip(scores.error_ratios, scores.best_baselines, strict=True)
        yield [
            f"{path.stem}, {M.shape[0]} x {M.shape[1]}",
            scores.rank,
            *(f"{ratio:.2f} ({name})" for ratio, name in ratios),
            f"{scores.average_precision:.3f}",
            f"{scores.flagged_fraction:.1%}",
            ", ".join(scores.moved_by),
        ]
    mean_logs = np.log([scores.error_ratios for scores in tables]).mean(0)
    yield [
        "All",
        "",
        *(f"{ratio:.3f}" for ratio in np.exp(mean_logs)),
        f"{np.mean([scores.average_precision for scores in tables]):.3f}",
        f"{np.mean([scores.flagged_fraction for scores in tables]):.1%}",
        f"{sum(len(scores.moved_by) for scores in tables)} of {5 * len(tables)}",
    ]


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--seed", type=int, default=0, help="selects the hidden entries and spikes")
    parser.add_argument("--tables", default="*", help="a glob pattern for the tables' names")
    arguments = parser.parse_args()
    if arguments.data is None:
        parser.error("--data is required, since this benchmark has no generated cases")
    if not (paths := sorted((arguments.data / "tables").glob(f"{arguments.tables}.npz"))):
        parser.error(f"no file matches {arguments.data}/tables/{arguments.tables}.npz")
    warnings.simplefilter("ignore")
    header = ["Table", "Rank", *TASKS, "Average precision", "Flagged", "L moved by"]
    with threadpool_limits(1):
        print_table(header, benchmark_tables(paths, arguments.seed))


if __name__ == "__main__":
    main()
