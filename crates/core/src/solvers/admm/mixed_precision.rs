//! The large products of a pass in `f32`, which doubles their speed, while that is accurate enough.
//!
//! The first component, such as the mean image of a video, would use up the digits of `f32`. So a
//! tile Z is split into a vᵀ + R, where v is the first right vector of L and a = Z v. Only R is
//! rounded. The state keeps its own precision, so rounding errors do not accumulate.

use ndarray::{Array2, ArrayView1, ArrayView2, Axis, s};

use super::products::{accumulate_cross_product, project_tile};
use crate::error::Result;
use crate::linalg::{add_gram, try_zeros};
use crate::matrix::Layout;
use crate::simd::{Panel, Real, gemm, run_vectorized};

/// With fewer columns, the conversions cost more than they save.
const MIN_COLUMNS: usize = 96;
/// The estimated errors of the products and of the Gram matrix stay below these fractions of
/// the error budget. The second estimate is an upper bound that is far from tight.
const MAX_PRODUCT_ERROR_FRACTION: f64 = 0.2;
const MAX_GRAM_ERROR_FRACTION: f64 = 0.5;

/// Which operations of a pass that sums a Gram matrix are in `f32`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum SinglePrecision {
    None,
    /// The projection of Z, and the product that rebuilds L.
    Products,
    ProductsAndGram,
}

impl SinglePrecision {
    /// `remainder_norm` is ‖R‖, and `min_value` the smallest singular value of Z that L keeps.
    pub fn select(
        column_count: usize,
        remainder_norm: f64,
        min_value: f64,
        error_budget: f64,
    ) -> Self {
        let product_error = f32::EPSILON as f64 * remainder_norm;
        let gram_error = product_error * remainder_norm / min_value;
        if column_count < MIN_COLUMNS || product_error >= MAX_PRODUCT_ERROR_FRACTION * error_budget
        {
            Self::None
        } else if gram_error < MAX_GRAM_ERROR_FRACTION * error_budget {
            Self::ProductsAndGram
        } else {
            Self::Products
        }
    }
}

/// The basis of a pass, split into its first vector and the others.
pub(super) struct SplitBasis<T> {
    layout: Layout,
    /// v, and the ratio by which its singular value shrinks.
    first_vector: Panel<T>,
    first_ratio: T,
    other_vectors: Panel<f32>,
    other_coefficient_map: Panel<f32>,
}

/// One thread's buffers for a split tile, and its sums over the tiles of a job.
#[derive(Default)]
pub(super) struct SplitWorkspace<T> {
    /// aᵀ.
    first_coefficients: Panel<T>,
    /// R, or L without its first component. A row per span.
    remainder: Panel<f32>,
    other_coefficients: Panel<f32>,
    /// The upper triangle of Rᵀ R.
    gram: Array2<f32>,
    /// aᵀ Z.
    cross: Panel<T>,
}

impl<T: Real> SplitBasis<T> {
    /// Row i of `coefficient_map` must be a multiple of row i of `vectors`.
    pub fn new(
        layout: Layout,
        vectors: ArrayView2<f64>,
        coefficient_map: ArrayView2<f64>,
    ) -> Result<Self> {
        Ok(Self {
            layout,
            first_vector: Panel::from_array(vectors.slice(s![..1, ..]))?,
            first_ratio: T::from_f64(vectors.row(0).dot(&coefficient_map.row(0))),
            other_vectors: Panel::from_array(vectors.slice(s![1.., ..]))?,
            other_coefficient_map: Panel::from_array(coefficient_map.slice(s![1.., ..]))?,
        })
    }

    /// Sets `coefficients` to the left factor of L for the tile `target`, and stores the rest of L
    /// for `read_low_rank_span`.
    pub fn compute_low_rank(
        &self,
        target: &Panel<T>,
        coefficients: &mut Panel<T>,
        workspace: &mut SplitWorkspace<T>,
    ) -> Result<()> {
        self.split_tile(target, workspace)?;
        let SplitWorkspace { first_coefficients, remainder, other_coefficients, .. } = workspace;
        other_coefficients
            .reshape(self.other_vectors.get_row_count(), coefficients.get_column_count())?;
        project_tile(self.layout, remainder, &self.other_coefficient_map, other_coefficients);
        let (inner, outer) =
            self.layout.order_inner_outer(&*other_coefficients, &self.other_vectors);
        gemm(remainder.as_rows_mut(), outer.view().t(), inner.as_rows());

        first_coefficients.view_mut().mapv_inplace(|value| value * self.first_ratio);
        let (mut first, mut others) = coefficients.view_mut().split_at(Axis(0), 1);
        first.assign(&first_coefficients.view());
        others.zip_mut_with(&other_coefficients.view(), |to, &from| *to = T::from_f64(from.into()));
        Ok(())
    }

