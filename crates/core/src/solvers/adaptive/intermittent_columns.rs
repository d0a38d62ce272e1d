//! The start of columns that are near their median in most rows and far from it in many.

use super::noise::estimate_outlier_fraction;
use super::residuals::Refresh;
use super::sample_fit::SampleFit;
use crate::error::Result;
use crate::simd::Real;
use crate::stats::select_quantile;

/// In fewer rows than this, entries far from a column's median start as outliers.
const MIN_ACTIVE_FRACTION: f64 = 0.15;
/// Fewer columns cannot tell a component from their own noise.
const MIN_COLUMN_COUNT: usize = 3;

impl<T: Real> SampleFit<T> {
    /// Raises the variance of each such column, so that those entries keep their weight.
    /// The rank test then sees whether the columns are active together, as the partials of a note are.
    pub fn widen_intermittent_columns(
        &mut self,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        let typical = estimate_outlier_fraction(&self.stats);
        let columns = Vec::from_iter((0..self.stats.len()).filter(|&column| {
            let sums = self.stats[column].sums;
            self.model.standardization.is_varying[column]
                && sums.get_outlier_fraction() > MIN_ACTIVE_FRACTION
                && sums.has_excess_outliers(typical)
        }));
        if columns.len() < MIN_COLUMN_COUNT {
            return Ok(());
        }
        for column in columns {
            let fraction = self.stats[column].sums.get_outlier_fraction();
            let squares =
                self.rows.collect_rows(|tile, row| tile.squares[column][row] / tile.variances[row]);
            let mut squares = Vec::from_iter(squares.into_iter().filter(|&square| square > 0.0));
            let square = select_quantile(&mut squares, 1.0 - fraction / 2.0).unwrap_or(1.0);
            self.model.variances[column] = (fraction * square).max(1.0);
        }
        self.refresh_stats(Refresh::Unfitted, is_interrupted)
    }
}
