//! One pass of the row kernel over a block of rows, in parallel.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::column_regression::NormalEquations;
use super::exact_rows::ExactSolver;
use super::exact_tile::ExactTile;
use super::model::Model;
use super::noise::{ColumnStats, add_column_stats};
use super::restarts::SuspectRows;
use super::row_results::{RowResults, RowResultsMut};
use super::row_solver::RowSolver;
use super::tile::{Tile, Workspace, get_tile_height};
use super::tile_reader::TileReader;
use crate::error::Result;
use crate::matrix::Matrix;
use crate::parallel::WorkerPool;
use crate::simd::Real;

/// A job has about this many entries: enough to amortise its sums, and few enough to interrupt.
const JOB_ENTRY_RANGE: (usize, usize) = (8_000, 1 << 19);
/// The lower bound for the fast start of an exact model of low rank, and its rows per tile.
const MIN_EXACT_JOB_ENTRIES: usize = 50_000;
const EXACT_TILE_HEIGHT: usize = 64;
const TARGET_JOB_COUNT: usize = 32;

/// What a pass computes besides the rows' results.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PassOptions {
    /// Whether to sum the columns' statistics.
    pub measures_columns: bool,
    /// Whether to sum the columns' normal equations.
    pub sums_equations: bool,
    /// Columns for which to list up to `max_listed_rows` rows that observe them.
    pub listed_columns: Vec<usize>,
    pub max_listed_rows: usize,
}

/// The sums of a pass, which add over blocks.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PassSums {
    pub stats: Vec<ColumnStats>,
    pub equations: Option<NormalEquations<f64>>,
    pub row_count: usize,
    /// The number of rows that the model does not fit.
    pub unfitted_count: usize,
    /// Row indices, for each of `listed_columns`.
    pub listed_rows: Vec<Vec<usize>>,
}

impl PassSums {
    pub fn zeros(column_count: usize, options: &PassOptions) -> Self {
        Self {
            stats: vec![
                ColumnStats::default();
                if options.measures_columns { column_count } else { 0 }
            ],
            equations: None,
            row_count: 0,
            unfitted_count: 0,
            listed_rows: vec![Vec::new(); options.listed_columns.len()],
        }
    }

    pub fn add_sums(&mut self, other: Self, max_listed_rows: usize) {
        self.stats.iter_mut().zip(&other.stats).for_each(|(sum, term)| sum.add_stats(term));
        match (&mut self.equations, other.equations) {
            (Some(sum), Some(term)) => sum.add_equations(&term),
            (sum @ None, term) => *sum = term,
            (Some(_), None) => {}
        }
        self.row_count += other.row_count;
        self.unfitted_count += other.unfitted_count;
        for (rows, more) in self.listed_rows.iter_mut().zip(other.listed_rows) {
            rows.extend(more);
            // Those with the least hashes are a uniform sample, however the blocks are cut.
            rows.sort_unstable_by_key(|&row| (row as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
            rows.truncate(max_listed_rows);
        }
    }
}

/// Returns whether `f32` resolves the noise of `model`.
pub fn is_single_precision_enough(model: &Model) -> bool {
    let (rank, column_count) = model.loadings.dim();
    let varying = model.standardization.select_varying(model.variances.iter().copied());
    let (min, max) = varying
        .iter()
        .fold((1.0_f64, 0.0_f64), |(min, max), &variance| (min.min(variance), max.max(variance)));
    let is_well_conditioned = max < 1e3 * min
        && 4.0 * (rank as f64) < column_count as f64 * (1.0 - model.missing_fraction);
    // Rows in different units lose precision when they are centred.
    let exponent = model.row_prior.exponent;
    is_well_conditioned && exponent < 0.5 && min > if exponent == 0.0 { 1e-8 } else { 1e-4 }
}

/// Solves every row of `block`, whose first row has the index `first_row`.
pub fn run_pass<Input: Real>(
    block: &Matrix<Input>,
    first_row: usize,
    model: &Model,
    options: &PassOptions,
    threads: Option<usize>,
    is_interrupted: &mut dyn FnMut() -> bool,
) -> Result<(RowResults, PassSums)> {
    let (row_count, exact_solver) = (block.get_tall_shape().0, ExactSolver::new(model));
    match exact_solver.is_none() && is_single_precision_enough(model) {
        true => Pass::<f32>::new(block, first_row, model, options, None).run(
            row_count,
            threads,
            is_interrupted,
        ),
        false => Pass::<f64>::new(block, first_row, model, options, exact_solver).run(
            row_count,
            threads,
            is_interrupted,
        ),
    }
}

struct Pass<'a, T> {
    reader: &'a dyn TileReader<T>,
    double_reader: &'a dyn TileReader<f64>,
    first_row: usize,
    model: &'a Model,
    options: &'a PassOptions,
    exact_solver: Option<ExactSolver<'a>>,
    /// It is built on first use, since `exact_solver` may leave no row to it.
    solver: OnceLock<Result<RowSolver<'a, T>>>,
}

#[derive(Default)]
struct PassWorkspace<T> {
    exact_tile: ExactTile,
    tile: Tile<T>,
    workspace: Workspace<T>,
}

impl<'a, T: Real> Pass<'a, T> {
    fn new<Input: Real>(
        block: &'a Matrix<Input>,
        first_row: usize,
        model: &'a Model,
        options: &'a PassOptions,
        exact_solver: Option<ExactSolver<'a>>,
    ) -> Self {
        Self {
            reader: block,
            double_reader: block,
            first_row,
            model,
            options,
            exact_solver,
            solver: OnceLock::new(),
        }
    }

