//! Computes the SVD of L, the dense L and the dense S from the factors.

use fastrpca::{Factors, Matrix, Real, SeparableScale};
use numpy::{
    Element, IntoPyArray, PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2,
    PyUntypedArray,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arrays::{MatrixTask, run_on_matrix};
use crate::errors::run_without_gil;

type FactorArrays<'py> = (PyReadonlyArray2<'py, f64>, PyReadonlyArray2<'py, f64>);
type Svd<'py> = (Bound<'py, PyArray2<f64>>, Bound<'py, PyArray1<f64>>, Bound<'py, PyArray2<f64>>);

fn borrow_factors<'a>((left, right): &'a FactorArrays) -> PyResult<Factors<'a>> {
    let (left, right) = (left.as_array(), right.as_array());
    if left.ncols() != right.nrows() {
        let shapes = (left.dim(), right.dim());
        let message = format!("factors must have shapes (m, rank) and (rank, n), got {shapes:?}");
        return Err(PyValueError::new_err(message));
    }
    Ok(Factors { left: left.into(), right: right.into() })
}

#[pyfunction]
pub fn compute_factor_svd<'py>(py: Python<'py>, factors: FactorArrays) -> PyResult<Svd<'py>> {
    let factors = borrow_factors(&factors)?;
    let svd = run_without_gil(py, |_| factors.compute_svd())?;
    Ok((svd.u.into_pyarray(py), svd.s.into_pyarray(py), svd.vt.into_pyarray(py)))
}

#[pyfunction]
pub fn write_low_rank(
    factors: FactorArrays,
    output: &Bound<PyUntypedArray>,
    threads: Option<usize>,
) -> PyResult<()> {
    fn write_array<T: Real + Element>(
        factors: &Factors,
        output: &Bound<PyArray2<T>>,
        threads: Option<usize>,
    ) -> PyResult<()> {
        let mut guard = output.try_readwrite()?;
        let view = guard.as_array_mut();
        run_without_gil(output.py(), |signals| {
            factors.write_low_rank(view, threads, &mut || signals.is_interrupted())
        })
    }
    let factors = borrow_factors(&factors)?;
    match output.cast::<PyArray2<f32>>() {
        Ok(output) => write_array(&factors, output, threads),
        Err(_) => write_array(&factors, output.cast::<PyArray2<f64>>()?, threads),
    }
}

struct WriteSparseTask<'a, 'py> {
    factors: Factors<'a>,
    zero_tolerance: SeparableScale,
    output: &'a Bound<'py, PyUntypedArray>,
    threads: Option<usize>,
}

impl MatrixTask for WriteSparseTask<'_, '_> {
    type Output = ();
    fn run<T: Real + Element>(self, matrix: &Matrix<T>) -> PyResult<()> {
        let Self { factors, zero_tolerance, output, threads } = self;
        let mut guard = output.cast::<PyArray2<T>>()?.try_readwrite()?;
        let view = guard.as_array_mut();
        run_without_gil(output.py(), |signals| {
            factors.write_sparse(matrix, &zero_tolerance, view, threads, &mut || {
                signals.is_interrupted()
            })
        })
    }
}

#[pyfunction]
pub fn write_sparse<'py>(
    factors: FactorArrays<'py>,
    values: &Bound<'py, PyUntypedArray>,
    observed: Option<PyReadonlyArray2<bool>>,
    zero_tolerance: (PyReadonlyArray1<f64>, PyReadonlyArray1<f64>),
    output: &Bound<'py, PyUntypedArray>,
    threads: Option<usize>,
) -> PyResult<()> {
    let zero_tolerance = SeparableScale {
        rows: zero_tolerance.0.to_owned_array(),
        columns: zero_tolerance.1.to_owned_array(),
    };
    run_on_matrix(
        values,
        observed,
        WriteSparseTask { factors: borrow_factors(&factors)?, zero_tolerance, output, threads },
    )
}
