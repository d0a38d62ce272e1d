//! The borrowed input matrix, its layout, and its partition into tiles.

mod layout;
mod row_block;
mod storage;

use std::ops::Range;

use bytemuck::Pod;
use ndarray::{Array2, ArrayView2, aview_mut1};
use num_traits::AsPrimitive;

pub(crate) use self::layout::{Layout, Span};
pub(crate) use self::row_block::RowBlock;
use self::storage::{Storage, StridedStorage, update_tile};
use crate::error::{Error, Result, require, try_with_capacity};
use crate::parallel::WorkerPool;
use crate::simd::{Panel, PrefetchAddress, Real, run_vectorized};

/// The maximum number of entries of a matrix: eight terabytes of `f64`.
pub const MAX_ENTRIES: usize = 1 << 40;
/// The entries per job of a scan, which takes about a tenth of a millisecond.
const SCAN_JOB_ENTRIES: usize = 1 << 17;

pub(crate) fn validate_shape(shape @ (row_count, column_count): (usize, usize)) -> Result<()> {
    require!(row_count > 0 && column_count > 0, "M is empty: its shape is {shape:?}");
    require!(
        row_count.saturating_mul(column_count) <= MAX_ENTRIES,
        "M has shape {shape:?}; the limit is {MAX_ENTRIES} entries"
    );
    Ok(())
}

/// A borrowed matrix that is read as `T`. NaN marks a missing entry.
///
/// The solvers work on its tall view, which is the transpose if it has more columns than rows.
pub struct Matrix<'a, T> {
    storage: Box<dyn Storage<T> + 'a>,
    observed: Option<ArrayView2<'a, bool>>,
    layout: Layout,
    tall_shape: (usize, usize),
    is_transposed: bool,
    /// Whether it is square, and a solver may work on its transpose.
    has_free_orientation: bool,
}

impl<'a, T: Real> Matrix<'a, T> {
    /// Borrows `values`, of any primitive number type, without copying them.
    pub fn new<E: AsPrimitive<T> + Pod + Sync>(values: ArrayView2<'a, E>) -> Result<Self> {
        let matrix = Self::from_view(values, values.nrows() < values.ncols())?;
        Ok(Self { has_free_orientation: values.is_square(), ..matrix })
    }

    /// As [`Matrix::new`], but never transposes `values`.
    pub fn from_rows<E: AsPrimitive<T> + Pod + Sync>(values: ArrayView2<'a, E>) -> Result<Self> {
        Self::from_view(values, false)
    }

    fn from_view<E: AsPrimitive<T> + Pod + Sync>(
        values: ArrayView2<'a, E>,
        is_transposed: bool,
    ) -> Result<Self> {
        validate_shape(values.dim())?;
        let values = if is_transposed { values.reversed_axes() } else { values };
        Ok(Self {
            storage: Box::new(StridedStorage::new(values)),
            observed: None,
            layout: Layout::from_view(values),
            tall_shape: values.dim(),
            is_transposed,
            has_free_orientation: false,
        })
    }

    /// Also treats the entries where `observed` is false as missing.
    pub fn with_observed(mut self, observed: ArrayView2<'a, bool>) -> Result<Self> {
        let (actual, expected) = (observed.dim(), self.get_shape());
        require!(actual == expected, "observed has shape {actual:?}, but M has shape {expected:?}");
        self.observed = Some(if self.is_transposed { observed.reversed_axes() } else { observed });
        Ok(self)
    }

    /// Returns the numbers of rows and columns of the input.
    pub fn get_shape(&self) -> (usize, usize) {
        self.to_input_order(self.tall_shape)
    }

    pub(crate) fn get_tall_shape(&self) -> (usize, usize) {
        self.tall_shape
    }

    pub(crate) fn is_transposed(&self) -> bool {
        self.is_transposed
    }

    pub(crate) fn has_free_orientation(&self) -> bool {
        self.has_free_orientation
    }

