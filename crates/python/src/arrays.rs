//! NumPy arrays as the solver's input, for any element type.

use fastrpca::{Matrix, Real};
use numpy::{PyArray2, PyArrayMethods, PyReadonlyArray2, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::errors::to_python_error;

/// A computation that is generic over the precision in which the matrix is read.
pub trait MatrixTask {
    type Output;
    /// Returns whether a wide matrix is read without transposing it.
    fn keeps_orientation(&self) -> bool {
        false
    }
    fn run<T: Real + numpy::Element>(self, matrix: &Matrix<T>) -> PyResult<Self::Output>;
}

/// Borrows `values` and runs `task`. Floats keep their type. Integers of up to 16 bits are read as
/// `f32`, and wider ones as `f64`.
pub fn run_on_matrix<Task: MatrixTask>(
    values: &Bound<PyUntypedArray>,
    observed: Option<PyReadonlyArray2<bool>>,
    task: Task,
) -> PyResult<Task::Output> {
    if !values.is_aligned() {
        return Err(PyValueError::new_err("M must be aligned in memory; pass a copy"));
    }
    macro_rules! try_element_types {
        ($real:ty: $($element:ty)*) => {$(
            if let Ok(values) = values.cast::<PyArray2<$element>>() {
                let values = values.try_readonly()?;
                let borrow = if task.keeps_orientation() { Matrix::<$real>::from_rows } else { Matrix::new };
                let mut matrix = borrow(values.as_array()).map_err(to_python_error)?;
                if let Some(observed) = &observed {
                    matrix = matrix.with_observed(observed.as_array()).map_err(to_python_error)?;
                }
                return task.run(&matrix);
            }
        )*};
    }
    try_element_types!(f64: f64 i64 u64 i32 u32);
    try_element_types!(f32: f32 u8 i8 u16 i16);
    Err(PyTypeError::new_err(format!(
        "M must have an integer or float dtype, got {}",
        values.dtype()
    )))
}
