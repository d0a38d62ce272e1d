//! The first data pass: rejects infinities, counts the observed entries and finds degenerate rows
//! and columns.

use std::ops::Range;

use ndarray::{Array1, Array2};

use super::degenerate::{find_degenerate_columns, limit_exclusions};
use super::tile::TiledMatrix;
use crate::error::{Error, Result};
use crate::matrix::{Layout, Matrix, Span};
use crate::pass::{PassStats, accumulate_array};
use crate::simd::{Real, run_vectorized};

/// The numbers of evenly spaced entries on which a row and a column are tested for degeneracy.
const TESTED_ENTRIES_PER_ROW: usize = 16;
const TESTED_ENTRIES_PER_COLUMN: usize = 64;
/// A median needs this many rows, and this many columns, after the exclusions.
const MIN_INCLUDED_ROWS: usize = 8;
const MIN_INCLUDED_COLUMNS: usize = 4;

#[derive(Default)]
pub(super) struct InputStats {
    /// The number of observed entries in each row, and in each column.
    pub row_counts: Vec<f64>,
    pub column_counts: Array1<f64>,
    /// Whether each row, and each column, is excluded from the estimates of scale and noise.
    pub is_row_excluded: Vec<bool>,
    pub is_column_excluded: Vec<bool>,
}

impl PassStats for InputStats {
    fn merge(&mut self, next: Self) {
        self.row_counts.extend(next.row_counts);
        accumulate_array(&mut self.column_counts, next.column_counts);
        self.is_row_excluded.extend(next.is_row_excluded);
    }
}

impl InputStats {
    /// Samples at least `min_count` evenly spaced rows, and drops the excluded ones unless that
    /// leaves none.
    pub fn sample_included_rows<T: Real>(
        &self,
        matrix: &Matrix<T>,
        min_count: usize,
    ) -> Vec<usize> {
        let sample = || matrix.to_row_block().sample_rows(&(0..self.row_counts.len()), min_count);
        let included = Vec::from_iter(sample().filter(|&row| !self.is_row_excluded[row]));
        if included.is_empty() { sample().collect() } else { included }
    }
}

pub(super) fn scan_input<T: Real>(
    tiles: &mut TiledMatrix<T>,
    is_interrupted: &mut dyn FnMut() -> bool,
) -> Result<InputStats> {
    let matrix = tiles.matrix;
    let mut stats = tiles.map_rows(|rows| scan_tile(matrix, rows), is_interrupted)?;
    limit_exclusions(&mut stats.is_row_excluded, MIN_INCLUDED_ROWS);
    let sample = matrix
        .read_rows(&stats.sample_included_rows(matrix, TESTED_ENTRIES_PER_COLUMN), T::as_f64)?;
    stats.is_column_excluded = find_degenerate_columns(sample.view());
    limit_exclusions(&mut stats.is_column_excluded, MIN_INCLUDED_COLUMNS);
    Ok(stats)
}

fn scan_tile<T: Real>(matrix: &Matrix<T>, rows: Range<usize>) -> Result<InputStats> {
    let block = matrix.to_row_block();
    let (span_count, span_len) = block.get_tile_shape(rows.len());
    let mut buffer = vec![T::zero(); span_len];
    let (mut inner_counts, mut outer_counts) = (vec![0; span_len], vec![0; span_count]);
    for (index, outer_count) in outer_counts.iter_mut().enumerate() {
        let span = block.get_span(&rows, index);
        let values = matrix.borrow_span(span, &mut buffer);
        let has_infinity;
        (*outer_count, has_infinity) = count_observed(values, &mut inner_counts);
        if has_infinity && let Some(offset) = values.iter().position(|value| value.is_infinite()) {
            let (row, column) = matrix.to_input_order(span.get_position(offset));
            return Err(Error::InfiniteEntry { row, column });
        }
    }
    let (row_counts, column_counts) = block.layout.order_inner_outer(inner_counts, outer_counts);

    let tested_count = TESTED_ENTRIES_PER_ROW.min(block.column_count);
    let mut tested = Array2::zeros((tested_count, rows.len()));
    for (index, mut output) in tested.outer_iter_mut().enumerate() {
        let column = (2 * index + 1) * block.column_count / (2 * tested_count);
        let span = Span { layout: Layout::ColumnMajor, row: rows.start, column, len: rows.len() };
        matrix.read_span(span, output.as_slice_mut().expect("tested is row-major"));
    }
    Ok(InputStats {
        row_counts: row_counts.into_iter().map(f64::from).collect(),
        column_counts: column_counts.into_iter().map(f64::from).collect(),
        is_row_excluded: find_degenerate_columns(tested.view()),
        is_column_excluded: Vec::new(),
    })
}

/// Increments `counts` where `values` is not NaN. Returns the number of such values, and whether
/// one of them is infinite.
fn count_observed<T: Real>(values: &[T], counts: &mut [u32]) -> (u32, bool) {
    run_vectorized(
        #[inline(always)]
        || {
            let (mut total, mut has_infinity) = (0, false);
            for (value, count) in values.iter().zip(counts) {
                *count += u32::from(!value.is_nan());
                total += u32::from(!value.is_nan());
                has_infinity |= value.abs() == T::infinity();
            }
            (total, has_infinity)
        },
    )
}
