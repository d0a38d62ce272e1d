"""The loop of a `SampleFit`: when to anneal, when to add components, and when to stop."""

import numpy as np

from ..._utils.progress import IterationHook
from .noise import estimate_inverse_dof, finalize_noise, find_exact_columns
from .numerics import select_median
from .offsets import ScoreMoments
from .params import PARAMS
from .rank_selection import add_components
from .sample_fit import FAST_STEP, SampleFit
from .shifted_columns import restart_shifted_columns

WARM_UP_ITERATIONS = 3
SETTLING_ITERATIONS = 10


class History:
    """Counts the iterations, reports them, and ends the solve at ``max_iter``."""

    def __init__(self, max_iter: int, hook: IterationHook) -> None:
        self.max_iter, self.hook = max_iter, hook
        self.records: list[tuple[float, float, float, int]] = []
        self.has_ended = self.is_stopped = self.is_converged = False

    def record_iteration(self, fit: SampleFit) -> None:
        """Record equations 27 to 29 of Xu et al. S is the part of the residual without weight."""
        rows, unit = fit.rows, float(fit.model.scales.max())
        if not self.records:
            self.previous = np.nan_to_num(rows.values), 0 * rows.weights
        (old_residuals, old_sparse), residuals = self.previous, rows.residuals
        sparse = residuals * (1 - rows.weights)
        self.previous = residuals, sparse
        E_L, E_S, E_M = (
            unit * float(np.linalg.norm(difference * (fit.model.scales / unit)))
            for difference in (residuals - old_residuals, sparse - old_sparse, residuals - sparse)
        )
        self.record_stats(E_L, E_S, E_M, fit.model.rank)

    def record_stats(self, E_L: float, E_S: float, E_M: float, rank: int) -> None:
        self.records.append((E_L, E_S, E_M, rank))
        self.is_stopped = self.hook is not None and self.hook(E_L, E_S, E_M, rank)
        self.has_ended = self.is_stopped or len(self.records) >= self.max_iter


def run_to_convergence(fit: SampleFit, requested_rank: int | None, history: History) -> float:
    """Iterate until convergence, and return the last decision's ``minor_ratio``."""
    model, max_rank = fit.model, requested_rank or len(fit.model.variances)
    is_annealing = may_anneal = has_gap = False
    may_restart_columns = True
    # Iterations since components were added, and consecutive ones without progress.
    age = exact_age = stalled_count = 0
    # A refused proposal, a pruned one or an annealing phase is repeated only below these levels.
    proposal_level = growth_level = annealing_level = previous_step = np.inf
    unfitted_level = unfitted_proposal_level = np.inf
    noise, minor_ratio = fit.compute_noise_level(), 0.0
    rank_before_growth: int | None = None
    # Ties form a peak in the residuals too, and annealing would fit only the tied entries.
    untied_fraction = select_median(model.sample_untied_fractions[model.is_varying], 1)
    annealing_dof = PARAMS.annealing_dof * max(untied_fraction, 0.5)
    while not history.has_ended:
        inverse_dof = estimate_inverse_dof(model, fit.stats)
        # After a clear band, tails this heavy are outliers and not missing components.
        if may_anneal and inverse_dof > 1:
            is_annealing, may_anneal, stalled_count = True, False, 0
        age += 1
        step_size, is_rate_limited = fit.iterate(
            is_annealing, age >= WARM_UP_ITERATIONS, previous_step
        )
        previous_step = step_size if is_rate_limited else np.inf
        history.record_iteration(fit)
        previous_noise, noise = noise, fit.compute_noise_level()
        rank, noise_ratio = model.rank, noise / previous_noise
        is_exact = find_exact_columns(model, fit.stats)
        if is_exact.all() and (rank == 0 or age >= WARM_UP_ITERATIONS):
            # The rows that it leaves out may still be converging, or share a further component.
            ratios = (fit.rows.variances / fit.rows.variance_centers)[fit.find_unfitted_rows()]
            if (count := len(ratios)) and step_size > FAST_STEP and exact_age < SETTLING_ITERATIONS:
                is_annealing, exact_age = False, exact_age + 1
                continue
            if count > 2 * PARAMS.min_support_fraction * len(fit.rows.values):
                previous_level, unfitted_level = unfitted_level, np.log(ratios).sum()
                if unfitted_level < previous_level - count:
                    continue
                if unfitted_level < unfitted_proposal_level and not history.has_ended:
                    fit.reweight_unfitted_rows()
                    add_components(fit, max_rank - rank)
                    if model.rank > rank:
                        age, has_gap, is_annealing = 0, True, False
                        unfitted_level, unfitted_proposal_level = np.inf, unfitted_level - count
                        continue
            history.is_converged = True
            break

        # Until the fit has converged, its error would pass for a missing component.
        is_falling = is_rate_limited or noise_ratio < PARAMS.stall_ratio ** (1 if has_gap else 3)
        is_first = rank == 0 and rank_before_growth is None and age == 1
        if not is_first and (is_falling or age < (WARM_UP_ITERATIONS if has_gap else 2)):
            stalled_count = 0
            continue
        if age >= WARM_UP_ITERATIONS and rank_before_growth is not None:
            growth_level = noise / 2 if rank <= rank_before_growth else growth_level
            rank_before_growth = None
        if step_size < PARAMS.step_tolerance:
            is_steady = abs(noise_ratio - 1) < 0.03
        else:
            is_steady = abs(noise_ratio - 1) < 0.01 and age >= SETTLING_ITERATIONS
        is_settled = is_steady and step_size < PARAMS.step_tolerance / 3
        is_stalled = is_steady or (is_annealing and noise_ratio > 1 - PARAMS.step_tolerance)
        stalled_count = stalled_count + 1 if is_stalled else 0

        if noise < min(growth_level, proposal_level) and not history.has_ended:
            decision = add_components(fit, max_rank - rank)
            minor_ratio = decision.minor_ratio
            if model.rank > rank:
                may_anneal = has_gap = decision.has_gap
                rank_before_growth, age, stalled_count, proposal_level = rank, 0, 0, np.inf
                continue
            if not is_first:
                proposal_level = noise * PARAMS.stall_ratio

        if is_annealing:
            if stalled_count >= 2 or inverse_dof < 1 / PARAMS.min_dof:
                is_annealing, stalled_count, proposal_level = False, 0, np.inf
                annealing_level = min(annealing_level, noise)
        elif rank > 0 and inverse_dof > 1 / annealing_dof and noise < annealing_level / 2:
            is_annealing, annealing_level, stalled_count = True, noise, 0
        elif rank == 0 and not is_first and model.count_ties_as_inliers():
            is_annealing, stalled_count = True, 0
        elif stalled_count >= 2 or is_settled or age >= 5 * SETTLING_ITERATIONS:
            if may_restart_columns:
                may_restart_columns = False
                if restart_shifted_columns(fit):
                    age = stalled_count = 0
                    continue
            if (missing_count := (requested_rank or 0) - rank) > 0:
                finalize_noise(model, fit.rows, fit.stats)
                moments = ScoreMoments(model, fit.rows.stack_scores(), fit.rows.variances)
                missing_count -= moments.select_rank(minor_ratio) - rank
            if missing_count <= 0 or fit.is_rank_forced or is_exact.mean() >= 0.5:
                history.is_converged = True
                break
            add_components(fit, missing_count, is_forced=True)
            fit.is_rank_forced, age, stalled_count, growth_level = True, 0, 0, 0.0
    return minor_ratio
