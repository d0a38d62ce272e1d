//! Converts errors to exceptions, and checks for signals while the GIL is released.

use std::time::{Duration, Instant};

use fastrpca::Error;
use pyo3::exceptions::{
    PyArithmeticError, PyKeyboardInterrupt, PyMemoryError, PyRuntimeError, PyValueError,
};
use pyo3::prelude::*;

/// The minimum time between two signal checks, each of which can wait milliseconds for the GIL.
const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub fn to_python_error(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::InvalidArgument(_) | Error::InfiniteEntry { .. } => PyValueError::new_err(message),
        Error::OutOfMemory { .. } => PyMemoryError::new_err(message),
        Error::Numerical(_) => PyArithmeticError::new_err(message),
        Error::Interrupted => PyKeyboardInterrupt::new_err(message),
    }
}

/// Lets Python's signal handlers run while the GIL is released, and stores their exception.
pub struct SignalChecker {
    last_check: Instant,
    pub exception: Option<PyErr>,
}

impl SignalChecker {
    pub fn is_interrupted(&mut self) -> bool {
        if self.exception.is_none() && self.last_check.elapsed() > SIGNAL_CHECK_INTERVAL {
            self.exception = call_python(|py| py.check_signals()).err();
            self.last_check = Instant::now();
        }
        self.exception.is_some()
    }
}

/// Runs `function` with the GIL, unless the interpreter is shutting down, as a daemon thread can see.
pub fn call_python<R>(function: impl FnOnce(Python) -> PyResult<R>) -> PyResult<R> {
    Python::try_attach(function)
        .unwrap_or_else(|| Err(PyRuntimeError::new_err("the interpreter is shutting down")))
}

/// Runs `function` without the GIL. An exception from a signal or a callback replaces its result.
pub fn run_without_gil<R: Send>(
    py: Python,
    function: impl FnOnce(&mut SignalChecker) -> fastrpca::Result<R> + Send,
) -> PyResult<R> {
    let mut signals = SignalChecker { last_check: Instant::now(), exception: None };
    let result =
        py.detach(|| fastrpca::reserve_blas_memory().and_then(|()| function(&mut signals)));
    signals.exception.map_or_else(|| result.map_err(to_python_error), Err)
}
