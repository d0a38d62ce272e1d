use std::collections::HashMap;

use super::super::orientation::prefers_transpose;
use super::super::sampling::{Sample, SampleSize, select_stratified};
use super::*;

#[test]
fn test_select_stratified_takes_one_index_from_each_stratum() {
    for (len, count) in [(10, 10), (1000, 7), (100_003, 256)] {
        let indices = select_stratified(len, count);
        assert_eq!(indices.len(), count);
        for (stratum, index) in indices.iter().enumerate() {
            assert!((stratum * len / count..(stratum + 1) * len / count).contains(index));
        }
    }
}

#[test]
fn test_select_stratified_does_not_alias_with_the_stratum_length() {
    let mut counts = [0; 24];
    select_stratified(24 * 2400, 2400).iter().for_each(|index| counts[index % 24] += 1);
    assert!(counts.iter().all(|count| (60..140).contains(count)), "counts={counts:?}");
}

#[test]
fn test_pilot_rows_are_among_those_for_noisy_data() {
    for shape in [(100, 10), (5000, 300), (2_000_000, 20), (20_000, 20_000)] {
        let noisy_rows = SampleSize::for_noisy_data(shape, 0).select_rows();
        let pilot_rows = SampleSize::for_pilot(shape, 0).select_rows();
        assert!(pilot_rows.iter().all(|row| noisy_rows.binary_search(row).is_ok()));
    }
}

#[test]
fn test_enlarge_to_rank_reaches_the_capacity() {
    for shape in [(300, 200), (5000, 300), (100_000, 100), (20_000, 20_000)] {
        for rank in [20, 60, 100] {
            assert!(SampleSize::for_pilot(shape, 0).enlarge_to_rank(rank).get_capacity() >= rank);
        }
    }
}

#[test]
fn test_sample_weighs_exactly_the_duplicate_rows() {
    // Rows of small counts are the likeliest to collide in a hash.
    let mut rng = fastrand::Rng::with_seed(0);
    let counts = Array2::from_shape_simple_fn((500, 6), || rng.u8(0..3));
    let mut copies = HashMap::new();
    counts.rows().into_iter().for_each(|row| *copies.entry(row).or_insert(0.0) += 1.0);
    let expected = Array1::from_iter(counts.rows().into_iter().map(|row| copies[&row]));
    let weights = Array1::from(Sample::new(counts.mapv(f64::from), ACCURACY, None).row_weights);
    assert_close(&weights, &expected.sqrt().recip(), 1e-15);
}

#[test]
fn test_sample_hides_rows_of_a_fill_value_but_not_of_zeros() {
    let mut values = generate_gaussian((50, 8), 0);
    values.row_mut(3).fill(-9999.0);
    values.row_mut(4).fill(0.0);
    let sample = Sample::new(values, ACCURACY, None);
    assert_eq!((sample.fill_rows, sample.missing_fraction), (vec![3], 1.0 / 50.0));
}

#[test]
fn test_standardization_measures_scales_ties_and_constants() {
    let mut values = generate_gaussian((4000, 4), 0);
    values.column_mut(0).mapv_inplace(|value| 100.0 + 3.0 * value);
    values.slice_mut(s![1000.., 1]).fill(0.0);
    values.slice_mut(s![5.., 2]).fill(7.0);
    let actual = Sample::new(values, ACCURACY, None).standardization;
    assert_close(&actual.centers, &ndarray::array![100.0, 0.0, 7.0, 0.0], 0.15);
    assert_close(&actual.scales, &ndarray::array![3.0, 0.5, 7.0, 1.0], 0.15);
    assert_close(&actual.untied_fractions, &ndarray::array![1.0, 0.25, 1.0, 1.0], 1e-12);
    assert_eq!(actual.is_varying.to_vec(), [true, true, false, true]);
}

#[test]
fn test_prefers_transpose_takes_the_axis_with_units_as_features() {
    let values = generate_gaussian((30, 30), 0) * Array1::linspace(0.0, 8.0, 30).exp();
    assert!(!prefers_transpose(values.view()) && prefers_transpose(values.t()));
}
