//! The state around one iteration of the default method, for the parity tests.

use std::collections::BTreeMap;

use fastrpca::trace::{self, FitState};
use numpy::{IntoPyArray, PyArray2, PyReadonlyArray2};
use pyo3::prelude::*;

use crate::errors::to_python_error;
use crate::model::ModelFields;

#[derive(IntoPyObject)]
struct StateFields<'py> {
    model: ModelFields<'py>,
    rows: BTreeMap<&'static str, Bound<'py, PyArray2<f64>>>,
    stats: Bound<'py, PyArray2<f64>>,
    mask_coupling: f64,
}

#[derive(IntoPyObject)]
pub struct TraceFields<'py> {
    states: [StateFields<'py>; 3],
    step_size: f64,
    is_rate_limited: bool,
    decision: (usize, bool, f64),
}

/// Returns the fields of the core's `IterationTrace` as a dictionary.
#[pyfunction]
pub fn trace_iteration<'py>(
    values: PyReadonlyArray2<'py, f64>,
    is_single_precision: bool,
    tolerance: f64,
    warm_up_count: usize,
    forced_count: usize,
    is_annealing: bool,
) -> PyResult<TraceFields<'py>> {
    let py = values.py();
    let run = match is_single_precision {
        true => trace::trace_iteration::<f32>,
        false => trace::trace_iteration::<f64>,
    };
    let trace = run(values.as_array(), tolerance, warm_up_count, forced_count, is_annealing)
        .map_err(to_python_error)?;
    let convert_state = |FitState { model, rows, stats, mask_coupling }| StateFields {
        model: ModelFields::from_model(py, model),
        rows: rows.into_iter().map(|(name, values)| (name, values.into_pyarray(py))).collect(),
        stats: stats.into_pyarray(py),
        mask_coupling,
    };
    Ok(TraceFields {
        states: trace.states.map(convert_state),
        step_size: trace.step_size,
        is_rate_limited: trace.is_rate_limited,
        decision: trace.decision,
    })
}
