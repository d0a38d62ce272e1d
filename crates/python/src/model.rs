//! The default method's model as the package's `Model`, and its row kernel.

use fastrpca::{Matrix, Model, NoiseShape, Real, RowFit, RowPrior, RowResults, Standardization};
use ndarray::Array2;
use numpy::{
    IntoPyArray, PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2,
    PyUntypedArray,
};
use pyo3::prelude::*;

use crate::arrays::{MatrixTask, run_on_matrix};
use crate::errors::{run_without_gil, to_python_error};

type Vector<'py> = Bound<'py, PyArray1<f64>>;

/// It is read from attributes, and converts to a dictionary.
#[derive(FromPyObject, IntoPyObject)]
pub struct ModelFields<'py> {
    centers: Vector<'py>,
    scales: Vector<'py>,
    is_varying: Bound<'py, PyArray1<bool>>,
    sample_untied_fractions: Vector<'py>,
    min_variances: Vector<'py>,
    offsets: Vector<'py>,
    loadings: Bound<'py, PyArray2<f64>>,
    variances: Vector<'py>,
    score_variances: Vector<'py>,
    loading_variances: Vector<'py>,
    inverse_dof: f64,
    row_prior_count: f64,
    row_prior_exponent: f64,
    typical_row_square: f64,
    max_row_ratio: f64,
    untied_fractions: Vector<'py>,
    deviations: Vector<'py>,
    missing_fraction: f64,
    outlier_fraction: f64,
}

impl<'py> ModelFields<'py> {
    pub fn from_model(py: Python<'py>, model: Model) -> Self {
        let (standardization, prior) = (model.standardization, model.row_prior);
        Self {
            centers: standardization.centers.into_pyarray(py),
            scales: standardization.scales.into_pyarray(py),
            is_varying: standardization.is_varying.into_pyarray(py),
            sample_untied_fractions: standardization.untied_fractions.into_pyarray(py),
            min_variances: standardization.min_variances.into_pyarray(py),
            offsets: model.offsets.into_pyarray(py),
            loadings: model.loadings.into_pyarray(py),
            variances: model.variances.into_pyarray(py),
            score_variances: model.score_variances.into_pyarray(py),
            loading_variances: model.loading_variances.into_pyarray(py),
            inverse_dof: model.noise_shape.inverse_dof,
            row_prior_count: prior.count,
            row_prior_exponent: prior.exponent,
            typical_row_square: prior.typical_square,
            max_row_ratio: prior.max_ratio,
            untied_fractions: model.untied_fractions.into_pyarray(py),
            deviations: model.deviations.into_pyarray(py),
            missing_fraction: model.missing_fraction,
            outlier_fraction: model.outlier_fraction,
        }
    }

    pub fn to_model(&self) -> Model {
        Model {
            standardization: Standardization {
                centers: self.centers.to_owned_array(),
                scales: self.scales.to_owned_array(),
                is_varying: self.is_varying.to_owned_array(),
                untied_fractions: self.sample_untied_fractions.to_owned_array(),
                min_variances: self.min_variances.to_owned_array(),
            },
            offsets: self.offsets.to_owned_array(),
            loadings: self.loadings.to_owned_array(),
            variances: self.variances.to_owned_array(),
            score_variances: self.score_variances.to_owned_array(),
            loading_variances: self.loading_variances.to_owned_array(),
            noise_shape: NoiseShape { inverse_dof: self.inverse_dof },
            row_prior: RowPrior {
                count: self.row_prior_count,
                exponent: self.row_prior_exponent,
                typical_square: self.typical_row_square,
                max_ratio: self.max_row_ratio,
            },
            untied_fractions: self.untied_fractions.to_owned_array(),
            deviations: self.deviations.to_owned_array(),
            missing_fraction: self.missing_fraction,
            outlier_fraction: self.outlier_fraction,
        }
    }
}

#[pyfunction]
pub fn build_model<'py>(
    offsets: PyReadonlyArray1<'py, f64>,
    loadings: PyReadonlyArray2<f64>,
    deviations: PyReadonlyArray1<f64>,
    min_deviations: PyReadonlyArray1<f64>,
) -> PyResult<ModelFields<'py>> {
    let model = Model::from_factors(
        offsets.as_array(),
        loadings.as_array(),
        deviations.as_array(),
        min_deviations.as_array(),
    );
    Ok(ModelFields::from_model(offsets.py(), model.map_err(to_python_error)?))
}

