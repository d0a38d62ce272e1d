use super::super::Model;
use super::super::likelihood::{NoiseShape, ScaleSums};
use super::super::noise::{ColumnStats, find_suspect_columns, update_column_variances};
use super::super::params::PARAMS;
use super::super::standardization::Standardization;
use super::*;

/// Returns the variances after one update from 1, for columns of these `(mean z², information)`.
fn update_unit_variances(columns: &[(f64, f64)], is_annealing: bool) -> (Array1<f64>, bool) {
    let standardization = Standardization::new_identity(Array1::from_elem(columns.len(), 1e-20));
    let mut model = Model::new(standardization, 0.0);
    model.noise_shape = NoiseShape { inverse_dof: 0.0 };
    let stats = Vec::from_iter(columns.iter().map(|&(square, total)| ColumnStats {
        sums: ScaleSums::from_array([1.0, 1.0, 1.0, square, 1.0, square].map(|sum| sum * total)),
        observed: 1.0,
    }));
    let is_rate_limited = update_column_variances(&mut model, &stats, 0.02, is_annealing);
    (model.variances, is_rate_limited)
}

#[test]
fn test_update_column_variances_gives_residuals_unit_size() {
    let (variances, is_rate_limited) =
        update_unit_variances(&[(0.25, 1.0), (1.0, 1.0), (9.0, 1.0)], false);
    assert_close(&variances, &ndarray::array![0.25, 1.0, 9.0], 1e-12);
    assert!(!is_rate_limited);
}

#[test]
fn test_update_column_variances_limits_the_rate() {
    let (variances, is_rate_limited) = update_unit_variances(&[(1e-9, 1.0); 3], false);
    assert_close(&variances, &Array1::from_elem(3, 0.02), 1e-12);
    assert!(is_rate_limited);
}

#[test]
fn test_update_column_variances_stops_a_heywood_case() {
    let columns = [(0.1, PARAMS.min_information), (1.0, 1.0), (1.0, 1.0)];
    assert_near(update_unit_variances(&columns, false).0[0], 1.0, 1e-12);
}

#[test]
fn test_update_column_variances_keeps_the_median_while_annealing() {
    let variances = update_unit_variances(&[(0.25, 1.0), (0.5, 1.0), (9.0, 1.0)], true).0;
    assert_close(&variances, &ndarray::array![0.5, 0.5, 9.0], 1e-12);
}

#[test]
fn test_fit_recovers_each_columns_deviation() {
    let (shape, deviations) = ((600, 30), Array1::linspace(0.05, 0.2, 30));
    let values = generate_low_rank(shape, 2, 0) + generate_gaussian(shape, 1) * &deviations;
    let mut fit = run_fit(&add_outliers(&values, 2), MAX_ITER);
    fit.finalize_noise();
    let model = &fit.model;
    let ratios = model.variances.sqrt() * &model.standardization.scales / deviations;
    assert_close(&ratios, &Array1::ones(30), 0.15);
    assert_near(model.outlier_fraction, 0.02, 0.005);
    assert_near(model.noise_shape.inverse_dof, 0.0, 0.05);
}

#[test]
fn test_row_prior_follows_the_spread_of_the_rows() {
    let shape = (200, 60);
    let estimate_prior = |noise_spread: f64, unit_spread: f64| {
        let factors = generate_gaussian((200, 1), 3);
        let noise = 0.1 * generate_gaussian(shape, 1) * (&factors * noise_spread).exp();
        let values = (generate_low_rank(shape, 3, 0) + noise) * (factors * unit_spread).exp();
        run_fit(&values, MAX_ITER).model.row_prior
    };
    let (equal, unequal) = (estimate_prior(0.0, 0.0), estimate_prior(0.5, 0.0));
    assert!(equal.count > 60.0, "count={}", equal.count);
    assert_eq!((equal.exponent, unequal.count), (0.0, PARAMS.min_prior_count));
    assert!(estimate_prior(0.0, 4.0).exponent > 0.8);
}

#[test]
fn test_find_suspect_columns_returns_the_column_with_excess_outliers() {
    let mut values = generate_noisy((300, 12), 2);
    values.slice_mut(s![..60, 7]).mapv_inplace(|value| value + 30.0);
    let mut fit = run_fit(&values, MAX_ITER);
    fit.finalize_noise();
    assert_eq!(find_suspect_columns(&fit.model, &fit.stats), [7]);
}
