//! The median magnitude of the nonzero entries of M, which makes the rules scale-invariant.
//!
//! It is the median over columns of each column's median, after rows of very different magnitude
//! are equilibrated. Magnitudes are quantised to quarter octaves: an exponent is 4 log2 |entry|.

use ndarray::{ArrayView1, Axis, s};

use super::input_stats::InputStats;
use crate::error::Result;
use crate::matrix::Matrix;
use crate::simd::Real;
use crate::stats::select_order_statistic;

/// A median of this many entries survives 35% outliers in all but one case in a million.
const SAMPLE_SIZE: usize = 256;
/// A row or column with a smaller fraction of nonzero entries has no median: all may be outliers.
const MIN_NONZERO_FRACTION: f32 = 0.2;
/// Rows have different units if their outer deciles differ by more quarter octaves: a factor of 50. Those of
/// a Gaussian matrix of rank 1 differ by a factor of 13.
const MAX_COMMON_UNIT_RANGE: i16 = 22;
/// A row keeps this many quarter octaves of its difference from the median row: a factor of 4 if the rows
/// have a common unit, and of 1.2 otherwise.
const COMMON_UNIT_TOLERANCE: i16 = 8;
const MIXED_UNIT_TOLERANCE: i16 = 1;
/// A row that differs by more quarter octaves, a factor of 1e20, holds sentinel values and is not rescaled.
const MAX_ROW_OFFSET: i16 = 265;
/// The exponent of the largest `f64`.
const MAX_EXPONENT: i16 = (1 << 13) - 1;
/// Stands for the exponent of a zero or a missing entry.
const NO_EXPONENT: i16 = i16::MAX;

pub(super) fn estimate_scale<T: Real>(matrix: &Matrix<T>, stats: &InputStats) -> Result<f64> {
    let (row_count, column_count) = matrix.get_tall_shape();
    let rows = stats.sample_included_rows(matrix, SAMPLE_SIZE);
    let mut exponents = matrix.read_rows(&rows, |value| {
        if value.abs() > T::zero() { value.quantize_magnitude() } else { NO_EXPONENT }
    })?;

    let sampled_columns = exponents.slice(s![.., ..;(column_count / SAMPLE_SIZE).max(1)]);
    let row_medians =
        Vec::from_iter(sampled_columns.outer_iter().zip(&rows).map(|(exponents, &row)| {
            compute_median_exponent(exponents, stats.row_counts[row] / column_count as f64)
        }));
    for (mut row, offset) in exponents.outer_iter_mut().zip(compute_row_offsets(&row_medians)) {
        row.mapv_inplace(|exponent| {
            if exponent == NO_EXPONENT {
                exponent
            } else {
                (exponent - offset).clamp(0, MAX_EXPONENT)
            }
        });
    }

    let columns = exponents
        .axis_iter(Axis(1))
        .enumerate()
        .filter(|&(column, _)| !stats.is_column_excluded[column]);
    let column_medians = columns.map(|(column, exponents)| {
        compute_median_exponent(exponents, stats.column_counts[column] / row_count as f64)
    });
    let exponent = select_lower_quantile(&mut column_medians.flatten().collect::<Vec<_>>(), 0.5)
        .or_else(|| compute_median_exponent(exponents.flatten().view(), 0.0))
        .unwrap_or(T::one().quantize_magnitude());
    // The lower bound keeps the reciprocal finite.
    Ok(T::dequantize_magnitude(exponent).as_f64().max(1e3 * T::min_positive_value().as_f64()))
}

/// Returns the median exponent of a row or column, of which `observed_fraction` is not missing.
fn compute_median_exponent(exponents: ArrayView1<i16>, observed_fraction: f64) -> Option<i16> {
    let mut exponents = exponents.to_vec();
    let nonzero_count = exponents.iter().filter(|&&exponent| exponent != NO_EXPONENT).count();
    let min_count = MIN_NONZERO_FRACTION * observed_fraction as f32 * exponents.len() as f32;
    // `NO_EXPONENT` sorts last.
    (nonzero_count as f32 > min_count)
        .then(|| select_order_statistic(&mut exponents, (nonzero_count - 1) / 2))?
}

/// Returns the offset to subtract from each row.
fn compute_row_offsets(row_medians: &[Option<i16>]) -> Vec<i16> {
    let mut medians = Vec::from_iter(row_medians.iter().flatten().copied());
    let [low, middle, high] =
        [0.1, 0.5, 0.9].map(|fraction| select_lower_quantile(&mut medians, fraction).unwrap_or(0));
    let tolerance = if high - low > MAX_COMMON_UNIT_RANGE {
        MIXED_UNIT_TOLERANCE
    } else {
        COMMON_UNIT_TOLERANCE
    };
    let compute_offset = |median: &Option<i16>| match median.map(|median| median - middle) {
        Some(offset) if offset.abs() <= MAX_ROW_OFFSET => {
            offset - offset.clamp(-tolerance, tolerance)
        }
        _ => 0,
    };
    row_medians.iter().map(compute_offset).collect()
}

fn select_lower_quantile(exponents: &mut [i16], fraction: f64) -> Option<i16> {
    select_order_statistic(exponents, (exponents.len().checked_sub(1)? as f64 * fraction) as usize)
}
