//! Degenerate rows and columns: those that hold one value, or repeat their predecessor.
//!
//! A sensor that is off or frozen has neither the scale nor the noise of the data, so the estimates
//! of both exclude it. The solver fits it like any other.

use ndarray::{ArrayView1, ArrayView2};

use crate::simd::Real;
use crate::stats::select_median;

/// The minimum fraction of equal entries. The others may be outliers.
const MIN_EQUAL_FRACTION: f32 = 0.7;
/// Nothing is excluded unless this fraction remains, since degeneracy is then the normal case.
const MIN_REMAINING_FRACTION: f64 = 0.05;

/// Returns whether each column of `values` is degenerate. NaN is missing.
pub(super) fn find_degenerate_columns<T: Real>(values: ArrayView2<T>) -> Vec<bool> {
    let column_count = values.ncols();
    // Complete continuous data has no equal neighbours, which is much faster to test.
    if let Some(entries) = values.as_slice()
        && [1, column_count].iter().all(|&offset| are_distinct_at_offset(entries, offset))
    {
        return vec![false; column_count];
    }
    let mut observed = Vec::with_capacity(values.nrows());
    let is_degenerate = |index: usize| {
        let column = values.column(index);
        observed.clear();
        observed.extend(column.iter().copied().filter(|value| !value.is_nan()));
        let min_count = MIN_EQUAL_FRACTION * observed.len() as f32;
        // A value that fills most of the column is its median.
        let median = select_median(&mut observed);
        let constant_count = observed.iter().filter(|&&value| Some(value) == median).count();
        let repeat_count =
            if index > 0 { count_equal(column, values.column(index - 1)) } else { 0 };
        observed.len() > 2 && constant_count.max(repeat_count) as f32 > min_count
    };
    (0..column_count).map(is_degenerate).collect()
}

/// Clears `is_degenerate` if too small a fraction, or fewer than `min_count`, would remain.
pub(super) fn limit_exclusions(is_degenerate: &mut [bool], min_count: usize) {
    let remaining_count = is_degenerate.iter().filter(|&&flag| !flag).count();
    if remaining_count < min_count
        || (remaining_count as f64) < MIN_REMAINING_FRACTION * is_degenerate.len() as f64
    {
        is_degenerate.fill(false);
    }
}

fn are_distinct_at_offset<T: Real>(values: &[T], offset: usize) -> bool {
    let pairs = values.iter().zip(values.iter().skip(offset));
    pairs.fold(true, |are_distinct, (&a, &b)| are_distinct & ((a - b).abs() > T::zero()))
}

fn count_equal<T: Real>(a: ArrayView1<T>, b: ArrayView1<T>) -> usize {
    a.iter().zip(b).filter(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn test_find_degenerate_columns_flags_constant_and_repeated_columns() {
        let values = array![
            [1.0, 1.0, 7.0, 7.0],
            [2.0, 2.0, 7.0, f64::NAN],
            [3.0, 3.0, -9.0, 7.0],
            [4.0, 0.0, 7.0, f64::NAN],
        ];
        assert_eq!(find_degenerate_columns(values.view()), [false, true, true, false]);
    }
}
