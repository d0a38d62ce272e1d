//! Equations 27 to 29 on a fixed sample of spans, so that the previous L and S are not stored.

use std::mem::replace;

use ndarray::aview1;

use super::rules::Problem;
use crate::error::Result;
use crate::observer::IterationStats;
use crate::simd::{Panel, Real};

/// The rows per sampled span: the current and the previous L and M - L - S.
const ROWS_PER_SPAN: usize = 4;

/// The squares of E_L, E_S and E_M over the sampled entries.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct HistorySums {
    squares: [f64; 3],
    entry_count: usize,
}

impl std::ops::AddAssign for HistorySums {
    fn add_assign(&mut self, other: Self) {
        self.squares = std::array::from_fn(|index| self.squares[index] + other.squares[index]);
        self.entry_count += other.entry_count;
    }
}

impl HistorySums {
    /// Extrapolates to all entries, in the units of M.
    pub fn to_iteration_stats(self, problem: &Problem, rank: usize) -> IterationStats {
        let [low_rank_change, sparse_change, residual] = self.squares.map(|square| {
            (square * problem.get_entry_count() / self.entry_count as f64).sqrt() * problem.scale
        });
        IterationStats { low_rank_change, sparse_change, residual, rank }
    }
}

/// The sampled spans of one tile.
#[derive(Default)]
pub(super) struct HistorySample<T> {
    span_indices: Vec<usize>,
    entries: Panel<T>,
}

impl<T: Real> HistorySample<T> {
    pub fn new(span_indices: Vec<usize>, span_len: usize) -> Result<Self> {
        Ok(Self {
            entries: Panel::zeros(ROWS_PER_SPAN * span_indices.len(), span_len)?,
            span_indices,
        })
    }

    /// If the span is sampled, copies its L and returns its index within the sample.
    pub fn store_low_rank(&mut self, span_index: usize, low_rank: &[T]) -> Option<usize> {
        let sample_index = self.span_indices.binary_search(&span_index).ok()?;
        self.entries[ROWS_PER_SPAN * sample_index].copy_from_slice(low_rank);
        Some(sample_index)
    }

    /// Returns the span's sums. `compute_residual` must replace L by M - L - S.
    pub fn measure_span(
        &mut self,
        sample_index: usize,
        compute_residual: impl FnOnce(&mut [T]),
    ) -> HistorySums {
        let entry_count = self.entries.get_column_count();
        let [low_rank, residual, previous_low_rank, previous_residual] =
            self.entries.split_rows_from_mut(ROWS_PER_SPAN * sample_index);
        residual.copy_from_slice(low_rank);
        compute_residual(residual);
        // The changes overwrite the current values. ΔS is minus the sum of the other two changes.
        let previous = previous_low_rank.iter_mut().zip(previous_residual.iter_mut());
        for ((l, r), (previous_l, previous_r)) in
            low_rank.iter_mut().zip(residual.iter_mut()).zip(previous)
        {
            *l = *l - replace(previous_l, *l);
            *r = *l + *r - replace(previous_r, *r);
        }
        let squares = [low_rank, residual, previous_residual].map(|values| {
            let values = aview1(&values[..entry_count]);
            values.dot(&values).as_f64()
        });
        HistorySums { squares, entry_count }
    }
}
