"""A column with an offset in a minority of the rows, and columns that only resemble one."""

import numpy as np
import pytest

import fastrpca
from fastrpca import reference

NOISE = 0.1


def make_table(shape, rank):
    random = np.random.default_rng(0)
    low_rank = random.normal(size=(shape[0], rank)) @ random.normal(size=(rank, shape[1]))
    return low_rank + random.normal(0, NOISE, shape), low_rank


@pytest.mark.parametrize("deviations", [20, 80, -200])
@pytest.mark.parametrize("fraction", [0.15, 0.24])
@pytest.mark.parametrize(
    ("package", "shape", "rank"),
    [
        (fastrpca, (400, 12), 2),
        (fastrpca, (1500, 60), 10),
        (fastrpca, (30_000, 30), 3),
        (reference, (400, 12), 2),
    ],
)
def test_shifted_entries_of_column_are_outliers(package, shape, rank, fraction, deviations):
    M, expected = make_table(shape, rank)
    is_shifted = np.arange(len(M)) < fraction * len(M)
    M[is_shifted, 0] += deviations * NOISE
    result = package.decompose(M)
    assert (result.outliers[:, 0] == is_shifted).mean() > 0.995
    assert np.sqrt(np.mean((result.low_rank - expected)[:, 0] ** 2)) < NOISE


@pytest.mark.parametrize("kind", ["normal", "laplace", "indicator"])
def test_noisy_column_is_not_split(kind):
    M, random = make_table((1500, 30), 3)[0], np.random.default_rng(1)
    M[:, 0] = random.random(1500) < 0.2 if kind == "indicator" else getattr(random, kind)(size=1500)
    assert fastrpca.decompose(M).outliers[:, 0].mean() < 0.015
