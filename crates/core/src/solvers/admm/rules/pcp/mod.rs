//! Convex principal component pursuit (Candès et al., 2011), stopped by a duality gap.
//!
//! A penalty that only grows makes L + S = M hold long before L is optimal. A constant one suits
//! only the singular values near 1 / mu. This rule lets it grow slowly until L + S = M, which
//! visits the whole spectrum, and then balances it, so that the dual converges too.

mod residual_stop;

use std::mem::replace;

use ndarray::{Array1, ArrayView1};

use self::residual_stop::ResidualStopPcp;
use super::{Convergence, Problem, ShrinkageRule, UpdateParams, UpdateSums, compute_norm};
use crate::settings::AdmmMethod;

/// Over-relaxation saves about a third of the iterations.
const RELAXATION: f64 = 1.5;
/// Slow convergence gains from more.
const SLOW_RELAXATION: f64 = 1.8;
/// The `threshold_ratio` until L + S = M, and the step by which it is balanced afterwards.
const CONTINUATION_RATIO: f64 = 0.87;
const BALANCE_RATIO: f64 = 1.15;
/// The first phase also ends when the slackness, which it reduces, is only this fraction of the gap.
const MIN_SLACKNESS_FRACTION: f64 = 0.02;
/// No feasible Y has ⟨Y, L⟩ > ‖L‖*. Beyond this ratio, Y is far from feasible.
const MAX_ALIGNMENT: f64 = 1.1;
/// The weight of the multiplier's relative change against that of S when mu is balanced.
const MULTIPLIER_WEIGHT: f64 = 10.0;
/// In that balance, ‖L‖ counts as at most this many reference norms, which discounts an offset.
const MAX_NORM_RATIO: f64 = 30.0;
/// The duality gap cannot be measured to less than this many rounding errors.
const MIN_GAP_FACTOR: f64 = 300.0;
/// The feasibility and slackness tests pass within this many rounding errors.
const ROUNDING_FACTOR: f64 = 8.0;
/// Those two tests allow this multiple of `tol`.
const LOOSE_TOL_FACTOR: f64 = 10.0;
/// While the rank is low and convergence fast, as on exact data, the first allows this multiple.
const STRICT_TOL_FACTOR: f64 = 0.03;
/// Convergence is fast while this many iterations halve ‖M - L - S‖.
const RATE_WINDOW: usize = 8;
/// An L of higher rank than this fraction of the columns has absorbed noise.
const MAX_EXACT_RANK_FRACTION: f64 = 0.25;
/// The number of iterations after the first failed certificate. It grows by half with each.
const FIRST_CERTIFICATE_INTERVAL: usize = 2;
/// The gap of a failed certificate takes at least this many iterations to halve.
const MIN_ITERATIONS_PER_HALVING: f64 = 3.0;

pub(super) const METHOD: AdmmMethod = AdmmMethod {
    options: &["lam", "residual_tol", "is_complex"],
    default_tol: 1e-5,
    default_max_iter: 5000,
    ..AdmmMethod::new("pcp")
};

pub(super) fn create_rule(problem: &Problem, params: &mut UpdateParams) -> Box<dyn ShrinkageRule> {
    (params.relaxation, params.threshold_ratio) = (RELAXATION, 1.0);
    match problem.residual_tol {
        Some(residual_tol) => Box::new(ResidualStopPcp::new(problem, residual_tol)),
        None => Box::new(Pcp::new(problem)),
    }
}

struct Pcp {
    problem: Problem,
    tol: f64,
    /// Whether the first phase has ended.
    is_balancing: bool,
    was_dual_infeasible: bool,
    /// The last `threshold_ratio` other than 1.
    last_ratio: f64,
    /// The number of iterations between two changes of mu, and the number that remain.
    balance_interval: usize,
    balance_cooldown: usize,
    /// The number of iterations between two certificates, and the number that remain.
    certificate_interval: usize,
    certificate_cooldown: usize,
    /// ‖M - L - S‖ in the last iterations, oldest first.
    recent_residuals: [f64; RATE_WINDOW + 1],
}

impl Pcp {
    fn new(problem: &Problem) -> Self {
        Self {
            problem: *problem,
            is_balancing: false,
            was_dual_infeasible: false,
            tol: problem.tol.max(MIN_GAP_FACTOR * problem.epsilon),
            last_ratio: 1.0,
            balance_interval: 1,
            balance_cooldown: 0,
            certificate_interval: FIRST_CERTIFICATE_INTERVAL,
            certificate_cooldown: 0,
            recent_residuals: [f64::INFINITY; RATE_WINDOW + 1],
        }
    }

