//! Fits further columns to a sample's scores. That is the row kernel on the transposed problem.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, concatenate, s};

use super::column_regression::OFFSET_VARIANCE;
use super::model::{GAUSSIAN_MEDIAN_SQUARE, Model, RowPrior};
use super::params::PARAMS;
use super::row_pass::{PassOptions, run_pass};
use super::row_results::RowResults;
use super::standardization::Standardization;
use crate::error::Result;
use crate::matrix::Matrix;
use crate::stats::select_median;

/// Returns the model in which the sample's rows are the columns, and the variance that a row
/// variance of 1 stands for in it.
fn transpose_model(model: &Model, rows: &RowResults, row_variances: &Array1<f64>) -> (Model, f64) {
    let select_typical = |values: &Array1<f64>| {
        select_median(&mut model.standardization.select_varying(values.iter().copied()))
            .unwrap_or(1.0)
    };
    let variance = select_typical(&model.variances);
    let magnitudes =
        rows.magnitudes.mapv(|magnitude| if magnitude > 0.0 { magnitude } else { 1.0 });
    let variances = row_variances * variance / magnitudes.pow2();
    let row_count = magnitudes.len();
    let transposed = Model {
        offsets: Array1::zeros(row_count),
        loadings: &rows.scores / &magnitudes,
        score_variances: concatenate![
            Axis(0),
            model.loading_variances,
            Array1::from_elem(1, OFFSET_VARIANCE)
        ],
        loading_variances: Array1::zeros(0),
        noise_shape: model.noise_shape,
        row_prior: RowPrior {
            typical_square: GAUSSIAN_MEDIAN_SQUARE,
            max_ratio: if select_typical(&model.deviations) == 0.0 {
                f64::INFINITY
            } else {
                f64::MAX
            },
            ..RowPrior::default()
        },
        untied_fractions: Array1::from_elem(row_count, select_typical(&model.untied_fractions)),
        deviations: Array1::from_elem(row_count, select_typical(&model.deviations)),
        missing_fraction: model.missing_fraction,
        outlier_fraction: model.outlier_fraction,
        standardization: Standardization {
            scales: magnitudes,
            ..Standardization::new_identity(variances.clone())
        },
        variances,
    };
    (transposed, variance)
}

/// The coefficients of further columns.
pub struct ColumnFits {
    /// One column each: the loadings, then the offset.
    coefficients: Array2<f64>,
    variances: Array1<f64>,
    /// The standardised entries that they were fitted to.
    values: Array2<f64>,
    /// The typical variance of an exact column.
    exact_variance: f64,
}

/// Fits `columns` of `values`, whose rows have the results `rows` under `model`.
pub fn fit_columns(
    model: &Model,
    (rows, row_variances): (&RowResults, &Array1<f64>),
    values: ArrayView2<f64>,
    standardization: &Standardization,
    columns: &[usize],
    threads: Option<usize>,
    is_interrupted: &mut dyn FnMut() -> bool,
) -> Result<ColumnFits> {
    let (transposed, variance) = transpose_model(model, rows, row_variances);
    let standardized = Array2::from_shape_fn((values.nrows(), columns.len()), |(row, index)| {
        let column = columns[index];
        ((values[(row, column)] - standardization.centers[column]) / standardization.scales[column])
            .clamp(-f64::MAX, f64::MAX)
    });
    let exact_variance = select_median(&mut standardization.min_variances.to_vec()).unwrap_or(0.0);
    let results = run_pass(
        &Matrix::<f64>::from_rows(standardized.t())?,
        0,
        &transposed,
        &PassOptions::default(),
        threads,
        is_interrupted,
    )?
    .0;
    Ok(ColumnFits {
        coefficients: results.scores.slice_move(s![..-1, ..]),
        variances: results.noise_factors.pow2() * variance,
        exact_variance,
        values: standardized,
    })
}

impl Model {
    /// Returns this model of `columns` as one of all columns, without components in the others.
    pub(super) fn embed_columns(
        &self,
        columns: &[usize],
        standardization: Standardization,
    ) -> Self {
        let mut model = Self::new(standardization, self.missing_fraction);
        model.loadings = Array2::zeros((self.get_component_count(), model.get_column_count()));
        for (index, &column) in columns.iter().enumerate() {
            model.loadings.column_mut(column).assign(&self.loadings.column(index));
            (model.offsets[column], model.variances[column]) =
                (self.offsets[index], self.variances[index]);
            (model.untied_fractions[column], model.deviations[column]) =
                (self.untied_fractions[index], self.deviations[index]);
        }
        (model.score_variances, model.loading_variances) =
            (self.score_variances.clone(), self.loading_variances.clone());
        (model.noise_shape, model.row_prior, model.outlier_fraction) =
            (self.noise_shape, self.row_prior, self.outlier_fraction);
        model
    }

    /// Stores column `index` of `fits` as `column`.
    pub(super) fn store_column(&mut self, column: usize, fits: &ColumnFits, index: usize) {
        let (rank, coefficients) = (self.get_component_count(), fits.coefficients.column(index));
        let (variance, min_variance) =
            (fits.variances[index], self.standardization.min_variances[column]);
        let is_exact =
            variance < PARAMS.restart_variance_ratio * min_variance.max(fits.exact_variance);
        self.loadings.column_mut(column).assign(&coefficients.slice(s![..rank]));
        self.offsets[column] = coefficients[rank];
        self.variances[column] = variance.max(min_variance);
        self.deviations[column] = if is_exact { 0.0 } else { variance.sqrt() };
    }
}

impl ColumnFits {
    /// Returns whether column `index` has more inliers than `model` has in `column`, by the lesser
    /// of their variances.
    pub fn improves_on(
        &self,
        index: usize,
        model: &Model,
        column: usize,
        (rows, row_variances): (&RowResults, &Array1<f64>),
    ) -> bool {
        let bound = model.noise_shape.get_variance_gate()
            * self.variances[index].min(model.variances[column]);
        let count_inliers = |coefficients: ArrayView1<f64>| {
            let residuals = &self.values.column(index) - coefficients.dot(&rows.scores);
            residuals
                .iter()
                .zip(row_variances)
                .filter(|&(residual, variance)| residual * residual < bound * variance)
                .count()
        };
        let current = concatenate![
            Axis(0),
            model.loadings.column(column),
            model.offsets.slice(s![column..=column])
        ];
        count_inliers(self.coefficients.column(index))
            > count_inliers(current.view()) + rows.scores.nrows()
    }
}
