//! Dense factorisations of small matrices, always in `f64`.

mod cholesky;
mod eigh;
mod gram;
mod jacobi;
mod qr;
mod svd;

use std::any::TypeId;

use ndarray::{Array2, ArrayView2, CowArray, Ix2};

pub(crate) use self::cholesky::Cholesky;
pub(crate) use self::eigh::{compute_eigh, compute_max_eigenvalue};
pub(crate) use self::gram::add_gram;
pub(crate) use self::qr::{compute_qr, orthonormalize_rows};
pub use self::svd::Svd;
pub(crate) use self::svd::compute_svd;
use crate::error::{Error, Result, require, try_vec};
use crate::simd::Real;

/// Allocates the working memory of BLAS, which would otherwise exit the process if that fails.
pub fn reserve_blas_memory() -> Result<()> {
    fastrpca_lapack::reserve_working_memory().map_err(|error| Error::OutOfMemory { bytes: error.0 })
}

/// Returns a matrix of zeros, or [`Error::OutOfMemory`] where `Array2::zeros` would abort.
pub(crate) fn try_zeros<T: Real>(row_count: usize, column_count: usize) -> Result<Array2<T>> {
    let values = try_vec(T::zero(), row_count.saturating_mul(column_count))?;
    Ok(Array2::from_shape_vec((row_count, column_count), values).expect("the length matches"))
}

/// Returns `values` as `f64`, without a copy if `T` is `f64`.
pub(crate) fn upcast<T: Real>(values: ArrayView2<'_, T>) -> CowArray<'_, f64, Ix2> {
    if TypeId::of::<T>() != TypeId::of::<f64>() {
        return values.mapv(T::as_f64).into();
    }
    // SAFETY: `T` is `f64`, and the new view has the lifetime of `values`.
    unsafe { values.raw_view().cast::<f64>().deref_into_view() }.into()
}

/// Returns the quotient, or zero if `divisor` is not positive.
pub(crate) fn divide_or_zero(dividend: f64, divisor: f64) -> f64 {
    if divisor > 0.0 { dividend / divisor } else { 0.0 }
}

/// LAPACK's sizes are `i32`, and a workspace may be four times as large as its matrix.
fn fits_lapack_sizes(matrix: ArrayView2<f64>) -> bool {
    i32::try_from(matrix.len().saturating_mul(4)).is_ok()
}

/// Rejects what LAPACK cannot take. It may not terminate on an infinity.
fn validate_operand(matrix: ArrayView2<f64>) -> Result<()> {
    fastrpca_lapack::use_one_thread();
    let (row_count, column_count) = matrix.dim();
    require!(
        fits_lapack_sizes(matrix),
        "a {row_count} x {column_count} matrix exceeds the 32-bit workspace sizes of LAPACK"
    );
    if matrix.fold(true, |is_finite, value| is_finite & value.is_finite()) {
        Ok(())
    } else {
        Err(Error::Numerical(format!(
            "overflow in a {row_count} x {column_count} intermediate matrix: the input's values are \
             too large or too small for their dtype, or their dynamic range is too wide"
        )))
    }
}

fn to_lapack_error(cause: impl std::fmt::Display) -> Error {
    Error::Numerical(format!("LAPACK failed: {cause}"))
}

/// Copies with standard strides: ndarray-linalg rejects the arbitrary stride of an axis of length 1.
fn to_row_major(matrix: ArrayView2<f64>) -> Array2<f64> {
    let mut copy = Array2::zeros(matrix.dim());
    copy.assign(&matrix);
    copy
}

fn to_column_major(matrix: ArrayView2<f64>) -> Array2<f64> {
    to_row_major(matrix.t()).reversed_axes()
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    fn assert_close(actual: &Array2<f64>, expected: &Array2<f64>) {
        let is_close = (actual - expected).iter().all(|error| error.abs() < 1e-12);
        assert!(is_close, "expected {expected}, got {actual}");
    }

    #[test]
    fn test_compute_eigh_reads_triangle_written_by_add_gram() {
        let tile = array![[1.0, 2.0, 0.0], [0.0, 1.0, 3.0], [2.0, 0.0, 1.0], [1.0, 1.0, 1.0]];
        for operand in [tile.clone(), to_column_major(tile.view())] {
            let mut gram = Array2::zeros((3, 3));
            add_gram(&mut gram, operand.view());
            let (values, vectors) = compute_eigh(gram.view()).unwrap();
            assert!(values[0] > values[1] && values[1] > values[2]);
            assert_close(&(&vectors.t() * &values).dot(&vectors), &tile.t().dot(&tile));
        }
    }

    #[test]
    fn test_cholesky_ignores_dependent_column() {
        let vectors = array![[1.0, 2.0, 2.0], [2.0, 4.0, 4.0], [0.0, 1.0, 3.0]];
        let cholesky = Cholesky::new(vectors.dot(&vectors.t()).view(), 1e-12);
        let whitened = cholesky.compute_whitening().dot(&vectors);
        assert_close(&whitened.dot(&whitened.t()), &Array2::from_diag(&array![1.0, 0.0, 1.0]));
    }

    #[test]
    fn test_compute_svd_matches_qr_iteration() {
        let mut rng = fastrand::Rng::with_seed(0);
        for order in 1..10 {
            let matrix = Array2::from_shape_simple_fn((order, order), || rng.f64_inclusive() - 0.5);
            let results = [compute_svd, svd::compute_svd_by_qr_iteration]
                .map(|compute| compute(matrix.view()).unwrap());
            assert!((&results[0].s - &results[1].s).iter().all(|error| error.abs() < 1e-13));
            for Svd { u, s, vt } in results {
                assert_close(&(&u * &s).dot(&vt), &matrix);
                assert_close(&u.t().dot(&u), &vt.dot(&vt.t()));
            }
        }
    }

    #[test]
    fn test_compute_qr_in_blocks_factors_rank_deficient_matrix() {
        let mut rng = fastrand::Rng::with_seed(0);
        for row_count in [3, 6, 7, 12, 13, 100] {
            let mut matrix = Array2::from_shape_simple_fn((row_count, 3), || rng.f64_inclusive());
            matrix.column_mut(1).fill(0.0);
            let (q, r) = qr::compute_qr_in_blocks(matrix.view(), 6).unwrap();
            assert_close(&q.dot(&r), &matrix);
            assert_close(&q.t().dot(&q), &Array2::eye(3));
            assert_eq!([r[(1, 0)], r[(2, 0)], r[(2, 1)]], [0.0; 3]);
        }
    }

    #[test]
    fn test_factorizations_reject_infinite_entry() {
        let matrix = array![[1.0, f64::INFINITY], [0.0, 1.0]];
        assert!(compute_svd(matrix.view()).is_err() && compute_eigh(matrix.view()).is_err());
    }
}
