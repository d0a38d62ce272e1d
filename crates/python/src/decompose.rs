//! `decompose`, for a matrix in memory.

use fastrpca::{Matrix, RankEstimate, Real, Settings, Solution, TerminationReason};
use numpy::{IntoPyArray, PyReadonlyArray2, PyUntypedArray};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{MatrixTask, run_on_matrix};
use crate::errors::{run_without_gil, to_python_error};
use crate::model::ModelFields;
use crate::observer::{PythonObserver, to_history_row};

/// The fields of the package's `SolverOptions`.
#[derive(FromPyObject)]
pub struct SolverOptions {
    method: String,
    rank: Option<usize>,
    lam: Option<f64>,
    tol: Option<f64>,
    residual_tol: Option<f64>,
    is_complex: bool,
    max_iter: Option<usize>,
    threads: Option<usize>,
    keeps_offsets: bool,
}

impl SolverOptions {
    pub fn to_settings(&self) -> PyResult<Settings> {
        let &Self { rank, lam, tol, residual_tol, is_complex, max_iter, threads, .. } = self;
        Ok(Settings {
            method: self.method.parse().map_err(to_python_error)?,
            rank,
            lam,
            tol,
            residual_tol,
            is_complex,
            max_iter,
            threads,
            keeps_offsets: self.keeps_offsets,
        })
    }
}

struct DecomposeTask<'py> {
    py: Python<'py>,
    settings: Settings,
    keeps_orientation: bool,
    callback: Option<Py<PyAny>>,
}

impl MatrixTask for DecomposeTask<'_> {
    type Output = Solution;
    fn keeps_orientation(&self) -> bool {
        self.keeps_orientation
    }
    fn run<T: Real>(self, matrix: &Matrix<T>) -> PyResult<Solution> {
        let (settings, callback) = (self.settings, self.callback.as_ref());
        run_without_gil(self.py, |signals| {
            fastrpca::decompose(matrix, settings, &mut PythonObserver { signals, callback })
        })
    }
}

/// Returns the fields of the package's `Solution`.
pub fn to_solution_dict(py: Python, solution: Solution) -> PyResult<Bound<PyDict>> {
    let fields = PyDict::new(py);
    fields.set_item("left", solution.low_rank.left.into_owned().into_pyarray(py))?;
    fields.set_item("right", solution.low_rank.right.into_owned().into_pyarray(py))?;
    for (name, scale) in [("noise", solution.noise), ("zero_tolerance", solution.zero_tolerance)] {
        fields.set_item(name, (scale.rows.into_pyarray(py), scale.columns.into_pyarray(py)))?;
    }
    fields.set_item("empty_rows", solution.empty_rows)?;
    fields.set_item("empty_columns", solution.empty_columns)?;
    fields.set_item("history", solution.history.iter().map(to_history_row).collect::<Vec<_>>())?;
    fields.set_item("converged", solution.termination_reason == TerminationReason::Converged)?;
    fields.set_item("gap", solution.duality_gap)?;
    fields.set_item("model", solution.model.map(|model| ModelFields::from_model(py, model)))?;
    fields.set_item("observed_counts", solution.observed_counts.map(|c| c.into_pyarray(py)))?;
    fields.set_item("is_transposed", solution.is_transposed)?;
    Ok(fields)
}

#[pyfunction]
pub fn validate_options(options: SolverOptions, shape: (usize, usize)) -> PyResult<()> {
    options.to_settings()?.validate(shape).map_err(to_python_error)
}

#[pyfunction]
pub fn decompose<'py>(
    values: &Bound<'py, PyUntypedArray>,
    observed: Option<PyReadonlyArray2<bool>>,
    options: SolverOptions,
    keeps_orientation: bool,
    callback: Option<Py<PyAny>>,
) -> PyResult<Bound<'py, PyDict>> {
    let (py, settings) = (values.py(), options.to_settings()?);
    to_solution_dict(
        py,
        run_on_matrix(
            values,
            observed,
            DecomposeTask { py, settings, keeps_orientation, callback },
        )?,
    )
}

struct EstimateRankTask<'py> {
    py: Python<'py>,
    threads: Option<usize>,
    callback: Option<Py<PyAny>>,
}

impl MatrixTask for EstimateRankTask<'_> {
    type Output = RankEstimate;
    fn run<T: Real>(self, matrix: &Matrix<T>) -> PyResult<RankEstimate> {
        let (threads, callback) = (self.threads, self.callback.as_ref());
        run_without_gil(self.py, |signals| {
            fastrpca::estimate_rank(matrix, threads, &mut PythonObserver { signals, callback })
        })
    }
}

/// Returns the fields of the package's `RankEstimate`.
#[pyfunction]
pub fn estimate_rank(
    values: &Bound<PyUntypedArray>,
    observed: Option<PyReadonlyArray2<bool>>,
    threads: Option<usize>,
    callback: Option<Py<PyAny>>,
) -> PyResult<(usize, bool, usize, bool)> {
    let estimate =
        run_on_matrix(values, observed, EstimateRankTask { py: values.py(), threads, callback })?;
    Ok((
        estimate.rank,
        estimate.is_exact,
        estimate.iteration_count,
        estimate.termination_reason == TerminationReason::Converged,
    ))
}
