"""Complex matrices."""

import os
import pickle

import numpy as np
import pytest

import fastrpca
from fastrpca.datasets import make_matrix
from tests.helpers import compute_relative_error, make_complex_matrix, run_python

COMPLEX_METHODS = ["adaptive", "pcp"]


@pytest.mark.parametrize("method", COMPLEX_METHODS)
@pytest.mark.parametrize("shape", [(150, 70), (70, 150), (300, 31)])
@pytest.mark.parametrize(("dtype", "max_error"), [(np.complex128, 1e-5), (np.complex64, 2e-4)])
def test_exact_data_is_recovered(method, shape, dtype, max_error):
    M, expected, is_outlier = make_complex_matrix(*shape)
    result = pickle.loads(pickle.dumps(fastrpca.decompose(M.astype(dtype), method=method)))
    assert (result.rank, result.history["rank"][-1]) == (2, 2)
    assert result.low_rank.dtype == result.sparse.dtype == result.U.dtype == dtype
    assert result.s.dtype == result.noise.dtype == np.finfo(dtype).dtype
    assert compute_relative_error(result.low_rank, expected) < max_error
    assert compute_relative_error(result.U * result.s @ result.Vt, expected) < max_error
    np.testing.assert_allclose(result.Vt @ result.Vt.conj().T, np.eye(2), atol=1e-6)
    assert np.array_equal(result.outliers, is_outlier)


@pytest.mark.parametrize("method", COMPLEX_METHODS)
def test_missing_and_huge_entries_are_repaired(method):
    M, expected, _ = make_complex_matrix()
    observed = np.random.default_rng(1).random(M.shape) > 0.1
    M[~observed], M[3, 4], M[5, 6], observed[5, 6] = np.inf, complex(1, np.nan), 1e30j, True
    M[7] = np.nan
    with pytest.warns(fastrpca.MissingDataWarning, match="row 7;"):
        L, S = fastrpca.decompose(M, method=method, observed=observed)
    assert compute_relative_error(np.delete(L, 7, 0), np.delete(expected, 7, 0)) < 1e-5
    assert not S[~np.isfinite(M)].any()


@pytest.mark.parametrize("method", COMPLEX_METHODS)
def test_real_data_of_complex_dtype_is_recovered(method):
    problem = make_matrix(120, 80, rank=3, outliers=0.05)
    result = fastrpca.decompose(np.fft.ifft(np.fft.fft(problem.M)), method=method)
    assert result.rank == 3
    assert compute_relative_error(result.low_rank, problem.low_rank + 0j) < 1e-5


@pytest.mark.parametrize("offset", [0, 1e4])
@pytest.mark.parametrize("max_unit", [1, 1e6])
def test_default_method_finds_rank_and_noise(offset, max_unit):
    M, expected, is_outlier = make_complex_matrix(300, 40, rank=3, noise=0.1)
    offsets, units = offset * np.exp(1j * np.arange(40)), np.geomspace(1, max_unit, 40)
    result = fastrpca.decompose((M + offsets) * units)
    assert result.rank == fastrpca.estimate_rank((M + offsets) * units) == 3 + bool(offset)
    assert compute_relative_error(result.low_rank / units - offsets, expected) < 0.025
    assert np.median(result.noise / units) == pytest.approx(0.1, rel=0.15)
    assert np.array_equal(result.outliers, is_outlier)


@pytest.mark.parametrize("rank", [1, 2, 4])
def test_rank_option_counts_complex_components(rank):
    result = fastrpca.decompose(make_complex_matrix(noise=0.1)[0], rank=rank)
    assert result.rank == np.linalg.matrix_rank(result.low_rank) == rank


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (30, 1), (1, 30), (2, 2), (50, 2), (3, 3)])
def test_default_method_recovers_small_matrices(shape):
    M = make_complex_matrix(*shape, rank=1)[1]
    result = fastrpca.decompose(M)
    assert result.rank == fastrpca.estimate_rank(M) == 1
    assert compute_relative_error(result.low_rank, M) < 1e-6
    assert not result.outliers.any()


def test_image_stack_keeps_its_shape():
    M, expected, is_outlier = (
        part.reshape(40, 12, 10) for part in make_complex_matrix(40, 120, noise=0.05)
    )
    result = fastrpca.decompose(M)
    assert compute_relative_error(result.low_rank, expected) < 0.02
    assert np.array_equal(result.outliers, is_outlier)


def test_default_method_matches_reference():
    M = make_complex_matrix(40, 25, noise=0.2)[0]
    M[3, 4] = np.nan
    result, expected = (module.decompose(M) for module in (fastrpca, fastrpca.reference))
    assert result.rank == expected.rank == 2
    assert compute_relative_error(result.low_rank, expected.low_rank) < 1e-3


def test_pcp_reaches_optimum_of_complex_objective():
    M = make_complex_matrix(40, 25, noise=0.2)[0]
    M[3, 4] = np.nan
    results = [module.decompose(M, method="pcp") for module in (fastrpca, fastrpca.reference)]
    objectives = [r.s.sum() + np.nansum(np.abs(M - r.low_rank)) / 40**0.5 for r in results]
    assert objectives[0] == pytest.approx(objectives[1], rel=1e-5)
    assert compute_relative_error(results[0].low_rank, results[1].low_rank) < 1e-3


def test_pcp_pairs_lanes_without_simd():
    code = """
        import fastrpca
        from tests.helpers import compute_relative_error, make_complex_matrix
        M, expected, _ = make_complex_matrix(60, 40, rank=1)
        print(compute_relative_error(fastrpca.decompose(M, method="pcp").low_rank, expected))
    """
    assert float(run_python(code, os.environ | {"FASTRPCA_SIMD": "portable"})) < 1e-5


def test_invalid_input_is_rejected():
    with pytest.raises(TypeError, match="'wnnm' takes real numbers, got complex"):
        fastrpca.decompose([[1j, 2]], method="wnnm")
    with pytest.raises(ValueError, match=r"rank.*\b3\b"):
        fastrpca.decompose(np.full((2, 2), 1j), rank=3)
    with pytest.raises(ValueError, match=r"M\[0, 1\] is infinite"):
        fastrpca.decompose([[1j, complex(0, np.inf)]], method="pcp")
