//! The row kernel: given the model, it iterates a tile of rows to convergence.

use ndarray::Axis;

use super::design::{ColumnNoise, Design};
use super::likelihood::NoiseShape;
use super::model::Model;
use super::params::PARAMS;
use super::regression::{CG_STEP_COUNT, HessianLayout, add_product};
use super::residuals::{Refresh, refresh_residuals, update_residuals};
use super::row_regression::{VariancePrior, update_row_variances, update_scores, update_weights};
use super::sampling::select_stratified;
use super::tile::{MAX_TILE_HEIGHT, ShapeConstants, Tile, Workspace};
use crate::error::Result;
use crate::linalg::Cholesky;
use crate::simd::{Real, run_vectorized};
use crate::stats::select_median;

const MAX_ROW_ITERATIONS: usize = 30;
/// From this iteration on the weights are damped, since the row may be in a cycle.
const DAMPED_ITERATION: usize = 6;
/// A row that has missing entries, and fewer than this many beyond its components, takes at least
/// `MIN_SHORT_ROW_ITERATIONS`. Its leverages depend on its variance, and lag it by an iteration, so a
/// good entry can be rejected for a while although the steps are small.
const SHORT_ROW_REDUNDANCY: f64 = 4.0;
const MIN_SHORT_ROW_ITERATIONS: usize = 5;
/// A long row starts on at least this many of its entries.
const MIN_PREFIX_LEN: usize = 48;

pub struct RowSolver<'a, T> {
    pub model: &'a Model,
    /// The order of the columns in a tile. Those of `prefix` come first.
    pub columns: Vec<usize>,
    pub design: Design<T>,
    prefix: Option<Design<T>>,
    /// The noise of a model without components, which the first weights use.
    initial_columns: Vec<ColumnNoise<T>>,
    typical_variance: f64,
    pub shape: ShapeConstants<T>,
    annealing_shape: ShapeConstants<T>,
    pub is_exact: bool,
}

/// Returns evenly spread columns that determine every component, with at least `observed_count`
/// observed entries in a typical row. Returns `None` if those are most columns.
pub fn select_prefix(model: &Model, observed_count: f64) -> Option<Vec<usize>> {
    let (rank, column_count) = model.loadings.dim();
    let observed_fraction = (1.0 - model.missing_fraction).max(1e-3);
    let mut len = (observed_count / observed_fraction) as usize;
    if rank == 0 || 3 * len > 2 * column_count {
        return None;
    }
    let weighted = &model.loadings / model.variances.sqrt();
    let whitened =
        Cholesky::new(weighted.dot(&weighted.t()).view(), 0.0).compute_whitening().dot(&weighted);
    while 3 * len <= 2 * column_count {
        let columns = select_stratified(column_count, len);
        let selected = whitened.select(Axis(1), &columns);
        let pivots = Cholesky::new(selected.dot(&selected.t()).view(), 0.0).factor.into_diag();
        if pivots.iter().all(|pivot| pivot * pivot > 0.4 * len as f64 / column_count as f64) {
            return Some(columns);
        }
        len += len / 2;
    }
    None
}

impl<'a, T: Real> RowSolver<'a, T> {
    /// With `allows_prefix`, long rows start on a subset of the columns, which reorders them.
    pub fn new(model: &'a Model, allows_prefix: bool) -> Result<Self> {
        let (rank, column_count) = model.loadings.dim();
        let layout = match model.is_exact() && HessianLayout::has_high_leverages(rank, column_count)
        {
            true => HessianLayout::Full,
            false => HessianLayout::select(rank, column_count, model.missing_fraction),
        };
        let prefix_len = MIN_PREFIX_LEN.max(PARAMS.samples_per_component * rank) as f64;
        let allows_prefix = allows_prefix && 2.0 * prefix_len <= column_count as f64;
        let mut columns =
            allows_prefix.then(|| select_prefix(model, prefix_len)).flatten().unwrap_or_default();
        let prefix =
            (!columns.is_empty()).then(|| Design::new(model, &columns, layout)).transpose()?;
        let mut is_selected = vec![false; column_count];
        columns.iter().for_each(|&column| is_selected[column] = true);
        columns.extend((0..column_count).filter(|&column| !is_selected[column]));
        let design = Design::new(model, &columns, layout)?;
        let varying = &mut model.standardization.select_varying(model.variances.iter().copied());
        let typical_variance = select_median(varying).unwrap_or(1.0).min(1.0);
        let precision = T::from_f64(typical_variance.recip());
        Ok(Self {
            initial_columns: design
                .columns
                .iter()
                .map(|&column| ColumnNoise { precision, ..column })
                .collect(),
            shape: model.noise_shape.into(),
            annealing_shape: NoiseShape::from_dof(PARAMS.min_annealing_dof).into(),
            is_exact: model.is_exact(),
            model,
            columns,
            design,
            prefix,
            typical_variance,
        })
    }