    /// Returns the same square input with the other tall view.
    pub(crate) fn transpose_view(&self) -> Matrix<'_, T> {
        let (storage, layout) = self.storage.transpose_view();
        let observed = self.observed.as_ref().map(|observed| observed.t());
        Matrix { storage, observed, layout, is_transposed: !self.is_transposed, ..*self }
    }

    /// Returns an error with the position in the tall view of an infinite entry, if there is one.
    pub(crate) fn require_finite(
        &self,
        threads: Option<usize>,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        let (block, (row_count, column_count)) = (self.to_row_block(), self.tall_shape);
        let job_rows = SCAN_JOB_ENTRIES.div_ceil(column_count);
        let scan_rows = |start: usize, buffer: &mut Vec<T>| {
            let rows = start..row_count.min(start + job_rows);
            let (span_count, span_len) = block.get_tile_shape(rows.len());
            buffer.resize(span_len, T::zero());
            for span in (0..span_count).map(|index| block.get_span(&rows, index)) {
                let values = self.borrow_span(span, buffer);
                let has_infinity = run_vectorized(
                    #[inline(always)]
                    || {
                        values
                            .iter()
                            .fold(false, |found, value| found | (value.abs() == T::infinity()))
                    },
                );
                if has_infinity
                    && let Some(offset) = values.iter().position(|value| value.is_infinite())
                {
                    let (row, column) = span.get_position(offset);
                    return Err(Error::InfiniteEntry { row, column });
                }
            }
            Ok(())
        };
        WorkerPool::new(threads, row_count / job_rows).map_reduce(
            (0..row_count).step_by(job_rows),
            scan_rows,
            drop,
            is_interrupted,
        )
    }

    /// Returns the block of all rows of the tall view.
    pub(crate) fn to_row_block(&self) -> RowBlock {
        RowBlock::new(self.tall_shape, self.layout)
    }

    /// Converts a `(row, column)` pair of the tall view to the axis order of the input.
    pub(crate) fn to_input_order<P>(&self, (row, column): (P, P)) -> (P, P) {
        if self.is_transposed { (column, row) } else { (row, column) }
    }

    /// Copies `span` into `output`. Missing entries and the padding after `span.len` become NaN.
    pub(crate) fn read_span(&self, span: Span, output: &mut [T]) {
        let (values, padding) = output.split_at_mut(span.len);
        self.storage.read_span(span, values);
        padding.fill(T::nan());
        let Some(observed) = &self.observed else { return };
        let observed = span.slice_array(observed);
        let apply_mask = |value: &mut T, &is_observed: &bool| {
            *value = if is_observed { *value } else { T::nan() };
        };
        match observed.to_slice() {
            Some(mask) => run_vectorized(
                #[inline(always)]
                || values.iter_mut().zip(mask).for_each(|(value, flag)| apply_mask(value, flag)),
            ),
            None => aview_mut1(values).zip_mut_with(&observed, apply_mask),
        }
    }

    /// As [`Matrix::read_span`], but avoids the copy into `buffer` where possible. The padding
    /// then holds the values that follow in memory.
    pub(crate) fn borrow_span<'b>(&'b self, span: Span, buffer: &'b mut [T]) -> &'b [T] {
        if self.observed.is_none()
            && let Some(values) = self.storage.borrow_span(span, buffer.len())
        {
            return values;
        }
        self.read_span(span, buffer);
        buffer
    }

    /// Copies `columns` of `rows` into `output`, which has a row per column. Missing entries become NaN.
    pub(crate) fn gather_tile(
        &self,
        rows: Range<usize>,
        columns: &[usize],
        output: &mut Panel<f64>,
    ) {
        self.storage.gather_tile(rows.clone(), columns, output);
        if let Some(observed) = self.observed {
            update_tile(observed, rows, columns, output, |value, is_observed| {
                *value = if is_observed { *value } else { f64::NAN }
            });
        }
    }

    /// Returns the given rows of the tall view, with `convert` applied to each entry.
    pub(crate) fn read_rows<E>(
        &self,
        rows: &[usize],
        convert: impl Fn(T) -> E,
    ) -> Result<Array2<E>> {
        let len = self.tall_shape.1;
        let (mut entries, mut buffer) =
            (try_with_capacity(rows.len() * len)?, vec![T::zero(); len]);
        for &row in rows {
            let values = self
                .borrow_span(Span { layout: Layout::RowMajor, row, column: 0, len }, &mut buffer);
            entries.extend(values.iter().map(|&value| convert(value)));
        }
        Ok(Array2::from_shape_vec((rows.len(), len), entries).expect("the length matches"))
    }

    /// Returns the address to prefetch for `span`, which may be out of bounds.
    pub(crate) fn locate_span(&self, span: Span) -> PrefetchAddress {
        self.storage.locate_span(span)
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{ShapeBuilder, s};

    use super::*;

    #[test]
    fn test_read_span_matches_indexing_for_any_strides() {
        let compute_entry = |(i, j)| (100 * i + j) as i16;
        let row_major = Array2::from_shape_fn((18, 7), compute_entry);
        let column_major = Array2::from_shape_fn((18, 7).f(), compute_entry);
        for view in [row_major.view(), column_major.view(), row_major.slice(s![..;-2, ..])] {
            let observed = view.mapv(|value| value % 3 != 0);
            let matrix = Matrix::<f32>::new(view).unwrap().with_observed(observed.view()).unwrap();
            for layout in [Layout::RowMajor, Layout::ColumnMajor] {
                let (span, mut output) = (Span { layout, row: 2, column: 1, len: 5 }, [0.0; 8]);
                matrix.read_span(span, &mut output);
                for (offset, &value) in output.iter().enumerate() {
                    let position = span.get_position(offset);
                    let is_observed = offset < span.len && observed[position];
                    let expected = is_observed.then(|| f32::from(view[position]));
                    assert_eq!((!value.is_nan()).then_some(value), expected);
                }
            }
        }
    }
}
