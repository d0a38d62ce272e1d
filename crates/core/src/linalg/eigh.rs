//! The symmetric eigenproblem, by LAPACK's `dsyevd`. Only the upper triangle is read.

use std::ffi::CStr;

use ndarray::{Array1, Array2, ArrayView2, Axis};

use super::{to_lapack_error, try_zeros, validate_operand};
use crate::error::{Result, try_vec};

/// Returns the eigenvalues in descending order, and the eigenvectors as rows.
pub(crate) fn compute_eigh(matrix: ArrayView2<f64>) -> Result<(Array1<f64>, Array2<f64>)> {
    call_dsyevd(matrix, c"V")
}

pub(crate) fn compute_max_eigenvalue(matrix: ArrayView2<f64>) -> Result<f64> {
    Ok(call_dsyevd(matrix, c"N")?.0[0])
}

/// `job` is "V" for eigenvalues and eigenvectors, and "N" for eigenvalues only.
fn call_dsyevd(matrix: ArrayView2<f64>, job: &CStr) -> Result<(Array1<f64>, Array2<f64>)> {
    let order = matrix.nrows();
    if order == 0 {
        return Ok((Array1::zeros(0), Array2::zeros((0, 0))));
    }
    validate_operand(matrix)?;
    let mut vectors = try_zeros(order, order)?;
    vectors.assign(&matrix);
    let mut values = Array1::zeros(order);
    // The documented minimum, plus 64 columns for the blocked reduction.
    let mut workspace = try_vec(0.0, 1 + 70 * order + 2 * order * order)?;
    let mut integer_workspace = vec![0; 3 + 5 * order];
    let (n, mut info) = (order as i32, 0);
    // SAFETY: `vectors` is contiguous and n x n, `values` holds n, both workspaces have the sizes
    // passed with them, and `validate_operand` showed that those sizes fit an i32.
    unsafe {
        lapack_sys::dsyevd_(
            job.as_ptr(),
            c"L".as_ptr(),
            &n,
            vectors.as_mut_ptr(),
            &n,
            values.as_mut_ptr(),
            workspace.as_mut_ptr(),
            &(workspace.len() as i32),
            integer_workspace.as_mut_ptr(),
            &(integer_workspace.len() as i32),
            &mut info,
        );
    }
    if info != 0 {
        return Err(to_lapack_error(format!("dsyevd returned info={info}")));
    }
    values.invert_axis(Axis(0));
    vectors.invert_axis(Axis(0));
    Ok((values.as_standard_layout().into_owned(), vectors.as_standard_layout().into_owned()))
}