    /// Returns the duality gap relative to ‖L‖*, assuming that Y = lam C / `threshold` is feasible.
    /// It is negative only if Y is not.
    fn compute_duality_gap(
        &self,
        sums: &UpdateSums,
        values: ArrayView1<f64>,
        threshold: f64,
    ) -> f64 {
        let nuclear_norm = values.sum();
        let gap = nuclear_norm
            + self.problem.lam / threshold
                * (sums.complementary_slackness - sums.multiplier_dot_low_rank);
        // If L is zero, the gap is relative to the objective of one median entry.
        gap / nuclear_norm.max(self.problem.lam)
    }

    /// As [`Problem::compute_trailing_norm`], but the objective of one median entry if L is zero.
    fn compute_positive_norm(&self, values: ArrayView1<f64>, rank_one_weight: f64) -> f64 {
        if values.is_empty() {
            self.problem.lam
        } else {
            self.problem.compute_trailing_norm(values, rank_one_weight)
        }
    }

    fn is_converging_fast(&self) -> bool {
        self.recent_residuals[RATE_WINDOW] < 0.5 * self.recent_residuals[0]
    }

    fn is_dual_infeasible(
        &self,
        sums: &UpdateSums,
        values: ArrayView1<f64>,
        threshold: f64,
    ) -> bool {
        let lam = self.problem.lam;
        lam / threshold * sums.multiplier_dot_low_rank > MAX_ALIGNMENT * values.sum().max(lam)
    }

    /// Returns `ratio` as the next `threshold_ratio`, or 2 while Y stays far from feasible.
    ///
    /// That happens if some rows or columns are far larger than the median entry. Over-relaxation
    /// alone makes only every other Y infeasible.
    fn continue_penalty(
        &mut self,
        sums: &UpdateSums,
        values: ArrayView1<f64>,
        threshold: f64,
        ratio: f64,
    ) -> f64 {
        let is_infeasible = self.is_dual_infeasible(sums, values, threshold);
        if replace(&mut self.was_dual_infeasible, is_infeasible) && is_infeasible {
            2.0
        } else {
            ratio
        }
    }

    /// Returns the next `threshold_ratio`, which is 1 unless one relative change is twice the other.
    ///
    /// Each reversal doubles the interval between changes, so that mu becomes constant.
    fn balance_penalty(&mut self, sums: &UpdateSums, values: ArrayView1<f64>) -> f64 {
        if self.balance_cooldown > 0 {
            self.balance_cooldown -= 1;
            return 1.0;
        }
        let low_rank_norm =
            compute_norm(values).min(MAX_NORM_RATIO * self.problem.compute_reference_norm(values));
        let dual_change =
            MULTIPLIER_WEIGHT * (sums.squared_multiplier_change * sums.squared_multiplier).sqrt();
        let primal_change = sums.squared_sparse_change.sqrt() * low_rank_norm;
        // A certificate fails on the dual, which a smaller threshold would slow down further.
        let has_certificate_failed = self.certificate_interval > FIRST_CERTIFICATE_INTERVAL;
        let ratio = if dual_change > 2.0 * primal_change && !has_certificate_failed {
            BALANCE_RATIO.recip()
        } else if primal_change > 2.0 * dual_change {
            BALANCE_RATIO
        } else {
            return 1.0;
        };
        if (ratio - 1.0) * (self.last_ratio - 1.0) < 0.0 {
            self.balance_interval *= 2;
        }
        (self.last_ratio, self.balance_cooldown) = (ratio, self.balance_interval - 1);
        ratio
    }
}

impl ShrinkageRule for Pcp {
    /// Subtracts 1 / mu from every value.
    fn shrink_singular_values(
        &mut self,
        _: &Problem,
        values: ArrayView1<f64>,
        params: &mut UpdateParams,
    ) -> Array1<f64> {
        &values - params.threshold / self.problem.lam
    }

