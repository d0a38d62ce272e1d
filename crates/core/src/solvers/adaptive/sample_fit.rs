//! The fit of the whole model to a sample that is held in memory. One iteration is [`SampleFit::iterate`].

use ndarray::{Array1, Array2, ArrayView2, Axis, concatenate};

use super::column_regression::{NormalEquations, add_hessian_products};
use super::design::Design;
use super::likelihood::NoiseShape;
use super::model::Model;
use super::noise::{self, ColumnStats, add_column_stats};
use super::params::PARAMS;
use super::regression::{CG_STEP_COUNT, HessianLayout};
use super::residuals::{Refresh, refresh_residuals, update_residuals};
use super::rotation::Components;
use super::row_regression::{VariancePrior, update_row_variances, update_scores, update_weights};
use super::tile::{Tile, Workspace};
use super::tile_set::TileSet;
use crate::error::Result;
use crate::simd::Real;
use crate::stats::select_median;

/// Below this step size, the lower bound of a variance's factor falls with the step's square.
pub const FAST_STEP: f64 = 0.3;
/// Above this one it rises, since a part of the fit is lagging.
const SLOW_STEP: f64 = 0.5;

/// The options of one iteration.
#[derive(Debug, Clone, Copy)]
pub struct IterationMode {
    /// Lets the tails be heavier than is efficient, so that many outliers cannot hold the fit.
    pub is_annealing: bool,
    pub allows_pruning: bool,
    /// The last iteration's [`Progress::step_size`]. After a small step the noise may fall faster.
    pub previous_step: f64,
}

/// What an iteration changed.
#[derive(Debug, Clone, Copy)]
pub struct Progress {
    /// The root mean square of the change in the fit, in noise deviations.
    pub step_size: f64,
    /// Whether the noise would have fallen faster but for `min_variance_ratio`.
    pub is_rate_limited: bool,
}

pub struct SampleFit<T> {
    pub model: Model,
    pub rows: TileSet<T>,
    /// The statistics of the current residuals, in the current variances.
    pub stats: Vec<ColumnStats>,
    /// The second singular value of the normalised mask of observed entries, squared. It is the
    /// rate at which a correction crosses between blocks of observed entries.
    pub mask_coupling: f64,
    /// Whether components are kept although the data does not support them.
    pub is_rank_forced: bool,
}

impl<T: Real> SampleFit<T> {
    pub fn get_shape(&self) -> (usize, usize) {
        (self.rows.count_rows(), self.model.get_column_count())
    }

    pub fn build_design(&self) -> Result<Design<T>> {
        let ((row_count, column_count), model) = (self.get_shape(), &self.model);
        let layout = HessianLayout::select(
            model.get_component_count(),
            row_count.min(column_count),
            model.missing_fraction,
        );
        Design::new(model, &Vec::from_iter(0..column_count), layout)
    }

