"""Converts the state of a RobustPCA of release 0.1.0, which stored factors and no model."""

from typing import Any

import numpy as np
from scipy.special import chdtri

from .._core.result import Decomposition
from .._utils.migrations import State
from .._utils.types import Array
from .components import build_components, find_axes
from .distances import ResidualSample
from .factor_fit import fit_linear_factors
from .moments import Moments
from .robust_pca import list_fitted_attributes
from .stream import Summary
from .stream.summary import SAMPLE_ROWS
from .subspace import Noise

DROPPED_NAMES = "_basis", "_noise", "_resolution", "_unseen", "_deviations"


def migrate_state(state: State) -> State:
    """Version 0 did not centre. Its public attributes and its training rows are kept."""
    state = state | {"center": False}
    if "_stream" in state:
        state["_stream"] = _migrate_stream(dict(vars(state["_stream"])))
    if "_basis" not in state:
        return state
    basis, deviations, zero_tolerance, empty_columns, scales = map(state.pop, DROPPED_NAMES)
    centers, spreads = state.pop("_score_centres"), state.pop("_score_spreads")
    if "_training" in state:
        summary = _summarize_result(state["_training"], basis, scales)
        state["_summary"] = summary.to_fields()
    else:
        summary = Summary.from_fields(state["_stream"]["summary"])
    counts = summary.noise.observed_counts.copy()
    counts[empty_columns] = 0
    noise = Noise(deviations, np.where(deviations < scales, scales, zero_tolerance), counts, scales)
    noise = noise._replace(zero_tolerance=np.maximum(noise.zero_tolerance, 1e-14 * scales))

    normal = np.random.default_rng(0).standard_normal((SAMPLE_ROWS, len(basis)))
    scores = centers + normal * spreads
    fit = fit_linear_factors(scores, basis, noise, summary.weight, None)
    moments = Moments(fit.scores.mean(0), np.diag(fit.scores.var(0)), summary.weight, True)
    axes = find_axes(fit, moments, None, (state["singular_values_"].astype(float), basis))
    components = build_components(axes, moments, scores, _draw_residuals(noise, len(basis)))
    attributes = list_fitted_attributes(axes, components, state["components_"].dtype)
    return attributes | state | {"_components": components.to_fields()}


def _draw_residuals(noise: Noise, rank: int) -> ResidualSample:
    """Return those of normal noise, since the real ones were not stored."""
    dof = max(1, int(np.count_nonzero(noise.observed_counts)) - rank)
    tails = np.random.default_rng(0).permutation(np.arange(0.5, SAMPLE_ROWS) / SAMPLE_ROWS)
    noisy_fraction = np.mean(noise.deviations >= noise.zero_tolerance)
    return ResidualSample((noisy_fraction * chdtri(dof, tails)).astype(np.float32), float(dof))


def _build_summary(
    rows: Array, rank: int, block_rank: float, weight: float, noise: Noise, sample: Array
) -> Summary:
    mean, residuals = np.zeros(rows.shape[1]), _draw_residuals(noise, rank)
    return Summary(mean, rows, rank, block_rank, weight, noise, sample.astype("f4"), residuals)


def _summarize_result(result: Decomposition, basis: Array, scales: Array) -> Summary:
    solution = result._solution
    U, values, _ = result._compute_svd()
    U = np.delete(U, solution.empty_rows, 0) if len(solution.empty_rows) < len(U) else U
    # Random signs keep the second moments, and hide the rows.
    signs = np.random.default_rng(0).choice([-1, 1], (SAMPLE_ROWS, len(values)))
    sample = U[np.linspace(0, len(U) - 1, SAMPLE_ROWS).astype(int)]
    sample = sample.mean(0) + signs * (sample - sample.mean(0))
    noise = Noise.from_solution(solution)._replace(residual_scales=scales)
    return _build_summary(values[:, None] * basis, len(values), len(values), len(U), noise, sample)


def _migrate_summary(old: Any) -> State | None:
    if old is None:
        return None
    noise = Noise(
        old.noise, old.resolution, old.column_weights, np.maximum(old.noise, old.resolution)
    )
    return _build_summary(
        old.rows, old.rank, old.block_rank, old.weight, noise, old.sample
    ).to_fields()


def _migrate_stream(stream: State) -> State:
    committed = _migrate_summary(stream["_settled"])
    is_committed = stream["summary"] is stream["_settled"]
    return {
        "summary": committed if is_committed else _migrate_summary(stream["summary"]),
        "committed": committed,
        "iteration_count": stream["iterations"],
        "buffer": stream["_block"],
        "pending_count": stream["_waiting"],
        "previewed_count": stream["_previewed"],
    }
