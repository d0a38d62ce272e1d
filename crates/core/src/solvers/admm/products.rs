//! The products of a tile, in either layout, with a few vectors.

use crate::matrix::Layout;
use crate::simd::{Panel, Real, gemm, gemm_add, gemm_add_transposed};

/// Adds `coefficients · tile` to `sum`.
pub(super) fn accumulate_cross_product<T: Real>(
    layout: Layout,
    coefficients: &Panel<T>,
    tile: &Panel<T>,
    sum: &mut Panel<T>,
) {
    match layout {
        Layout::RowMajor => gemm_add(sum.as_rows_mut(), coefficients.view(), tile.as_rows()),
        Layout::ColumnMajor => {
            gemm_add_transposed(sum.view_mut(), coefficients.as_rows(), tile.as_rows())
        }
    }
}

/// Sets `output` to `vectors · tileᵀ`, with zeros in its padding.
pub(super) fn project_tile<T: Real>(
    layout: Layout,
    tile: &Panel<T>,
    vectors: &Panel<T>,
    output: &mut Panel<T>,
) {
    let (vector_count, row_count) = (output.get_row_count(), output.get_column_count());
    match layout {
        Layout::RowMajor => {
            (0..vector_count).for_each(|vector| output[vector].fill(T::zero()));
            gemm_add_transposed(output.view_mut(), vectors.as_rows(), tile.as_rows());
        }
        Layout::ColumnMajor => {
            gemm(output.as_rows_mut(), vectors.view(), tile.as_rows());
            (0..vector_count).for_each(|vector| output[vector][row_count..].fill(T::zero()));
        }
    }
}
