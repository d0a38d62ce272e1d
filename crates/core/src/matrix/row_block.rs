//! The partition of rows into tiles and jobs, and evenly spaced samples of them.
//!
//! Both depend only on the shape and the layout, so the thread count never changes a sum.

use std::ops::Range;

use super::{Layout, Span};

/// A tile of this size stays in the L2 cache between its two products.
const TILE_BYTES: usize = 256 << 10;
const MAX_TILE_HEIGHT: usize = 512;
/// A smaller job takes less time than waking a thread.
const MIN_JOB_ENTRIES: usize = 40_000;
/// A larger job is no faster, and delays the check for an interrupt.
const MAX_JOB_ENTRIES: usize = 1 << 20;
/// A job's statistics have about `rank` rows, so a job should cover many more.
const MIN_JOB_ROWS: usize = 128;
/// The history is measured on about this many entries, and at least one span in
/// `MAX_HISTORY_STRIDE`.
const HISTORY_ENTRIES: usize = 2048;
const MAX_HISTORY_STRIDE: usize = 256;

/// Consecutive rows of a tall matrix. The row ranges that its methods take are relative to it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RowBlock {
    pub row_count: usize,
    pub column_count: usize,
    pub layout: Layout,
    /// The index of the block's first row in the whole matrix.
    pub first_row: usize,
    /// The number of rows of the whole matrix.
    pub total_row_count: usize,
}

impl RowBlock {
    /// Returns the block of all rows of a matrix.
    pub fn new((row_count, column_count): (usize, usize), layout: Layout) -> Self {
        Self { row_count, column_count, layout, first_row: 0, total_row_count: row_count }
    }

    /// Returns the number of rows per tile. Set `accumulates_gram` if a pass adds each tile to an
    /// n x n Gram matrix, whose memory traffic must be amortised over more rows.
    pub fn get_tile_height<T>(&self, accumulates_gram: bool) -> usize {
        let cached_row_count = TILE_BYTES / (self.column_count * size_of::<T>());
        let min_height = match self.layout {
            // Not a power of two, which would map every span to the same cache sets.
            _ if accumulates_gram => 272,
            Layout::RowMajor => 32,
            // Each column is read as one span, which must be long enough to stream.
            Layout::ColumnMajor => 1024 / size_of::<T>(),
        };
        (cached_row_count / 16 * 16).clamp(min_height, MAX_TILE_HEIGHT)
    }

    pub fn get_tiles_per_job(&self, tile_height: usize) -> usize {
        let entry_count =
            (self.row_count * self.column_count / 64).clamp(MIN_JOB_ENTRIES, MAX_JOB_ENTRIES);
        (entry_count / self.column_count).max(MIN_JOB_ROWS).div_ceil(tile_height)
    }

    /// Returns `(span_count, span_len)` for a tile of `tile_height` rows.
    pub fn get_tile_shape(&self, tile_height: usize) -> (usize, usize) {
        match self.layout {
            Layout::RowMajor => (tile_height, self.column_count),
            Layout::ColumnMajor => (self.column_count, tile_height),
        }
    }

    /// Returns row or column `index` of the tile that holds `rows`.
    pub fn get_span(&self, rows: &Range<usize>, index: usize) -> Span {
        let (row, column) = match self.layout {
            Layout::RowMajor => (rows.start + index, 0),
            Layout::ColumnMajor => (rows.start, index),
        };
        Span { layout: self.layout, row, column, len: self.get_tile_shape(rows.len()).1 }
    }

    /// Samples at least `min_count` evenly spaced rows of the whole matrix, and returns those in
    /// `rows` as offsets from `rows.start`.
    pub fn sample_rows(
        &self,
        rows: &Range<usize>,
        min_count: usize,
    ) -> impl Iterator<Item = usize> + use<> {
        // An odd stride does not alias with interleaved rows.
        let stride = ((self.total_row_count / min_count).max(1) - 1) | 1;
        find_multiples(self.first_row + rows.start, rows.len(), stride)
    }

    /// Returns the indices of the spans on which the history is measured, in the tile that holds
    /// `rows`.
    pub fn sample_history_spans(&self, rows: &Range<usize>, tile_height: usize) -> Vec<usize> {
        let entry_count = self.total_row_count * self.column_count;
        let stride = (entry_count / HISTORY_ENTRIES).clamp(1, MAX_HISTORY_STRIDE) | 1;
        let first_span = rows.start / tile_height * self.get_tile_shape(tile_height).0;
        find_multiples(first_span, self.get_tile_shape(rows.len()).0, stride).collect()
    }
}

/// Returns the multiples of `stride` in `start..start + len`, as offsets from `start`.
fn find_multiples(start: usize, len: usize, stride: usize) -> impl Iterator<Item = usize> + use<> {
    (start.next_multiple_of(stride) - start..len).step_by(stride)
}
