"""Invariances, and generated bad input."""

import warnings

import numpy as np
import pytest

import fastrpca
from fastrpca.datasets import make_matrix
from tests.helpers import METHODS, SCALE_INVARIANT_METHODS, compute_relative_error

hypothesis = pytest.importorskip("hypothesis")
from hypothesis import given, settings  # noqa: E402
from hypothesis import strategies as st  # noqa: E402
from hypothesis.extra.numpy import array_shapes, arrays  # noqa: E402

problems = st.builds(
    make_matrix,
    rows=st.integers(60, 200),
    columns=st.integers(60, 200),
    rank=st.integers(1, 4),
    outliers=st.floats(0, 0.1),
    noise=st.sampled_from([0, 0.05]),
    missing=st.sampled_from([0, 0.2]),
    seed=st.integers(0, 10**6),
)


def assert_equivalent(original, changed, ground_truth):
    assert compute_relative_error(changed, original) < max(
        2e-6, 0.15 * compute_relative_error(original, ground_truth)
    )


@given(problems, st.floats(-30, 30), st.sampled_from([1, -1]))
def test_decompose_is_scale_equivariant(problem, decades, sign):
    factor = sign * 10**decades
    original, scaled = (fastrpca.decompose(problem.M * f) for f in (1, factor))
    assert scaled.rank == original.rank
    assert_equivalent(original.low_rank, scaled.low_rank / factor, problem.low_rank)


@pytest.mark.parametrize("method", SCALE_INVARIANT_METHODS)
@pytest.mark.parametrize(
    ("dtype", "factor"), [("f4", 1e-30), ("f4", 1e30), ("f8", 1e-290), ("f8", 1e290)]
)
def test_decompose_handles_scales_near_dtype_limits(problem, method, dtype, factor):
    result = fastrpca.decompose((problem.M * factor).astype(dtype), method=method)
    assert result.rank == 3
    assert compute_relative_error(result.low_rank, problem.low_rank * factor) < 1e-4
    assert result.s[0] / factor == pytest.approx(np.linalg.norm(problem.low_rank, 2), rel=1e-4)


@given(problems, st.booleans())
def test_decompose_commutes_with_transpose_and_permutation(problem, is_transposed):
    random = np.random.default_rng(0)
    order = np.ix_(*(random.permutation(size) for size in problem.M.shape))
    original = fastrpca.decompose(problem.M)
    changed = fastrpca.decompose(problem.M[order].T if is_transposed else problem.M[order])
    assert changed.rank == original.rank
    low_rank = changed.low_rank.T if is_transposed else changed.low_rank
    assert_equivalent(original.low_rank[order], low_rank, problem.low_rank[order])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("order", "CF")
def test_result_is_bitwise_independent_of_thread_count(method, order):
    M = np.asarray(100 * make_matrix(3000, 100, rank=3, noise=0.01).M, order=order)
    results = [
        fastrpca.decompose(
            M, method=method, threads=threads, callback=lambda step: step.number == 15
        )
        for threads in (1, 2, 5)
    ]
    for result in results[1:]:
        assert np.array_equal(result.low_rank, results[0].low_rank)
        assert np.array_equal(result.sparse, results[0].sparse)


def is_outside_supported_range(M, method):
    """The limits are those in docs/usage.md."""
    magnitudes = np.abs(M[np.abs(M) > 0]).astype(float)
    min_magnitude = 1e-18 if method == "xu2021" else 1e-300
    exceeds_dynamic_range = magnitudes.max(initial=0) > max(
        1e24, 1e10 * magnitudes.min(initial=np.inf)
    )
    return (magnitudes < min_magnitude).any() or (M.dtype == np.float32 and exceeds_dynamic_range)


@pytest.mark.filterwarnings("ignore::fastrpca.ScaleWarning")
def test_overflow_error_names_small_values():
    M = np.full((6, 4), 1e-45, np.float32)
    M[2, 3] = np.nan
    with pytest.raises(ArithmeticError, match="too small"):
        fastrpca.decompose(M, method="xu2021")


@settings(max_examples=400)
@given(
    st.sampled_from([32, 64]).flatmap(
        lambda width: arrays(
            f"float{width}",
            array_shapes(min_dims=2, max_dims=2, max_side=12),
            elements=st.floats(-(2.0**100), 2.0**100, width=width)
            | st.sampled_from([0, 1, np.nan]),
        )
    ),
    st.sampled_from(METHODS),
)
def test_small_matrix_decomposition_sums_to_input(M, method):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        try:
            result = fastrpca.decompose(M, method=method, max_iter=100)
            L, S = (np.asarray(matrix, float)[~np.isnan(M)] for matrix in result)
            noise = result.noise
        except (ArithmeticError, ValueError) as error:
            if is_outside_supported_range(M, method) and "too small" in str(error):
                return
            raise
    assert np.isfinite([*L, *S, *result.s, *noise.ravel()]).all()
    largest = np.abs([*L, *S, 1e-30]).max()
    assert np.abs(L + S - M[~np.isnan(M)]).max(initial=0) <= 1e-2 * largest
