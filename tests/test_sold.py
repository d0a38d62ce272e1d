import os
import sys

import numpy as np
import pytest

import fastrpca
from fastrpca import reference, sold
from fastrpca.datasets import make_subspaces
from tests.helpers import compute_relative_error, run_python

pytest.importorskip("scipy")
pytest.importorskip("hypothesis")
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

PRIORS = ["dense", "sparse", "factors"]


def make_samples(n=60, d=20, dimension=2, **options):
    options = {"noise": 0.05, "outliers": 0.03, **options}
    return make_subspaces(n, d, 3, dimension, **options).X.T


def make_prior(kind, n, seed=0):
    """No prior is symmetric, so that a missing transpose fails the test."""
    random = np.random.default_rng(seed)
    if kind == "factors":
        return random.standard_normal((n, 3)), random.standard_normal((3, n))
    dense = random.standard_normal((n, n))
    return {None: None, "dense": dense, "sparse": sparse.csr_array(dense * (dense > 1))}[kind]


def evaluate_equation_1(X, fit, Q):
    Z = fit.A @ fit.B
    if isinstance(Q, tuple):
        Q = Q[0] @ Q[1]
    prior_term = 0 if Q is None else np.trace(Z.T @ Q)
    squares = ((X - X @ Z - fit.E) ** 2).sum() + fit.beta * (Z**2).sum()
    return squares / 2 + fit.lam * np.abs(fit.E).sum() + fit.gamma * prior_term


def assert_fits_match(fit, other, bound=1e-6):
    assert compute_relative_error(fit.A @ fit.B, other.A @ other.B) < bound
    assert compute_relative_error(fit.E, other.E) < bound
    assert fit.objective[-1] == pytest.approx(other.objective[-1], rel=bound)


@pytest.mark.parametrize("weights", [{}, {"lam": 0.3, "beta": 7.0, "gamma": 0.4}])
@pytest.mark.parametrize("kind", [None, *PRIORS])
@pytest.mark.parametrize("shape", [(60, 20), (30, 50)])
def test_sold_matches_reference(shape, kind, weights):
    X, Q = make_samples(*shape), make_prior(kind, shape[0])
    weights = {**weights, "gamma": None} if kind is None else weights
    fit = sold(X, 6, prior=Q, **weights)
    assert_fits_match(fit, reference.sold(X, 6, prior=Q, **weights))
    assert fit.objective[-1] == pytest.approx(evaluate_equation_1(X, fit, Q), rel=1e-10)
    assert all(getattr(fit, name) == given for name, given in weights.items() if given)


# These shapes refine the previous eigenvectors: of the Gram matrix, and of tall and wide samples.
@pytest.mark.parametrize("shape", [(150, 40), (270, 130), (130, 300)])
def test_sold_matches_reference_with_iterative_eigensolver(shape):
    X = make_samples(*shape, dimension=1)
    assert_fits_match(sold(X, 3), reference.sold(X, 3))


@pytest.mark.parametrize("kind", [None, *PRIORS])
def test_sold_preserves_float32(kind):
    X, Q = make_samples(), make_prior(kind, 60)
    fit = sold(X.astype("f4"), 6, prior=Q)
    assert {fit.A.dtype, fit.B.dtype, fit.E.dtype} == {np.dtype("f4")}
    assert_fits_match(fit, sold(X, 6, prior=Q), 1e-3)


