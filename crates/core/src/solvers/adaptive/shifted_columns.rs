//! A second start for columns whose variance has absorbed a group of outliers.
//!
//! If a sensor has an offset for a fifth of the rows, the fit can settle between the two groups,
//! with a variance under which no entry is an outlier. The majority then has a far smaller spread.

use super::params::PARAMS;
use super::residuals::Refresh;
use super::sample_fit::SampleFit;
use super::standardization::MAD_TO_DEVIATION;
use crate::error::Result;
use crate::simd::Real;
use crate::stats::select_median;

/// The variance of such a column is this many times that of a typical one, and of its majority.
const MIN_VARIANCE_EXCESS: f64 = 4.0;
/// The majority has this fraction of the entries. As many must be untied, or it would be the ties.
const MIN_CORE_FRACTION: f64 = 0.7;
/// With fewer entries, the fit itself makes a majority of the residuals small.
const MIN_ENTRIES_PER_COEFFICIENT: usize = 8;

impl<T: Real> SampleFit<T> {
    /// Moves each such column to the median and the MAD of its residuals. Returns whether there was
    /// any. If a column only has heavy tails, the next iterations raise its variance again.
    pub fn restart_shifted_columns(
        &mut self,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<bool> {
        let (model, mut has_restarted) = (&mut self.model, false);
        let standardization = &model.standardization;
        let variances = &mut standardization.select_varying(model.variances.iter().copied());
        let min_variance = MIN_VARIANCE_EXCESS * select_median(variances).unwrap_or(f64::INFINITY);
        let min_count = MIN_ENTRIES_PER_COEFFICIENT * (model.get_component_count() + 1);
        for column in 0..model.get_column_count() {
            let is_untied = standardization.is_varying[column]
                && standardization.untied_fractions[column] > MIN_CORE_FRACTION;
            if !is_untied || model.variances[column] <= min_variance {
                continue;
            }
            let entries = Vec::from_iter(self.rows.tiles.iter().flat_map(|tile| {
                // Copies of a row have equal residuals, and would pass for the majority.
                (0..tile.row_count)
                    .filter(|&row| tile.row_weights[row] == T::one())
                    .filter(|&row| !tile.values[column][row].is_nan())
                    .map(|row| (tile.residuals[column][row].as_f64(), tile.variances[row].as_f64()))
            }));
            if entries.len() >= min_count
                && let Some((center, variance)) = find_core(&entries)
                && MIN_VARIANCE_EXCESS * variance < model.variances[column]
            {
                model.offsets[column] += center;
                model.variances[column] = variance.max(standardization.min_variances[column]);
                has_restarted = true;
            }
        }
        if has_restarted {
            self.refresh_stats(Refresh::Rescaled(1.0), is_interrupted)?;
        }
        Ok(has_restarted)
    }
}

/// Returns the centre and the variance of the majority of `entries`, if it is large enough. Each is
/// a residual and the variance of its row.
fn find_core(entries: &[(f64, f64)]) -> Option<(f64, f64)> {
    let center = select_median(&mut Vec::from_iter(entries.iter().map(|entry| entry.0)))?;
    let mut squares = Vec::from_iter(
        entries.iter().map(|(residual, variance)| (residual - center).powi(2) / variance),
    );
    let variance = MAD_TO_DEVIATION.powi(2) * select_median(&mut squares)?;
    let gate = PARAMS.outlier_threshold.powi(2) * variance;
    let count = squares.iter().filter(|&&square| square <= gate).count();
    (count as f64 >= MIN_CORE_FRACTION * entries.len() as f64).then_some((center, variance))
}
