//! Each step of the default method against an independent computation, one file per step.

mod column_regression;
mod distributed;
mod extension;
mod likelihood;
mod noise;
mod offsets;
mod rank_selection;
mod regression;
mod residuals;
mod rotation;
mod row_kernel;
mod row_regression;
mod sampling;
mod spectrum;

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, s};

use super::design::Design;
use super::regression::HessianLayout;
use super::sample_fit::SampleFit;
use super::standardization::Accuracy;
use super::tile::Tile;
use super::trace::start_fit;
use crate::solvers::test_utils::{
    add_outliers, assert_close, generate_gaussian, generate_low_rank,
};

const ACCURACY: Accuracy = Accuracy { tolerance: 1e-6, epsilon: f64::EPSILON };
const MAX_ITER: usize = 200;

fn generate_noisy(shape: (usize, usize), rank: usize) -> Array2<f64> {
    generate_low_rank(shape, rank, 0) + 0.1 * generate_gaussian(shape, 1)
}

/// Returns the fit after at most `iteration_count` iterations.
fn run_fit(values: &Array2<f64>, iteration_count: usize) -> SampleFit<f64> {
    start_fit(values.view(), ACCURACY.tolerance, iteration_count).unwrap()
}

/// Returns an unconverged fit of one tile, with outliers and missing entries, and its design.
fn create_small_fit(layout: HessianLayout) -> (SampleFit<f64>, Design<f64>) {
    let mut values = add_outliers(&generate_noisy((61, 14), 3), 2);
    values.iter_mut().step_by(17).for_each(|value| *value = f64::NAN);
    let fit = run_fit(&values, 5);
    assert_eq!((fit.rows.tiles.len(), fit.model.get_component_count()), (1, 3));
    let design = Design::new(&fit.model, &Vec::from_iter(0..14), layout).unwrap();
    (fit, design)
}

/// Returns the standardised fit, with one row per column of M.
fn compute_fitted_values(fit: &SampleFit<f64>) -> Array2<f64> {
    let [scores, loadings] = fit.collect_factors().unwrap();
    loadings.t().dot(&scores)
}

fn compute_rms(values: &Array2<f64>) -> f64 {
    values.pow2().mean().unwrap().sqrt()
}

/// Gauss-Jordan elimination, for a positive definite `matrix`.
fn invert_matrix(matrix: ArrayView2<f64>) -> Array2<f64> {
    let size = matrix.nrows();
    let mut augmented = ndarray::concatenate![Axis(1), matrix, Array2::eye(size)];
    for pivot in 0..size {
        let pivot_row = &augmented.row(pivot) / augmented[(pivot, pivot)];
        for mut row in augmented.rows_mut() {
            let factor = -row[pivot];
            row.scaled_add(factor, &pivot_row);
        }
        augmented.row_mut(pivot).assign(&pivot_row);
    }
    augmented.slice_move(s![.., size..])
}

/// Returns the coefficients and the covariance of a ridge regression. `regressors` has one column
/// per observation, and a NaN in `targets` must have a precision of zero.
fn solve_ridge(
    regressors: ArrayView2<f64>,
    targets: ArrayView1<f64>,
    precisions: &Array1<f64>,
    penalty: &Array2<f64>,
) -> (Array1<f64>, Array2<f64>) {
    let weighted = &regressors * precisions;
    let covariance = invert_matrix((weighted.dot(&regressors.t()) + penalty).view());
    let targets = targets.mapv(|target| if target.is_nan() { 0.0 } else { target });
    (covariance.dot(&weighted.dot(&targets)), covariance)
}

/// Returns the posterior mean and covariance of the scores of `row`, given its `weights`.
fn solve_row_posterior(
    model: &super::Model,
    tile: &Tile<f64>,
    row: usize,
    weights: ArrayView1<f64>,
) -> (Array1<f64>, Array2<f64>) {
    solve_ridge(
        model.loadings.view(),
        (&tile.values.view().column(row) - &model.offsets).view(),
        &(&weights / &model.variances / tile.variances[row]),
        &Array2::from_diag(&(&model.score_variances * tile.prior_scales[row]).recip()),
    )
}

#[track_caller]
fn assert_near(actual: f64, expected: f64, tolerance: f64) {
    assert!(
        (actual - expected).abs() <= tolerance,
        "actual={actual:e} differs from expected={expected:e} by more than tolerance={tolerance:e}"
    );
}
