//! The default method: robust factor analysis that learns its rank and its noise.
//!
//! | Level | Modules |
//! | --- | --- |
//! | The model | `model`, `likelihood`, `standardization`, `params` |
//! | Tiles of rows | `tile`, `tile_reader`, `tile_set`, `design`, `regression` |
//! | The steps on a tile of rows | `residuals`, `row_regression`, `column_regression` |
//! | The row kernel, for a given model | `exact_rows`, `exact_tile`, `row_solver`, `restarts`, `row_pass`, `row_results` |
//! | What follows from its fit | `prediction`, `residual_sums` |
//! | One iteration on a sample | `sample_fit`, `noise`, `rotation`, `spectrum`, `rank_selection` |
//! | The fit of a sample | `schedule`, `history`, `sample_solve`, `extension` |
//! | Its local minima | `intermittent_columns`, `shifted_columns`, `unfitted_rows` |
//! | The solve of M | `stages`, `sampling`, `source`, `offsets`, `orientation`, `saturated` |
//! | Single iterations, for parity tests | `trace` |

mod column_regression;
mod design;
mod exact_rows;
mod exact_tile;
mod extension;
mod history;
mod intermittent_columns;
mod likelihood;
mod model;
mod noise;
mod offsets;
mod orientation;
mod params;
mod prediction;
mod rank_selection;
mod regression;
mod residual_sums;
mod residuals;
mod restarts;
mod rotation;
mod row_pass;
mod row_regression;
mod row_results;
mod row_solver;
mod sample_fit;
mod sample_solve;
mod sampling;
mod saturated;
mod schedule;
mod shifted_columns;
mod source;
mod spectrum;
mod stages;
mod standardization;
#[cfg(test)]
mod tests;
mod tile;
mod tile_reader;
mod tile_set;
pub mod trace;
mod unfitted_rows;

pub use self::likelihood::NoiseShape;
pub use self::model::{Model, RowPrior};
pub use self::orientation::{ORIENTATION_CORNER_LEN, prefers_transpose};
pub use self::rank_selection::count_components;
pub use self::residual_sums::RowFit;
pub(crate) use self::row_pass::{PassOptions, PassSums, run_pass};
pub use self::row_results::RowResults;
pub(crate) use self::sampling::SampleSize;
pub(crate) use self::source::RowSource;
use self::source::{MemorySource, SubsampledSource};
pub(crate) use self::stages::fit_source;
pub use self::standardization::Standardization;
use crate::error::{Error, Result};
use crate::matrix::Matrix;
use crate::observer::Observer;
use crate::settings::Settings;
use crate::simd::Real;
use crate::solution::{Solution, TerminationReason};

/// The result of [`estimate_rank`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RankEstimate {
    /// The rank of L.
    pub rank: usize,
    /// Whether L fits the inliers without noise.
    pub is_exact: bool,
    /// The number of iterations.
    pub iteration_count: usize,
    /// Why the iteration ended.
    pub termination_reason: TerminationReason,
}

/// Applies `solve` to `matrix` in the orientation that the model takes.
fn solve_oriented<T: Real, Output>(
    matrix: &Matrix<T>,
    solve: impl FnOnce(&Matrix<T>) -> Result<Output>,
) -> Result<Output> {
    let solve = |matrix: &Matrix<T>| {
        solve(matrix).map_err(|error| error.into_input_order(matrix.is_transposed()))
    };
    match orientation::should_transpose(matrix) {
        true => solve(&matrix.transpose_view()),
        false => solve(matrix),
    }
}

/// Returns the solution in the orientation of the input.
pub(crate) fn solve<T: Real>(
    matrix: &Matrix<T>,
    settings: Settings,
    observer: &mut dyn Observer,
) -> Result<Solution> {
    solve_oriented(matrix, |matrix| {
        let fit = fit_source(
            &mut MemorySource { matrix, threads: settings.threads },
            settings,
            observer,
        )?;
        Ok(fit
            .into_solution()?
            .into_input_orientation(matrix.is_transposed(), settings.rank.unwrap_or(0)))
    })
}

/// Returns the rank that the default method finds. It verifies the model on a part of the rows.
pub fn estimate_rank<T: Real>(
    matrix: &Matrix<T>,
    threads: Option<usize>,
    observer: &mut dyn Observer,
) -> Result<RankEstimate> {
    let settings = Settings { threads, ..Settings::default() };
    settings.validate(matrix.get_shape())?;
    fastrpca_lapack::use_one_thread();
    solve_oriented(matrix, |matrix| {
        let fit = fit_source(
            &mut SubsampledSource(MemorySource { matrix, threads }),
            settings,
            observer,
        )?;
        Ok(RankEstimate {
            rank: fit.rank,
            is_exact: fit.model.is_exact(),
            iteration_count: fit.history.len(),
            termination_reason: fit.termination_reason,
        })
    })
}

impl Model {
    /// The row kernel: fits each row of `matrix`, which must come from [`Matrix::from_rows`],
    /// ignoring its outliers and its missing entries.
    pub fn solve_rows<T: Real>(
        &self,
        matrix: &Matrix<T>,
        threads: Option<usize>,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<RowResults> {
        self.validate_block(matrix)?;
        fastrpca_lapack::use_one_thread();
        let results =
            run_pass(matrix, 0, self, &PassOptions::default(), threads, is_interrupted)?.0;
        match results.scores.iter().all(|score| score.is_finite()) {
            true => Ok(results),
            false => Err(Error::Numerical(
                "the scores overflow: the rows are too large for the model".into(),
            )),
        }
    }
}
