"""The core against the NumPy reference, and both against ground truth."""

import numpy as np
import pytest

import fastrpca
from fastrpca import reference
from fastrpca.datasets import make_matrix
from tests.helpers import METHODS, SCALE_INVARIANT_METHODS, compute_relative_error

SHAPES = [(150, 70), (70, 150), (90, 90), (400, 50)]
TOLERANCES = {np.float64: 2e-6, np.float32: 2e-4}


def solve_with_both(M, **options):
    return fastrpca.decompose(M, **options), reference.decompose(M, **options)


@pytest.mark.parametrize("method", SCALE_INVARIANT_METHODS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("dtype", "order"), [(np.float64, "C"), (np.float64, "F"), (np.float32, "C"), (np.float32, "F")]
)
def test_core_and_reference_recover_exact_data(method, shape, dtype, order):
    problem = make_matrix(*shape, rank=2, outliers=0.03, seed=sum(shape))
    core_result, reference_result = solve_with_both(
        np.asarray(problem.M, dtype, order), method=method
    )
    assert core_result.rank == reference_result.rank == 2
    assert core_result.low_rank.dtype == reference_result.low_rank.dtype == dtype
    assert (
        compute_relative_error(core_result.low_rank, reference_result.low_rank) < TOLERANCES[dtype]
    )
    for result in core_result, reference_result:
        assert compute_relative_error(result.low_rank, problem.low_rank) < TOLERANCES[dtype]


@pytest.mark.parametrize("method", SCALE_INVARIANT_METHODS)
def test_core_and_reference_recover_with_missing_entries(method):
    problem = make_matrix(150, 100, rank=2, outliers=0.03, missing=0.2)
    for result in solve_with_both(problem.M, method=method):
        assert result.rank == 2
        assert compute_relative_error(result.low_rank, problem.low_rank) < 1e-6
        assert not result.sparse[np.isnan(problem.M)].any()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("missing", [0, 0.1])
def test_xu2021_matches_reference_to_rounding(shape, missing):
    """Both compute exact SVDs, so they agree to rounding, although neither recovers L exactly."""
    problem = make_matrix(*shape, rank=2, outliers=0.05, missing=missing, seed=4)
    core_result, reference_result = solve_with_both(100 * problem.M, method="xu2021")
    assert (core_result.rank, core_result.n_iter) == (
        reference_result.rank,
        reference_result.n_iter,
    )
    assert compute_relative_error(core_result.low_rank, reference_result.low_rank) < 1e-9
    assert compute_relative_error(core_result.low_rank, 100 * problem.low_rank) < 0.01


@pytest.mark.filterwarnings("ignore::fastrpca.ScaleWarning")
@pytest.mark.parametrize("method", METHODS)
def test_noisy_solves_agree_within_fraction_of_error(method, noisy_problem):
    """The iterates of PSSV and WNNM depend on sampled medians."""
    core_result, reference_result = solve_with_both(noisy_problem.M, method=method)
    fraction = 0.01 if method in ("adaptive", "pcp", "xu2021") else 0.15
    assert compute_relative_error(
        core_result.low_rank, reference_result.low_rank
    ) < fraction * compute_relative_error(reference_result.low_rank, noisy_problem.low_rank)
    if method in ("adaptive", "xu2021", "wnnm"):
        assert core_result.rank == reference_result.rank
        assert np.median(core_result.noise) == pytest.approx(
            np.median(reference_result.noise), rel=0.15
        )


def test_svd_factors_match_reference(problem):
    core_result, reference_result = solve_with_both(problem.M)
    for name in "U", "s", "Vt":
        np.testing.assert_allclose(
            getattr(core_result, name), getattr(reference_result, name), atol=1e-5
        )


def test_history_matches_reference_on_small_matrix():
    core_result, reference_result = solve_with_both(
        100 * make_matrix(60, 30, rank=2, outliers=0.05).M, method="xu2021"
    )
    for field in "E_L", "E_S", "E_M", "rank":
        np.testing.assert_allclose(
            core_result.history[field][:10], reference_result.history[field][:10], rtol=1e-6
        )
