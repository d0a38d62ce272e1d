"""Convex PCP against an independent solver."""

import numpy as np
import pytest

import fastrpca
from fastrpca import reference
from fastrpca.datasets import make_matrix
from tests.helpers import compute_relative_error

cvxpy = pytest.importorskip("cvxpy")


@pytest.mark.parametrize(
    ("shape", "lam", "options"),
    [
        ((20, 12), 0.22, {"noise": 0.1}),
        ((60, 5), 0.13, {}),
        ((12, 20), 0.35, {"noise": 0.05, "missing": 0.2}),
    ],
)
def test_pcp_objective_is_within_duality_gap_of_optimum(shape, lam, options):
    M = make_matrix(*shape, rank=2, outliers=0.15, **options).M
    L = cvxpy.Variable(shape)
    residual = cvxpy.multiply(~np.isnan(M), np.nan_to_num(M) - L)
    objective = cvxpy.normNuc(L) + lam * cvxpy.sum(cvxpy.abs(residual))
    optimum = cvxpy.Problem(cvxpy.Minimize(objective)).solve(solver="CLARABEL")
    solution = L.value
    for module in fastrpca, reference:
        result = module.decompose(M, method="pcp", lam=lam)
        L.value = result.low_rank
        assert result.gap <= 1e-5
        assert -1e-7 <= objective.value / optimum - 1 <= result.gap + 1e-7
        assert compute_relative_error(result.low_rank, solution) < 2e-3


@pytest.mark.parametrize("module", [fastrpca, reference])
def test_pcp_accuracy_is_independent_of_offset(module, problem):
    result = module.decompose(problem.M + 1e6, method="pcp")
    assert compute_relative_error(result.low_rank - 1e6, problem.low_rank) < 1e-4


def test_pcp_tolerates_huge_entry(problem):
    problem.M[3, 4] = 1e30
    assert (
        compute_relative_error(
            fastrpca.decompose(problem.M, method="pcp").low_rank, problem.low_rank
        )
        < 1e-6
    )


def test_gap_is_none_for_other_methods(problem):
    assert fastrpca.decompose(problem.M).gap is None


@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("f8", "F"), ("f4", "C")])
def test_pcp_certificate_holds_with_float32_products(dtype, order):
    """At this size and rank, most products are in float32. The reference certifies in float64."""
    M = np.rint(100 + 5 * make_matrix(400, 100, rank=3, noise=0.3).M)
    result = fastrpca.decompose(np.asarray(M, dtype, order), method="pcp")
    objectives = [
        np.linalg.norm(L, "nuc") + np.abs(M - L).sum() / 20
        for L in (result.low_rank.astype(float), reference.decompose(M, method="pcp").low_rank)
    ]
    assert result.rank > 25
    assert abs(objectives[0] / objectives[1] - 1) <= max(result.gap, 1e-5)
