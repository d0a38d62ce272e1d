"""Families of problems with a known L, for the accuracy benchmark and the tests.

Each draws its shape and its rank as well as its entries, so that no one size is tuned to.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from fastrpca._utils.types import Array
from fastrpca.datasets import make_matrix


class Problem(NamedTuple):
    """The error leaves `offset` out of the norm of L, and is at most `bound` if L is recovered."""

    M: Array
    L: Array
    rank: int
    offset: float = 0.0
    bound: float = 1e-6

    def compute_error(self, estimate: Array) -> float:
        return float(np.linalg.norm(estimate - self.L) / np.linalg.norm(self.L - self.offset))


type Family = Callable[[Generator], Problem]


def draw_shape(random: Generator, min_length: int = 80) -> tuple[int, int]:
    """Draw a tall or wide shape with an aspect ratio of up to 3."""
    short = int(min_length * random.uniform(1, 1.6))
    sides = short, int(short * random.uniform(1, 3))
    return sides if random.random() < 0.5 else sides[::-1]


def make_gaussian(
    random: Generator, outlier_fraction: float = 0.1, rank: int | None = None, **options: Any
) -> Problem:
    size = options.pop("size", None) or draw_shape(random)
    rank = rank or int(random.integers(1, min(size) // 16 + 1))
    problem = make_matrix(*size, rank, outlier_fraction, seed=random, **options)
    return Problem(problem.M, problem.low_rank, rank)


def add_outliers(
    random: Generator, L: Array, outlier_fraction: float = 0.05, low: float = -1
) -> Problem:
    """Add outliers, uniform from `low` to 1 times five mean magnitudes."""
    outliers = 5 * np.abs(L[L != 0]).mean() * random.uniform(low, 1, L.shape)
    return Problem(
        L + outliers * (random.random(L.shape) < outlier_fraction), L, int(np.linalg.matrix_rank(L))
    )


def draw_runs(random: Generator, size: tuple[int, ...], coverage: float) -> list[tuple[slice, int]]:
    """Draw runs of 5% to 20% of a column's length, covering at most 30% of any column."""
    covered, runs = np.zeros(size, bool), []
    while covered.mean() < coverage:
        length = int(size[0] * random.uniform(0.05, 0.2))
        start, column = int(random.integers(size[0] - length)), int(random.integers(size[1]))
        if covered[:, column].sum() + length <= 0.3 * size[0]:
            runs.append((slice(start, start + length), column))
            covered[runs[-1]] = True
    return runs


