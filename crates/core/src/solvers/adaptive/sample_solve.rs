//! From a sample of rows to a model of all columns.

use ndarray::Array1;

use super::extension::fit_columns;
use super::history::History;
use super::model::Model;
use super::noise::find_suspect_columns;
use super::offsets::ScoreMoments;
use super::residuals::Refresh;
use super::row_results::RowResults;
use super::row_solver::RowSolver;
use super::sample_fit::SampleFit;
use super::sampling::Sample;
use super::schedule::{FitOutcome, RankLimits, run_to_convergence};
use super::spectrum::measure_mask_coupling;
use super::tile::{Tile, Workspace, get_tile_height};
use super::tile_reader::TileReader;
use super::tile_set::TileSet;
use crate::error::Result;
use crate::matrix::Matrix;
use crate::simd::Real;

/// A model with the results of the sample's rows.
pub struct SampleSolution {
    pub model: Model,
    pub outcome: FitOutcome,
    pub rows: RowResults,
    row_variances: Array1<f64>,
    /// The sample's rows that the model does not fit.
    pub unfitted_rows: Vec<usize>,
    /// The fitted columns that may be in a local minimum.
    suspect_columns: Vec<usize>,
    pub moments: ScoreMoments,
}

pub struct SampleProblem<'a> {
    pub sample: &'a Sample,
    /// The columns to fit the model to.
    pub columns: Vec<usize>,
    pub limits: RankLimits,
    pub threads: Option<usize>,
}

impl SampleProblem<'_> {
    /// Fits a model of `columns`, from `start` if there is one.
    pub fn fit_model<T: Real>(
        &self,
        start: Option<Model>,
        history: &mut History,
    ) -> Result<SampleSolution> {
        let is_warm = start.is_some();
        let mut fit = self.initialize_fit::<T>(start, &mut || history.is_interrupted())?;
        let outcome = run_to_convergence(&mut fit, self.limits, is_warm, history)?;
        fit.finalize_noise();
        let prior = fit.model.row_prior;
        let mut rows = RowResults::zeros(fit.model.get_component_count(), fit.rows.count_rows())?;
        for (mut results, tile) in
            rows.split_chunks(fit.rows.tiles[0].row_count).zip(&fit.rows.tiles)
        {
            results.store_rows(0, tile, 0..tile.row_count, prior.max_ratio);
        }
        let ratios =
            fit.rows.collect_rows(|tile, row| tile.variances[row] / tile.variance_centers[row]);
        // A row that is left with no redundant entry is exact whatever it has rejected.
        let redundancies = fit.rows.collect_rows(|tile, row| tile.get_scale_sums(row).total);
        let is_exact = fit.model.is_exact();
        let is_unfitted = |&row: &usize| {
            ratios[row] > prior.get_restart_ratio() || (is_exact && redundancies[row] < 0.5)
        };
        Ok(SampleSolution {
            unfitted_rows: (0..ratios.len()).filter(is_unfitted).collect(),
            row_variances: fit.rows.collect_rows(|tile, row| tile.variances[row]),
            suspect_columns: find_suspect_columns(&fit.model, &fit.stats),
            moments: ScoreMoments::collect(&fit)?,
            model: fit.model,
            outcome,
            rows,
        })
    }

    pub fn initialize_fit<T: Real>(
        &self,
        start: Option<Model>,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<SampleFit<T>> {
        let Sample { values, row_weights, standardization, missing_fraction, .. } = self.sample;
        let (matrix, height) =
            (Matrix::<f64>::from_rows(values.view())?, get_tile_height::<T>(self.columns.len()));
        let tiles = (0..values.nrows()).step_by(height).map(|first_row| Tile {
            first_row,
            row_count: height.min(values.nrows() - first_row),
            ..Tile::default()
        });
        let mut rows = TileSet::new(tiles.collect(), self.columns.len(), self.threads);
        let start = start.map(|model| Model {
            missing_fraction: *missing_fraction,
            ..model.convert_units(standardization.clone())
        });
        let solver = start.as_ref().map(|model| RowSolver::<T>::new(model, false)).transpose()?;
        let load = |tile: &mut Tile<T>, (): &mut (), workspace: &mut Workspace<T>| {
            let range = tile.first_row..tile.first_row + tile.row_count;
            matrix.read_values(
                range.clone(),
                &self.columns,
                standardization,
                &mut tile.values,
                &mut workspace.buffer,
            )?;
            match &solver {
                Some(solver) => solver.solve_tile(tile, false, workspace)?,
                None => tile.reset_state(0, self.columns.len())?,
            }
            tile.activities.fill(T::one());
            tile.row_weights
                .iter_mut()
                .zip(&row_weights[range])
                .for_each(|(to, &from)| *to = T::from_f64(from));
            Ok(())
        };
        rows.fold_tiles(|| Ok(()), load, drop, is_interrupted)?;

        let is_warm = start.is_some();
        let model = start.unwrap_or_else(|| {
            let mut model =
                Model::new(standardization.select_columns(&self.columns), *missing_fraction);
            model.row_prior.estimate_exponent(&rows.tiles);
            rows.tiles.iter_mut().for_each(|tile| tile.initialize_priors(&model.row_prior, 1.0));
            model
        });
        let mut fit =
            SampleFit { model, rows, stats: Vec::new(), mask_coupling: 0.0, is_rank_forced: false };
        fit.refresh_stats(
            if is_warm { Refresh::ResidualsOnly } else { Refresh::Unfitted },
            is_interrupted,
        )?;
        if !is_warm {
            fit.widen_intermittent_columns(is_interrupted)?;
        }
        fit.mask_coupling = measure_mask_coupling(&mut fit, is_interrupted)?;
        Ok(fit)
    }

    /// Extends the model to all columns, and gives those that an exact model missed a second start.
    pub fn extend_model(
        &self,
        solution: &mut SampleSolution,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        let (sample, fitted) = (self.sample, &solution.model);
        let mut model = fitted.embed_columns(&self.columns, sample.standardization.clone());
        let unsampled = Vec::from_iter(
            (0..model.get_column_count())
                .filter(|column| self.columns.binary_search(column).is_err()),
        );
        let suspects =
            Vec::from_iter(solution.suspect_columns.iter().map(|&index| self.columns[index]));
        let columns = [&suspects[..], &unsampled].concat();
        if !columns.is_empty() {
            let rows = (&solution.rows, &solution.row_variances);
            let fits = fit_columns(
                fitted,
                rows,
                sample.values.view(),
                &sample.standardization,
                &columns,
                self.threads,
                is_interrupted,
            )?;
            for (index, &column) in columns.iter().enumerate() {
                if index >= suspects.len() || fits.improves_on(index, &model, column, rows) {
                    model.store_column(column, &fits, index);
                }
            }
        }
        solution.model = model;
        Ok(())
    }
}
