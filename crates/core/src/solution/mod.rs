//! The result of a solve, as factors, and the routines that write L and S from it.

mod factors;
mod write;

use std::mem::swap;

use ndarray::{Array1, ArrayView1};

pub use self::factors::Factors;
use self::factors::find_max_magnitude;
use crate::linalg::divide_or_zero;
use crate::observer::IterationStats;
use crate::solvers::adaptive::Model;

/// The upper bound of `zero_tolerance`, relative to the largest entry of a component of L.
const MAX_RELATIVE_ZERO_TOLERANCE: f64 = 1e-4;

/// Why the iteration ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TerminationReason {
    /// The method's convergence test passed.
    Converged,
    /// The number of iterations reached `max_iter`.
    MaxIterations,
    /// [`Observer::on_iteration`](crate::Observer::on_iteration) returned `Break`.
    StoppedByObserver,
}

/// A value per entry, stored as the outer product `rows[i] * columns[j]`.
#[derive(Debug, Clone)]
pub struct SeparableScale {
    /// One factor per row.
    pub rows: Array1<f64>,
    /// One factor per column.
    pub columns: Array1<f64>,
}

impl SeparableScale {
    pub(crate) fn from_constant((row_count, column_count): (usize, usize), value: f64) -> Self {
        Self { rows: Array1::ones(row_count), columns: Array1::from_elem(column_count, value) }
    }
}

/// The result of [`decompose`](crate::decompose()). Its size is O((m + n) rank).
#[derive(Debug, Clone)]
pub struct Solution {
    /// L. A row or column without an observed entry is zero.
    pub low_rank: Factors<'static>,
    /// The standard deviation of the dense noise: zero when L fits the inliers exactly.
    pub noise: SeparableScale,
    /// The solver's accuracy: an entry of M - L of smaller magnitude is zero in S.
    pub zero_tolerance: SeparableScale,
    /// The indices of the rows without an observed entry.
    pub empty_rows: Vec<usize>,
    /// The indices of the columns without an observed entry.
    pub empty_columns: Vec<usize>,
    /// One record per iteration.
    pub history: Vec<IterationStats>,
    /// Why the iteration ended.
    pub termination_reason: TerminationReason,
    /// For `pcp`, the relative duality gap that certifies L.
    pub duality_gap: Option<f64>,
    /// The default method's model.
    pub model: Option<Model>,
    /// The number of observed entries in each of the model's columns.
    pub observed_counts: Option<Array1<f64>>,
    /// Whether the solver worked on the transpose, so that the model's columns are the rows of M.
    pub is_transposed: bool,
}

/// Returns the indices where `observed_counts` is zero.
pub(crate) fn find_empty_indices(observed_counts: ArrayView1<f64>) -> Vec<usize> {
    (0..observed_counts.len()).filter(|&index| observed_counts[index] == 0.0).collect()
}

impl Solution {
    /// Converts a solver's solution for the tall view of M into the solution for M.
    ///
    /// Zeroes the empty rows and columns of L, bounds `zero_tolerance`, and pads L to `min_rank`.
    pub(crate) fn into_input_orientation(mut self, is_transposed: bool, min_rank: usize) -> Self {
        for &row in &self.empty_rows {
            self.noise.rows[row] = 1.0;
            self.low_rank.left.row_mut(row).fill(0.0);
        }
        for &column in &self.empty_columns {
            self.low_rank.right.column_mut(column).fill(0.0);
        }
        self.bound_zero_tolerance();
        self.low_rank.pad_to_rank(min_rank);
        if is_transposed {
            self.transpose_fields();
        }
        self
    }

    /// Row and column scales are estimates, whose product can far exceed the entries of L.
    fn bound_zero_tolerance(&mut self) {
        let SeparableScale { rows, columns } = &mut self.zero_tolerance;
        let upper_bound = MAX_RELATIVE_ZERO_TOLERANCE * self.low_rank.find_max_component_entry();
        let max_column = find_max_magnitude(columns.view());
        // One huge row must not lower the tolerance of the others.
        let max_row = divide_or_zero(upper_bound, max_column).max(1.0);
        rows.mapv_inplace(|row| row.min(max_row));
        let max_tolerance = find_max_magnitude(rows.view()) * max_column;
        *columns *= divide_or_zero(upper_bound, max_tolerance).min(1.0);
    }

    fn transpose_fields(&mut self) {
        self.is_transposed = true;
        let Factors { left, right } = &mut self.low_rank;
        swap(left, right);
        left.reverse_axes();
        right.reverse_axes();
        swap(&mut self.noise.rows, &mut self.noise.columns);
        swap(&mut self.zero_tolerance.rows, &mut self.zero_tolerance.columns);
        swap(&mut self.empty_rows, &mut self.empty_columns);
    }
}
