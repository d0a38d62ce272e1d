//! Singular value thresholding of one unfolding, through the Gram matrix of its shorter side.
//!
//! The tensor is read in place, in blocks. Each block is a matrix with a row per index of the
//! shorter side. A complex row is two real ones: its real and its imaginary part.

use ndarray::linalg::general_mat_mul;
use ndarray::{
    Array1, Array2, ArrayView2, ArrayView4, ArrayViewMut4, Axis, CowArray, Ix2, concatenate, s,
};

use super::Tensor;
use crate::error::Result;
use crate::linalg::{add_gram, compute_eigh, try_zeros};
use crate::parallel::WorkerPool;

/// A block of this many values stays in the L2 cache.
const BLOCK_LEN: usize = 1 << 15;
/// A block has at least this many columns, to amortise the update of the Gram matrix.
const MIN_BLOCK_COLUMNS: usize = 256;
/// A slice with this many columns is a block by itself, since joining slices needs a copy.
const MIN_UNCOPIED_COLUMNS: usize = 96;
/// A Gram matrix gives singular values above this fraction of the first to 1e-8 of themselves.
const MIN_RESOLVED_RATIO: f64 = 1e-4;
/// This many Gram matrices resolve every singular value above the rounding error of the first.
const MAX_GRAM_COUNT: usize = 3;

pub(super) struct Unfolding {
    /// The sizes of the earlier modes together, of this mode, of the later ones, and of an entry.
    shape: [usize; 4],
    /// The axes of `shape` that index the rows of a block, and then those that index its columns.
    axes: [usize; 4],
    row_count: usize,
    /// The two axes along which the tensor is split, each with the extent of a block.
    splits: [(Axis, usize); 2],
}

/// The matrix `left · projection` that turns a block into the block of the result.
pub(super) struct Shrinkage {
    left: Array2<f64>,
    /// At high rank, it is already multiplied into `left`.
    projection: Option<Array2<f64>>,
}

impl Unfolding {
    pub fn new(tensor: &Tensor, mode: usize) -> Self {
        let [before, after] = [&tensor.shape[..mode], &tensor.shape[mode + 1..]]
            .map(|sizes| sizes.iter().product::<usize>());
        let (size, part_count) = (tensor.shape[mode], tensor.get_part_count());
        let row_count = size.min(before * after) * part_count;
        let column_count = (BLOCK_LEN / row_count).max(MIN_BLOCK_COLUMNS);
        let slice_count = if after < MIN_UNCOPIED_COLUMNS { column_count / after } else { 1 };
        let (axes, splits) = if size <= before * after {
            ([1, 3, 0, 2], [(Axis(0), slice_count), (Axis(2), column_count)])
        } else {
            ([0, 2, 3, 1], [(Axis(0), before), (Axis(1), column_count)])
        };
        Self { shape: [before, size, after, part_count], axes, row_count, splits }
    }

