//! The standard deviation of the dense noise in M - L, as a factor per row times one per column.
//!
//! The factors come from alternating medians of |M - L|, as in median polish.

use ndarray::linalg::general_mat_mul;
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, Zip, aview1, s};

use super::input_stats::InputStats;
use super::tile::TiledMatrix;
use crate::error::Result;
use crate::matrix::Matrix;
use crate::simd::Real;
use crate::solution::{Factors, SeparableScale};
use crate::stats::{select_median, select_order_statistic, select_quantile};

/// This many rows decide whether there is noise, and whether a column is quantised.
const SMALL_SAMPLE_ROWS: usize = 64;
/// This many rows give a column's factor to 4%.
const LARGE_SAMPLE_ROWS: usize = 1024;
/// The median magnitude of a standard Gaussian.
const GAUSSIAN_MEDIAN: f64 = 0.6745;
/// A residual beyond this many medians, or four standard deviations, is an outlier.
const INLIER_CUTOFF: f64 = 6.0;
/// Three standard errors of the logarithm of a median magnitude, times the root of the count.
const SAMPLING_ERROR: f64 = 3.5;
/// Sampling error alone puts the outer deciles 0.85 of that apart. From this multiple on, the
/// differences are real.
const MIN_SIGNIFICANT_DECILE_RANGE: f64 = 1.3;
/// The lower bound of a factor, which keeps it positive where L fits exactly.
const MIN_FACTOR: f64 = 1e-6;
/// The lower bound of the fraction of the degrees of freedom that L leaves to the residual.
const MIN_FREE_FRACTION: f64 = 0.1;

/// In a quantised column, at least these fractions of the entries are within one step of the
/// median, and exactly one step from it.
const MIN_FRACTION_WITHIN_STEP: f64 = 0.6;
const MIN_FRACTION_AT_STEP: f64 = 0.04;
/// Fewer steps from zero, a step is a change of state, as in a flag or a small count.
const MIN_STEPS_FROM_ZERO: f64 = 4.0;
/// Decimal steps that are stored in `f32` differ by up to this fraction.
const STEP_TOLERANCE: f64 = 0.02;

/// Computes |M - L| / `scale` on demand.
pub(super) struct Residuals<'a, 'm, T> {
    matrix: &'a Matrix<'m, T>,
    stats: &'a InputStats,
    left: ArrayView2<'a, f64>,
    /// The right factor of L / `scale`.
    right: Array2<f64>,
    scale: f64,
}

impl<'a, 'm, T: Real> Residuals<'a, 'm, T> {
    pub fn new(
        matrix: &'a Matrix<'m, T>,
        stats: &'a InputStats,
        low_rank: &'a Factors,
        scale: f64,
    ) -> Self {
        Self { matrix, stats, left: low_rank.left.view(), right: &low_rank.right / scale, scale }
    }