    pub fn has_prefix(&self) -> bool {
        self.prefix.is_some()
    }

    /// Resets a tile that holds only `values`.
    pub fn initialize_tile(&self, tile: &mut Tile<T>) -> Result<()> {
        tile.reset_state(
            self.design.get_component_count(),
            self.prefix.as_ref().unwrap_or(&self.design).get_column_count(),
        )?;
        tile.initialize_priors(&self.model.row_prior, self.typical_variance);
        if self.is_exact {
            // The errors of the loadings grow with the scores.
            tile.variance_centers.copy_from_slice(&tile.prior_scale_centers);
        }
        Ok(())
    }

    /// Finds the scores and the variance of each row of a tile that holds only `values`.
    pub fn solve_tile(
        &self,
        tile: &mut Tile<T>,
        uses_prefix: bool,
        workspace: &mut Workspace<T>,
    ) -> Result<()> {
        let prefix = self.prefix.as_ref().filter(|_| uses_prefix);
        let first = prefix.unwrap_or(&self.design);
        self.initialize_tile(tile)?;
        refresh_residuals(tile, first, Refresh::Unfitted, workspace)?;
        tile.set_noise_shape(0..tile.row_count, &NoiseShape::from_dof(PARAMS.min_dof).into());
        update_weights(tile, &self.initial_columns[..first.get_column_count()], 0.0);
        update_scores(tile, first, CG_STEP_COUNT, workspace)?;
        tile.set_noise_shape(0..tile.row_count, &self.annealing_shape);
        if let Some(prefix) = prefix {
            self.iterate_rows(tile, prefix, f64::INFINITY, workspace)?;
            tile.activities.fill(T::one());
            tile.decrements.fill(T::infinity());
        }
        // Reweighting converges linearly, and faster for lighter tails. The step after one of this
        // size is far below the scores' standard error.
        let rate = if self.is_exact { 0.3 } else { 0.1 + 0.8 * self.model.noise_shape.inverse_dof };
        let tolerance =
            PARAMS.step_tolerance * self.design.get_component_count() as f64 / (rate * rate);
        self.iterate_rows(tile, &self.design, tolerance, workspace)
    }

    /// Starts with up-to-date scores, and ends with up-to-date residuals.
    fn iterate_rows(
        &self,
        tile: &mut Tile<T>,
        design: &Design<T>,
        tolerance: f64,
        workspace: &mut Workspace<T>,
    ) -> Result<()> {
        let prior = VariancePrior {
            count: self.model.row_prior.count,
            min_ratio: f64::from(self.is_exact),
        };
        // The loadings are orthogonal, so the Hessian of a long, complete row is nearly diagonal.
        let is_long = design.get_column_count() == self.columns.len()
            && self.columns.len() >= 16 * design.get_component_count();
        let is_diagonal = is_long
            && !self.is_exact
            && self.model.missing_fraction + self.model.outlier_fraction < 0.15;
        let cg_step_count = if is_diagonal { 1 } else { CG_STEP_COUNT };
        let mut previous = [T::zero(); MAX_TILE_HEIGHT];
        for iteration in 0..MAX_ROW_ITERATIONS {
            update_residuals(tile, design, None, workspace)?;
            previous[..tile.row_count].copy_from_slice(&tile.variances[..tile.row_count]);
            update_row_variances(tile, design, prior);
            let is_early = iteration < MIN_SHORT_ROW_ITERATIONS && !self.is_exact;
            let active_count =
                self.update_activities(tile, &previous, T::from_f64(tolerance), is_early);
            if active_count == 0 || iteration + 1 == MAX_ROW_ITERATIONS {
                break;
            }
            update_weights(
                tile,
                &design.columns,
                if iteration < DAMPED_ITERATION { 0.0 } else { PARAMS.weight_damping },
            );
            update_scores(tile, design, cg_step_count, workspace)?;
        }
        Ok(())
    }