struct SolveRowsTask<'py> {
    py: Python<'py>,
    model: Model,
    threads: Option<usize>,
}

impl MatrixTask for SolveRowsTask<'_> {
    type Output = RowResults;
    fn keeps_orientation(&self) -> bool {
        true
    }
    fn run<T: Real>(self, matrix: &Matrix<T>) -> PyResult<RowResults> {
        let Self { py, model, threads } = self;
        run_without_gil(py, |signals| {
            model.solve_rows(matrix, threads, &mut || signals.is_interrupted())
        })
    }
}

/// Returns the fields of the package's `RowResults`.
#[pyfunction]
pub fn solve_rows<'py>(
    values: &Bound<'py, PyUntypedArray>,
    observed: Option<PyReadonlyArray2<bool>>,
    model: ModelFields,
    threads: Option<usize>,
) -> PyResult<(Bound<'py, PyArray2<f64>>, Vector<'py>, Vector<'py>)> {
    let py = values.py();
    let rows =
        run_on_matrix(values, observed, SolveRowsTask { py, model: model.to_model(), threads })?;
    Ok((
        rows.scores.reversed_axes().into_pyarray(py),
        rows.noise_factors.into_pyarray(py),
        rows.magnitudes.into_pyarray(py),
    ))
}

struct PredictiveRatiosTask<'py>(SolveRowsTask<'py>);

impl MatrixTask for PredictiveRatiosTask<'_> {
    type Output = Array2<f64>;
    fn keeps_orientation(&self) -> bool {
        true
    }
    fn run<T: Real>(self, matrix: &Matrix<T>) -> PyResult<Array2<f64>> {
        let SolveRowsTask { py, model, threads } = self.0;
        run_without_gil(py, |signals| {
            model.compute_predictive_ratios(matrix, threads, &mut || signals.is_interrupted())
        })
    }
}

#[pyfunction]
pub fn compute_predictive_ratios<'py>(
    values: &Bound<'py, PyUntypedArray>,
    model: ModelFields,
    threads: Option<usize>,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let py = values.py();
    let task = PredictiveRatiosTask(SolveRowsTask { py, model: model.to_model(), threads });
    Ok(run_on_matrix(values, None, task)?.into_pyarray(py))
}

#[pyfunction]
pub fn count_components(
    signal: PyReadonlyArray1<f64>,
    variance_fractions: PyReadonlyArray1<f64>,
    shape: (f64, f64),
    min_rank: usize,
) -> usize {
    fastrpca::count_components(signal.as_array(), variance_fractions.as_array(), shape, min_rank)
}

struct SumResidualsTask<'a, 'py> {
    py: Python<'py>,
    fit: RowFit<'a>,
    threads: Option<usize>,
}

impl MatrixTask for SumResidualsTask<'_, '_> {
    type Output = Array2<f64>;
    fn keeps_orientation(&self) -> bool {
        true
    }
    fn run<T: Real>(self, matrix: &Matrix<T>) -> PyResult<Array2<f64>> {
        let Self { py, fit, threads } = self;
        run_without_gil(py, |signals| {
            fit.sum_residuals(matrix, threads, &mut || signals.is_interrupted())
        })
    }
}

#[pyfunction]
pub fn sum_residuals<'py>(
    values: &Bound<'py, PyUntypedArray>,
    observed: Option<PyReadonlyArray2<bool>>,
    factors: (PyReadonlyArray2<f64>, PyReadonlyArray2<f64>),
    mean: PyReadonlyArray1<f64>,
    deviations: PyReadonlyArray1<f64>,
    threads: Option<usize>,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let fit = RowFit {
        scores: factors.0.as_array(),
        basis: factors.1.as_array(),
        mean: mean.as_array(),
        deviations: deviations.as_array(),
    };
    let py = values.py();
    Ok(run_on_matrix(values, observed, SumResidualsTask { py, fit, threads })?.into_pyarray(py))
}
