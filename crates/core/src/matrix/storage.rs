//! Reads spans of an array of any element type and strides as `f32` or `f64`.

use std::any::TypeId;
use std::ops::Range;

use bytemuck::Pod;
use ndarray::{ArrayView2, Axis, aview_mut1};
use num_traits::AsPrimitive;

use super::{Layout, Span};
use crate::simd::{
    CACHE_LINE_BYTES, Panel, PrefetchAddress, Real, gather_strided, prefetch_address,
    run_vectorized,
};

const GATHERED_ROWS: usize = 8;

/// Erases the element type, so that the solvers are compiled once per precision.
pub(super) trait Storage<T>: Send + Sync {
    fn read_span(&self, span: Span, output: &mut [T]);
    fn locate_span(&self, span: Span) -> PrefetchAddress;
    /// Returns `len` values from the start of `span`, if they are contiguous and of type `T`.
    fn borrow_span(&self, span: Span, len: usize) -> Option<&[T]>;
    fn gather_tile(&self, rows: Range<usize>, columns: &[usize], output: &mut Panel<f64>);
    fn transpose_view(&self) -> (Box<dyn Storage<T> + '_>, Layout);
}

pub(super) struct StridedStorage<'a, E> {
    view: ArrayView2<'a, E>,
    /// All elements in memory order, if they are contiguous and every stride is positive.
    contiguous: Option<&'a [E]>,
}

impl<'a, E> StridedStorage<'a, E> {
    pub fn new(view: ArrayView2<'a, E>) -> Self {
        let has_positive_strides = view.strides().iter().all(|&stride| stride > 0);
        Self { view, contiguous: view.to_slice_memory_order().filter(|_| has_positive_strides) }
    }

    /// Returns the offset of the first entry of `span` and the stride of its entries, in elements.
    #[inline(always)]
    fn get_offset_and_stride(&self, span: Span) -> (isize, isize) {
        let (row_stride, column_stride) = (self.view.strides()[0], self.view.strides()[1]);
        (
            span.row as isize * row_stride + span.column as isize * column_stride,
            span.layout.order_inner_outer(row_stride, column_stride).0,
        )
    }
}

impl<T: Real, E: AsPrimitive<T> + Pod + Sync> Storage<T> for StridedStorage<'_, E> {
    fn read_span(&self, span: Span, output: &mut [T]) {
        let (offset, stride) = self.get_offset_and_stride(span);
        let convert_values = |output: &mut [T], values: &[E]| {
            run_vectorized(
                #[inline(always)]
                || output.iter_mut().zip(values).for_each(|(to, from)| *to = from.as_()),
            )
        };
        match self.contiguous.map(|elements| &elements[offset as usize..]) {
            Some(values) if stride == 1 => convert_values(output, values),
            Some(values) => gather_strided(output, values, stride as usize),
            None => match span.slice_array(&self.view) {
                values if stride == 1 => {
                    convert_values(output, values.to_slice().expect("stride is 1"))
                }
                values => aview_mut1(output).zip_mut_with(&values, |to, from| *to = from.as_()),
            },
        }
    }

    fn gather_tile(&self, rows: Range<usize>, columns: &[usize], output: &mut Panel<f64>) {
        update_tile(self.view, rows, columns, output, |to, from| *to = from.as_().as_f64());
    }

    fn transpose_view(&self) -> (Box<dyn Storage<T> + '_>, Layout) {
        (Box::new(StridedStorage::new(self.view.t())), Layout::from_view(self.view.t()))
    }

    fn locate_span(&self, span: Span) -> PrefetchAddress {
        let (mut offset, stride) = self.get_offset_and_stride(span);
        if stride > 1 {
            // Short rows are read as columns, which all share one memory region. Each column
            // therefore prefetches its own fraction of the next tile's region.
            offset += (stride + span.column as isize) * span.len as isize - span.column as isize;
        }
        let address = self.view.as_ptr().wrapping_offset(offset).addr();
        PrefetchAddress { address, bytes_per_entry: size_of::<E>() }
    }

    fn borrow_span(&self, span: Span, len: usize) -> Option<&[T]> {
        let (offset, stride) = self.get_offset_and_stride(span);
        let is_borrowable = stride == 1 && TypeId::of::<E>() == TypeId::of::<T>();
        let elements = self.contiguous.filter(|_| is_borrowable)?;
        elements[offset as usize..].get(..len).map(bytemuck::cast_slice)
    }
}

/// Applies `update` to entry `(index, offset)` of `output` and entry `(rows.start + offset,
/// columns[index])` of `view`, in the order of the latter's memory.
pub(super) fn update_tile<E: Copy>(
    view: ArrayView2<E>,
    rows: Range<usize>,
    columns: &[usize],
    output: &mut Panel<f64>,
    update: impl Fn(&mut f64, E),
) {
    let view = view.slice_axis(Axis(0), rows.into());
    assert!(columns.iter().all(|&column| column < view.ncols()));
    assert_eq!((output.get_row_count(), output.get_column_count()), (columns.len(), view.nrows()));
    let row_count = view.nrows();
    // SAFETY: the callers pass rows below `row_count`, and the columns were checked above.
    let get_entry = |row, column| unsafe { *view.uget((row, column)) };
    // A tile has more streams than the hardware follows, so each read prefetches the next tile's.
    let (line_len, &[row_stride, column_stride]) =
        (CACHE_LINE_BYTES / size_of::<E>(), view.strides())
    else {
        unreachable!("there are two axes")
    };
    let prefetch_next_tile = |row: usize, column: usize| {
        let offset = (row + row_count) as isize * row_stride + column as isize * column_stride;
        prefetch_address(view.as_ptr().wrapping_offset(offset).addr());
    };
    run_vectorized(
        #[inline(always)]
        || {
            let mut first_row = 0;
            // A few rows at a time read whole cache lines and write whole registers.
            while row_stride != 1 && first_row + GATHERED_ROWS <= row_count {
                for (outputs, &column) in output.iterate_rows_mut().zip(columns) {
                    if column % line_len == 0 {
                        (first_row..first_row + GATHERED_ROWS)
                            .for_each(|row| prefetch_next_tile(row, column));
                    }
                    for (offset, output) in
                        outputs[first_row..][..GATHERED_ROWS].iter_mut().enumerate()
                    {
                        update(output, get_entry(first_row + offset, column));
                    }
                }
                first_row += GATHERED_ROWS;
            }
            for (outputs, &column) in
                output.iterate_rows_mut().zip(columns).filter(|_| first_row < row_count)
            {
                (first_row..row_count)
                    .step_by(line_len)
                    .for_each(|row| prefetch_next_tile(row, column));
                for (row, output) in (first_row..row_count).zip(&mut outputs[first_row..]) {
                    update(output, get_entry(row, column));
                }
            }
        },
    );
}