    /// Runs one iteration.
    pub fn iterate(
        &mut self,
        mode: IterationMode,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<Progress> {
        let is_rate_limited = self.update_noise(mode);
        let (mut design, old_factors) = (self.build_design()?, self.collect_factors()?);
        let equations =
            self.update_rows(&design, mode.is_annealing, is_rate_limited, is_interrupted)?;
        let rows = &mut self.rows;
        let inverses = equations.update_loadings(&mut self.model, CG_STEP_COUNT, |directions| {
            let directions = directions.mapv(T::from_f64);
            let add = |tile: &mut _, sum: &mut _, workspace: &mut _| {
                add_hessian_products(tile, directions.view(), sum, workspace)
            };
            rows.sum_arrays(directions.dim(), add, is_interrupted)
        })?;

        let rank = self.model.get_component_count();
        let covariances = inverses.view().t().mapv(T::from_f64);
        let covariances = design.layout.double_off_diagonal(covariances, rank + 1);
        design.replace_loadings(&self.model);
        let evaluate = |tile: &mut _, workspace: &mut _| {
            update_residuals(tile, &design, Some(&covariances), workspace)
        };
        self.stats = self.measure_columns(&design, evaluate, is_interrupted)?;

        self.model.row_prior.estimate_count(
            &self.rows.tiles,
            self.model.noise_shape,
            design.mean_untied_fraction.as_f64(),
        );
        let step_size = self.compute_step_size(old_factors)?;
        if rank > 0 {
            let loading_covariance = inverses.view().dot(&self.model.variances);
            let mut components = Components::collect(self, design.layout, loading_covariance)?;
            components.rotate_to_principal_axes()?;
            if mode.allows_pruning && !self.is_rank_forced {
                components.prune_unsupported()?;
            }
            let scores = components.store_in(&mut self.model, self.is_rank_forced);
            self.set_scores(scores.view(), is_interrupted)?;
        }
        Ok(Progress { step_size, is_rate_limited })
    }

    /// Returns whether the rate limit applied.
    fn update_noise(&mut self, mode: IterationMode) -> bool {
        let IterationMode { is_annealing, previous_step, .. } = mode;
        let (model, stats) = (&mut self.model, &self.stats);
        let min_dof = if is_annealing { PARAMS.min_annealing_dof } else { PARAMS.min_dof };
        let inverse_dof = noise::estimate_inverse_dof(model, stats).min(min_dof.recip());
        // The noise must not fall faster than the fit converges, or it would reject good entries.
        let factor = match previous_step {
            ..FAST_STEP => {
                (previous_step / FAST_STEP).powi(2).max(PARAMS.min_variance_ratio.powi(2))
            }
            SLOW_STEP..f64::INFINITY => (previous_step / SLOW_STEP).min(2.0).powi(4),
            _ => 1.0,
        };
        let min_ratio = (PARAMS.min_variance_ratio * factor).max(self.mask_coupling.powf(0.75));
        let is_rate_limited = noise::update_column_variances(model, stats, min_ratio, is_annealing);
        noise::update_untied_fractions(model, stats);
        model.noise_shape = NoiseShape { inverse_dof };
        is_rate_limited
    }

    /// Updates each row's variance, weights and scores, and returns the columns' normal equations.
    fn update_rows(
        &mut self,
        design: &Design<T>,
        is_annealing: bool,
        is_rate_limited: bool,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<NormalEquations<f64>> {
        let (rank, column_count) = self.model.loadings.dim();
        let shape = self.model.noise_shape.into();
        let prior = VariancePrior {
            count: self.model.row_prior.count,
            min_ratio: f64::from(is_annealing || is_rate_limited),
        };
        let damping = if is_annealing || rank == 0 { 0.0 } else { PARAMS.weight_damping };
        let update = |tile: &mut Tile<T>, equations: &mut NormalEquations<T>, workspace: &mut _| {
            tile.set_noise_shape(0..tile.row_count, &shape);
            update_row_variances(tile, design, prior);
            update_weights(tile, &design.columns, damping);
            update_scores(tile, design, CG_STEP_COUNT, workspace)?;
            refresh_residuals(tile, design, Refresh::ResidualsOnly, workspace)?;
            equations.add_tile(tile, workspace)
        };
        let mut total = NormalEquations::zeros(design.layout, rank, column_count)?;
        let create = || NormalEquations::zeros(design.layout, rank, column_count);
        self.rows.fold_tiles(create, update, |part| total.add_equations(&part), is_interrupted)?;
        Ok(total)
    }

    /// Applies `prepare` to every tile, and returns the statistics of the columns after that.
    pub fn measure_columns(
        &mut self,
        design: &Design<T>,
        prepare: impl Fn(&mut Tile<T>, &mut Workspace<T>) -> Result<()> + Sync,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<Vec<ColumnStats>> {
        let shape = self.model.noise_shape.into();
        let create = || Ok(vec![ColumnStats::default(); design.get_column_count()]);
        let update = |tile: &mut Tile<T>, stats: &mut Vec<ColumnStats>, workspace: &mut _| {
            prepare(tile, workspace)?;
            add_column_stats(tile, design, shape, stats);
            Ok(())
        };
        let mut total = create()?;
        let reduce =
            |part: Vec<_>| total.iter_mut().zip(&part).for_each(|(sum, term)| sum.add_stats(term));
        self.rows.fold_tiles(create, update, reduce, is_interrupted)?;
        Ok(total)
    }

    /// Stores scores that match the model's loadings. If their number changed, so did the residuals.
    pub fn set_scores(
        &mut self,
        scores: ArrayView2<f64>,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        let (old_rank, rank) = (self.rows.tiles[0].scores.get_row_count() - 1, scores.nrows());
        self.rows.set_scores(scores)?;
        if rank != old_rank {
            // New components fit a part of the noise too, which these residuals do not yet show.
            let (row_count, column_count) = self.get_shape();
            let free_count = row_count.min(column_count) as f64;
            let factor = (free_count - old_rank as f64) / (free_count - rank as f64).max(1.0);
            self.refresh_stats(Refresh::Rescaled(factor), is_interrupted)?;
        }
        Ok(())
    }

    pub fn refresh_stats(
        &mut self,
        refresh: Refresh,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        let design = self.build_design()?;
        let prepare =
            |tile: &mut _, workspace: &mut _| refresh_residuals(tile, &design, refresh, workspace);
        self.stats = self.measure_columns(&design, prepare, is_interrupted)?;
        Ok(())
    }

    /// Returns the scores with a row of ones, and the loadings with the offsets.
    pub fn collect_factors(&self) -> Result<[Array2<f64>; 2]> {
        let scores = self
            .rows
            .collect_arrays(self.model.get_component_count() + 1, |tile| tile.scores.view())?;
        Ok([
            scores,
            concatenate![
                Axis(0),
                self.model.loadings,
                self.model.offsets.view().insert_axis(Axis(0))
            ],
        ])
    }

    /// Returns the root mean square of the change in the fit, in predictive deviations.
    fn compute_step_size(&self, [old_scores, old_loadings]: [Array2<f64>; 2]) -> Result<f64> {
        let [scores, loadings] = self.collect_factors()?;
        let row_factors = self.rows.collect_rows(|tile, row| tile.variances[row].sqrt().recip());
        let precisions = self
            .stats
            .iter()
            .zip(&self.model.variances)
            .map(|(stats, variance)| stats.get_information() / variance);
        // The change is the product of these two.
        let left = concatenate![Axis(0), &scores - old_scores, scores] * row_factors;
        let right = concatenate![Axis(0), old_loadings, loadings - &old_loadings]
            * Array1::from_iter(precisions).sqrt();
        let square = (left.dot(&left.t()) * right.dot(&right.t())).sum();
        Ok((square.abs() / (left.ncols() * right.ncols()) as f64).sqrt())
    }

    /// Returns the predictive deviation of a typical entry.
    pub fn compute_noise_level(&self) -> f64 {
        let mut ratios = self
            .rows
            .collect_rows(|tile, row| tile.variances[row] / tile.variance_centers[row])
            .to_vec();
        noise::compute_noise_level(&self.model, &self.stats)
            * select_median(&mut ratios).unwrap_or(1.0).sqrt()
    }

    /// Returns whether each column's residuals are below the tolerance.
    pub fn find_exact_columns(&self) -> Array1<bool> {
        let model = &self.model;
        Array1::from_shape_fn(model.get_column_count(), |column| {
            let ratio = self.stats[column]
                .estimate_inlier_variance_ratio(model.noise_shape, model.untied_fractions[column]);
            !model.standardization.is_varying[column]
                || model.variances[column] * ratio <= model.standardization.min_variances[column]
        })
    }

    /// Sets the parts of the model that only describe the final residuals.
    pub fn finalize_noise(&mut self) {
        let is_exact = self.find_exact_columns();
        self.model.outlier_fraction = noise::estimate_outlier_fraction(&self.stats);
        self.model.row_prior.estimate_max_ratio(&self.rows.tiles);
        if is_exact.iter().all(|&is_exact| is_exact) {
            self.model.variances.assign(&self.model.standardization.min_variances);
            self.model.noise_shape = NoiseShape { inverse_dof: 0.0 };
            self.model.deviations.fill(0.0);
            return;
        }
        let inverse_dof = noise::estimate_inverse_dof(&self.model, &self.stats);
        self.model.deviations =
            Array1::from_shape_fn(is_exact.len(), |column| match is_exact[column] {
                true => 0.0,
                false => noise::estimate_deviation(
                    &self.model,
                    &self.rows.tiles,
                    column,
                    &self.stats[column],
                    inverse_dof,
                ),
            });
    }
}
