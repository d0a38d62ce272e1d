//! The paper's operators, on `float64` arrays.

use fastrpca::operators;
use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::errors::run_without_gil;

type Vector<'py> = Bound<'py, PyArray1<f64>>;

#[pyfunction]
pub fn apply_weighted_svt<'py>(
    matrix: PyReadonlyArray2<'py, f64>,
    rank: usize,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let (py, view) = (matrix.py(), matrix.as_array());
    Ok(run_without_gil(py, |_| operators::apply_weighted_svt(view, rank))?.into_pyarray(py))
}

#[pyfunction]
pub fn compute_gerschgorin_radii<'py>(
    matrix: PyReadonlyArray2<'py, f64>,
    is_scaled: bool,
) -> PyResult<Vector<'py>> {
    let (py, view) = (matrix.py(), matrix.as_array());
    Ok(run_without_gil(py, |_| operators::compute_gerschgorin_radii(view, is_scaled))?
        .into_pyarray(py))
}

#[pyfunction]
pub fn estimate_gerschgorin_rank(radii: PyReadonlyArray1<f64>, sample_count: usize) -> usize {
    operators::estimate_gerschgorin_rank(radii.as_array(), sample_count)
}

#[pyfunction]
pub fn apply_soft_threshold<'py>(
    values: PyReadonlyArray1<'py, f64>,
    thresholds: PyReadonlyArray1<f64>,
) -> PyResult<Vector<'py>> {
    let (py, values, thresholds) = (values.py(), values.as_array(), thresholds.as_array());
    let (expected, actual) = (values.len(), thresholds.len());
    let thresholds = thresholds.broadcast(expected).ok_or_else(|| {
        PyValueError::new_err(format!("thresholds must have 1 or {expected} entries, got {actual}"))
    })?;
    Ok(operators::apply_soft_threshold(values, thresholds).into_pyarray(py))
}

#[pyfunction]
pub fn compute_sparse_weights<'py>(
    sparse: PyReadonlyArray1<'py, f64>,
    mu: f64,
    lam: f64,
    epsilon: f64,
) -> Vector<'py> {
    operators::compute_sparse_weights(sparse.as_array(), mu, lam, epsilon).into_pyarray(sparse.py())
}
