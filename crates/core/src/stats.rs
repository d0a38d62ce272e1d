//! Order statistics in linear time. Each function reorders its input and returns one of its values.

use bytemuck::{Pod, cast_slice_mut};

/// A total order. For floats it is that of `total_cmp`, so remove NaN first.
pub trait TotalOrder: Pod {
    /// An integer of the same size, since integers compare faster.
    type Key: Ord + Pod;
    /// Turns the bits of a value into its key, and back.
    fn toggle_key(bits: Self::Key) -> Self::Key {
        bits
    }
}

macro_rules! impl_total_order {
    ($float:ident, $key:ident) => {
        impl TotalOrder for $float {
            type Key = $key;
            #[inline(always)]
            fn toggle_key(bits: $key) -> $key {
                if bits < 0 { bits ^ $key::MAX } else { bits }
            }
        }
    };
}
impl_total_order!(f32, i32);
impl_total_order!(f64, i64);

impl TotalOrder for i16 {
    type Key = Self;
}

impl TotalOrder for u64 {
    type Key = Self;
}

/// Returns the value at `index` of the sorted `values`, or `None` if `index` is out of range.
pub(crate) fn select_order_statistic<T: TotalOrder>(values: &mut [T], index: usize) -> Option<T> {
    values.get(index)?;
    let keys: &mut [T::Key] = cast_slice_mut(values);
    let toggle_keys =
        |keys: &mut [T::Key]| keys.iter_mut().for_each(|key| *key = T::toggle_key(*key));
    toggle_keys(keys);
    keys.select_nth_unstable(index);
    toggle_keys(keys);
    Some(values[index])
}

/// Returns the value at index `floor(fraction * len)` of the sorted `values`, or `None` if there
/// are none. A `fraction` of 1 gives the maximum.
pub(crate) fn select_quantile<T: TotalOrder>(values: &mut [T], fraction: f64) -> Option<T> {
    let index = ((values.len() as f64 * fraction) as usize).min(values.len().checked_sub(1)?);
    select_order_statistic(values, index)
}

/// Returns the median, or `None` if there are no values. An even count gives the upper median.
pub(crate) fn select_median<T: TotalOrder>(values: &mut [T]) -> Option<T> {
    select_quantile(values, 0.5)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn test_select_quantile_matches_sorted_values() {
        let mut rng = fastrand::Rng::with_seed(0);
        for len in 1..40 {
            let mut values = Vec::from_iter((0..len).map(|_| f64::from(rng.i8(..))));
            let mut sorted = values.clone();
            sorted.sort_by(f64::total_cmp);
            assert_eq!(select_quantile(&mut values, 0.0), Some(sorted[0]));
            assert_eq!(select_quantile(&mut values, 0.25), Some(sorted[len / 4]));
            assert_eq!(select_median(&mut values), Some(sorted[len / 2]));
            assert_eq!(select_quantile(&mut values, 1.0), Some(sorted[len - 1]));
        }
    }

    #[test]
    fn test_select_median_returns_none_for_empty_input() {
        assert_eq!(select_median::<f32>(&mut []), None);
    }
}
