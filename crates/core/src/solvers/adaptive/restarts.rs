//! A second start for rows with a high variance or many outliers: they may be in a local minimum.
//!
//! Each trial fits the scores to a random minimal subset of the entries, as RANSAC does. The best
//! one is refined at the nominal variance. It finds the background of a pixel that is covered most
//! of the time, and the inliers of a short row with several outliers.

use super::likelihood::ScaleSums;
use super::likelihood::approximate_core_mean;
use super::params::PARAMS;
use super::regression::HessianLayout;
use super::residuals::{Refresh, refresh_residuals, update_residuals};
use super::row_regression::{sum_row_statistics, update_scores, update_weights};
use super::row_results::RowResultsMut;
use super::row_solver::RowSolver;
use super::tile::{MAX_TILE_HEIGHT, Tile, Workspace, get_tile_height};
use crate::error::Result;
use crate::simd::Real;

/// Above this rank a random subset seldom consists of inliers.
const MAX_RESTART_RANK: usize = 8;
/// The number of trials doubles with each component, up to this many.
const MAX_TRIAL_DOUBLINGS: usize = 4;
const REFINEMENT_ITERATIONS: usize = 3;

impl<T: Real> RowSolver<'_, T> {
    fn can_restart(&self) -> bool {
        let rank = self.design.get_component_count();
        self.design.layout == HessianLayout::Full
            && (1..=MAX_RESTART_RANK).contains(&rank)
            && rank < self.columns.len()
    }

    /// Returns whether `row` may owe a nominal variance to rejecting the few columns that show one
    /// of the components.
    fn may_have_lost_component(&self, tile: &Tile<T>, row: usize) -> bool {
        let rank = self.design.get_component_count();
        // Such entries have no information, so the sums leave them out.
        let has_excess = |observed: f64| {
            ScaleSums { total: observed - rank as f64, ..get_sums(tile, row) }
                .has_excess_outliers(self.model.outlier_fraction)
        };
        let entries = tile.values.iterate_rows().zip(&self.design.columns);
        rank > usize::from(!(self.is_exact && self.has_prefix()))
            && has_excess(self.columns.len() as f64)
            && has_excess(
                entries
                    .filter(|pair| !pair.0[row].is_nan())
                    .map(|pair| pair.1.relevance.as_f64())
                    .sum(),
            )
    }

    /// Solves a tile that holds only `values`. Returns whether each row's solution is better than
    /// the one whose variance was `variance_ratios` times the nominal one.
    fn restart_tile(
        &self,
        tile: &mut Tile<T>,
        variance_ratios: &[f64],
        workspace: &mut Workspace<T>,
    ) -> Result<Vec<bool>> {
        let (design, rank) = (&self.design, self.design.get_component_count());
        self.initialize_tile(tile)?;
        tile.variances.copy_from_slice(&tile.variance_centers);
        tile.set_noise_shape(0..tile.row_count, &self.shape);
        let (mut best_scores, mut best_merits) =
            (tile.scores.clone(), [T::zero(); MAX_TILE_HEIGHT]);
        // With one entry to spare, every trial rejects that entry, and only the prior tells them apart.
        let is_minimal = self.columns.len() == rank + 1;
        // A row that only lost a component needs few trials, but a majority does not settle it.
        let is_unfitted =
            |row: usize| variance_ratios[row] > self.model.row_prior.get_restart_ratio();
        let mut is_searching = vec![true; tile.row_count];
        let (mut rng, mut columns) =
            (fastrand::Rng::with_seed(0), Vec::from_iter(0..self.columns.len()));
        for trial in 1..=PARAMS.restart_count << rank.min(MAX_TRIAL_DOUBLINGS) {
            tile.scores.slice_rows_mut(0..rank).data.fill(T::zero());
            tile.prior_scales.copy_from_slice(&tile.prior_scale_centers);
            refresh_residuals(tile, design, Refresh::Unfitted, workspace)?;
            tile.weights.as_rows_mut().data.fill(T::zero());
            for index in 0..rank {
                columns.swap(index, rng.usize(index..self.columns.len()));
                tile.weights[columns[index]].copy_from_slice(&tile.information[columns[index]]);
            }
            update_scores(tile, design, 0, workspace)?;
            update_residuals(tile, design, None, workspace)?;
            sum_row_statistics(tile, design);
            for (row, is_searching) in is_searching.iter_mut().enumerate().filter(|pair| *pair.1) {
                let sums = tile.get_scale_sums(row);
                let merit = if is_minimal { tile.prior_scales[row].recip() } else { sums.core };
                if merit > best_merits[row] {
                    best_merits[row] = merit;
                    (0..rank).for_each(|component| {
                        best_scores[component][row] = tile.scores[component][row]
                    });
                    // No other solution can agree with a majority of the entries.
                    *is_searching = is_minimal
                        || !is_unfitted(row)
                        || sums.core.as_f64() < 0.5 * (self.columns.len() - rank) as f64;
                }
                *is_searching &= is_unfitted(row) || trial < 2 * PARAMS.restart_count;
            }
            if !is_searching.contains(&true) {
                break;
            }
        }

        tile.scores = best_scores;
        refresh_residuals(tile, design, Refresh::Unfitted, workspace)?;
        for _ in 0..REFINEMENT_ITERATIONS {
            update_weights(tile, &design.columns, 0.0);
            update_scores(tile, design, 0, workspace)?;
            update_residuals(tile, design, None, workspace)?;
        }
        sum_row_statistics(tile, design);
        let is_better = |(row, &ratio): (usize, &f64)| {
            let sums = tile.get_scale_sums(row);
            let [total, core, inliers] = [sums.total, sums.core, sums.inliers].map(T::as_f64);
            // A row that is only noisy has some entries near any fit too, with a sampling error.
            let chance = total * approximate_core_mean(ratio);
            is_minimal
                || (inliers > (PARAMS.min_inlier_fraction * total).max(0.75)
                    && core > (2.0 * chance).min(1.1 * chance + 1.5 * chance.sqrt()))
        };
        Ok(variance_ratios.iter().enumerate().map(is_better).collect())
    }
}

