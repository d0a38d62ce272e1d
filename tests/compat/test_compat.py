"""The adapters against the packages that they replace."""

import inspect

import numpy as np
import pytest

from fastrpca import compat
from fastrpca.datasets import make_clip, make_matrix
from tests.helpers import compute_relative_error, make_complex_matrix

pyrpca = pytest.importorskip("pyrpca")
skpcp = pytest.importorskip("skpcp")


def compute_lam(M):
    return max(M.shape) ** -0.5


def get_decomposition(estimator):
    return estimator.low_rank_, estimator.sparse_


# Each adapter with its default tolerance.
ADAPTERS = {
    "rpca_pcp_ialm": (lambda M: compat.rpca_pcp_ialm(M, compute_lam(M), verbose=False), 1e-7),
    "R_pca": (lambda M: compat.R_pca(M).fit(), 1e-7),
    "pcp": (lambda M: compat.pcp(M)[:2], 1e-6),
    "PCP": (lambda M: get_decomposition(compat.PCP().fit(M)), 1e-7),
}
NOISY = {
    "low noise": make_matrix(150, 80, rank=3, noise=1e-3).M,
    "high noise": make_matrix(80, 150, rank=3, noise=0.3).M,
    "skinny": make_matrix(3000, 12, rank=3).M,
    "mixed units": make_matrix(300, 30, rank=3, noise=0.01).M * np.geomspace(1, 1e3, 30),
    "video": make_clip(60, 30, 40, colour=False).frames.reshape(60, -1).T.astype(float),
}


def solve_with_originals(M, tol=1e-7):
    return [
        pyrpca.rpca_pcp_ialm(M, compute_lam(M), verbose=False)[0],
        skpcp.PCP(tol=tol).fit(M).low_rank_,
    ]


@pytest.fixture(params=ADAPTERS)
def adapter(request):
    return ADAPTERS[request.param]


def test_adapter_signatures_match_originals():
    for adapted, original in (compat.rpca_pcp_ialm, pyrpca.rpca_pcp_ialm), (compat.PCP, skpcp.PCP):
        defaults = [
            [
                (name, parameter.default)
                for name, parameter in inspect.signature(call).parameters.items()
            ]
            for call in (adapted, original)
        ]
        assert defaults[0] == defaults[1]


@pytest.mark.parametrize("shape", [(200, 120), (120, 200)])
def test_adapter_matches_originals_on_exact_data(adapter, shape):
    solve, tol = adapter
    problem = make_matrix(*shape, rank=4, outliers=0.05)
    L, S = solve(problem.M)
    assert all(
        compute_relative_error(L, original) < 1e-5 for original in solve_with_originals(problem.M)
    )
    assert compute_relative_error(L + S, problem.M) <= tol
    assert np.array_equal(S != 0, problem.sparse != 0)


@pytest.mark.parametrize("name", NOISY)
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_adapter_objective_is_at_most_original_on_noisy_data(adapter, name):
    """skpcp is the baseline for each adapter whose original has a fixed penalty: all but pyrpca."""
    (solve, tol), M = ADAPTERS[adapter], NOISY[name]

    def compute_objective(L):
        return np.linalg.norm(L, "nuc") + compute_lam(M) * np.abs(M - L).sum()

    L, S = solve(M)
    assert compute_relative_error(L + S, M) <= tol
    assert compute_objective(L) <= compute_objective(
        solve_with_originals(M, tol)[adapter != "rpca_pcp_ialm"]
    )


@pytest.mark.parametrize("outlier", [-9999, 1e9, np.nan])
def test_adapter_tolerates_extreme_and_missing_entries(adapter, problem, outlier):
    problem.M[3, 4] = outlier
    assert compute_relative_error(adapter[0](problem.M)[0], problem.low_rank) < 1e-5


def test_adapter_reaches_tolerance_for_float32_and_integers(adapter, problem):
    solve, tol = adapter
    for M in problem.M.astype(np.float32), np.rint(20 * problem.M).astype(np.int16):
        L, S = solve(M)
        assert compute_relative_error(L + S, M) <= tol


def test_r_pca_sets_original_attributes(problem, capsys):
    model = compat.RobustPCA(problem.M)
    assert model.mu == pytest.approx(problem.M.size / (4 * np.abs(problem.M).sum()))
    assert (model.lmbda, model.D is problem.M) == (compute_lam(problem.M), True)
    L, S = model.fit(tol=1e-9, iter_print=10)
    assert (model.L is L, model.S is S) == (True, True)
    assert np.linalg.norm(problem.M - L - S) <= 1e-9
    assert capsys.readouterr().out.splitlines()[1].startswith("iteration 10:")


