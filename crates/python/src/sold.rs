//! SOLD, with a dense, factored or sparse prior.

use fastrpca::{Matrix, Prior, Real, SoldSettings};
use numpy::{Element, IntoPyArray, PyReadonlyArray1, PyReadonlyArray2, PyUntypedArray};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{MatrixTask, run_on_matrix};
use crate::errors::{run_without_gil, to_python_error};
use crate::observer::PythonObserver;

/// The fields of the package's `SoldOptions`.
#[derive(FromPyObject)]
pub struct SoldOptions {
    rank: usize,
    lam: Option<f64>,
    beta: Option<f64>,
    gamma: Option<f64>,
    tol: Option<f64>,
    max_iter: Option<usize>,
    threads: Option<usize>,
}

impl From<SoldOptions> for SoldSettings {
    fn from(SoldOptions { rank, lam, beta, gamma, tol, max_iter, threads }: SoldOptions) -> Self {
        Self { rank, lam, beta, gamma, tol, max_iter, threads }
    }
}

type Indices<'py> = PyReadonlyArray1<'py, usize>;

#[derive(FromPyObject)]
pub enum PriorArrays<'py> {
    Dense(PyReadonlyArray2<'py, f64>),
    Factors(PyReadonlyArray2<'py, f64>, PyReadonlyArray2<'py, f64>),
    Sparse((usize, usize), Indices<'py>, Indices<'py>, PyReadonlyArray1<'py, f64>),
}

impl PriorArrays<'_> {
    fn to_prior(&self) -> PyResult<Prior<'_>> {
        Ok(match self {
            Self::Dense(values) => Prior::Dense(values.as_array()),
            Self::Factors(left, right) => Prior::Factors(left.as_array(), right.as_array()),
            Self::Sparse(shape, rows, columns, values) => Prior::Sparse {
                shape: *shape,
                rows: rows.as_slice()?,
                columns: columns.as_slice()?,
                values: values.as_slice()?,
            },
        })
    }
}

struct SoldTask<'a, 'py> {
    py: Python<'py>,
    prior: Option<Prior<'a>>,
    settings: SoldSettings,
    callback: Option<Py<PyAny>>,
}

impl<'py> MatrixTask for SoldTask<'_, 'py> {
    type Output = Bound<'py, PyDict>;
    fn keeps_orientation(&self) -> bool {
        true
    }
    fn run<T: Real + Element>(self, samples: &Matrix<T>) -> PyResult<Self::Output> {
        let Self { py, prior, settings, callback } = self;
        let (prior, callback) = (prior.as_ref(), callback.as_ref());
        let solution = run_without_gil(py, |signals| {
            fastrpca::solve_sold(
                samples,
                prior,
                settings,
                &mut PythonObserver { signals, callback },
            )
        })?;
        let fields = PyDict::new(py);
        for (name, values) in [("A", solution.a), ("B", solution.b), ("E", solution.e)] {
            fields.set_item(name, values.into_pyarray(py))?;
        }
        fields.set_item("objective", solution.objective.into_pyarray(py))?;
        fields.set_item("lam", solution.lam)?;
        fields.set_item("beta", solution.beta)?;
        fields.set_item("gamma", solution.gamma)?;
        fields.set_item("converged", solution.converged)?;
        Ok(fields)
    }
}

#[pyfunction]
pub fn validate_sold_options(
    options: SoldOptions,
    shape: (usize, usize),
    prior: Option<PriorArrays>,
) -> PyResult<()> {
    let prior = prior.as_ref().map(PriorArrays::to_prior).transpose()?;
    SoldSettings::from(options).validate(shape, prior.as_ref()).map_err(to_python_error)
}

#[pyfunction]
pub fn solve_sold<'py>(
    samples: &Bound<'py, PyUntypedArray>,
    prior: Option<PriorArrays>,
    options: SoldOptions,
    callback: Option<Py<PyAny>>,
) -> PyResult<Bound<'py, PyDict>> {
    let prior = prior.as_ref().map(PriorArrays::to_prior).transpose()?;
    run_on_matrix(
        samples,
        None,
        SoldTask { py: samples.py(), prior, settings: options.into(), callback },
    )
}
