//! Gram matrices, by BLAS's `ssyrk` and `dsyrk`.

use cblas_sys::{CblasNoTrans, CblasRowMajor, CblasTrans, CblasUpper, cblas_dsyrk, cblas_ssyrk};
use ndarray::{Array2, ArrayView2};

use crate::simd::Real;

/// Adds `tileᵀ · tile` to the upper triangle of `gram`. `tile` must be contiguous along one axis.
pub(crate) fn add_gram<T: Real>(gram: &mut Array2<T>, tile: ArrayView2<T>) {
    let (k, n) = tile.dim();
    // An axis of length 1 may have any stride.
    let (transpose, stride) = match *tile.strides() {
        [outer, inner] if (inner == 1 || n == 1) && (k == 1 || outer >= n as isize) => {
            (CblasTrans, if k == 1 { n as isize } else { outer })
        }
        [inner, outer] if (inner == 1 || k == 1) && outer >= k as isize => (CblasNoTrans, outer),
        _ => unreachable!("tile has strides {:?}, of which neither is 1", tile.strides()),
    };
    assert!(gram.dim() == (n, n) && gram.is_standard_layout());
    let [k, n, stride] = [k, n, stride as usize].map(|size| size as i32);
    fastrpca_lapack::use_one_thread();
    // SAFETY: the sizes and the stride are those of the two arrays. They fit an i32 because an
    // n x n array exists and a tile has few rows. `T` is `f32` or `f64`, which differ in size.
    unsafe {
        let (a, c) = (tile.as_ptr(), gram.as_mut_ptr());
        let (layout, upper) = (CblasRowMajor, CblasUpper);
        if size_of::<T>() == size_of::<f32>() {
            cblas_ssyrk(layout, upper, transpose, n, k, 1.0, a.cast(), stride, 1.0, c.cast(), n);
        } else {
            cblas_dsyrk(layout, upper, transpose, n, k, 1.0, a.cast(), stride, 1.0, c.cast(), n);
        }
    }
}
