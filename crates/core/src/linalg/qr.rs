//! Orthonormalisation, by Householder QR or Cholesky QR.

use ndarray::{Array2, ArrayView2, Axis, s};
use ndarray_linalg::QRInto;

use super::{Cholesky, to_column_major, to_lapack_error, try_zeros, validate_operand};
use crate::error::Result;

/// Cholesky QR is as accurate as Householder QR if the squared sine of the angle between each
/// vector and the span of the earlier ones exceeds this, whatever their norms.
const MIN_SQUARED_SINE: f64 = 1e-4;

/// A matrix with twice this many entries is factored in blocks. That keeps LAPACK's 32-bit sizes in
/// range, and its copy small.
const MAX_BLOCK_ENTRIES: usize = 1 << 24;

/// Returns `(q, r)`, the thin QR factorisation of a tall `matrix`.
pub(crate) fn compute_qr(matrix: ArrayView2<f64>) -> Result<(Array2<f64>, Array2<f64>)> {
    if matrix.ncols() == 0 {
        return Ok((matrix.to_owned(), Array2::zeros((0, 0))));
    }
    compute_qr_in_blocks(matrix, (MAX_BLOCK_ENTRIES / matrix.ncols()).max(2 * matrix.ncols()))
}

/// Factors each block of `block_rows` rows, and then the stack of their triangular factors (TSQR).
pub(super) fn compute_qr_in_blocks(
    matrix: ArrayView2<f64>,
    block_rows: usize,
) -> Result<(Array2<f64>, Array2<f64>)> {
    let (row_count, order) = matrix.dim();
    let block_count = row_count / block_rows;
    if block_count < 2 {
        validate_operand(matrix)?;
        return to_column_major(matrix).qr_into().map_err(to_lapack_error);
    }
    // The last block takes the remainder, so that every block is tall.
    let get_rows = |index: usize| {
        let end = if index + 1 == block_count { row_count } else { (index + 1) * block_rows };
        s![index * block_rows..end, ..]
    };
    let (mut q, mut stack) = (try_zeros(row_count, order)?, try_zeros(block_count * order, order)?);
    for (index, mut triangle) in stack.axis_chunks_iter_mut(Axis(0), order).enumerate() {
        let (block_q, block_r) = compute_qr_in_blocks(matrix.slice(get_rows(index)), block_rows)?;
        q.slice_mut(get_rows(index)).assign(&block_q);
        triangle.assign(&block_r);
    }
    let (stack_q, r) = compute_qr_in_blocks(stack.view(), block_rows)?;
    for (index, rotation) in stack_q.axis_chunks_iter(Axis(0), order).enumerate() {
        let rotated = q.slice(get_rows(index)).dot(&rotation);
        q.slice_mut(get_rows(index)).assign(&rotated);
    }
    Ok((q, r))
}

/// Returns `(basis, r)` with orthonormal rows in `basis`, `r` upper triangular, and
/// `vectors = rᵀ · basis`.
///
/// Uses Cholesky QR, which is several times faster, unless the vectors are nearly dependent.
pub(crate) fn orthonormalize_rows(vectors: ArrayView2<f64>) -> Result<(Array2<f64>, Array2<f64>)> {
    let cholesky = Cholesky::new(vectors.dot(&vectors.t()).view(), MIN_SQUARED_SINE);
    if cholesky.factor.diag().iter().all(|pivot| pivot.is_normal()) {
        return Ok((cholesky.compute_whitening().dot(&vectors), cholesky.factor));
    }
    compute_qr(vectors.t()).map(|(q, r)| (q.reversed_axes(), r))
}