@settings(max_examples=80)
@given(st.data())
def test_objective_equals_equation_1_and_never_increases(data):
    n, d = data.draw(st.integers(1, 40)), data.draw(st.integers(1, 40))
    kind, seed = data.draw(st.sampled_from([None, *PRIORS])), data.draw(st.integers(0, 99))
    rank = data.draw(st.integers(1, n if kind else min(n, d)))
    X, Q = make_samples(n, d, seed=seed), make_prior(kind, n, seed)
    if data.draw(st.booleans()):
        X[: d // 2], X[:, : n // 3] = 0, X[:, -1:]
    fit = sold(X, rank, prior=Q, callback=lambda iteration: iteration.number == 8)
    tolerance = 1e-10 * (X**2).sum()
    assert (np.diff(fit.objective) <= tolerance).all()
    assert fit.objective[-1] == pytest.approx(evaluate_equation_1(X, fit, Q), abs=tolerance)


@pytest.mark.parametrize("scale", [1e-100, 255, 1e100])
def test_default_weights_are_scale_equivariant(scale):
    X, Q = make_samples(), make_prior("dense", 60)
    fit, scaled = sold(X, 6, prior=Q), sold(scale * X, 6, prior=Q / 7)
    assert compute_relative_error(scaled.A @ scaled.B, fit.A @ fit.B) < 1e-6
    assert compute_relative_error(scaled.E / scale, fit.E) < 1e-6


@pytest.mark.parametrize("shape", [(60, 20), (20, 60)])
def test_excess_rank_gives_projection(shape):
    X = make_samples(*shape, noise=0, outliers=0)
    fit = sold(X, 10)
    assert compute_relative_error(fit.A @ fit.B, np.linalg.pinv(X, 1e-10) @ X) < 1e-5


@pytest.mark.parametrize("kind", [None, "dense"])
def test_sold_converges_on_zero_matrix(kind):
    fit = sold(np.zeros((4, 9)), 2, prior=make_prior(kind, 9))
    assert fit.converged
    assert np.isfinite(fit.A @ fit.B).all()
    assert not fit.E.any()


@pytest.mark.parametrize("kind", [None, "factors"])
def test_sold_is_independent_of_threads_and_layout(kind):
    X, Q = make_samples(900, 40), make_prior(kind, 900)
    one, two = sold(X, 6, prior=Q, threads=1), sold(X.copy("C"), 6, prior=Q, threads=2)
    assert np.array_equal(one.B, two.B)
    assert np.array_equal(one.E, two.E)


def test_sparse_prior_sums_duplicate_entries():
    X, duplicated = (
        make_samples(),
        sparse.coo_array(([1.0, 2.0, 5.0], ([0, 0, 4], [1, 1, 2])), (60, 60)),
    )
    assert_fits_match(sold(X, 6, prior=duplicated), sold(X, 6, prior=duplicated.toarray()))
    assert duplicated.nnz == 3


@pytest.mark.parametrize("solver", [sold, reference.sold])
def test_sold_stops_at_max_iter_or_callback(solver):
    with pytest.warns(fastrpca.ConvergenceWarning, match="max_iter=2"):
        assert not solver(make_samples(), 6, max_iter=2).converged
    assert solver(make_samples(), 6, callback=lambda iteration: iteration.number == 3).n_iter == 3


@pytest.mark.parametrize("solver", [sold, reference.sold])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 0}, "rank must be at least 1"),
        ({"rank": 21}, "rank must be between 1 and 20"),
        ({"rank": 61, "prior": np.eye(60)}, "rank must be between 1 and 60"),
        ({"beta": 0}, "beta must be positive"),
        ({"beta": np.nan}, "beta must be positive"),
        ({"lam": -1}, "lam must be finite and not negative"),
        ({"gamma": 1}, "none is given"),
        ({"prior": np.eye(20)}, r"must have shape \(60, 60\)"),
        ({"prior": sparse.eye(60, 59)}, r"must have shape \(60, 60\)"),
        ({"prior": (np.ones((60, 2)), np.ones((60, 2)))}, "factors must have shapes"),
        ({"prior": np.full((60, 60), np.inf)}, "not finite"),
        ({"prior": np.ma.masked_equal(np.eye(60), 0)}, "prior has masked entries"),
        ({"X": np.full((20, 60), np.nan)}, "X must be finite"),
        ({"X": np.ma.masked_equal(np.eye(9), 0)}, "X has masked entries"),
        ({"X": np.ones(9)}, "must be 2-D"),
    ],
)
def test_sold_rejects_invalid_input(solver, options, message):
    with pytest.raises(ValueError, match=message):
        solver(**{"X": make_samples(), "rank": 6, **options})


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_sold_memory_is_linear_in_samples():
    """An n x n array would take 13 GB."""
    peak = run_python(
        """
        import re, numpy as np, fastrpca
        X = fastrpca.datasets.make_subspaces(40_000, 20, 2, 2, noise=0.1).X.T
        for Q in None, (X[:2].T, X[2:4]):
            fastrpca.sold(X, 4, prior=Q, tol=1e-2)
        print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
        """,
        {**os.environ, "OMP_NUM_THREADS": "1"},
    )
    assert int(peak) < 300_000
