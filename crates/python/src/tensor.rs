//! Robust PCA of a tensor.

use fastrpca::{Tensor, TensorSettings};
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;

use crate::errors::run_without_gil;

type Vector<'py> = Bound<'py, PyArray1<f64>>;

/// The fields of the package's `TensorOptions`.
#[derive(FromPyObject)]
pub struct TensorOptions {
    sparse_weight: f64,
    low_rank_weight: f64,
    initial_penalty: f64,
    max_penalty: f64,
    penalty_growth: f64,
    tol: f64,
    max_iter: usize,
}

/// Returns the flat D and E, the residual norms, and whether the iteration converged.
#[pyfunction]
pub fn solve_tensor<'py>(
    values: PyReadonlyArray1<'py, f64>,
    shape: Vec<usize>,
    is_complex: bool,
    weights: Option<PyReadonlyArray1<f64>>,
    options: TensorOptions,
) -> PyResult<(Vector<'py>, Vector<'py>, Vec<f64>, bool)> {
    let py = values.py();
    let weights = weights.as_ref().map(PyReadonlyArray1::as_slice).transpose()?;
    let tensor = Tensor { shape: &shape, values: values.as_slice()?, is_complex, weights };
    let settings = TensorSettings {
        sparse_weight: options.sparse_weight,
        low_rank_weight: options.low_rank_weight,
        initial_penalty: options.initial_penalty,
        max_penalty: options.max_penalty,
        penalty_growth: options.penalty_growth,
        tol: options.tol,
        max_iter: options.max_iter,
        threads: None,
    };
    let solution = run_without_gil(py, |signals| {
        fastrpca::solve_tensor(tensor, settings, &mut || signals.is_interrupted())
    })?;
    let [low_rank, sparse] = [solution.low_rank, solution.sparse].map(|part| part.into_pyarray(py));
    Ok((low_rank, sparse, solution.residual_norms, solution.converged))
}
