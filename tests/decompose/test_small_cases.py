import numpy as np
import pytest

import fastrpca
from fastrpca import reference
from fastrpca.datasets import make_matrix
from tests.helpers import METHODS, compute_relative_error


@pytest.fixture(params=[fastrpca, reference], ids=["core", "reference"])
def decompose(request):
    return request.param.decompose


@pytest.mark.parametrize("method", METHODS)
def test_zero_matrix_has_rank_zero(decompose, method):
    result = decompose(np.zeros((7, 5)), method=method)
    assert result.rank == 0
    assert result.U.shape == (7, 0)
    assert not result.low_rank.any()
    assert not result.sparse.any()


@pytest.mark.parametrize("shape", [(200, 100), (40, 40), (1000, 6), (30, 500)])
def test_pure_noise_has_rank_zero_with_warning(decompose, shape):
    M = np.random.default_rng(0).standard_normal(shape)
    with pytest.warns(fastrpca.StructureWarning, match="no low-rank structure"):
        result = decompose(M)
    assert result.rank == 0
    assert np.array_equal(result.sparse, M)


def test_sparse_matrix_has_rank_zero(decompose):
    M = make_matrix(200, 100, outliers=0.1).sparse
    result = decompose(M)
    assert result.rank == 0
    assert np.array_equal(result.outliers, M != 0)


@pytest.mark.parametrize("shape", [(30, 20), (5, 5), (3, 3), (4, 50)])
@pytest.mark.parametrize("outlier", [8, 0, -9999, 1e30])
def test_constant_matrix_isolates_single_outlier(shape, outlier):
    M = np.full(shape, 7.0)
    M[1, 2] = outlier
    L, S = fastrpca.decompose(M)
    np.testing.assert_allclose(L, 7, rtol=1e-6)
    assert np.argwhere(S).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    "M", [[[3.0]], [[1, -2, 300, 0, 5]], [[1e-9], [2], [3e9]], [[1, 2], [2, 4]]]
)
def test_trivially_rank_one_matrix_is_fitted_exactly(decompose, M):
    result = decompose(M)
    assert result.rank == 1
    np.testing.assert_allclose(result.low_rank, M, rtol=1e-9, atol=1e-9)
    assert not result.sparse.any()


@pytest.mark.parametrize("seed", range(10))
def test_planar_points_have_rank_two(decompose, seed):
    plane = make_matrix(200, 3, rank=2, outliers=0, seed=seed).M
    result = decompose(plane)
    assert result.rank == 2
    assert compute_relative_error(result.low_rank, plane) < 1e-6


@pytest.mark.parametrize("axis", [0, 1])
def test_corrupted_rows_or_columns_leave_others_exact(problem, axis):
    M, ground_truth = (np.moveaxis(matrix, axis, 0).copy() for matrix in problem[:2])
    M[:5] = 10 * np.random.default_rng(0).standard_normal(M[:5].shape)
    result = fastrpca.decompose(M)
    assert result.rank == 3
    assert compute_relative_error(result.low_rank[5:], ground_truth[5:]) < 1e-6
    if axis == 0:
        assert result.outliers[:5].mean() > 0.9
    else:
        # These are features, which may have any noise of their own.
        np.testing.assert_allclose(np.median(result.noise[:5], 1), 10, 0.25)
        assert not result.noise[5:].any()


def test_duplicate_columns_are_recovered(decompose, problem):
    M, ground_truth = (np.hstack([matrix, matrix[:, :10]]) for matrix in problem[:2])
    assert compute_relative_error(decompose(M).low_rank, ground_truth) < 1e-6


@pytest.mark.parametrize("method", METHODS)
def test_missing_rows_and_columns_are_nan(decompose, problem, method):
    problem.M[4], problem.M[:, 7] = np.nan, np.nan
    with pytest.warns(fastrpca.MissingDataWarning) as caught:
        result = decompose(100 * problem.M, method=method)
    assert ["row 4" in str(caught[0].message), "column 7" in str(caught[1].message)] == [True, True]
    assert np.array_equal(np.isnan(result.low_rank), np.isnan(problem.M))
    assert np.abs(result.U[4]).max() < 1e-12
    assert not result.sparse[4].any()
    assert np.nanmax(np.abs(result.low_rank / 100 - problem.low_rank)) < 0.05


def test_all_nan_matrix_gives_nan():
    with pytest.warns(fastrpca.MissingDataWarning):
        assert np.isnan(fastrpca.decompose(np.full((4, 3), np.nan)).low_rank).all()


@pytest.mark.parametrize(("columns", "rank"), [(4, 1), (5, 2), (6, 3)])
@pytest.mark.parametrize("seed", range(40))
def test_narrow_noisy_table_has_true_rank(columns, rank, seed):
    rng = np.random.default_rng(seed)
    L = rng.normal(size=(1000, rank)) @ rng.normal(size=(rank, columns))
    result = fastrpca.decompose(L + 0.05 * rng.normal(size=L.shape))
    assert result.converged
    assert result.rank == rank


def make_spiked_matrix(shape, rank, count, seed):
    """Outliers are up to 100 times the mean magnitude, with at most one per row."""
    rng, (m, n) = np.random.default_rng(seed), shape
    L = rng.normal(seed % 2 * 3, size=(m, rank)) @ rng.normal(size=(rank, n))
    amplitudes = np.abs(L).mean() * rng.choice([-1, 1], count) * 10 ** rng.uniform(0, 2, count)
    M = L.copy()
    M[rng.choice(m, count, replace=False), rng.integers(n, size=count)] += amplitudes
    return M, L


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize(("columns", "rank"), [(3, 1), (4, 1), (5, 2), (8, 4)])
def test_narrow_table_isolates_few_outliers(columns, rank, count):
    for seed in range(50):
        M, L = make_spiked_matrix((300, columns), rank, count, seed)
        result = fastrpca.decompose(M)
        assert (result.rank, result.outliers.sum()) == (rank, count), seed
        assert compute_relative_error(result.low_rank, L) < 1e-6, seed


@pytest.mark.parametrize("outlier", [40, -200])
def test_constant_columns_isolate_single_outlier(decompose, outlier):
    M = np.full((30, 3), 5.0)
    M[4, 1] = outlier
    np.testing.assert_allclose(decompose(M).low_rank, 5, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:.*features are too few")
def test_tiny_noisy_matrix_rarely_gains_rank():
    problems = (make_matrix(4, 4, rank=1, outliers=0, noise=0.01, seed=seed) for seed in range(50))
    assert sum(fastrpca.decompose(problem.M).rank > 1 for problem in problems) <= 2


@pytest.mark.parametrize(("columns", "rank"), [(9, 6), (12, 8)])
def test_clean_table_recovers_near_full_rank(columns, rank):
    for seed in range(10):
        M = make_matrix(300, columns, rank=rank, outliers=0, seed=seed).M
        result = fastrpca.decompose(M)
        assert result.rank == rank
        assert compute_relative_error(result.low_rank, M) < 1e-6


@pytest.mark.parametrize("shape", [(300, 10), (200, 100)])
def test_outliers_match_ground_truth_exactly(shape):
    for seed in range(30):
        problem = make_matrix(*shape, rank=1, outliers=0.005, seed=seed)
        assert np.array_equal(fastrpca.decompose(problem.M).outliers, problem.sparse != 0), seed
