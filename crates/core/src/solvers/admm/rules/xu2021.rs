//! Algorithm 1 of Xu et al. (2021). Its result depends on the units of M.
//!
//! The Gerschgorin radii are scaled, a step that the paper omits but that its ranks on video need.
//! Equations 14, 22 and 25 are in [`operators`](crate::operators).

use ndarray::{Array1, ArrayView1, s};

use super::{
    Convergence, MIN_TOL_FACTOR, PartialSvd, Problem, ShrinkageRule, UpdateParams, UpdateSums,
    compute_norm,
};
use crate::error::Result;
use crate::operators::{compute_leading_scaled_radii, count_large_radii, shrink_singular_value};
use crate::settings::AdmmMethod;
use crate::solvers::admm::update::Weighting;

/// The initial mu times the largest singular value of M, as in the inexact ALM of Lin et al.
const INITIAL_PENALTY: f64 = 1.25;
/// The paper's h_max: the number of iterations between two updates of the weights of S.
const REWEIGHTING_PERIOD: usize = 10;
/// The epsilon of equation 25, in the units of M.
const WEIGHT_EPSILON: f64 = 1e-7;
/// This many singular values usually decide equation 14, which saves an eigenproblem of order n.
const LEADING_RADIUS_COUNT: usize = 24;

pub(super) const METHOD: AdmmMethod =
    AdmmMethod { options: &["rank", "lam"], ..AdmmMethod::new("xu2021") };

pub(super) fn create_rule(_: &Problem, _: &mut UpdateParams) -> Box<dyn ShrinkageRule> {
    Box::new(Xu2021::default())
}

#[derive(Default)]
struct Xu2021 {
    rank: usize,
    /// The rank that line 10 estimated for the next iteration.
    next_rank: usize,
    iteration_count: usize,
    /// ‖M‖.
    data_norm: f64,
}

impl ShrinkageRule for Xu2021 {
    fn starts_from_data(&self) -> bool {
        true
    }

    fn requires_exact_iterates(&self) -> bool {
        true
    }

    /// Lines 1 and 10: estimates the rank by equation 14.
    fn inspect_svd(&mut self, problem: &Problem, svd: &PartialSvd) -> Result<bool> {
        let mut estimate = problem.rank;
        for count in [LEADING_RADIUS_COUNT, problem.column_count] {
            if estimate.is_none() {
                estimate = estimate_rank(problem, svd, count.min(svd.values.len()))?;
            }
        }
        self.next_rank = estimate.unwrap_or(0).max(1);
        if self.iteration_count == 0 {
            self.rank = self.next_rank;
        }
        Ok(estimate.is_some())
    }

    /// Lines 5 and 6: shrinks by the weights of equation 22.
    fn shrink_singular_values(
        &mut self,
        problem: &Problem,
        values: ArrayView1<f64>,
        params: &mut UpdateParams,
    ) -> Array1<f64> {
        // The first Z is M.
        if self.iteration_count == 0 {
            params.threshold = problem.lam * values[0] / INITIAL_PENALTY;
            self.data_norm = compute_norm(values);
        }
        let first_truncated = values.get(self.rank).copied().unwrap_or(0.0);
        let kept = values.slice(s![..self.rank.min(values.len())]);
        kept.mapv(|value| shrink_singular_value(value, first_truncated))
    }

    /// Lines 2 and 12: tests for convergence, and schedules the weights of equation 25.
    fn finish_iteration(
        &mut self,
        problem: &Problem,
        sums: &UpdateSums,
        _: ArrayView1<f64>,
        params: &mut UpdateParams,
    ) -> Convergence {
        self.iteration_count += 1;
        self.rank = self.next_rank;
        let period = self.iteration_count / REWEIGHTING_PERIOD;
        let phase = self.iteration_count % REWEIGHTING_PERIOD;
        params.weighting = match (period, phase) {
            (0, _) => Weighting::None,
            (_, 0) => Weighting::Recompute {
                numerator: 1.0 / (problem.scale * problem.scale),
                epsilon: WEIGHT_EPSILON / problem.scale,
            },
            _ => Weighting::Reuse,
        };
        // The weights keep small residuals out of S, so L + S may never equal M. The iteration
        // has then converged once new weights leave S unchanged.
        let tol = problem.tol.max(MIN_TOL_FACTOR * problem.epsilon);
        let is_stationary = period > 1
            && phase == 1
            && sums.squared_sparse_change.sqrt() <= tol.sqrt() * self.data_norm;
        Convergence::from_test(
            sums.squared_residual.sqrt() <= tol * self.data_norm || is_stationary,
        )
    }
}

/// Equation 14 from the first `count` singular values. Returns `None` if the others could change it.
fn estimate_rank(problem: &Problem, svd: &PartialSvd, count: usize) -> Result<Option<usize>> {
    let (values, radius_count) = (svd.values.slice(s![..count]), problem.column_count - 1);
    let radii = compute_leading_scaled_radii(values, svd.right.slice(s![..count, radius_count]))?;
    let count_radii =
        |sum: f64| count_large_radii(radii.view(), sum / radius_count as f64, problem.row_count);
    let rank = count_radii(radii.sum());
    // Scaled radius i is about values[i]⁴ times an entry of a unit vector.
    let max_omitted_sum = values[count - 1].powi(4) * (radius_count as f64).sqrt();
    let is_decided = rank < radii.len() && rank == count_radii(radii.sum() + max_omitted_sum);
    Ok((is_decided || count == problem.column_count).then_some(rank))
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::super::TEST_PROBLEM;
    use super::*;

    #[test]
    fn test_shrink_singular_values_truncates_and_sets_initial_penalty() {
        let problem = TEST_PROBLEM;
        let (mut rule, params) =
            (Xu2021 { rank: 2, ..Xu2021::default() }, &mut UpdateParams::default());
        let shrunk =
            rule.shrink_singular_values(&problem, array![10.0, 4.0, 2.0, 1.0].view(), params);
        assert_eq!((shrunk, params.threshold), (array![9.6, 3.0], 4.0));
    }

    #[test]
    fn test_finish_iteration_recomputes_weights_every_tenth_iteration() {
        let (mut rule, params) = (Xu2021::default(), &mut UpdateParams::default());
        let iterations = (1..=35).filter(|_| {
            rule.finish_iteration(&TEST_PROBLEM, &UpdateSums::default(), array![].view(), params);
            matches!(params.weighting, Weighting::Recompute { .. })
        });
        assert_eq!(Vec::from_iter(iterations), [10, 20, 30]);
    }
}
