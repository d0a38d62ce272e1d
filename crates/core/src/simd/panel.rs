//! A matrix whose rows are aligned and padded to whole SIMD registers.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut, Range};

use bytemuck::{Pod, Zeroable};
use ndarray::{Array2, ArrayView2, ArrayViewMut2, ShapeBuilder};

use super::Real;
use crate::error::{Result, try_vec};

/// One cache line, which is also the widest register.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

/// A row-major matrix. Indexing gives a row with its padding, which is initially zero.
#[derive(Clone, Default)]
pub(crate) struct Panel<T> {
    data: Vec<CacheLine>,
    row_count: usize,
    column_count: usize,
    stride: usize,
    element: PhantomData<T>,
}

/// Consecutive rows of a panel, with their padding.
#[derive(Clone, Copy)]
pub(crate) struct PanelRows<'a, T> {
    pub data: &'a [T],
    pub row_count: usize,
    pub stride: usize,
}

pub(crate) struct PanelRowsMut<'a, T> {
    pub data: &'a mut [T],
    pub row_count: usize,
    pub stride: usize,
}

impl<T: Real> Panel<T> {
    const PER_CACHE_LINE: usize = size_of::<CacheLine>() / size_of::<T>();

    pub fn zeros(row_count: usize, column_count: usize) -> Result<Self> {
        let mut panel = Self::default();
        panel.reshape(row_count, column_count)?;
        Ok(panel)
    }

    pub fn from_array(values: ArrayView2<f64>) -> Result<Self> {
        let mut panel = Self::zeros(values.nrows(), values.ncols())?;
        panel.view_mut().zip_mut_with(&values, |to, &from| *to = T::from_f64(from));
        Ok(panel)
    }

    /// Sets the shape, and reuses the allocation if it is large enough. The values become arbitrary.
    pub fn reshape(&mut self, row_count: usize, column_count: usize) -> Result<()> {
        let cache_line_count = column_count.div_ceil(Self::PER_CACHE_LINE);
        let required_len = row_count.saturating_mul(cache_line_count);
        if required_len > self.data.len() {
            self.data = try_vec(CacheLine::zeroed(), required_len)?;
        }
        (self.row_count, self.column_count, self.stride) =
            (row_count, column_count, cache_line_count * Self::PER_CACHE_LINE);
        Ok(())
    }

    /// Sets the shape, and fills the values and the padding with zeros.
    pub fn reset(&mut self, row_count: usize, column_count: usize) -> Result<()> {
        self.reshape(row_count, column_count)?;
        self.as_mut_slice().fill(T::zero());
        Ok(())
    }

    /// Sets the shape, with an allocation of exactly that size. The values become arbitrary.
    pub fn resize(&mut self, row_count: usize, column_count: usize) -> Result<()> {
        if (row_count, column_count) != (self.row_count, self.column_count) {
            *self = Self::zeros(row_count, column_count)?;
        }
        Ok(())
    }

    pub fn copy_from(&mut self, other: &Self) {
        self.as_mut_slice().copy_from_slice(other.as_slice());
    }

    pub fn get_row_count(&self) -> usize {
        self.row_count
    }

    pub fn get_column_count(&self) -> usize {
        self.column_count
    }

    /// Returns the number of registers in a row with its padding.
    #[inline(always)]
    pub fn count_registers<S: pulp::Simd>(&self) -> usize {
        self.stride / super::Lanes::<T, S>::WIDTH
    }

    /// Iterates over the rows, each with its padding.
    #[inline(always)]
    pub fn iterate_rows(&self) -> std::slice::ChunksExact<'_, T> {
        self.as_rows().data.chunks_exact(self.stride.max(1))
    }

    #[inline(always)]
    pub fn iterate_rows_mut(&mut self) -> std::slice::ChunksExactMut<'_, T> {
        let stride = self.stride.max(1);
        self.as_rows_mut().data.chunks_exact_mut(stride)
    }

    pub fn as_rows(&self) -> PanelRows<'_, T> {
        self.slice_rows(0..self.row_count)
    }

    pub fn as_rows_mut(&mut self) -> PanelRowsMut<'_, T> {
        self.slice_rows_mut(0..self.row_count)
    }

    pub fn slice_rows(&self, range: Range<usize>) -> PanelRows<'_, T> {
        let data = &self.as_slice()[range.start * self.stride..range.end * self.stride];
        PanelRows { data, row_count: range.len(), stride: self.stride }
    }

    pub fn slice_rows_mut(&mut self, range: Range<usize>) -> PanelRowsMut<'_, T> {
        let stride = self.stride;
        let data = &mut self.as_mut_slice()[range.start * stride..range.end * stride];
        PanelRowsMut { data, row_count: range.len(), stride }
    }

    /// Returns the first `N` rows, each with its padding.
    #[inline(always)]
    pub fn split_rows_mut<const N: usize>(&mut self) -> [&mut [T]; N] {
        self.split_rows_from_mut(0)
    }

    #[inline(always)]
    pub fn split_rows_from_mut<const N: usize>(&mut self, start: usize) -> [&mut [T]; N] {
        let stride = self.stride;
        let mut rest = &mut self.as_mut_slice()[start * stride..];
        std::array::from_fn(|_| rest.split_off_mut(..stride).expect("the panel has N rows"))
    }

    /// Returns a submatrix.
    #[inline(always)]
    pub fn view_block(&self, rows: Range<usize>, columns: Range<usize>) -> ArrayView2<'_, T> {
        assert!(
            rows.end <= self.row_count
                && columns.start <= columns.end
                && columns.end <= self.column_count
        );
        if rows.is_empty() || columns.is_empty() {
            return ArrayView2::from_shape((rows.len(), columns.len()), &[])
                .expect("an empty shape");
        }
        let shape = (rows.len(), columns.len()).strides((self.stride, 1));
        let start = self.as_slice().as_ptr().wrapping_add(rows.start * self.stride + columns.start);
        // SAFETY: the block lies within `row_count` rows of `stride` values, as just checked.
        // The checked constructor costs as much as a short product.
        unsafe { ArrayView2::from_shape_ptr(shape, start) }
    }

    /// Returns the values without their padding.
    pub fn view(&self) -> ArrayView2<'_, T> {
        self.view_block(0..self.row_count, 0..self.column_count)
    }

    pub fn view_mut(&mut self) -> ArrayViewMut2<'_, T> {
        let (size, stride) = ((self.row_count, self.column_count), self.stride);
        match self.as_mut_slice() {
            [] => ArrayViewMut2::from_shape(size, &mut []),
            values => ArrayViewMut2::from_shape(size.strides((stride, 1)), values),
        }
        .expect("the shape fits the buffer")
    }

    pub fn to_array(&self) -> Array2<f64> {
        self.view().mapv(T::as_f64)
    }

    #[inline(always)]
    fn as_slice(&self) -> &[T] {
        &bytemuck::cast_slice(&self.data)[..self.row_count * self.stride]
    }

    #[inline(always)]
    fn as_mut_slice(&mut self) -> &mut [T] {
        &mut bytemuck::cast_slice_mut(&mut self.data)[..self.row_count * self.stride]
    }
}

impl<T: Real> Index<usize> for Panel<T> {
    type Output = [T];
    #[inline(always)]
    fn index(&self, row: usize) -> &[T] {
        &self.as_slice()[row * self.stride..][..self.stride]
    }
}

impl<T: Real> IndexMut<usize> for Panel<T> {
    #[inline(always)]
    fn index_mut(&mut self, row: usize) -> &mut [T] {
        let stride = self.stride;
        &mut self.as_mut_slice()[row * stride..][..stride]
    }
}
