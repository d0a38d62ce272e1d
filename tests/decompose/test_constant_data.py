"""Noise-free rows and columns among noisy ones: zeros, constants and sentinel values."""

import numpy as np
import pytest

import fastrpca
from fastrpca import reference
from fastrpca.datasets import make_matrix
from tests.helpers import compute_relative_error

NOISE = 0.05
pytestmark = pytest.mark.parametrize("seed", range(3))
for_each_solver = pytest.mark.parametrize(
    "solver", [fastrpca, reference], ids=["core", "reference"]
)


def make_table(seed, noise=NOISE, outliers=0.02):
    M, L, _ = make_matrix(600, 24, rank=3, outliers=outliers, seed=seed)
    return M + noise * np.random.default_rng([seed, 1]).normal(size=M.shape), L


def assert_recovered(result, L, rank, selection=np.s_[:]):
    assert result.rank == rank
    assert np.sqrt(np.mean((result.low_rank - L)[selection] ** 2)) < NOISE
    assert np.median(np.broadcast_to(result.noise, L.shape)[selection]) == pytest.approx(NOISE, 0.2)
    assert result.outliers[selection].mean() < 0.03


@for_each_solver
@pytest.mark.parametrize("zero_fraction", [0.3, 0.5, 0.8])
def test_decompose_handles_zero_rows(solver, seed, zero_fraction):
    M, L = make_table(seed)
    is_zero_row = np.random.default_rng(seed).random(600) < zero_fraction
    M[is_zero_row] = L[is_zero_row] = 0
    assert_recovered(solver.decompose(M), L, 3, ~is_zero_row)


@pytest.mark.parametrize(("value", "rank"), [(0, 3), (7, 4), (5000, 4)])
@pytest.mark.parametrize("count", [1, 40])
def test_decompose_fits_constant_columns(seed, value, rank, count):
    M, L = (np.c_[matrix, np.full((600, count), value)] for matrix in make_table(seed))
    M[5, -1] += 100
    result = fastrpca.decompose(M)
    assert_recovered(result, L, rank, np.s_[:, :24])
    np.testing.assert_allclose(result.low_rank[:, 24:], value, 1e-3, NOISE)
    assert result.outliers[5, -1]


@pytest.mark.parametrize(("solver", "noise"), [(fastrpca, 0), (fastrpca, NOISE), (reference, 0)])
def test_decompose_imputes_constant_column(solver, seed, noise):
    M, L = (np.c_[matrix, np.full(600, 50.0)] for matrix in make_table(seed, noise))
    M[:, -1] += noise * np.random.default_rng([seed, 2]).normal(size=600)
    M[5, -1], M[6, -1] = 150, np.nan
    result = solver.decompose(M)
    assert result.rank == 4
    assert compute_relative_error(result.low_rank, L) < max(noise / 10, 1e-6)
    assert np.flatnonzero(result.outliers[:, -1]).tolist() == [5]


def test_decompose_handles_repeated_rows(seed):
    M, L = make_table(seed)
    M[250:] = L[250:] = M[249]
    result = fastrpca.decompose(M)
    assert np.sqrt(np.mean((result.low_rank - L)[:249] ** 2)) < NOISE
    assert result.outliers[:249].mean() < 0.03


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("value", [-9999, 1e30, 9.97e36])
@pytest.mark.parametrize("count", [1, 20, 400])
def test_decompose_flags_sentinel_rows(seed, count, value, dtype):
    M, L = make_table(seed)
    M[:count] = value
    result = fastrpca.decompose(M.astype(dtype))
    assert_recovered(result, L, 3, np.s_[count:])
    assert result.outliers[:count].all()
    assert np.isfinite(result.history.E_S).all()


def test_reference_excludes_sentinel_rows(seed):
    M, L = make_table(seed)
    M[:100] = -9999
    assert_recovered(reference.decompose(M), L, 3, np.s_[100:])


@pytest.mark.parametrize("axis", [0, 1])
def test_decompose_tolerates_one_huge_row_or_column(seed, axis):
    M, L = (np.moveaxis(matrix, axis, 0) for matrix in make_table(seed))
    M[0] *= 1e30
    assert_recovered(fastrpca.decompose(M), L, 3, np.s_[1:])


@pytest.mark.parametrize("noise", [0, NOISE])
@pytest.mark.parametrize("count", [10, 500])
def test_missing_rows_preserve_rank_and_noise(seed, noise, count):
    M = make_table(seed, noise, outliers=0)[0] + 10
    M[:count] = np.nan
    with pytest.warns(fastrpca.MissingDataWarning):
        result = fastrpca.decompose(M)
    assert result.rank == 4
    assert np.median(result.noise) == pytest.approx(noise, 0.2)


@pytest.mark.parametrize(("step", "dtype"), [(1, np.float64), (0.1, np.float32)])
def test_decompose_treats_quantisation_as_noise(seed, step, dtype):
    rng = np.random.default_rng(seed)
    L = (
        200
        + rng.uniform(0, 5, 30)
        + np.outer(np.sin(np.arange(2000) / 50), rng.uniform(0.1, 1, 30))
    )
    spikes = rng.random(L.shape) < 0.01
    M = step * np.round(L + 0.2 * rng.normal(size=L.shape) + 10 * spikes)
    result = fastrpca.decompose(M.astype(dtype))
    assert result.outliers[spikes].all()
    assert result.outliers[~spikes].mean() < 0.02