    /// Returns the noise in the units of M. If most residuals are within `zero_tolerance`, which
    /// is relative to `scale`, only quantisation remains.
    pub fn estimate_noise(
        &self,
        zero_tolerance: f64,
        tiles: &mut TiledMatrix<T>,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<SeparableScale> {
        let rows = self.stats.sample_included_rows(self.matrix, SMALL_SAMPLE_ROWS);
        let column_medians = compute_medians(self.compute_rows(&rows)?.t());
        let mut noise = if compute_median(aview1(&column_medians)) > zero_tolerance {
            self.fit_factors(column_medians, tiles, is_interrupted)?
        } else {
            SeparableScale::from_constant(self.matrix.get_tall_shape(), 0.0)
        };
        let values = self.matrix.read_rows(&rows, T::as_f64)?;
        Zip::from(&mut noise.columns).and(values.columns()).for_each(|noise, values| {
            *noise = noise.max(estimate_quantization_noise(values));
        });
        Ok(noise)
    }

    /// Fits the rows' factors, given `column_medians` of the small sample, and then the columns'.
    fn fit_factors(
        &self,
        column_medians: Vec<f64>,
        tiles: &mut TiledMatrix<T>,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<SeparableScale> {
        let ((row_count, column_count), rank) = (self.matrix.get_tall_shape(), self.right.nrows());
        let observed_count = self.stats.column_counts.sum();
        let parameter_count = rank as f64 * (row_count + column_count - rank) as f64;
        let free_count_per_row = (observed_count - parameter_count)
            .max(MIN_FREE_FRACTION * observed_count)
            / row_count as f64;

        let free_fraction = free_count_per_row / column_count as f64;
        let columns = normalize_medians(
            column_medians,
            free_fraction * row_count.min(SMALL_SAMPLE_ROWS) as f64,
        );

        let compute_row_medians = |rows: std::ops::Range<usize>| {
            Ok(compute_medians((self.compute_rows(&Vec::from_iter(rows))? / &columns).view()))
        };
        let rows = normalize_medians(
            tiles.map_rows(compute_row_medians, is_interrupted)?,
            free_count_per_row,
        );

        let sampled_rows = self.stats.sample_included_rows(self.matrix, LARGE_SAMPLE_ROWS);
        let mut sample = self.compute_rows(&sampled_rows)?;
        sample /= &rows.select(Axis(0), &sampled_rows).insert_axis(Axis(1));
        let columns = normalize_medians(
            compute_medians(sample.t()),
            free_fraction * sampled_rows.len() as f64,
        );
        sample /= &columns;
        let entries = sample.flatten();
        let entries = entries.slice(s![..;(entries.len() / (16 * LARGE_SAMPLE_ROWS)) | 1]);
        let cutoff = INLIER_CUTOFF * compute_median(entries);
        let inliers = entries.mapv(|entry| if entry <= cutoff { entry } else { f64::NAN });
        let deviation = compute_median(inliers.view()).max(0.0) / GAUSSIAN_MEDIAN;

        // The product of the two largest factors can far exceed every residual, and must fit `T`.
        let max_noise = T::max_value().as_f64() / 2.0;
        let columns = columns.mapv_into(|factor| (factor * deviation * self.scale).min(max_noise));
        let max_row_factor = max_noise / columns.iter().copied().fold(0.0, f64::max);
        Ok(SeparableScale { rows: rows.mapv_into(|factor| factor.min(max_row_factor)), columns })
    }

    /// Returns the residuals of `rows`, with NaN where an entry is missing or excluded.
    fn compute_rows(&self, rows: &[usize]) -> Result<Array2<f64>> {
        let inverse_scale = self.scale.recip();
        let mut residuals = self.matrix.read_rows(rows, |value| value.as_f64() * inverse_scale)?;
        general_mat_mul(-1.0, &self.left.select(Axis(0), rows), &self.right, 1.0, &mut residuals);
        for (mut residuals, &row) in residuals.outer_iter_mut().zip(rows) {
            let is_row_excluded = self.stats.is_row_excluded[row];
            residuals.zip_mut_with(
                &aview1(&self.stats.is_column_excluded),
                |residual, &is_excluded| {
                    *residual =
                        if is_row_excluded | is_excluded { f64::NAN } else { residual.abs() };
                },
            );
        }
        Ok(residuals)
    }
}

/// Returns the median of the `magnitudes` that are not NaN, or NaN if there are none.
fn compute_median(magnitudes: ArrayView1<f64>) -> f64 {
    // The bits of a magnitude sort like its value, with NaN last, and compare faster.
    let mut bits = magnitudes.mapv(f64::to_bits).into_raw_vec_and_offset().0;
    let count = bits.iter().filter(|&&bits| bits <= f64::INFINITY.to_bits()).count();
    select_order_statistic(&mut bits, count / 2).map_or(f64::NAN, f64::from_bits)
}

fn compute_medians(rows: ArrayView2<f64>) -> Vec<f64> {
    rows.outer_iter().map(compute_median).collect()
}

/// Divides `medians` by their own median. A ratio that is NaN, or within the sampling error of a
/// median of `sample_size` entries, becomes 1.
fn normalize_medians(medians: Vec<f64>, sample_size: f64) -> Array1<f64> {
    let mut valid = Vec::from_iter(medians.iter().copied().filter(|median| !median.is_nan()));
    let [low, middle, high] =
        [0.1, 0.5, 0.9].map(|fraction| select_quantile(&mut valid, fraction).unwrap_or(f64::NAN));
    let log_error = SAMPLING_ERROR / sample_size.max(1.0).sqrt();
    let are_different = (high / low).ln() > MIN_SIGNIFICANT_DECILE_RANGE * log_error;
    let max_ratio = if are_different { 1.0 } else { log_error.exp() };
    Array1::from(medians).mapv_into(|median| {
        let ratio = median / middle;
        if ratio.is_finite() && ratio.max(ratio.recip()) > max_ratio {
            ratio.max(MIN_FACTOR)
        } else {
            1.0
        }
    })
}

/// Returns the standard deviation of the rounding error of a column that is quantised more coarsely
/// than its noise, and otherwise zero.
///
/// Most residuals of such a column are zero. The others are one step, and are not outliers.
fn estimate_quantization_noise(values: ArrayView1<f64>) -> f64 {
    if !values.iter().zip(values.iter().skip(1)).any(|(value, next)| value == next) {
        return 0.0;
    }
    let mut observed = Vec::from_iter(values.iter().copied().filter(|value| !value.is_nan()));
    let Some(median) = select_median(&mut observed) else { return 0.0 };
    let distances = values.mapv(|value| (value - median).abs());
    let step =
        distances.iter().copied().filter(|&distance| distance > 0.0).fold(f64::INFINITY, f64::min);
    let [zero_count, near_count, count] = [0.0, step * (1.0 + STEP_TOLERANCE), f64::INFINITY]
        .map(|bound| distances.iter().filter(|&&distance| distance <= bound).count() as f64);
    let is_quantized = median.abs() >= MIN_STEPS_FROM_ZERO * step
        && near_count >= MIN_FRACTION_WITHIN_STEP * count
        && near_count - zero_count >= (MIN_FRACTION_AT_STEP * count).max(3.0);
    if is_quantized { step / 12_f64.sqrt() } else { 0.0 }
}