/// A row that may be in a local minimum.
struct Suspect {
    index: usize,
    /// Its variance over the nominal one.
    variance_ratio: f64,
    inlier_count: f64,
}

#[derive(Default)]
pub struct SuspectRows<T> {
    rows: Vec<Suspect>,
    /// Their standardised entries, row after row.
    values: Vec<T>,
}

fn get_sums<T: Real>(tile: &Tile<T>, row: usize) -> ScaleSums<f64> {
    ScaleSums::from_array(tile.get_scale_sums(row).to_array().map(T::as_f64))
}

impl<T: Real> SuspectRows<T> {
    /// Adds the suspects of a solved tile whose first row has the index `start`.
    pub fn collect_rows(&mut self, tile: &Tile<T>, start: usize, solver: &RowSolver<T>) {
        let (variances, centers) = (&*tile.variances, &*tile.variance_centers);
        let max_ratio = solver.model.row_prior.get_restart_ratio();
        for row in 0..tile.row_count {
            let is_unfitted = variances[row].as_f64() > max_ratio * centers[row].as_f64();
            // An exact fit to a minority of the entries, such as a stuck value, may have a better one.
            let has_minority = solver.is_exact && get_sums(tile, row).get_outlier_fraction() > 0.5;
            if is_unfitted || has_minority || solver.may_have_lost_component(tile, row) {
                let inlier_count = if is_unfitted { 0.0 } else { get_sums(tile, row).inliers };
                self.rows.push(Suspect {
                    index: start + row,
                    variance_ratio: if has_minority && !is_unfitted {
                        f64::MAX
                    } else {
                        tile.get_variance_ratio(row)
                    },
                    inlier_count,
                });
                self.values.extend(tile.values.iterate_rows().map(|values| values[row]));
            }
        }
    }

    /// Stores every better solution that it finds. Returns the number of rows that remain unfitted.
    pub fn solve_again(
        mut self,
        solver: &RowSolver<T>,
        results: &mut RowResultsMut,
        tile: &mut Tile<T>,
        workspace: &mut Workspace<T>,
    ) -> Result<usize> {
        let (column_count, prior) = (solver.columns.len(), solver.model.row_prior);
        let (height, mut unfitted_count) = (get_tile_height::<T>(column_count), 0);
        let is_unfitted = |row: &Suspect| row.variance_ratio > prior.get_restart_ratio();
        for (rows, values) in
            self.rows.chunks_mut(height).zip(self.values.chunks(height * column_count))
        {
            tile.values.reshape(column_count, rows.len())?;
            tile.values.as_rows_mut().data.fill(T::nan());
            for (lane, values) in values.chunks(column_count).enumerate() {
                tile.values.iterate_rows_mut().zip(values).for_each(|(to, &from)| to[lane] = from);
            }
            if solver.has_prefix() && (solver.is_exact || !solver.can_restart()) {
                solver.solve_tile(tile, false, workspace)?;
                for (lane, row) in rows.iter_mut().enumerate() {
                    let new = Suspect {
                        variance_ratio: tile.get_variance_ratio(lane),
                        inlier_count: get_sums(tile, lane).inliers,
                        ..*row
                    };
                    if !is_unfitted(&new) && new.inlier_count > row.inlier_count + 0.5 {
                        results.store_rows(row.index, tile, lane..lane + 1, prior.max_ratio);
                        *row = new;
                    }
                }
            }
            if solver.can_restart() {
                let ratios = Vec::from_iter(rows.iter().map(|row| row.variance_ratio));
                for (lane, is_better) in
                    solver.restart_tile(tile, &ratios, workspace)?.into_iter().enumerate()
                {
                    let gain = get_sums(tile, lane).inliers - rows[lane].inlier_count;
                    let is_accepted = if is_unfitted(&rows[lane]) {
                        is_better && gain >= 0.0
                    } else {
                        gain > 1.5
                    };
                    if is_accepted {
                        results.store_rows(rows[lane].index, tile, lane..lane + 1, prior.max_ratio);
                        // With a minority of inliers, it may still show a component that is missing.
                        if get_sums(tile, lane).get_outlier_fraction() <= 0.5 {
                            rows[lane].variance_ratio = 1.0;
                        }
                    }
                }
            }
            unfitted_count += rows.iter().filter(|row| is_unfitted(row)).count();
        }
        Ok(unfitted_count)
    }
}
