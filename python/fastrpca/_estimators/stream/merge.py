"""Merges two summaries.

Where they agree they are pooled. Where they conflict, as after a burst of garbage or a stuck
sensor, the one with more weight is kept and the other's weight is subtracted from it. A transient
fault is thus discarded, and a lasting change takes over once it is the majority.
"""

import numpy as np

from ..._core.factors import compute_factor_svd
from ..._core.model import build_model, count_components, solve_rows
from ..._utils.types import Array, Mask
from ..distances import ResidualSample
from ..factor_fit import ZERO_TOLERANCE_DEVIATIONS
from ..subspace import Noise
from .summary import MIN_WEIGHT_FACTOR, ROUNDING_ERROR, SAMPLE_ROWS, Summary

# Summaries conflict, wholly or in a column, if they differ by this many times the typical amount.
CONFLICT_RATIO = 10.0
# A column is observed evenly by both if its fractions of observed entries are within this ratio.
EVEN_COVERAGE_RATIO = 0.75
# A block shows a component better than all earlier rows if its scores on it exceed this norm.
MAX_SCORE_NORM = 2.0
# Rows kept beyond twice the rank, in which a new component accumulates.
SPARE_ROWS = 4


def merge_summaries(old: Summary, new: Summary, rank: int | None, is_drifting: bool) -> Summary:
    """``rank`` is selected if it is None. If ``is_drifting``, it is that of the blocks."""
    is_shared = (old.noise.observed_counts > 0) & (new.noise.observed_counts > 0)
    if is_shared.any():
        log_ratios = np.log(new.noise.scales[is_shared]) - np.log(old.noise.scales[is_shared])
        if abs(np.median(log_ratios)) > np.log(CONFLICT_RATIO):
            heavier, lighter = (old, new) if old.weight >= new.weight else (new, old)
            return heavier.scale_weight(1 - lighter.weight / heavier.weight)
    return _pool_summaries(*_reconcile_columns(old, new, is_shared), rank, is_drifting)


def _stack_rows(target: Summary, source: Summary) -> Array:
    """Return rows with the Gram matrix of ``target`` about the mean of ``source``."""
    return np.vstack([target.rows, np.sqrt(target.weight) * (target.mean - source.mean)])


def _fit_rows(target: Summary, source: Summary, is_shared: Mask) -> Array:
    """Return the row kernel's scores of `_stack_rows` on the components of ``source``."""
    rows, loadings = _stack_rows(target, source), source.rows[: source.rank]
    scales = np.maximum(target.noise.scales, source.noise.scales)
    model = build_model(np.zeros_like(scales), loadings, scales, scales / ZERO_TOLERANCE_DEVIATIONS)
    return solve_rows(rows, np.tile(is_shared, (len(rows), 1)), model, 1).scores[:, :-1]


def _find_conflicts(old: Summary, new: Summary, expected: Array, is_shared: Mask) -> Mask:
    """Return the columns in which ``new`` is much further from ``expected`` than in most."""
    # The extra component of a block may well lie in a few columns.
    if new.rank > old.rank or not is_shared.any():
        return np.zeros_like(is_shared)
    with np.errstate(over="ignore"):
        errors = np.abs(_stack_rows(new, old) - expected).max(0)
        errors /= np.minimum(old.noise.scales, new.noise.scales)
    return np.asarray(is_shared & (errors / CONFLICT_RATIO > max(1, np.median(errors[is_shared]))))


def _blend_columns(
    target: Summary, source: Summary, predicted: Array, trust: Array, counts: Array
) -> Summary:
    """Keep the fraction ``trust`` of each column of ``target``, and predict the rest."""
    mean = source.mean + predicted[-1] / np.sqrt(target.weight)
    return target._replace(
        mean=trust * target.mean + (1 - trust) * mean,
        rows=trust * target.rows + (1 - trust) * predicted[:-1],
        noise=target.noise._replace(observed_counts=counts),
    )


