//! The rows that an exact fit leaves out. They may still be converging, or share a component.

use super::likelihood::NoiseShape;
use super::model::GAUSSIAN_MEDIAN_SQUARE;
use super::params::PARAMS;
use super::sample_fit::{FAST_STEP, SampleFit};
use super::tile::get_max_variance;
use crate::simd::Real;
use crate::stats::select_median;

/// The iterations that they get for converging.
const MAX_EXTRA_ITERATIONS: usize = 10;

/// The next step of a fit whose columns are all exact.
pub enum ExactStep {
    Iterate {
        ends_annealing: bool,
    },
    /// Test those rows for components, and finish if there are none.
    Propose,
    Finish,
}

/// A level is the sum of the logarithms of those rows' variance ratios.
pub struct UnfittedRows {
    extra_iterations: usize,
    previous_level: f64,
    /// Components are proposed only below this level, so that a useless one is not repeated.
    proposal_level: f64,
}

impl UnfittedRows {
    pub fn new() -> Self {
        Self { extra_iterations: 0, previous_level: f64::INFINITY, proposal_level: f64::INFINITY }
    }

    pub fn select_step<T: Real>(&mut self, fit: &SampleFit<T>, step_size: f64) -> ExactStep {
        let (count, level) = fit.measure_unfitted_rows();
        if count > 0.0 && step_size > FAST_STEP && self.extra_iterations < MAX_EXTRA_ITERATIONS {
            self.extra_iterations += 1;
            return ExactStep::Iterate { ends_annealing: true };
        }
        if count <= 2.0 * PARAMS.min_support_fraction * fit.get_shape().0 as f64 {
            return ExactStep::Finish;
        }
        if level < std::mem::replace(&mut self.previous_level, level) - count {
            return ExactStep::Iterate { ends_annealing: false };
        }
        if level >= self.proposal_level {
            return ExactStep::Finish;
        }
        (self.previous_level, self.proposal_level) = (f64::INFINITY, level - count);
        ExactStep::Propose
    }
}

impl<T: Real> SampleFit<T> {
    /// Returns the number of those rows, and their level.
    fn measure_unfitted_rows(&self) -> (f64, f64) {
        let ratios =
            self.rows.collect_rows(|tile, row| tile.variances[row] / tile.variance_centers[row]);
        let unfitted = ratios.into_iter().filter(|&ratio| ratio > PARAMS.restart_variance_ratio);
        unfitted.fold((0.0, 0.0), |(count, sum), ratio| (count + 1.0, sum + ratio.ln()))
    }

    /// Gives those rows the variance and the weights of their own residuals, which annealing has
    /// mostly rejected.
    pub fn reweight_unfitted_rows(&mut self) {
        let tail_factor = NoiseShape::from_dof(PARAMS.min_dof).get_tail_factor();
        for tile in &mut self.rows.tiles {
            for row in 0..tile.row_count {
                if tile.get_variance_ratio(row) <= PARAMS.restart_variance_ratio {
                    continue;
                }
                let columns = Vec::from_iter(
                    (0..self.stats.len()).filter(|&column| !tile.values[column][row].is_nan()),
                );
                let squares = Vec::from_iter(columns.iter().map(|&column| {
                    tile.residuals[column][row].as_f64().powi(2) / self.model.variances[column]
                }));
                let median = select_median(&mut squares.clone()).unwrap_or(0.0);
                let variance = (median / GAUSSIAN_MEDIAN_SQUARE).max(tile.variances[row].as_f64());
                tile.variances[row] = T::from_f64(variance).min(get_max_variance());
                for (&column, square) in columns.iter().zip(squares) {
                    tile.weights[column][row] =
                        T::from_f64((1.0 + tail_factor * square / variance).recip());
                }
            }
        }
    }
}
