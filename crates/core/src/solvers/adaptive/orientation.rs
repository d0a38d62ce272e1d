//! Which axis of a square matrix holds the features. In any other matrix, the shorter one does.

use ndarray::{Array1, ArrayView2, aview_mut1};

use crate::matrix::{Layout, Matrix, Span};
use crate::simd::{Real, run_vectorized};

/// The orientation of a square matrix depends on this many of its first rows and columns.
pub const ORIENTATION_CORNER_LEN: usize = 200;

/// Returns the variance of `sums / counts`.
fn measure_spread(sums: &[u64], counts: &[u64]) -> f64 {
    let means = sums
        .iter()
        .zip(counts)
        .filter(|pair| *pair.1 > 0)
        .map(|(&sum, &count)| sum as f64 / count as f64);
    let means = Array1::from_iter(means);
    if means.is_empty() { 0.0 } else { means.var(0.0) }
}

/// `read_row` fills a row of the corner, which has `len` rows and columns.
fn compare_spreads<T: Real>(len: usize, mut read_row: impl FnMut(usize, &mut [T])) -> bool {
    let [mut row_sums, mut row_counts, mut column_sums, mut column_counts] =
        [(); 4].map(|()| vec![0; len]);
    let mut values = vec![T::zero(); len];
    for row in 0..len {
        read_row(row, &mut values);
        (row_sums[row], row_counts[row]) = run_vectorized(
            #[inline(always)]
            || {
                let columns = column_sums.iter_mut().zip(&mut column_counts);
                values.iter().zip(columns).fold((0, 0), |totals, (value, (sum, count))| {
                    // The bits of a float are a piecewise linear logarithm, and their sum is exact.
                    let magnitude = value.as_f64().abs();
                    let is_counted = u64::from(magnitude > 0.0);
                    let log = if magnitude > 0.0 { magnitude.to_bits() >> 32 } else { 0 };
                    (*sum, *count) = (*sum + log, *count + is_counted);
                    (totals.0 + log, totals.1 + is_counted)
                })
            },
        );
    }
    measure_spread(&row_sums, &row_counts) > measure_spread(&column_sums, &column_counts)
}

/// Returns whether the rows of `corner` differ more in magnitude than its columns, so that they
/// are the features. Then a square matrix and its transpose get the same model.
pub fn prefers_transpose(corner: ArrayView2<f64>) -> bool {
    corner.is_square()
        && compare_spreads(corner.nrows(), |row, values| {
            aview_mut1(values).assign(&corner.row(row))
        })
}

pub fn should_transpose<T: Real>(matrix: &Matrix<T>) -> bool {
    let len = matrix.get_shape().0.min(ORIENTATION_CORNER_LEN);
    let read_row = |row, values: &mut [T]| {
        matrix.read_span(Span { layout: Layout::RowMajor, row, column: 0, len }, values)
    };
    matrix.has_free_orientation() && compare_spreads(len, read_row)
}
