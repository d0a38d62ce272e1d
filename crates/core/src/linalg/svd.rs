//! The thin singular value decomposition.

use ndarray::{Array1, Array2, ArrayView2};
use ndarray_linalg::{JobSvd, SVDDCInto, SVDInto};

use super::{
    compute_qr, fits_lapack_sizes, jacobi, to_lapack_error, to_row_major, validate_operand,
};
use crate::error::Result;

/// A thin singular value decomposition, `u · diag(s) · vt`, with `s` descending.
#[derive(Debug, Clone)]
pub struct Svd {
    /// The left singular vectors, as columns.
    pub u: Array2<f64>,
    /// The singular values.
    pub s: Array1<f64>,
    /// The right singular vectors, as rows.
    pub vt: Array2<f64>,
}

pub(crate) fn compute_svd(matrix: ArrayView2<f64>) -> Result<Svd> {
    if matrix.is_empty() {
        let (u, vt) = (Array2::zeros((matrix.nrows(), 0)), Array2::zeros((0, matrix.ncols())));
        return Ok(Svd { u, s: Array1::zeros(0), vt });
    }
    if !fits_lapack_sizes(matrix) {
        return compute_svd_by_qr_iteration(matrix);
    }
    validate_operand(matrix)?;
    if let Some(svd) = jacobi::compute_jacobi_svd(matrix) {
        return Ok(svd);
    }
    match to_row_major(matrix).svddc_into(JobSvd::Some) {
        Ok((Some(u), s, Some(vt))) => Ok(Svd { u, s, vt }),
        // `dgesdd` can fail to converge on a matrix with singular values near zero.
        _ => compute_svd_by_qr_iteration(matrix),
    }
}

pub(super) fn compute_svd_by_qr_iteration(matrix: ArrayView2<f64>) -> Result<Svd> {
    if matrix.nrows() < matrix.ncols() {
        let Svd { u, s, vt } = compute_svd_by_qr_iteration(matrix.t())?;
        return Ok(Svd { u: vt.reversed_axes(), s, vt: u.reversed_axes() });
    }
    // `svd_into` builds a square U, so it gets only the triangular factor.
    let (q, r) = compute_qr(matrix)?;
    validate_operand(r.view())?;
    match to_row_major(r.view()).svd_into(true, true).map_err(to_lapack_error)? {
        (Some(u), s, Some(vt)) => Ok(Svd { u: q.dot(&u), s, vt }),
        _ => unreachable!("both u and vt were requested"),
    }
}
