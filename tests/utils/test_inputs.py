import numpy as np
import pytest

import fastrpca
from fastrpca import reference
from tests.helpers import compute_relative_error


@pytest.fixture
def integers():
    """A rank 2 matrix with outliers, within the range of every dtype."""
    random = np.random.default_rng(0)
    L = random.integers(1, 7, (90, 2)) @ random.integers(1, 7, (2, 70))
    return np.where(random.random(L.shape) < 0.05, 120, L), L


@pytest.mark.parametrize(
    ("dtype", "result_type"),
    [
        *[(name, np.float32) for name in ("u1", "i1", "u2", "i2", ">u2", "f2", "f4", ">f4")],
        *[(name, np.float64) for name in ("u4", "i4", "u8", "i8", ">i8", "f8", ">f8", "g", "O")],
    ],
)
def test_decompose_accepts_numeric_dtype(integers, dtype, result_type):
    M, L = integers
    result = fastrpca.decompose(M.astype(dtype))
    assert result.low_rank.dtype == result.sparse.dtype == result.s.dtype == result_type
    assert compute_relative_error(result.low_rank, L) < 1e-5
    assert np.array_equal(result.outliers, M != L)


def test_decompose_accepts_booleans():
    L = np.outer(np.arange(60) % 2, np.arange(40) % 3 > 0).astype(bool)
    M = L.copy()
    M[5, 5] ^= True
    assert compute_relative_error(fastrpca.decompose(M).low_rank, L) < 1e-5


def make_unaligned(M):
    records = np.zeros(M.shape, [("flag", "u1"), ("value", "f8")])
    records["value"] = M
    return records["value"]


def make_read_only(M):
    M = M.copy()
    M.flags.writeable = False
    return M


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        make_read_only,
        make_unaligned,
        lambda M: np.repeat(np.repeat(M, 2, 0), 3, 1)[::2, ::3],
        lambda M: np.hstack([M, M])[:, : M.shape[1]],
        lambda M: M[::-1, ::-1].copy()[::-1, ::-1],
        lambda M: np.ma.masked_array(M),
    ],
)
def test_decompose_accepts_memory_layout(problem, convert):
    result = fastrpca.decompose(convert(problem.M))
    assert compute_relative_error(result.low_rank, problem.low_rank) < 1e-6
    assert compute_relative_error(result.sparse, problem.sparse) < 1e-6


def test_decompose_accepts_broadcast_row():
    M = np.broadcast_to(np.arange(1.0, 71), (100, 70))
    assert compute_relative_error(fastrpca.decompose(M).low_rank, M) < 1e-9


def test_missing_entry_notations_are_equivalent(problem):
    observed = np.random.default_rng(0).random(problem.M.shape) > 0.2
    corrupted = np.where(observed, problem.M, np.inf)
    expected = fastrpca.decompose(np.where(observed, problem.M, np.nan))
    assert compute_relative_error(expected.low_rank, problem.low_rank) < 1e-6
    for result in (
        fastrpca.decompose(corrupted, observed=observed),
        fastrpca.decompose(corrupted, observed=np.asfortranarray(observed.astype(int))),
        fastrpca.decompose(np.ma.masked_array(corrupted, ~observed)),
        fastrpca.decompose(np.where(observed, problem.M, None).tolist()),
    ):
        assert np.array_equal(result.low_rank, expected.low_rank)
        assert np.array_equal(result.sparse, expected.sparse)


VALID = np.arange(12.0).reshape(4, 3)