def build_high_rank_family(divisor: int, outlier_fraction: float) -> Family:
    def make_problem(random: Generator) -> Problem:
        size = draw_shape(random, 200)
        return make_gaussian(random, outlier_fraction, min(size) // divisor, size=size)

    return make_problem


def make_sentinels(random: Generator) -> Problem:
    clean = make_gaussian(random, 0)
    value = random.choice([-9999, 1e30])
    return clean._replace(M=np.where(random.random(clean.M.shape) < 0.1, value, clean.M))


def make_stuck_sensors(random: Generator) -> Problem:
    problem = make_gaussian(random, 0)
    for run in draw_runs(random, problem.M.shape, 0.05):
        problem.M[run] = problem.L.std() * random.uniform(-5, 5)
    return problem


def make_shifted_sensors(random: Generator) -> Problem:
    problem = make_gaussian(random, 0)
    for run in draw_runs(random, problem.M.shape, 0.05):
        problem.M[run] += problem.L.std() * random.uniform(0, 3)
    return problem


def make_missing_runs(random: Generator) -> Problem:
    problem = make_gaussian(random, 0.05)
    for run in draw_runs(random, problem.M.shape, 0.15):
        problem.M[run] = np.nan
    return problem


def make_missing_blocks(random: Generator) -> Problem:
    """Sensors that were installed late, and sometimes others that were taken out early."""
    problem = make_gaussian(random, 0.05, int(random.integers(1, 5)), size=draw_shape(random, 120))
    for corner in [problem.M, problem.M[::-1, ::-1]][: random.integers(1, 3)]:
        rows, columns = (random.uniform(0.25, 0.45, 2) * corner.shape).astype(int)
        corner[:rows, : columns + corner.shape[1] // 8] = np.nan
    return problem


def make_offset(random: Generator) -> Problem:
    problem = make_gaussian(random)
    offset = problem.L.std() * 10 ** random.uniform(2, 6)
    return Problem(problem.M + offset, problem.L + offset, problem.rank + 1, offset, 1e-4)


def make_positive(random: Generator) -> Problem:
    (rows, columns), rank = draw_shape(random), random.integers(1, 9)
    return add_outliers(random, random.random((rows, rank)) @ random.random((rank, columns)), 0.1)


def make_block_diagonal(random: Generator) -> Problem:
    (rows, columns), blocks = draw_shape(random, 120), random.integers(2, 7)
    is_same_block = np.equal.outer(
        np.arange(rows) * blocks // rows, np.arange(columns) * blocks // columns
    )
    return add_outliers(
        random, is_same_block * np.outer(*(random.uniform(0.5, 1.5, n) for n in (rows, columns)))
    )


def make_binary(random: Generator) -> Problem:
    (rows, columns), pattern_count = draw_shape(random), random.integers(2, 6)
    L = (random.random((pattern_count, columns)) < 0.4)[random.integers(pattern_count, size=rows)]
    flipped = L ^ (random.random(L.shape) < 0.05)
    return Problem(flipped.astype(float), L.astype(float), int(pattern_count))


def make_mostly_zero(random: Generator) -> Problem:
    L = make_gaussian(random, 0, size=draw_shape(random, 120)).L
    return add_outliers(random, L * (random.random((len(L), 1)) < 0.4))


def build_scaled_family(row_decades: float, column_decades: float) -> Family:
    def make_problem(random: Generator) -> Problem:
        problem = make_gaussian(random)
        rows, columns = problem.M.shape
        scales = np.outer(
            10 ** random.uniform(-row_decades, row_decades, rows),
            10 ** random.uniform(-column_decades, column_decades, columns),
        )
        return problem._replace(M=problem.M * scales, L=problem.L * scales)

    return make_problem


EXACT_FAMILIES: dict[str, Family] = {
    "10% outliers": make_gaussian,
    "35% outliers, rank n/20": build_high_rank_family(20, 0.35),
    "15% outliers, rank n/5": build_high_rank_family(5, 0.15),
    "one-sided outliers": lambda random: add_outliers(
        random, make_gaussian(random, 0).L, 0.2, low=0
    ),
    "tiny outliers": lambda random: make_gaussian(
        random, 0.2, magnitude=10 ** random.uniform(-3, 0)
    ),
    "enormous outliers": lambda random: make_gaussian(
        random, 0.2, magnitude=10 ** random.uniform(3, 12)
    ),
    "-9999 or 1e30": make_sentinels,
    "stuck sensors": make_stuck_sensors,
    "shifted sensors": make_shifted_sensors,
    "missing in runs": make_missing_runs,
    "missing in blocks": make_missing_blocks,
    "condition to 1e6": lambda random: make_gaussian(
        random, rank=5, condition=10 ** random.uniform(2, 6)
    ),
    "offset to 1e6": make_offset,
    "positive factors": make_positive,
    "block-diagonal": make_block_diagonal,
    "binary": make_binary,
    "mostly zero": make_mostly_zero,
    "rows scaled": build_scaled_family(3, 0),
    "columns scaled": build_scaled_family(0, 3),
    "both scaled": build_scaled_family(2, 2),
    "no outliers": lambda random: make_gaussian(random, 0),
    "10% to 50% missing": lambda random: make_gaussian(
        random, 0.05, missing=random.uniform(0.1, 0.5)
    ),
    "10,000 x 20, rank 3, 5%": lambda random: make_gaussian(random, 0.05, 3, size=(10_000, 20)),
}
# float32 cannot hold these.
FLOAT64_ONLY_FAMILIES = ("condition to 1e6", "offset to 1e6")


class NoisyProblem(NamedTuple):
    """`deviation` broadcasts against M."""

    M: Array
    L: Array
    rank: int
    outliers: Array
    deviation: Array

    def compute_oracle_error(self) -> float:
        """Return the error of a truncated SVD of the same matrix without its outliers."""
        U, s, Vt = np.linalg.svd(self.M - self.outliers, full_matrices=False)
        return float(np.linalg.norm(U[:, : self.rank] * s[: self.rank] @ Vt[: self.rank] - self.L))

    def compute_outlier_f1(self, detected: Array) -> float:
        """Outliers below six standard deviations are excluded from the score."""
        is_detectable = np.abs(self.outliers) > 6 * self.deviation
        detected = detected & (is_detectable | (self.outliers == 0))
        return float(2 * (detected & is_detectable).sum() / (detected.sum() + is_detectable.sum()))


def build_noisy_family(
    draw_noise: Callable[[Generator, tuple[int, ...]], Array], decades: float = 0
) -> Callable[[Generator], NoisyProblem]:
    """The columns' noise levels span `decades` in each direction."""

    def make_problem(random: Generator) -> NoisyProblem:
        clean = make_gaussian(random, random.uniform(0.02, 0.1), size=draw_shape(random, 100))
        deviation = clean.L.std() * 10 ** random.uniform(-2.5, -0.8 - decades)
        deviation = deviation * 10 ** random.uniform(-decades, decades, (1, clean.M.shape[1]))
        M = clean.M + deviation * draw_noise(random, clean.M.shape)
        return NoisyProblem(M, clean.L, clean.rank, clean.M - clean.L, deviation)

    return make_problem


def make_poisson(random: Generator) -> NoisyProblem:
    (rows, columns), rank = draw_shape(random, 150), int(random.integers(1, 4))
    L = random.gamma(1, size=(rows, rank)) @ random.gamma(1, size=(rank, columns))
    L *= 10 ** random.uniform(0.5, 2) / L.mean()
    outliers = np.rint(add_outliers(random, L, 0.03, low=0).M - L)
    return NoisyProblem(random.poisson(L) + outliers, L, rank, outliers, np.sqrt(L))


NOISY_FAMILIES = {
    "Gaussian": build_noisy_family(Generator.standard_normal),
    "Gaussian, by column": build_noisy_family(Generator.standard_normal, decades=1),
    "Student's t, 3 degrees": build_noisy_family(lambda random, size: random.standard_t(3, size)),
    "Cauchy": build_noisy_family(Generator.standard_cauchy),
    "Poisson": make_poisson,
}
