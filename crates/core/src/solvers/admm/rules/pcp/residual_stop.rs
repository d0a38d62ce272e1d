//! Convex PCP with the stopping test of other packages: ‖M - L - S‖ within `residual_tol`.
//!
//! The penalty grows in the end. For a tight `tol`, [`Pcp`] first brings L near the optimum.

use ndarray::{Array1, ArrayView1};

use super::super::MIN_TOL_FACTOR;
use super::{
    Convergence, LOOSE_TOL_FACTOR, Pcp, Problem, ShrinkageRule, UpdateParams, UpdateSums,
    compute_norm,
};

/// From this `tol` on, [`Phase::Growth`] alone comes near enough to the optimum.
const MIN_GROWTH_TOL: f64 = 1e-3;
/// The `threshold_ratio` of [`Phase::Growth`]. The inexact ALM has 2/3, and no over-relaxation.
const GROWTH_THRESHOLD_RATIO: f64 = 0.72;
/// That phase ends when the slackness, relative to ‖L‖*, is this fraction of `tol`.
const FINAL_SLACKNESS_FRACTION: f64 = 0.01;
/// The `threshold_ratio` of [`Phase::Final`]. ‖M - L - S‖ decreases at the same rate.
const FINAL_THRESHOLD_RATIO: f64 = 0.4;
/// The target is this fraction of `residual_tol`, because zeroing entries of S adds to the residual.
const TARGET_FRACTION: f64 = 0.1;
/// Until the last iteration, ‖L‖ counts as at most this many reference norms, to discount an offset.
const MAX_NORM_RATIO: f64 = 100.0;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// [`Pcp`] chooses the penalty.
    Pcp,
    /// The penalty grows slowly enough for L to follow.
    Growth,
    /// The objective no longer changes, and the penalty grows as fast as the residual can follow.
    Final,
}

pub(super) struct ResidualStopPcp {
    pcp: Pcp,
    residual_tol: f64,
    remaining_iterations: usize,
    phase: Phase,
}

impl ResidualStopPcp {
    pub fn new(problem: &Problem, residual_tol: f64) -> Self {
        Self {
            pcp: Pcp::new(problem),
            residual_tol: (TARGET_FRACTION * residual_tol).max(MIN_TOL_FACTOR * problem.epsilon),
            remaining_iterations: problem.max_iter,
            phase: if problem.tol < MIN_GROWTH_TOL { Phase::Pcp } else { Phase::Growth },
        }
    }
}

impl ShrinkageRule for ResidualStopPcp {
    fn shrink_singular_values(
        &mut self,
        problem: &Problem,
        values: ArrayView1<f64>,
        params: &mut UpdateParams,
    ) -> Array1<f64> {
        self.pcp.shrink_singular_values(problem, values, params)
    }

    fn finish_iteration(
        &mut self,
        problem: &Problem,
        sums: &UpdateSums,
        values: ArrayView1<f64>,
        params: &mut UpdateParams,
    ) -> Convergence {
        self.remaining_iterations = self.remaining_iterations.saturating_sub(1);
        let (residual, reference_norm) =
            (sums.squared_residual.sqrt(), problem.compute_reference_norm(values));
        let norm = match self.remaining_iterations {
            _ if values.is_empty() => 1.0,
            0 => compute_norm(values),
            _ => compute_norm(values).min(MAX_NORM_RATIO * reference_norm),
        };
        let target = self.residual_tol * norm;
        let threshold = params.threshold / params.threshold_ratio;
        let (penalty, nuclear_norm) = (problem.lam / threshold, values.sum().max(problem.lam));
        let is_dual_infeasible = self.pcp.is_dual_infeasible(sums, values, threshold);
        let gap = self.pcp.compute_duality_gap(sums, values, threshold);
        let loose_tol = LOOSE_TOL_FACTOR * problem.tol;
        let is_near_optimum = (-loose_tol..=problem.tol).contains(&gap)
            && residual <= (loose_tol * reference_norm).max(target);
        if residual <= target && (is_near_optimum || self.phase == Phase::Final) {
            return Convergence::Converged { duality_gap: None };
        }

        // The residual is a change of C, so it decreases at least as fast as C.
        let required_iterations =
            (target / sums.squared_multiplier.sqrt()).log(FINAL_THRESHOLD_RATIO) + 2.0;
        if self.phase == Phase::Pcp {
            self.pcp.finish_iteration(problem, sums, values, params);
            // Exact data converges fast with the balanced penalty, and more accurately.
            if is_near_optimum && !self.pcp.is_converging_fast() {
                self.phase = Phase::Growth;
            }
        }
        let max_slackness = FINAL_SLACKNESS_FRACTION
            * problem.tol
            * nuclear_norm.min(MAX_NORM_RATIO * reference_norm).max(problem.lam);
        let is_objective_final =
            penalty * sums.complementary_slackness <= max_slackness && !is_dual_infeasible;
        if self.remaining_iterations as f64 <= required_iterations
            || self.phase == Phase::Growth && is_objective_final
        {
            self.phase = Phase::Final;
        }
        match self.phase {
            Phase::Pcp => {}
            Phase::Growth => {
                params.threshold_ratio =
                    self.pcp.continue_penalty(sums, values, threshold, GROWTH_THRESHOLD_RATIO)
            }
            Phase::Final => {
                (params.relaxation, params.threshold_ratio) = (1.0, FINAL_THRESHOLD_RATIO)
            }
        }
        Convergence::NotConverged
    }
}