    fn run(
        &self,
        row_count: usize,
        threads: Option<usize>,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<(RowResults, PassSums)> {
        let (rank, column_count) = self.model.loadings.dim();
        let (min_job_entries, tile_height) = match self.exact_solver {
            Some(_) => (MIN_EXACT_JOB_ENTRIES / (1 + rank / 4), EXACT_TILE_HEIGHT),
            None => (JOB_ENTRY_RANGE.0, get_tile_height::<T>(column_count)),
        };
        let job_entries =
            (row_count * column_count / TARGET_JOB_COUNT).clamp(min_job_entries, JOB_ENTRY_RANGE.1);
        let job_rows = job_entries.div_ceil(column_count).next_multiple_of(tile_height);
        let (mut results, mut total) =
            (RowResults::zeros(rank, row_count)?, PassSums::zeros(column_count, self.options));
        WorkerPool::new(threads, row_count * column_count / (2 * min_job_entries)).map_reduce(
            results.split_chunks(job_rows).enumerate(),
            |(job, results), workspace| self.solve_job(job * job_rows, results, workspace),
            |sums| total.add_sums(sums, self.options.max_listed_rows),
            is_interrupted,
        )?;
        Ok((results, total))
    }

    fn solve_job(
        &self,
        job_start: usize,
        mut results: RowResultsMut,
        workspace: &mut PassWorkspace<T>,
    ) -> Result<PassSums> {
        let (row_count, column_count) = (results.count_rows(), self.model.get_column_count());
        let mut sums = PassSums { row_count, ..PassSums::zeros(column_count, self.options) };
        self.list_observing_rows(job_start, &mut sums, workspace)?;
        let Some(exact_solver) = &self.exact_solver else {
            self.iterate_rows(self.reader, job_start, &mut results, &mut sums, workspace)?;
            return Ok(sums);
        };
        let mut remaining = Vec::new();
        for start in (0..row_count).step_by(EXACT_TILE_HEIGHT) {
            let (tile, len) = (&mut workspace.exact_tile, EXACT_TILE_HEIGHT.min(row_count - start));
            exact_solver.solve_tile(
                self.double_reader,
                job_start + start..job_start + start + len,
                tile,
                &mut sums.stats,
            )?;
            let (scores, magnitudes, solved) = tile.get_results();
            results.store_exact_rows(start, len, scores, magnitudes);
            remaining.extend((0..len).filter(|&row| solved[row] == 0.0).map(|row| start + row));
        }
        if !remaining.is_empty() {
            let values = self
                .reader
                .copy_rows(&Vec::from_iter(remaining.iter().map(|row| job_start + row)))?;
            let mut solved = RowResults::zeros(self.model.get_component_count(), remaining.len())?;
            self.iterate_rows(
                &Matrix::<f64>::from_rows(values.view())?,
                0,
                &mut solved.view_mut(),
                &mut sums,
                workspace,
            )?;
            results.replace_rows(&remaining, &solved);
        }
        Ok(sums)
    }

    /// Sets `sums.listed_rows` for the job's rows.
    fn list_observing_rows(
        &self,
        job_start: usize,
        sums: &mut PassSums,
        workspace: &mut PassWorkspace<T>,
    ) -> Result<()> {
        let (rows, values) = (job_start..job_start + sums.row_count, &mut workspace.tile.values);
        for (listed, &column) in sums.listed_rows.iter_mut().zip(&self.options.listed_columns) {
            self.reader.read_values(
                rows.clone(),
                &[column],
                &self.model.standardization,
                values,
                &mut workspace.workspace.buffer,
            )?;
            listed.extend(
                rows.clone()
                    .zip(&values[0])
                    .filter(|pair| !pair.1.is_nan())
                    .map(|pair| self.first_row + pair.0),
            );
        }
        Ok(())
    }

    /// Runs the general kernel on the rows of `reader` from `first_row` on, one for each result.
    fn iterate_rows(
        &self,
        reader: &dyn TileReader<T>,
        first_row: usize,
        results: &mut RowResultsMut,
        sums: &mut PassSums,
        workspace: &mut PassWorkspace<T>,
    ) -> Result<()> {
        let solver = self
            .solver
            .get_or_init(|| RowSolver::new(self.model, true))
            .as_ref()
            .map_err(Clone::clone)?;
        let (model, design, PassWorkspace { tile, workspace, .. }) =
            (self.model, &solver.design, workspace);
        let (rank, column_count) = model.loadings.dim();
        let (row_count, height) = (results.count_rows(), get_tile_height::<T>(column_count));
        // These sums are in the solver's order of the columns.
        let mut stats = vec![ColumnStats::default(); sums.stats.len()];
        let mut equations = self
            .options
            .sums_equations
            .then(|| NormalEquations::<T>::zeros(design.layout, rank, column_count))
            .transpose()?;
        let mut suspects = SuspectRows::default();
        for start in (0..row_count).step_by(height) {
            let rows = first_row + start..first_row + row_count.min(start + height);
            reader.read_values(
                rows.clone(),
                &solver.columns,
                &model.standardization,
                &mut tile.values,
                &mut workspace.buffer,
            )?;
            solver.solve_tile(tile, true, workspace)?;
            results.store_rows(start, tile, 0..rows.len(), model.row_prior.max_ratio);
            suspects.collect_rows(tile, start, solver);
            if self.options.measures_columns {
                add_column_stats(tile, design, solver.shape, &mut stats);
            }
            if let Some(equations) = &mut equations {
                equations.add_tile(tile, workspace)?;
            }
        }
        sums.unfitted_count += suspects.solve_again(solver, results, tile, workspace)?;
        stats
            .iter()
            .zip(&solver.columns)
            .for_each(|(stats, &column)| sums.stats[column].add_stats(stats));
        if let Some(equations) = equations {
            let mut positions = vec![0; column_count];
            solver
                .columns
                .iter()
                .enumerate()
                .for_each(|(position, &column)| positions[column] = position);
            let total =
                sums.equations.insert(NormalEquations::zeros(design.layout, rank, column_count)?);
            total.add_equations(&equations);
            total.restore_column_order(&positions);
        }
        Ok(())
    }
}
