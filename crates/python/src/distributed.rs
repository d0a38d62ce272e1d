//! The solve in blocks. The package's executor decides where each block is read and solved.

use fastrpca::distributed::{self, BlockExecutor, BlockLayout};
use fastrpca::{Error, Matrix, Real};
use ndarray::Array2;
use numpy::{PyArray1, PyReadonlyArray2, PyUntypedArray};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use crate::arrays::{MatrixTask, run_on_matrix};
use crate::decompose::{SolverOptions, to_solution_dict};
use crate::errors::{call_python, run_without_gil};
use crate::observer::PythonObserver;

struct SolveBlockTask<'a, 'py> {
    py: Python<'py>,
    first_row: usize,
    request: &'a [u8],
    threads: Option<usize>,
}

impl MatrixTask for SolveBlockTask<'_, '_> {
    type Output = Vec<u8>;
    fn keeps_orientation(&self) -> bool {
        true
    }
    fn run<T: Real>(self, block: &Matrix<T>) -> PyResult<Vec<u8>> {
        let Self { py, first_row, request, threads } = self;
        run_without_gil(py, |signals| {
            distributed::solve_block(block, first_row, request, threads, &mut || {
                signals.is_interrupted()
            })
        })
    }
}

#[pyfunction]
pub fn solve_block(
    values: &Bound<PyUntypedArray>,
    first_row: usize,
    request: &[u8],
    threads: Option<usize>,
) -> PyResult<Vec<u8>> {
    run_on_matrix(values, None, SolveBlockTask { py: values.py(), first_row, request, threads })
}

#[pyfunction]
pub fn prefers_transpose(corner: PyReadonlyArray2<f64>) -> bool {
    distributed::prefers_transpose(corner.as_array())
}

/// Calls the package's `BlockExecutor`, and stores its exception.
struct PythonExecutor {
    executor: Py<PyAny>,
    exception: Option<PyErr>,
}

impl PythonExecutor {
    fn call_executor<R>(
        &mut self,
        call: impl FnOnce(&Bound<PyAny>) -> PyResult<R>,
    ) -> fastrpca::Result<R> {
        call_python(|py| call(self.executor.bind(py))).map_err(|exception| {
            self.exception = Some(exception);
            Error::Interrupted
        })
    }
}

impl BlockExecutor for PythonExecutor {
    fn read_rows(&mut self, rows: &[usize]) -> fastrpca::Result<Array2<f64>> {
        self.call_executor(|executor| {
            let rows = PyArray1::from_iter(executor.py(), rows.iter().map(|&row| row as i64));
            Ok(executor
                .call_method1("read_rows", (rows,))?
                .extract::<PyReadonlyArray2<f64>>()?
                .as_array()
                .to_owned())
        })
    }

    fn map_blocks(
        &mut self,
        request: &[u8],
        consume: &mut (dyn FnMut(&[u8]) -> fastrpca::Result<()> + Send),
    ) -> fastrpca::Result<()> {
        self.call_executor(|executor| {
            for response in executor.call_method1("map_blocks", (request,))?.try_iter()? {
                if let Err(error) = consume(response?.cast::<PyBytes>()?.as_bytes()) {
                    return Ok(Err(error));
                }
            }
            Ok(Ok(()))
        })?
    }
}

#[pyfunction]
pub fn solve_blocks<'py>(
    executor: Bound<'py, PyAny>,
    tall_shape: (usize, usize),
    is_transposed: bool,
    epsilon: f64,
    options: SolverOptions,
    callback: Option<Py<PyAny>>,
) -> PyResult<Bound<'py, PyDict>> {
    let (py, settings, layout) =
        (executor.py(), options.to_settings()?, BlockLayout { tall_shape, is_transposed, epsilon });
    let mut executor = PythonExecutor { executor: executor.unbind(), exception: None };
    let solution = run_without_gil(py, |signals| {
        distributed::solve_blocks(
            &mut executor,
            layout,
            settings,
            &mut PythonObserver { signals, callback: callback.as_ref() },
        )
    });
    to_solution_dict(py, executor.exception.map_or(solution, Err)?)
}