def _reconcile_columns(old: Summary, new: Summary, is_shared: Mask) -> tuple[Summary, Summary]:
    """Give each the other's prediction of the columns that it hardly observed, or lost."""
    old_counts, new_counts = old.noise.observed_counts, new.noise.observed_counts
    scores = _fit_rows(new, old, is_shared)
    expected = scores @ old.rows[: old.rank]
    has_conflict = _find_conflicts(old, new, expected, is_shared)
    # The old rows have no majority on a component that few of them show.
    if (norm := np.hypot.reduce(np.abs(scores[:-1]), 0).max()) > MAX_SCORE_NORM:
        old_counts = np.where(has_conflict, np.minimum(old_counts, new_counts / norm), old_counts)
    lost = has_conflict * np.minimum(old_counts, new_counts)
    # A tie keeps the old column.
    old_counts = np.maximum(old_counts - lost, MIN_WEIGHT_FACTOR * lost)
    new_counts = new_counts - lost

    coverages = old_counts / old.weight, new_counts / new.weight
    is_uneven = np.minimum(*coverages) < EVEN_COVERAGE_RATIO * np.maximum(*coverages)
    if new.rank > old.rank:
        # The new component is unknown in the columns that the block did not observe.
        old_counts = np.where(new_counts > 0, old_counts, MIN_WEIGHT_FACTOR * old_counts)
        is_uneven &= (new_counts == 0) | (coverages[0] < coverages[1])
    mean_coverage = (old_counts + new_counts) / (old.weight + new.weight)
    old_trust, new_trust = (
        np.minimum(np.divide(coverage, mean_coverage, np.ones_like(coverage), where=is_uneven), 1)
        for coverage in coverages
    )
    predicted = _stack_rows(old, new)
    if (old_trust < 1).any():
        predicted = _fit_rows(old, new, is_shared) @ new.rows[: new.rank]
    return (
        _blend_columns(old, new, predicted, old_trust, old_counts),
        _blend_columns(new, old, expected, new_trust, new_counts),
    )


def _pool_noise(old: Noise, new: Noise) -> Noise:
    counts = old.observed_counts + new.observed_counts
    fractions = np.divide(new.observed_counts, counts, np.ones_like(counts), where=counts > 0)
    pooled = (
        np.hypot(np.sqrt(1 - fractions) * before, np.sqrt(fractions) * after)
        for before, after in zip(old, new, strict=True)
    )
    return Noise(*pooled)._replace(observed_counts=counts)


def _select_rank(values: Array, axes: Array, noise: Noise, weight: float, min_rank: int) -> int:
    """Return the rank that the solver would find in all rows, from their SVD in noise units."""
    signal = np.square(np.where(values > ROUNDING_ERROR * values[0], values, 0))
    column_count = np.count_nonzero(noise.observed_counts)
    column_variances = signal[:, None] * np.square(axes) / weight
    fractions = (column_variances / (1 + column_variances.sum(0))).sum(1) / column_count
    return count_components(signal, fractions, (weight, float(column_count)), min_rank)


def _pool_summaries(old: Summary, new: Summary, rank: int | None, is_drifting: bool) -> Summary:
    weight, noise = old.weight + new.weight, _pool_noise(old.noise, new.noise)
    fraction, shift = new.weight / weight, new.mean - old.mean
    # The last row has the scatter of the two means.
    shift_scale = np.sqrt(old.weight * fraction)
    rows = np.vstack([old.rows, new.rows, shift_scale * shift])
    U, values, axes = compute_factor_svd((np.eye(len(rows)), rows / noise.scales))

    block_rank = (1 - fraction) * old.block_rank + fraction * new.block_rank
    if rank is None:
        rank = round(block_rank)
        rank = rank if is_drifting else _select_rank(values, axes, noise, weight, rank)
    U = U[:, : 2 * rank + SPARE_ROWS]

    is_new = np.random.default_rng(int(weight)).random(SAMPLE_ROWS) < fraction
    sample = old.sample @ U[: len(old.rows)] - fraction / shift_scale * U[-1]
    sample[is_new] = (
        new.sample[is_new] @ U[len(old.rows) : -1] + (1 - fraction) / shift_scale * U[-1]
    )
    residuals = ResidualSample(
        np.where(is_new, new.residuals.sums, old.residuals.sums),
        (1 - fraction) * old.residuals.dof + fraction * new.residuals.dof,
    )
    return Summary(
        old.mean + fraction * shift,
        U.T @ rows,
        min(rank, U.shape[1]),
        block_rank,
        weight,
        noise,
        sample.astype(np.float32),
        residuals,
    )
