"""Convex principal component pursuit (Candès et al., 2011)."""

import numpy as np
from numpy.linalg import norm

from ..._utils.types import Array
from .._iterate import Iterate, Iterates, Params, estimate_global_scale
from .common import (
    INITIAL_THRESHOLD,
    apply_svt,
    compute_trailing_norm,
)

# The factor for lambda / mu until L + S = M, and the step by which it is balanced afterwards.
CONTINUATION_FACTOR, BALANCE_FACTOR = 0.87, 1.15


class PenaltySchedule:
    """Chooses the factor for lambda / mu: continuation first, and then residual balancing."""

    def __init__(self) -> None:
        self.is_balancing = self.has_certificate_failed = self._was_infeasible = False
        self._last_factor, self._interval, self._cooldown = 1.0, 1, 0

    def continue_penalty(self, is_infeasible: bool) -> float:
        """Shrink the threshold, unless Y has been far from feasible twice in a row."""
        factor = 2.0 if is_infeasible and self._was_infeasible else CONTINUATION_FACTOR
        self._was_infeasible = is_infeasible
        return factor

    def balance_penalty(self, dual_change: float, primal_change: float) -> float:
        """The cooldown between changes doubles after each reversal."""
        self._cooldown -= 1
        is_too_large = dual_change > 2 * primal_change and not self.has_certificate_failed
        if self._cooldown >= 0 or not (is_too_large or primal_change > 2 * dual_change):
            return 1.0
        factor = 1 / BALANCE_FACTOR if is_too_large else BALANCE_FACTOR
        self._interval *= 2 if (factor - 1) * (self._last_factor - 1) < 0 else 1
        self._last_factor, self._cooldown = factor, self._interval - 1
        return factor


def iterate_pcp(M: Array, params: Params) -> Iterates:
    """Over-relaxed ADMM, until the duality gap is below ``tol``. M may be complex."""
    lam, tol, scale = params.lam, params.tol, estimate_global_scale(np.abs(M))
    observed, M = ~np.isnan(M), np.nan_to_num(M) / scale
    threshold, schedule, residual_norms = INITIAL_THRESHOLD, PenaltySchedule(), [np.inf] * 8
    X, C, relaxation = np.zeros_like(M), _clip_magnitude(M, threshold), 1.5
    while True:
        left, right, s = apply_svt(X + 2 * C, lambda s: s - threshold / lam)  # noqa: B023
        L, previous_C = left @ right, C
        step = relaxation * (L - X - C)
        X = X + step
        C = observed * _clip_magnitude(M - X, threshold)

        Y, R = lam * C / threshold, observed * (M - L)
        slackness = _compute_slackness(R, M - X, threshold) * lam / threshold
        alignment, nuclear_norm = np.vdot(Y, L).real, max(s.sum(), lam)
        gap = max(s.sum() - alignment + slackness, 0) / nuclear_norm
        # Require a much smaller residual while the rank is low and eight iterations halve it.
        residual_norms.append(float(norm(X + C - L)))
        is_rank_high = len(s) > M.shape[1] / 4
        is_fast = not schedule.is_balancing or residual_norms[-1] < 0.5 * residual_norms[-9]
        is_exact = is_fast and not is_rank_high
        max_residual = (0.03 if is_exact else 10) * tol * (compute_trailing_norm(s, 1e-5) or lam)
        is_feasible = residual_norms[-1] <= max(max_residual, 1e-15 * float(norm(s)))
        schedule.is_balancing |= is_feasible or (is_rank_high and slackness < 0.02 * gap * s.sum())
        max_slackness = max(10 * tol * (compute_trailing_norm(s, 1) or lam), 1e-15 * s.sum())
        is_close = gap <= tol and slackness <= max_slackness and is_feasible
        gap += max(float(norm(Y, 2)) - 1, 0) if is_close else 0
        yield Iterate(left * scale, right, (X + C - L) * scale, is_close and gap <= tol, gap)

        schedule.has_certificate_failed |= is_close
        if schedule.is_balancing:
            low_rank_norm = min(float(norm(s)), 30 * compute_trailing_norm(s, 1e-3))
            dual_change = float(10 * norm(C - previous_C) * norm(C))
            primal_change = float(norm(step + C - previous_C) * low_rank_norm)
            factor = schedule.balance_penalty(dual_change, primal_change)
        else:
            factor = schedule.continue_penalty(alignment > 1.1 * nuclear_norm)
        relaxation = 1.8 if is_rank_high or (schedule.is_balancing and not is_exact) else 1.5
        X, C, threshold = X + (1 - factor) * C, factor * C, factor * threshold


def _clip_magnitude(values: Array, bound: float) -> Array:
    return np.asarray(np.sign(values) * np.minimum(np.abs(values), bound))


def _compute_slackness(R: Array, unclipped: Array, threshold: float) -> float:
    """Return ``threshold`` ‖R‖₁ - ⟨C, R⟩, in a form that does not cancel at a huge entry of R."""
    C, margin = _clip_magnitude(unclipped, threshold), threshold - np.abs(unclipped)
    squares = np.abs(C - threshold * np.sign(R)) ** 2 + margin.clip(0) * (threshold + np.abs(C))
    return float(np.sum(np.abs(R) * squares) / (2 * threshold))
