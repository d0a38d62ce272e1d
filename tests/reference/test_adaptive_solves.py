"""Whole solves of the default method in the core and in the reference."""

import numpy as np
import pytest

import fastrpca
from benches.families import EXACT_FAMILIES, NOISY_FAMILIES
from fastrpca import reference
from fastrpca.datasets import make_matrix
from tests.helpers import compute_relative_error


def solve_with_both(M, **options):
    actual, expected = fastrpca.decompose(M, **options), reference.decompose(M, **options)
    assert (actual.rank, actual.converged) == (expected.rank, expected.converged)
    return actual, expected


def assert_results_match(actual, expected, tolerance):
    """The core's subspace iteration starts new components slightly differently."""
    assert compute_relative_error(actual.low_rank, expected.low_rank) < tolerance
    np.testing.assert_allclose(actual.noise, expected.noise, rtol=100 * tolerance)
    assert np.mean(actual.outliers != expected.outliers) <= tolerance


@pytest.mark.parametrize("family", EXACT_FAMILIES)
def test_exact_family_matches_reference(family):
    problem = EXACT_FAMILIES[family](np.random.default_rng(1000))
    actual, expected = solve_with_both(problem.M)
    assert expected.rank == problem.rank
    assert problem.compute_error(expected.low_rank) < problem.bound
    assert_results_match(actual, expected, 1e-6)


@pytest.mark.parametrize("family", NOISY_FAMILIES)
def test_noisy_family_matches_reference(family):
    problem = NOISY_FAMILIES[family](np.random.default_rng(1000))
    actual, expected = solve_with_both(problem.M)
    assert expected.rank == problem.rank
    assert_results_match(actual, expected, 1e-4)


@pytest.mark.parametrize("rank", [1, 3, 5])
@pytest.mark.parametrize("noise", [0, 0.05])
def test_requested_rank_matches_reference(rank, noise):
    M = make_matrix(150, 20, 3, outliers=0.03, noise=noise, seed=5).M
    assert_results_match(*solve_with_both(M, rank=rank), 1e-6)


@pytest.mark.parametrize("transpose", [False, True])
def test_square_orientation_matches_reference(transpose):
    M = make_matrix(22, 22, 1, outliers=0.02, noise=0.05, seed=5).M * np.geomspace(1, 100, 22)
    assert_results_match(*solve_with_both(M.T if transpose else M), 1e-6)


@pytest.mark.parametrize("shape", [(1, 1), (7, 1), (1, 7), (2, 2)])
@pytest.mark.filterwarnings("ignore:.*features are too few")
def test_saturated_shape_matches_reference(shape):
    assert_results_match(*solve_with_both(np.random.default_rng(0).random(shape)), 1e-12)


def test_fill_rows_and_duplicates_match_reference():
    M = make_matrix(200, 16, 2, outliers=0.03, noise=0.05, seed=5).M
    M[20:40], M[100:130] = -9999, M[99]
    actual, expected = solve_with_both(M)
    assert expected.outliers[20:40].all()
    assert_results_match(actual, expected, 1e-5)


@pytest.mark.parametrize("seed", [2, 3, 5])
def test_restarted_rows_match_reference(seed):
    """Some of these short rows have too many outliers for their first start."""
    problem = make_matrix(300, 10, 2, outliers=0.12, seed=seed)
    assert_results_match(*solve_with_both(problem.M), 1e-6)


@pytest.mark.parametrize("seed", [0, 1, 3])
def test_restarted_column_matches_reference(seed):
    """The fit of a column that is stuck in 40% of the rows gets a second start."""
    M, low_rank, _ = make_matrix(90, 20, 2, outliers=0.03, seed=seed)
    M[:38, 3] = 0.5
    actual, expected = solve_with_both(M)
    assert compute_relative_error(expected.low_rank, low_rank) < 1e-6
    assert_results_match(actual, expected, 1e-6)


def test_history_matches_reference():
    """The core fits a matrix this small without a pilot, and probes all of its entries."""
    actual, expected = solve_with_both(make_matrix(60, 15, 2, outliers=0.05, noise=0.05).M)
    for field in "E_L", "E_S", "E_M", "rank":
        np.testing.assert_allclose(actual.history[field], expected.history[field], rtol=1e-6)