def test_pcp_returns_svd_and_treats_infinity_as_missing(problem):
    problem.M[0, 0] = np.inf
    L, S, (u, s, v) = compat.pcp(problem.M)
    assert compute_relative_error(u * s @ v, problem.low_rank) < 1e-5
    assert compute_relative_error(L, problem.low_rank) < 1e-5
    assert S[0, 0] == 0
    with pytest.raises(ValueError, match="missing_data is False"):
        compat.pcp(problem.M, missing_data=False)


def test_pcp_estimator_transform_decomposes_its_argument(problem):
    model = compat.PCP().fit(problem.M)
    assert compute_relative_error(model.transform(2 * problem.M), 2 * problem.low_rank) < 1e-5
    assert compute_relative_error(model.low_rank_, problem.low_rank) < 1e-5


def test_adapter_matches_pyrpca_on_complex_data(adapter):
    M, _, is_outlier = make_complex_matrix()
    L, S = adapter[0](M)
    assert (
        compute_relative_error(L, pyrpca.rpca_pcp_ialm(M, compute_lam(M), verbose=False)[0]) < 1e-5
    )
    assert np.array_equal(S != 0, is_outlier)
    M = make_complex_matrix(40, 30, noise=0.1)[0].astype(np.complex64)
    assert compute_relative_error(sum(adapter[0](M)), M) <= adapter[1]


def test_r_pca_operators_keep_their_meaning():
    model = compat.R_pca(np.ones((2, 3)), mu=0.5)
    assert (model.mu_inv, model.Y.tolist()) == (2, [[0, 0, 0], [0, 0, 0]])
    assert (model.frobenius_norm([[3, 4j]]), model.norm_p([[1, -2]], 3)) == (5, -7)
    np.testing.assert_allclose(model.shrink(np.array([-7, 1, 6 + 8j]), 5), [-2, 0, 3 + 4j])
    np.testing.assert_allclose(model.svd_threshold(np.full((2, 2), 3), 2), np.full((2, 2), 2))


@pytest.mark.parametrize(("size", "panel_count"), [(None, 5), ((1, 2), 2)])
def test_r_pca_plot_fit_draws_panel_per_row(size, panel_count):
    pytest.importorskip("matplotlib").use("agg")
    from matplotlib import pyplot

    D = make_matrix(5, 30, rank=1).M
    model = compat.R_pca(D)
    L, _ = model.fit()
    model.plot_fit(size, tol=1, axis_on=False)
    panels = pyplot.gcf().axes
    pyplot.close()
    assert (len(panels), panels[1].axison) == (panel_count, False)
    assert panels[1].get_ylim() == (D.min() - 1, D.max() + 1)
    np.testing.assert_allclose(
        [line.get_ydata() for line in panels[1].lines], [D[1], L[1]], 0, 1e-5
    )


def test_zero_weight_puts_everything_into_sparse(problem):
    for M in problem.M, np.ones((4, 4)):
        model = compat.R_pca(M, lmbda=0)
        for L, S in model.fit(), compat.rpca_pcp_ialm(M, 0, verbose=False):
            assert (model.lmbda, L.any(), np.array_equal(S, M)) == (0, False, True)


@pytest.mark.parametrize("max_iter", [1e3, np.float32(200.5), np.inf])
def test_adapters_accept_float_max_iter(problem, max_iter):
    M = problem.M
    for L in (
        compat.rpca_pcp_ialm(M, compute_lam(M), max_iter, verbose=False)[0],
        compat.R_pca(M).fit(max_iter=max_iter, iter_print=max_iter)[0],
        compat.pcp(M, maxiter=max_iter)[0],
        compat.PCP(max_iter=max_iter).fit_transform(M),
    ):
        assert compute_relative_error(L, problem.low_rank) < 1e-5
    with pytest.raises(ValueError, match="max_iter must be at least 1, got nan"):
        compat.R_pca(M).fit(max_iter=np.nan)


def test_pcp_estimator_stores_defaults_of_each_fit(problem):
    model = compat.PCP()
    for X in problem.M, 3 * problem.M[:40]:
        original = skpcp.PCP(max_iter=1).fit(X)
        model.fit(X)
        assert (model.alpha, model.mu) == pytest.approx((original.alpha, original.mu))
    assert model.set_params(alpha=0.2).fit(problem.M).alpha == 0.2