    /// Returns the map that subtracts `threshold` from the singular values of `values`.
    ///
    /// A Gram matrix squares the condition number. If the error that this causes exceeds
    /// `max_error`, the small singular values are taken from the Gram matrix of their own subspace.
    pub fn compute_shrinkage(
        &self,
        values: &[f64],
        threshold: f64,
        max_error: f64,
        pool: &mut WorkerPool<()>,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<Shrinkage> {
        let (mut vectors, mut ratios) = (Array2::zeros((0, self.row_count)), Vec::new());
        for gram_count in 1..=MAX_GRAM_COUNT {
            let gram = self.compute_gram(values, vectors.view(), pool, is_interrupted)?;
            let (squares, eigenvectors) = compute_eigh(gram.view())?;
            let singular_values = squares.mapv(|square| square.max(0.0).sqrt());
            let min_resolved = MIN_RESOLVED_RATIO * singular_values[0];
            let is_final = gram_count == MAX_GRAM_COUNT
                || threshold >= min_resolved
                || f64::EPSILON * squares[0] <= max_error * threshold;
            let cutoff = if is_final { threshold } else { min_resolved };
            let kept = singular_values.iter().take(self.row_count - vectors.nrows());
            ratios.extend(
                kept.take_while(|&&value| value > cutoff).map(|value| 1.0 - threshold / value),
            );
            let mut added = eigenvectors.slice_move(s![..ratios.len() - vectors.nrows(), ..]);
            added -= &added.dot(&vectors.t()).dot(&vectors);
            vectors = concatenate![Axis(0), vectors, added];
            if is_final || vectors.nrows() == self.row_count {
                break;
            }
        }
        let scaled = &vectors.t() * &Array1::from(ratios);
        Ok(if 2 * vectors.nrows() < self.row_count {
            Shrinkage { left: scaled, projection: Some(vectors) }
        } else {
            Shrinkage { left: scaled.dot(&vectors), projection: None }
        })
    }

    /// Writes the result of `shrinkage` on `values` into `output`.
    pub fn apply_shrinkage(
        &self,
        shrinkage: &Shrinkage,
        values: &[f64],
        output: &mut [f64],
        pool: &mut WorkerPool<()>,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        let [(outer, outer_len), (inner, inner_len)] = self.splits;
        let outputs = ArrayViewMut4::from_shape(self.shape, output)
            .expect("the length was validated")
            .into_axis_chunks_iter_mut(outer, outer_len)
            .flat_map(|chunk| chunk.into_axis_chunks_iter_mut(inner, inner_len));
        let shrink_block = |(block, output): (ArrayView4<f64>, ArrayViewMut4<f64>), _: &mut ()| {
            let mut right = self.to_matrix(&block);
            if let Some(projection) = &shrinkage.projection {
                right = projection.dot(&right).into();
            }
            write_product(shrinkage.left.view(), right.view(), output.permuted_axes(self.axes));
            Ok(())
        };
        pool.map_reduce(self.split_blocks(values).zip(outputs), shrink_block, drop, is_interrupted)
    }

    /// Returns the upper triangle of the Gram matrix, without the span of the `excluded` vectors.
    fn compute_gram(
        &self,
        values: &[f64],
        excluded: ArrayView2<f64>,
        pool: &mut WorkerPool<()>,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<Array2<f64>> {
        let compute_term = |block: ArrayView4<f64>, _: &mut ()| {
            let (mut matrix, mut term) =
                (self.to_matrix(&block), try_zeros(self.row_count, self.row_count)?);
            if !excluded.is_empty() {
                matrix = (&matrix - excluded.t().dot(&excluded.dot(&matrix))).into();
            }
            add_gram(&mut term, matrix.t());
            Ok(term)
        };
        let mut gram = try_zeros(self.row_count, self.row_count)?;
        pool.map_reduce(
            self.split_blocks(values),
            compute_term,
            |term| gram += &term,
            is_interrupted,
        )?;
        if self.shape[3] == 2 {
            convert_to_complex_gram(&mut gram);
        }
        Ok(gram)
    }

    fn split_blocks<'a>(
        &self,
        values: &'a [f64],
    ) -> impl Iterator<Item = ArrayView4<'a, f64>> + Send {
        let [(outer, outer_len), (inner, inner_len)] = self.splits;
        ArrayView4::from_shape(self.shape, values)
            .expect("the length was validated")
            .into_axis_chunks_iter(outer, outer_len)
            .flat_map(move |chunk| chunk.into_axis_chunks_iter(inner, inner_len))
            .map({
                let axes = self.axes;
                move |block| block.permuted_axes(axes)
            })
    }

    /// Copies `block` only if its axes cannot be merged.
    fn to_matrix<'a>(&self, block: &'a ArrayView4<f64>) -> CowArray<'a, f64, Ix2> {
        block.to_shape((self.row_count, block.len() / self.row_count)).expect("whole columns")
    }
}

/// Sets the block `output` to `left · right`, in place if its axes merge into those of a matrix.
fn write_product(left: ArrayView2<f64>, right: ArrayView2<f64>, mut output: ArrayViewMut4<f64>) {
    let mut merged = output.view_mut();
    let is_matrix = merged.merge_axes(Axis(0), Axis(1)) && merged.merge_axes(Axis(2), Axis(3));
    if is_matrix && merged.len_of(Axis(3)) == right.ncols() {
        general_mat_mul(1.0, &left, &right, 0.0, &mut merged.slice_mut(s![0, .., 0, ..]));
    } else {
        let product = left.dot(&right);
        let product = product.to_shape(output.raw_dim()).expect("the lengths are equal");
        output.assign(&product);
    }
}

/// Turns the Gram matrix of the real and imaginary rows of Z into the real form of Z Zᴴ, which has
/// the block `[[a, -b], [b, a]]` for each entry a + ib. Only the upper triangle is read and valid.
fn convert_to_complex_gram(gram: &mut Array2<f64>) {
    for i in (0..gram.nrows()).step_by(2) {
        for j in (i..gram.nrows()).step_by(2) {
            let real = gram[(i, j)] + gram[(i + 1, j + 1)];
            let imaginary = if i == j { 0.0 } else { gram[(i + 1, j)] - gram[(i, j + 1)] };
            (gram[(i, j)], gram[(i, j + 1)]) = (real, -imaginary);
            (gram[(i + 1, j)], gram[(i + 1, j + 1)]) = (imaginary, real);
        }
    }
}
