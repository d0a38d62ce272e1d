"""One iteration of the default method in the core and in the reference, from the same state."""

import numpy as np
import pytest

from fastrpca import _native  # noqa: TID251
from fastrpca._core import model as core
from fastrpca.datasets import make_matrix
from fastrpca.reference._adaptive.likelihood import ScaleSums
from fastrpca.reference._adaptive.model import Model
from fastrpca.reference._adaptive.rank_selection import add_components
from fastrpca.reference._adaptive.regression import needs_full_hessians
from fastrpca.reference._adaptive.row_solver import solve_rows
from fastrpca.reference._adaptive.sample_fit import SampleFit

SOLVER_TOLERANCE = 1e-6
# Relative to the largest magnitude in each array.
TOLERANCES = {np.float64: 1e-9, np.float32: 2e-3}
# Up to this many columns the core's eigenpairs are exact. Its subspace iteration gives 5%.
MAX_DENSE_COLUMN_COUNT = 24


def make_noisy(shape=(150, 20), rank=3, **options):
    return make_matrix(*shape, rank, outliers=0.05, noise=0.1, seed=3, **options).M


def make_missing_block():
    M = make_noisy(missing=0.1)
    M[:50, :8] = M[70] = np.nan
    return M


def make_tied():
    """An indicator, a coarse sensor, a constant column, and copies of one row."""
    M = make_noisy()
    M[:, 0], M[:, 1], M[:, 2] = M[:, 0] > 1, np.round(M[:, 1] / 2), 7
    M[100:116] = M[99]
    return M


def make_counts():
    random = np.random.default_rng(0)
    return random.poisson(random.gamma(1, size=(150, 2)) @ random.gamma(1, size=(2, 12))) * 1.0


def make_scaled_rows():
    return make_noisy() * 10 ** np.random.default_rng(0).uniform(-2, 2, (150, 1))


def make_graded():
    """Its second and third components are found after the first."""
    return make_matrix(150, 20, 3, outliers=0.03, noise=0.01, condition=30, seed=3).M


MATRICES = {
    "complete": make_noisy,
    "missing": make_missing_block,
    "ties": make_tied,
    "counts": make_counts,
    "scaled_rows": make_scaled_rows,
    "graded": make_graded,
    "tiny": lambda: make_matrix(9, 5, 2, outliers=0, noise=0.01, seed=3).M,
    "narrow": lambda: make_noisy((200, 5), 2),
    "diagonal_hessians": lambda: make_noisy((200, 100), 10),
    "diagonal_hessians_missing": lambda: make_noisy((200, 100), 10, missing=0.03),
    "full_hessians_high_rank": lambda: make_noisy((200, 100), 10, missing=0.2),
}


def trace_core(M, dtype, warm_up_count, is_annealing=False, forced_count=0):
    is_single = dtype == np.float32
    return _native.trace_iteration(
        M, is_single, SOLVER_TOLERANCE, warm_up_count, forced_count, is_annealing
    )


def create_fit(M, dtype):
    return SampleFit(M, SOLVER_TOLERANCE, float(np.finfo(dtype).eps))


def load_state(fit, state):
    fit.model, fit.mask_coupling = Model(**state["model"]), state["mask_coupling"]
    vars(fit.rows).update(state["rows"])
    fit.stats.sums, fit.stats.observed = ScaleSums(*state["stats"][:6]), state["stats"][6]


def assert_state_matches(fit, state, tolerance):
    """The sign of each component is arbitrary."""
    expected = {f"model.{name}": value for name, value in state["model"].items()}
    expected |= {f"rows.{name}": value for name, value in state["rows"].items()}
    actual = {f"model.{name}": value for name, value in vars(fit.model).items()}
    actual |= {f"rows.{name}": value for name, value in vars(fit.rows).items()}
    expected["stats"], actual["stats"] = state["stats"], [*fit.stats.sums, fit.stats.observed]
    assert fit.model.rank == len(expected["model.loadings"])
    signs = np.sign(np.vecdot(actual["model.loadings"], expected["model.loadings"]))
    actual["model.loadings"] = actual["model.loadings"] * signs[:, None]
    actual["rows.scores"] = actual["rows.scores"] * signs
    for name, value in expected.items():
        # Variances span orders of magnitude, so each is compared on its own scale.
        is_scale = name.endswith(("variances", "scales"))
        magnitude = 0 if is_scale else np.nanmax(np.abs(value), initial=0)
        np.testing.assert_allclose(
            actual[name], value, rtol=tolerance, atol=tolerance * magnitude, err_msg=name
        )