@pytest.mark.parametrize("module", [fastrpca, reference])
@pytest.mark.parametrize(
    ("M", "options", "error_type", "message"),
    [
        (np.ones((0, 3)), {}, ValueError, r"M is empty: its shape is \(0, 3\)"),
        ([[1, 2], [3]], {}, ValueError, "M is not a rectangular array"),
        ([["1", "2"]], {}, TypeError, "M must hold real numbers, got text"),
        ([[1, None, "x"]], {}, TypeError, "M must hold real numbers, got 'x'"),
        ([[1j, 2]], {"method": "pssv"}, TypeError, "got complex numbers"),
        ([[10**400, 1]], {}, ValueError, "too large"),
        ([[1, 2, 3], [4, 5, -np.inf]], {}, ValueError, r"M\[1, 2\] is infinite"),
        (VALID, {"rank": 4}, ValueError, "rank must be between 1 and 3 .* got 4"),
        (VALID, {"rank": 0}, ValueError, "rank must be at least 1, got 0"),
        (VALID, {"rank": 1.5}, TypeError, "rank must be an integer, got 1.5"),
        (VALID, {"rank": 10**30}, ValueError, "rank is too large"),
        (VALID, {"tol": 0}, ValueError, "tol must be between 0 and 1, got 0"),
        (VALID, {"tol": np.nan}, ValueError, "tol must be between 0 and 1, got NaN"),
        (VALID, {"tol": "1e-3"}, TypeError, "tol must be a number"),
        (VALID, {"max_iter": -1}, ValueError, "max_iter must be at least 1, got -1"),
        (VALID, {"threads": 0}, ValueError, "threads must be at least 1, got 0"),
        (VALID, {"method": "svd"}, ValueError, "method must be one of 'adaptive', .* got 'svd'"),
        (VALID, {"lam": 0.1}, ValueError, "method 'adaptive' does not use lam"),
        (VALID, {"method": "pcp", "rank": 1}, ValueError, "method 'pcp' does not use rank"),
        (
            VALID,
            {"method": "pcp", "lam": -1},
            ValueError,
            "lam must be positive and finite, got -1",
        ),
        (VALID, {"observed": np.ones((3, 4), bool)}, ValueError, r"observed has shape \(3, 4\)"),
        (VALID, {"observed": VALID}, TypeError, "observed must hold True and False"),
        (VALID, {"callback": 3}, TypeError, "callback must be callable"),
    ],
)
def test_decompose_rejects_invalid_input(module, M, options, error_type, message):
    with pytest.raises(error_type, match=message):
        module.decompose(M, **options)


@pytest.mark.parametrize(
    ("M", "message"), [(np.ones(3), "the series has no period"), (3.0, "M is a scalar")]
)
def test_decompose_rejects_scalar_and_constant_series(M, message):
    with pytest.raises(ValueError, match=message):
        fastrpca.decompose(M)
    # The reference takes only matrices.
    with pytest.raises(ValueError, match="M must be 2-D"):
        reference.decompose(M)


def test_sparse_matrix_error_suggests_toarray():
    sparse = pytest.importorskip("scipy.sparse")
    with pytest.raises(TypeError, match=r"pass M.toarray\(\)"):
        fastrpca.decompose(sparse.eye(4, format="csr"))


def test_oversized_matrix_is_rejected():
    with pytest.raises(MemoryError):
        fastrpca.decompose(np.broadcast_to(1.0, (10**6, 10**6)))
    with pytest.raises(MemoryError):
        fastrpca.decompose(np.broadcast_to(1.0, (10**11, 2)))
    with pytest.raises(ValueError, match="the limit is"):
        fastrpca.estimate_rank(np.broadcast_to(1.0, (10**7, 10**7)))


def test_booleans_may_have_any_nonzero_byte(problem):
    pattern = np.outer(np.arange(120) % 2, np.arange(80) % 3 > 0).astype(np.uint8)
    np.testing.assert_allclose(
        fastrpca.decompose((255 * pattern).view(bool)).low_rank, pattern, atol=1e-4
    )
    raw_mask = np.random.default_rng(0).choice(np.uint8([0, 1, 2, 254, 255]), problem.M.shape)
    result = fastrpca.decompose(problem.M, observed=raw_mask.view(bool))
    expected = fastrpca.decompose(problem.M, observed=raw_mask > 0)
    np.testing.assert_array_equal(result.sparse, expected.sparse)


def test_list_of_masked_rows_keeps_masks(problem):
    is_missing = np.random.default_rng(0).random(problem.M.shape) < 0.2
    is_missing[0] = False
    M = np.ma.array(np.where(is_missing, 3, problem.M), mask=is_missing)
    rows, expected = [M.data[0].tolist(), *M[1:]], fastrpca.decompose(M).sparse
    np.testing.assert_array_equal(fastrpca.decompose(rows).sparse, expected)
    np.testing.assert_array_equal(fastrpca.decompose(M.data, observed=M != 9).sparse, expected)
    assert not fastrpca.RobustPCA().fit(rows).sparse_[is_missing].any()
