//! Passes a solver's progress to Python, and Python's signals to the solver.

use std::ops::ControlFlow;

use fastrpca::{IterationStats, Observer};
use pyo3::prelude::*;

use crate::errors::{SignalChecker, call_python};

/// Returns a row of the package's `history`.
pub fn to_history_row(stats: &IterationStats) -> (f64, f64, f64, usize) {
    (stats.low_rank_change, stats.sparse_change, stats.residual, stats.rank)
}

pub struct PythonObserver<'a> {
    pub signals: &'a mut SignalChecker,
    pub callback: Option<&'a Py<PyAny>>,
}

impl Observer for PythonObserver<'_> {
    fn on_iteration(&mut self, stats: &IterationStats) -> ControlFlow<()> {
        let Some(callback) = self.callback else { return ControlFlow::Continue(()) };
        match call_python(|py| callback.call1(py, to_history_row(stats))?.is_truthy(py)) {
            Ok(false) => return ControlFlow::Continue(()),
            Ok(true) => {}
            Err(error) => self.signals.exception = Some(error),
        }
        ControlFlow::Break(())
    }

    fn is_interrupted(&mut self) -> bool {
        self.signals.is_interrupted()
    }
}