@pytest.mark.parametrize("name", MATRICES)
def test_initial_state_matches_core(name):
    M = MATRICES[name]()
    fit, state = create_fit(M, np.float64), trace_core(M, np.float64, 0)["states"][0]
    assert_state_matches(fit, state, TOLERANCES[np.float64])
    tolerance = 1e-9 if M.shape[1] <= MAX_DENSE_COLUMN_COUNT else 0.01
    assert fit.mask_coupling == pytest.approx(state["mask_coupling"], abs=tolerance)


@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(
    ("warm_up_count", "is_annealing"), [(0, False), (2, False), (2, True), (6, True), (12, False)]
)
def test_iteration_matches_core(name, dtype, warm_up_count, is_annealing):
    M, tolerance = MATRICES[name](), TOLERANCES[dtype]
    fit, trace = create_fit(M, dtype), trace_core(M, dtype, warm_up_count, is_annealing)
    before, after, grown = trace["states"]
    load_state(fit, before)
    step_size, is_rate_limited = fit.iterate(is_annealing, allows_pruning=True)
    assert_state_matches(fit, after, tolerance)
    assert step_size == pytest.approx(trace["step_size"], rel=tolerance, abs=tolerance)
    assert is_rate_limited == trace["is_rate_limited"]

    decision = add_components(fit, M.shape[1])
    if M.shape[1] <= MAX_DENSE_COLUMN_COUNT:
        assert decision == pytest.approx(trace["decision"], rel=tolerance)
        assert_state_matches(fit, grown, tolerance)
    else:
        assert decision == pytest.approx(trace["decision"], rel=0.05)
        assert fit.model.rank == len(grown["model"]["loadings"])


@pytest.mark.parametrize("name", MATRICES)
def test_matrices_reach_their_hessian_layout(name):
    M = MATRICES[name]()
    model = Model(**trace_core(M, np.float64, 6)["states"][0]["model"])
    assert model.rank > (8 if "hessians" in name else 0)
    is_full = needs_full_hessians(model.rank, M.shape[1], model.missing_fraction)
    assert is_full == ("diagonal" not in name)


@pytest.mark.parametrize("name", ["complete", "missing", "ties", "counts"])
def test_pruning_matches_core(name):
    M = MATRICES[name]()
    before, after, _ = trace_core(M, np.float64, 12, forced_count=8)["states"]
    assert len(after["model"]["loadings"]) < len(before["model"]["loadings"])
    fit = create_fit(M, np.float64)
    load_state(fit, before)
    fit.iterate(is_annealing=False, allows_pruning=True)
    assert_state_matches(fit, after, TOLERANCES[np.float64])


@pytest.mark.parametrize("noise", [0, 0.05])
def test_row_kernel_matches_core(noise):
    """With this few columns the core uses float64 and no prefix. No row needs a random start."""
    random = np.random.default_rng(0)
    loadings, offsets = random.standard_normal((4, 16)), random.standard_normal(16)
    model = core.build_model(offsets, loadings, np.full(16, float(noise)), np.full(16, 1e-7))
    M = offsets + random.standard_normal((40, 4)) @ loadings
    M += noise * random.standard_normal(M.shape)
    M[np.arange(40), np.arange(40) % 16] += 30
    M[::3, 5] = M[7] = np.nan
    expected = core.solve_rows(M, None, model, 1)
    actual = solve_rows(M, Model(**model._asdict()))
    # With an exact model the core starts by trimmed least squares. Its scores agree to within
    # `min_deviations`, and it estimates the magnitudes from them instead of from the entries.
    tolerances = [1e-9] * 3 if noise else [5e-7, 0.2, 0.2]
    for values, expected_values, tolerance in zip(actual, expected, tolerances, strict=True):
        np.testing.assert_allclose(values, expected_values, rtol=1e-7, atol=tolerance)
