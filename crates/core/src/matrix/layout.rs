//! The traversal order of a matrix, and the spans that it is read in.

use ndarray::{ArrayView1, ArrayView2, Axis};

/// Shorter rows leave most of a SIMD kernel's lanes unused, so the matrix is read by columns.
const MIN_ROW_MAJOR_COLUMNS: usize = 64;

/// Whether a pass reads a tile row by row or column by column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layout {
    RowMajor,
    ColumnMajor,
}

impl Layout {
    pub fn from_view<E>(tall: ArrayView2<E>) -> Self {
        let is_row_major = tall.strides()[1].abs() <= tall.strides()[0].abs();
        if is_row_major && tall.ncols() >= MIN_ROW_MAJOR_COLUMNS {
            Self::RowMajor
        } else {
            Self::ColumnMajor
        }
    }

    /// Returns `(inner, outer)`: first the argument that is indexed by the position within a span,
    /// then the one that is indexed by the span.
    pub fn order_inner_outer<P>(self, per_row: P, per_column: P) -> (P, P) {
        match self {
            Self::RowMajor => (per_column, per_row),
            Self::ColumnMajor => (per_row, per_column),
        }
    }
}

/// `len` consecutive entries of one row or one column, starting at `(row, column)`.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub layout: Layout,
    pub row: usize,
    pub column: usize,
    pub len: usize,
}

impl Span {
    /// Returns the row and the column of the entry at `offset`.
    pub fn get_position(self, offset: usize) -> (usize, usize) {
        match self.layout {
            Layout::RowMajor => (self.row, self.column + offset),
            Layout::ColumnMajor => (self.row + offset, self.column),
        }
    }

    #[inline(always)]
    pub(super) fn slice_array<'a, E>(self, array: &'a ArrayView2<E>) -> ArrayView1<'a, E> {
        let (entries, start) = match self.layout {
            Layout::RowMajor => (array.row(self.row), self.column),
            Layout::ColumnMajor => (array.column(self.column), self.row),
        };
        entries.slice_axis_move(Axis(0), (start..start + self.len).into())
    }
}
