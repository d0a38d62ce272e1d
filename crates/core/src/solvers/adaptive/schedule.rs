//! The loop of a [`SampleFit`]: when to anneal, when to add components, and when to stop.

use super::history::History;
use super::noise::estimate_inverse_dof;
use super::offsets::ScoreMoments;
use super::params::PARAMS;
use super::rank_selection::{BandDecision, propose_components};
use super::sample_fit::{IterationMode, SampleFit};
use super::unfitted_rows::{ExactStep, UnfittedRows};
use crate::error::Result;
use crate::simd::Real;
use crate::stats::select_median;

/// New components are pruned only from this iteration after they were added.
const WARM_UP_ITERATIONS: usize = 3;
/// After this many iterations at one rank, a steady noise level is convergence. A few entries may
/// go on changing sides of the gate.
const SETTLING_ITERATIONS: usize = 10;

/// The bounds on the number of components.
#[derive(Debug, Clone, Copy)]
pub struct RankLimits {
    /// The rank that the caller asked for.
    pub requested: Option<usize>,
    /// The largest number that a sample of this size can determine.
    pub sample_capacity: usize,
    /// Whether the fit is final only if it is exact, so that it can end once it is not.
    pub is_pilot: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FitOutcome {
    /// The fit converged, or the history ended it. `minor_ratio` is the largest eigenvalue that was
    /// left out, over the noise edge, or 0. `is_clear` is false if the last of several bands
    /// did not halve the noise.
    Finished { minor_ratio: f64, is_clear: bool },
    /// The data has at least this many components, which is beyond the sample's capacity.
    ExceedsCapacity(usize),
}

/// Iterates until convergence. `is_warm` says that the fit starts from a converged model.
pub fn run_to_convergence<T: Real>(
    fit: &mut SampleFit<T>,
    limits: RankLimits,
    is_warm: bool,
    history: &mut History,
) -> Result<FitOutcome> {
    let (mut is_annealing, mut may_anneal, mut has_gap) = (false, false, false);
    // Iterations since components were added, and consecutive ones without progress.
    let (mut age, mut stalled_count) =
        (if is_warm { WARM_UP_ITERATIONS } else { 0 }, usize::from(is_warm));
    let mut noise = fit.compute_noise_level();
    // Components are proposed only below this noise level, so that a refusal is not repeated.
    let (mut proposal_level, mut minor_ratio) = (f64::INFINITY, 0.0);
    // The same for components that were added and then pruned.
    let (mut rank_before_growth, mut growth_level) = (None, f64::INFINITY);
    let (mut annealing_level, mut previous_step) = (f64::INFINITY, f64::INFINITY);
    let (mut unfitted_rows, mut last_band_level) = (UnfittedRows::new(), f64::INFINITY);
    // Ties form a peak in the residuals too, and annealing would fit only the tied entries.
    let standardization = &fit.model.standardization;
    let untied_fractions =
        &mut standardization.select_varying(standardization.untied_fractions.iter().copied());
    let annealing_dof =
        PARAMS.annealing_dof * select_median(untied_fractions).unwrap_or(1.0).max(0.5);
    let mut may_restart_columns = true;
    history.start_sample();
    while !history.has_ended() {
        let inverse_dof = estimate_inverse_dof(&fit.model, &fit.stats);
        // After a clear band, tails this heavy are outliers and not missing components.
        if may_anneal && inverse_dof > 1.0 {
            (is_annealing, may_anneal, stalled_count) = (true, false, 0);
        }
        age += 1;
        let mode = IterationMode {
            is_annealing,
            allows_pruning: age >= WARM_UP_ITERATIONS,
            previous_step,
        };
        let progress = fit.iterate(mode, &mut || history.is_interrupted())?;
        // Only an exact fit makes the noise fall at its limit.
        previous_step = if progress.is_rate_limited { progress.step_size } else { f64::INFINITY };
        let previous_noise = std::mem::replace(&mut noise, fit.compute_noise_level());
        let (rank, noise_ratio) = (fit.model.get_component_count(), noise / previous_noise);
        let spare_rank = limits.requested.unwrap_or(usize::MAX).saturating_sub(rank);
        let exact_count = fit.find_exact_columns().iter().filter(|&&is_exact| is_exact).count();
        let is_exact = exact_count == fit.model.get_column_count();
        history.record_iteration(fit);
        if is_exact && (rank == 0 || age >= WARM_UP_ITERATIONS) {
            match unfitted_rows.select_step(fit, progress.step_size) {
                ExactStep::Iterate { ends_annealing } => {
                    is_annealing &= !ends_annealing;
                    continue;
                }
                ExactStep::Propose if !history.has_ended() => {
                    fit.reweight_unfitted_rows();
                    let proposal = propose_components(fit, spare_rank, false, &mut || {
                        history.is_interrupted()
                    })?;
                    if proposal.implied_rank > limits.sample_capacity {
                        return Ok(FitOutcome::ExceedsCapacity(proposal.implied_rank));
                    }
                    if !proposal.is_empty() {
                        proposal.add_to(fit, &mut || history.is_interrupted())?;
                        (age, has_gap, is_annealing) = (0, true, false);
                        continue;
                    }
                }
                ExactStep::Propose | ExactStep::Finish => {}
            }
            history.mark_converged();
            break;
        }
        // Until the fit has converged, its error would pass for a missing component.
        let max_ratio = if has_gap { PARAMS.stall_ratio } else { PARAMS.stall_ratio.powi(3) };
        let is_young = age < if has_gap { WARM_UP_ITERATIONS } else { 2 };
        let is_first = rank == 0 && rank_before_growth.is_none() && age == 1;
        if !is_first && (is_young || progress.is_rate_limited || noise_ratio < max_ratio) {
            stalled_count = 0;
            continue;
        }
        if age >= WARM_UP_ITERATIONS
            && rank_before_growth.take().is_some_and(|before| rank <= before)
        {
            growth_level = noise / 2.0;
        }
        let is_steady = (noise_ratio - 1.0).abs()
            < 0.01 + f64::from(progress.step_size < PARAMS.step_tolerance) * 0.02
            && (progress.step_size < PARAMS.step_tolerance || age >= SETTLING_ITERATIONS);
        stalled_count = if is_steady || (is_annealing && noise_ratio > 1.0 - PARAMS.step_tolerance)
        {
            stalled_count + 1
        } else {
            0
        };
        let is_settled = is_steady && progress.step_size < PARAMS.step_tolerance / 3.0;
        let has_converged =
            !is_annealing && (stalled_count >= 2 || is_settled || age >= 5 * SETTLING_ITERATIONS);
        if noise < growth_level.min(proposal_level) && !history.has_ended() {
            let proposal =
                propose_components(fit, spare_rank, false, &mut || history.is_interrupted())?;
            minor_ratio =
                if let BandDecision::Minor(ratio) = proposal.decision { ratio } else { 0.0 };
            let expected_rank =
                if is_first && limits.is_pilot { proposal.expected_rank } else { 0 };
            if proposal.implied_rank.max(expected_rank) > limits.sample_capacity {
                return Ok(FitOutcome::ExceedsCapacity(
                    proposal.implied_rank.max(expected_rank * 4 / 3),
                ));
            }
            if !proposal.is_empty() {
                has_gap = matches!(proposal.decision, BandDecision::Accepted { has_gap: true, .. });
                proposal.add_to(fit, &mut || history.is_interrupted())?;
                (may_anneal, last_band_level) =
                    (has_gap, if rank > 0 { noise } else { f64::INFINITY });
                (rank_before_growth, age, stalled_count, proposal_level) =
                    (Some(rank), 0, 0, f64::INFINITY);
                continue;
            }
            if !is_first {
                proposal_level = noise * PARAMS.stall_ratio;
            }
        }
        if is_annealing {
            if stalled_count >= 2 || inverse_dof < PARAMS.min_dof.recip() {
                (is_annealing, stalled_count, proposal_level) = (false, 0, f64::INFINITY);
                annealing_level = annealing_level.min(noise);
            }
        } else if rank > 0 && inverse_dof > annealing_dof.recip() && noise < annealing_level * 0.5 {
            (is_annealing, annealing_level, stalled_count) = (true, noise, 0);
        } else if rank == 0 && !is_first && fit.model.count_ties_as_inliers() {
            (is_annealing, stalled_count) = (true, 0);
        } else if limits.is_pilot && !is_first {
            break;
        } else if has_converged {
            if std::mem::take(&mut may_restart_columns)
                && fit.restart_shifted_columns(&mut || history.is_interrupted())?
            {
                (age, stalled_count) = (0, 0);
                continue;
            }
            let mut missing_count = limits.requested.unwrap_or(0).saturating_sub(rank);
            if missing_count > 0 {
                fit.finalize_noise();
                missing_count -=
                    ScoreMoments::collect(fit)?.select_rank(&fit.model, minor_ratio)? - rank;
            }
            if missing_count > 0
                && !fit.is_rank_forced
                && 2 * exact_count < fit.model.get_column_count()
            {
                let proposal =
                    propose_components(fit, missing_count, true, &mut || history.is_interrupted())?;
                fit.is_rank_forced = true;
                proposal.add_to(fit, &mut || history.is_interrupted())?;
                (age, stalled_count, growth_level) = (0, 0, 0.0);
                continue;
            }
            history.mark_converged();
            break;
        }
    }
    Ok(FitOutcome::Finished { minor_ratio, is_clear: noise < last_band_level / 2.0 })
}
