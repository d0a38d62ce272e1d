//! One column, or up to two rows: no entry can be checked against the others, so L is M.

use ndarray::{Array1, Array2, ArrayView2, Axis, stack};

use super::model::Model;
use super::offsets::ScoreMoments;
use super::row_results::RowResults;
use super::standardization::{Accuracy, Standardization};

pub fn is_saturated((row_count, column_count): (usize, usize)) -> bool {
    row_count <= 2 || column_count == 1
}

/// Returns the exact model with one component. A missing entry gets the value of the other row.
pub fn fit_saturated(
    values: ArrayView2<f64>,
    accuracy: Accuracy,
) -> (Model, RowResults, ScoreMoments) {
    let row_count = values.nrows();
    let scales = values.fold_axis(Axis(0), 0.0, |max: &f64, value| max.max(value.abs()));
    let scales = scales.mapv(|scale| if scale > 0.0 { scale } else { 1.0 });
    let min_variances = Array1::from_elem(scales.len(), accuracy.compute_min_variance(0.0));
    let standardized = &values / &scales;
    let mut model = Model::new(
        Standardization { scales, ..Standardization::new_identity(min_variances.clone()) },
        0.0,
    );
    model.variances = min_variances;
    (model.score_variances, model.loading_variances) = (Array1::ones(1), Array1::ones(1));
    let replace_nan = |value: f64, other: f64| if value.is_nan() { other } else { value };
    let scores = if values.ncols() == 1 {
        model.loadings = Array2::ones((1, 1));
        standardized.column(0).mapv(|value| replace_nan(value, 0.0))
    } else {
        let (first, last) = (standardized.row(0), standardized.row(row_count - 1));
        let fill_row = |row: &ndarray::ArrayView1<f64>, other| {
            ndarray::Zip::from(row)
                .and(other)
                .map_collect(|&value, &other| replace_nan(value, replace_nan(other, 0.0)))
        };
        let (first, last) = (fill_row(&first, &last), fill_row(&last, &first));
        model.offsets = (&first + &last) / 2.0;
        model.loadings = ((first - last) / 2.0).insert_axis(Axis(0));
        Array1::from_iter([1.0, -1.0].into_iter().take(row_count))
    };
    let rows = RowResults {
        scores: stack![Axis(0), scores, Array1::ones(row_count)],
        noise_factors: Array1::ones(row_count),
        magnitudes: values
            .map_axis(Axis(1), |row| f64::from(row.iter().any(|value| !value.is_nan()))),
    };
    let moments = ScoreMoments::new(rows.scores.view(), &rows.noise_factors);
    (model, rows, moments)
}