    fn finish_iteration(
        &mut self,
        problem: &Problem,
        sums: &UpdateSums,
        values: ArrayView1<f64>,
        params: &mut UpdateParams,
    ) -> Convergence {
        // `sums` belong to the previous threshold.
        let threshold = params.threshold / params.threshold_ratio;
        self.certificate_cooldown = self.certificate_cooldown.saturating_sub(1);
        let residual = sums.squared_residual.sqrt();
        self.recent_residuals.rotate_left(1);
        self.recent_residuals[RATE_WINDOW] = residual;

        // A large offset inflates ‖L‖*, so that the gap overlooks the other components. These two
        // tests omit the first singular value.
        let rounding = ROUNDING_FACTOR * problem.epsilon;
        let is_rank_high =
            values.len() as f64 > MAX_EXACT_RANK_FRACTION * problem.column_count as f64;
        let is_exact = !is_rank_high && (!self.is_balancing || self.is_converging_fast());
        let factor = if is_exact { STRICT_TOL_FACTOR } else { LOOSE_TOL_FACTOR };
        let max_residual = factor * self.tol * self.compute_positive_norm(values, 1e-5);
        let is_feasible = residual <= max_residual.max(rounding * compute_norm(values));
        let slackness = problem.lam / threshold * sums.complementary_slackness;
        let gap = self.compute_duality_gap(sums, values, threshold);
        let is_gap_stalled =
            is_rank_high && slackness < MIN_SLACKNESS_FRACTION * gap * values.sum();
        self.is_balancing |= is_feasible || is_gap_stalled;
        params.threshold_ratio = if self.is_balancing {
            self.balance_penalty(sums, values)
        } else {
            self.continue_penalty(sums, values, threshold, CONTINUATION_RATIO)
        };
        let is_slow = is_rank_high || self.is_balancing && !is_exact;
        params.relaxation = if is_slow { SLOW_RELAXATION } else { RELAXATION };
        let max_slackness = LOOSE_TOL_FACTOR * self.tol * self.compute_positive_norm(values, 1.0);
        if is_feasible
            && slackness <= max_slackness.max(rounding * values.sum())
            && gap <= self.tol
            && self.certificate_cooldown == 0
        {
            Convergence::RequiresCertificate
        } else {
            Convergence::NotConverged
        }
    }

    /// Adds the infeasibility of Y, which is ‖Y‖₂ - 1, to the gap.
    fn check_certificate(
        &mut self,
        _: &Problem,
        sums: &UpdateSums,
        values: ArrayView1<f64>,
        params: &UpdateParams,
        spectral_norm: f64,
    ) -> Convergence {
        let infeasibility = (self.problem.lam / params.threshold * spectral_norm - 1.0).max(0.0);
        let gap = self.compute_duality_gap(sums, values, params.threshold).max(0.0) + infeasibility;
        let required_iterations = MIN_ITERATIONS_PER_HALVING * (gap / self.tol).log2();
        self.certificate_cooldown = self.certificate_interval.max(required_iterations as usize);
        self.certificate_interval += self.certificate_interval / 2;
        if gap <= self.tol {
            Convergence::Converged { duality_gap: Some(gap) }
        } else {
            Convergence::NotConverged
        }
    }
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::super::TEST_PROBLEM;
    use super::*;

    #[test]
    fn test_balance_penalty_doubles_interval_after_reversal() {
        let (mut rule, values) = (Pcp::new(&TEST_PROBLEM), array![2.0, 1.0]);
        let ratios = [1.0, 1e-8, 1.0, 1.0].map(|squared_multiplier_change| {
            let sums = UpdateSums {
                squared_multiplier: 1.0,
                squared_multiplier_change,
                squared_sparse_change: 1.0,
                ..UpdateSums::default()
            };
            rule.balance_penalty(&sums, values.view())
        });
        let (down, up) = (BALANCE_RATIO.recip(), BALANCE_RATIO);
        assert_eq!(ratios, [down, up, 1.0, down]);
    }

    #[test]
    fn test_check_certificate_rejects_infeasible_multiplier() {
        let params = UpdateParams { threshold: TEST_PROBLEM.lam, ..UpdateParams::default() };
        let sums = UpdateSums { multiplier_dot_low_rank: 3.0, ..UpdateSums::default() };
        let results = [1.0, 1.01].map(|spectral_norm| {
            Pcp::new(&TEST_PROBLEM).check_certificate(
                &TEST_PROBLEM,
                &sums,
                array![2.0, 1.0].view(),
                &params,
                spectral_norm,
            )
        });
        assert_eq!(
            results,
            [Convergence::Converged { duality_gap: Some(0.0) }, Convergence::NotConverged]
        );
    }
}