    /// Writes span `index` of L, with zeros in its padding.
    pub fn read_low_rank_span(
        &self,
        index: usize,
        workspace: &SplitWorkspace<T>,
        output: &mut [T],
    ) {
        let (inner, outer) =
            self.layout.order_inner_outer(&workspace.first_coefficients, &self.first_vector);
        let (factor, terms) = (outer[0][index], inner[0].iter().zip(&workspace.remainder[index]));
        run_vectorized(
            #[inline(always)]
            || {
                for (entry, (&first, &remainder)) in output.iter_mut().zip(terms) {
                    *entry = factor * first + T::from_f64(remainder.into());
                }
            },
        );
    }

    /// Zeroes the sums of `accumulate_gram`.
    pub fn reset_gram(&self, workspace: &mut SplitWorkspace<T>) -> Result<()> {
        let column_count = self.first_vector.get_column_count();
        workspace.gram = try_zeros(column_count, column_count)?;
        workspace.cross.reset(1, column_count)
    }

    pub fn accumulate_gram(
        &self,
        tile: &Panel<T>,
        workspace: &mut SplitWorkspace<T>,
    ) -> Result<()> {
        self.split_tile(tile, workspace)?;
        let SplitWorkspace { first_coefficients, remainder, gram, cross, .. } = workspace;
        accumulate_cross_product(self.layout, first_coefficients, tile, cross);
        let remainder = remainder.view();
        add_gram(gram, if self.layout == Layout::RowMajor { remainder } else { remainder.t() });
        Ok(())
    }

    /// Adds Zᵀ Z = Rᵀ R + c vᵀ + v cᵀ - (cᵀ v) v vᵀ to the upper triangle of `gram`, where c = Zᵀ a.
    pub fn finish_gram(&self, workspace: &SplitWorkspace<T>, gram: &mut Array2<f64>) {
        let [vector, cross] = [&self.first_vector, &workspace.cross]
            .map(|panel| panel.to_array().remove_axis(Axis(0)));
        let half = &cross - cross.dot(&vector) / 2.0 * &vector;
        for (i, mut row) in gram.outer_iter_mut().enumerate() {
            let terms: [ArrayView1<f64>; 2] = [half.slice(s![i..]), vector.slice(s![i..])];
            ndarray::azip!((
                sum in row.slice_mut(s![i..]),
                &remainder in workspace.gram.slice(s![i, i..]),
                &h in terms[0],
                &v in terms[1],
            ) *sum += f64::from(remainder) + vector[i] * h + half[i] * v);
        }
    }

    /// Sets `first_coefficients` to aᵀ and `remainder` to R.
    fn split_tile(&self, tile: &Panel<T>, workspace: &mut SplitWorkspace<T>) -> Result<()> {
        let SplitWorkspace { first_coefficients, remainder, .. } = workspace;
        let (span_count, span_len) = tile.view().dim();
        first_coefficients.reshape(1, self.layout.order_inner_outer(span_count, span_len).1)?;
        project_tile(self.layout, tile, &self.first_vector, first_coefficients);
        remainder.reshape(span_count, span_len)?;
        let (inner, outer) =
            self.layout.order_inner_outer(&*first_coefficients, &self.first_vector);
        run_vectorized(
            #[inline(always)]
            || {
                for (index, &factor) in outer[0][..span_count].iter().enumerate() {
                    let (entries, padding) = remainder[index].split_at_mut(span_len);
                    for (entry, (&value, &first)) in
                        entries.iter_mut().zip(tile[index].iter().zip(&inner[0]))
                    {
                        *entry = (value - factor * first).as_f64() as f32;
                    }
                    padding.fill(0.0);
                }
            },
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linalg::compute_svd;
    use crate::solvers::test_utils::{assert_close, generate_gaussian};

    #[test]
    fn test_split_basis_keeps_digits_beside_large_offset() {
        let target = generate_gaussian((45, 21), 0) + 1e4;
        let vectors = compute_svd(target.view()).unwrap().vt.slice_move(s![..5, ..]);
        for layout in [Layout::RowMajor, Layout::ColumnMajor] {
            let orient = |array: Array2<f64>| match layout {
                Layout::RowMajor => array,
                Layout::ColumnMajor => array.reversed_axes(),
            };
            let basis = SplitBasis::new(layout, vectors.view(), (0.5 * &vectors).view()).unwrap();
            let mut tile = Panel::<f64>::from_array(orient(target.clone()).view()).unwrap();
            let (workspace, mut gram) = (&mut SplitWorkspace::default(), Array2::zeros((21, 21)));
            basis.reset_gram(workspace).unwrap();
            basis.accumulate_gram(&tile, workspace).unwrap();
            basis.finish_gram(workspace, &mut gram);
            assert_close(&gram.triu(0), &target.t().dot(&target).triu(0), 1e-4);

            basis.compute_low_rank(&tile, &mut Panel::zeros(5, 45).unwrap(), workspace).unwrap();
            for index in 0..tile.get_row_count() {
                basis.read_low_rank_span(index, workspace, &mut tile[index]);
            }
            let expected = 0.5 * target.dot(&vectors.t()).dot(&vectors);
            assert_close(&orient(tile.to_array()), &expected, 1e-5);
        }
    }
}
