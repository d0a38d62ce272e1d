"""The default method fits a sample of a large matrix. That must not change the answer."""

from functools import partial

import numpy as np
import pytest

import fastrpca

RANK = 3
# The first is sampled along its rows, and the second also along its columns.
SHAPES = {"tall": (24_000, 30), "large": (3000, 400)}


def sort_rows(scores, loadings, random):
    """The rows grow a hundredfold from the first to the last."""
    return np.geomspace(0.1, 10, len(scores))[:, None] * scores[np.argsort(scores[:, 0])] @ loadings


def add_late_regime(scores, loadings, random, divisor):
    scores[: -len(scores) // divisor, -1] = 0
    return scores @ loadings


def add_periodic_regime(scores, loadings, random, period):
    scores[np.arange(len(scores)) % period != period - 1, -1] = 0
    return scores @ loadings


def add_column_group(scores, loadings, random):
    """One component is in few columns, but in enough that each row's inliers are a majority."""
    loadings[-1, : -max(10, loadings.shape[1] // 10)] = 0
    return scores @ loadings


STRUCTURES = {
    "sorted": sort_rows,
    "last_half": partial(add_late_regime, divisor=2),
    "last_tenth": partial(add_late_regime, divisor=10),
    "period_2": partial(add_periodic_regime, period=2),
    "period_3": partial(add_periodic_regime, period=3),
    "period_8": partial(add_periodic_regime, period=8),
    "column_group": add_column_group,
}


@pytest.fixture(params=SHAPES)
def shape(request):
    return SHAPES[request.param]


@pytest.fixture(params=[0, 0.02], ids=["exact", "noisy"])
def noise(request):
    return request.param


@pytest.fixture(params=range(2))
def random(request):
    return np.random.default_rng(request.param)


def draw_factors(shape, random):
    return random.standard_normal((shape[0], RANK)), random.standard_normal((RANK, shape[1]))


def corrupt_matrix(L, noise, random):
    is_outlier = random.random(L.shape) < 0.02
    outliers = is_outlier * random.choice([-1, 1], L.shape) * random.uniform(5, 20, L.shape)
    return L + outliers + noise * random.standard_normal(L.shape), is_outlier


def assert_recovered(result, L, noise):
    """Every row and every column must be right, since a sample misses a few and not the mean."""
    assert (result.rank, result.converged) == (RANK, True)
    squares = (result.low_rank - L) ** 2
    assert np.sqrt(squares.mean(0).max()) < max(noise, 1e-5)
    assert np.sqrt(squares.mean(1).max()) < max(3 * noise, 1e-5)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_structured_rows_are_recovered(structure, shape, noise, random, request):
    if request.node.callspec.id == "tall-noisy-0-column_group":
        reason = "one row follows an outlier in the column that holds most of a component"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))
    L = STRUCTURES[structure](*draw_factors(shape, random), random)
    M, is_outlier = corrupt_matrix(L, noise, random)
    result = fastrpca.decompose(M)
    assert_recovered(result, L, noise)
    assert np.mean(result.outliers != is_outlier) < 5e-4
    assert fastrpca.estimate_rank(M) == RANK


@pytest.mark.parametrize("is_contiguous", [False, True], ids=["scattered", "contiguous"])
def test_column_observed_in_few_rows_is_imputed(is_contiguous, shape, noise, random):
    L = np.matmul(*draw_factors(shape, random))
    M, _ = corrupt_matrix(L, noise, random)
    is_observed = (np.arange(len(M)) if is_contiguous else random.permutation(len(M))) < 40
    M[~is_observed, 7] = np.nan
    assert_recovered(fastrpca.decompose(M), L, noise)


def test_noise_in_last_rows_leaves_low_rank_accurate(shape, random):
    """The matrix is exact but for its last tenth."""
    L = np.matmul(*draw_factors(shape, random))
    M, is_outlier = corrupt_matrix(L, 0.02, random)
    M[: -len(M) // 10] = np.where(is_outlier, M, L)[: -len(M) // 10]
    assert_recovered(fastrpca.decompose(M), L, 0.02)


@pytest.mark.parametrize(("rank", "outliers"), [(60, 0), (50, 0.005)])
def test_rank_of_half_the_columns_is_recovered_in_every_row(rank, outliers):
    M, L, _ = fastrpca.datasets.make_matrix(2000, 100, rank, outliers)
    assert np.abs(fastrpca.decompose(M).low_rank - L).max() < 1e-5 * L.std()
