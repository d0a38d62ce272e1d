//! How far a measurement of each entry is expected to be from the row kernel's fit.

use ndarray::{Array2, ArrayViewMut2, Axis};

use super::model::Model;
use super::row_solver::RowSolver;
use super::tile::{Tile, Workspace, get_tile_height};
use super::tile_reader::TileReader;
use crate::error::Result;
use crate::linalg::try_zeros;
use crate::matrix::Matrix;
use crate::parallel::WorkerPool;
use crate::simd::Real;

/// A thread is worth starting for about this many entries.
const MIN_THREAD_ENTRIES: usize = 32_000;

impl Model {
    /// Returns the predictive variance of every entry of `matrix`, missing or not, over its
    /// column's entry of `variances`. It is the row's variance plus the posterior variance of the fit.
    ///
    /// `matrix` must come from [`Matrix::from_rows`].
    pub fn compute_predictive_ratios<T: Real>(
        &self,
        matrix: &Matrix<T>,
        threads: Option<usize>,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<Array2<f64>> {
        self.validate_block(matrix)?;
        fastrpca_lapack::use_one_thread();
        let (row_count, column_count) = matrix.get_shape();
        let solver = RowSolver::<f64>::new(self, true)?;
        let height = get_tile_height::<f64>(column_count);
        let mut ratios = try_zeros(row_count, column_count)?;
        let solve_tile =
            |(index, mut ratios): (usize, ArrayViewMut2<f64>),
             (tile, workspace): &mut (Tile<f64>, Workspace<f64>)| {
                let rows = index * height..index * height + ratios.nrows();
                matrix.read_values(
                    rows,
                    &solver.columns,
                    &self.standardization,
                    &mut tile.values,
                    &mut workspace.buffer,
                )?;
                solver.solve_tile(tile, true, workspace)?;
                for (leverages, &column) in
                    workspace.row_leverages.iterate_rows().zip(&solver.columns)
                {
                    let terms = leverages.iter().zip(&*tile.variances);
                    for (ratio, (leverage, variance)) in
                        ratios.column_mut(column).into_iter().zip(terms)
                    {
                        *ratio = variance * (1.0 + leverage.max(0.0));
                    }
                }
                Ok(())
            };
        WorkerPool::new(threads, row_count * column_count / MIN_THREAD_ENTRIES).map_reduce(
            ratios.axis_chunks_iter_mut(Axis(0), height).enumerate(),
            solve_tile,
            |()| {},
            is_interrupted,
        )?;
        Ok(ratios)
    }
}