    /// Anneals each row while its variance falls fast, and stops those that have converged.
    /// Returns the number of active rows.
    fn update_activities(
        &self,
        tile: &mut Tile<T>,
        previous_variances: &[T],
        tolerance: T,
        is_early: bool,
    ) -> usize {
        let (row_count, design) = (tile.row_count, &self.design);
        let constant = T::from_f64;
        let noisy_shape =
            if self.is_exact { NoiseShape::from_dof(PARAMS.min_dof).into() } else { self.shape };
        let complete_redundancy = self.columns.len() as f64 - design.get_component_count() as f64;
        let min_redundancy = match is_early {
            true => constant(SHORT_ROW_REDUNDANCY.min(complete_redundancy - 0.5)),
            false => T::neg_infinity(),
        };
        // The part of the scores' prior variance that the observed entries have left.
        let mut unresolved = [T::zero(); MAX_TILE_HEIGHT];
        run_vectorized(
            #[inline(always)]
            || {
                if self.is_exact {
                    for (component, &precision) in design.score_precisions.iter().enumerate() {
                        let covariances =
                            &tile.covariances[design.layout.get_diagonal_index(component)];
                        add_product(&mut unresolved, precision, covariances, &tile.variances);
                    }
                }
                let (variances, centers) =
                    (&tile.variances[..row_count], &tile.variance_centers[..row_count]);
                let (previous, decrements) =
                    (&previous_variances[..row_count], &tile.decrements[..row_count]);
                let (activities, scales) =
                    (&mut tile.activities[..row_count], &tile.prior_scales[..row_count]);
                let tail_factors = &mut tile.tail_factors[..row_count];
                let weight_gates = &mut tile.inverse_weight_gates[..row_count];
                let variance_gates = &mut tile.inverse_variance_gates[..row_count];
                let redundancies = &tile.scale_sums[0][..row_count];
                let mut active_count = 0;
                for row in 0..row_count {
                    let (variance, previous) = (variances[row], previous[row]);
                    let is_nominal = variance < constant(4.0) * centers[row];
                    let is_falling = variance < constant(0.5) * previous;
                    let is_steady = !is_falling
                        & (redundancies[row] >= min_redundancy)
                        & (variance < constant(2.0) * previous)
                        & (decrements[row] <= tolerance);
                    let is_solved = self.is_exact
                        & is_nominal
                        & (unresolved[row] < constant(1e-6) * scales[row]);
                    // An exact model anneals a row until it is steady, and then treats it as noisy.
                    let is_annealed =
                        self.is_exact & (tail_factors[row] == self.annealing_shape.tail_factor);
                    let is_active =
                        (activities[row] > T::zero()) & (!is_steady | is_annealed) & !is_solved;
                    let anneals =
                        (is_annealed & !is_steady) | (is_falling & (self.is_exact | !is_nominal));
                    let shape = if anneals { self.annealing_shape } else { noisy_shape };
                    activities[row] = if is_active { T::one() } else { T::zero() };
                    tail_factors[row] = shape.tail_factor;
                    weight_gates[row] = shape.inverse_weight_gate;
                    variance_gates[row] = shape.inverse_variance_gate;
                    active_count += usize::from(is_active);
                }
                active_count
            },
        )
    }
}
