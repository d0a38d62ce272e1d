//! The state and the vector kernels of [`ExactSolver`](super::exact_rows::ExactSolver).

use pulp::Simd;

use super::likelihood::ScaleSums;
use super::noise::ColumnStats;
use crate::simd::{Lanes, Panel, get_arch};

/// An entry of a higher leverage fits itself, so that its zero residual shows nothing.
const MAX_LEVERAGE: f64 = 0.99;

/// Each panel has one column per row of M.
#[derive(Default)]
pub struct ExactTile {
    /// One row per component, then a row of ones.
    pub scores: Panel<f64>,
    /// The rows are those of [`RowState`].
    pub state: Panel<f64>,
    pub coefficients: Panel<f64>,
    pub values: Panel<f64>,
    /// The fit, and then the kept residuals.
    pub entries: Panel<f64>,
    pub weights: Panel<f64>,
    pub gradient: Panel<f64>,
    pub step: Panel<f64>,
    pub hessians: Panel<f64>,
    pub buffer: Panel<f64>,
}

/// One value per row of M.
pub struct RowState<'a> {
    /// Larger residuals are trimmed.
    pub thresholds: &'a mut [f64],
    pub kept_counts: &'a mut [f64],
    pub kept_squares: &'a mut [f64],
    pub observed_counts: &'a mut [f64],
    pub magnitudes: &'a mut [f64],
    /// 1 for a solved row, and 0 for any other.
    pub solved: &'a mut [f64],
}

impl<'a> RowState<'a> {
    pub const LEN: usize = 6;

    #[inline(always)]
    pub fn split(state: &'a mut Panel<f64>) -> Self {
        let [thresholds, kept_counts, kept_squares, observed_counts, magnitudes, solved] =
            state.split_rows_mut();
        Self { thresholds, kept_counts, kept_squares, observed_counts, magnitudes, solved }
    }
}

impl ExactTile {
    /// Returns each row's magnitude, and 1 or 0 for whether it is solved.
    pub fn get_results(&mut self) -> (&Panel<f64>, &[f64], &[f64]) {
        let RowState { magnitudes, solved, .. } = RowState::split(&mut self.state);
        (&self.scores, magnitudes, solved)
    }
}

/// Returns the sums of `observed` entries, of which `matches` have no residual and the rest are outliers.
pub fn build_sums(observed: f64, matches: f64) -> ScaleSums<f64> {
    ScaleSums {
        total: observed,
        core: matches,
        inliers: matches,
        weights: matches,
        ..ScaleSums::default()
    }
}

/// Replaces the fit in `entries` by the residuals that are below the thresholds, and sums them.
#[pulp::with_simd(trim_residuals = get_arch())]
#[inline(always)]
pub fn compute_trimmed_residuals<S: Simd>(simd: S, tile: &mut ExactTile) {
    let zero = Lanes::<f64, S>::splat(simd, 0.0);
    let (state, infinity) = (RowState::split(&mut tile.state), zero.splat_constant(f64::INFINITY));
    for register in 0..tile.values.count_registers::<S>() {
        let threshold = Lanes::load(simd, state.thresholds, register);
        let (mut count, mut square, mut observed) = (zero, zero, zero);
        let outputs = tile.entries.iterate_rows_mut().zip(tile.weights.iterate_rows_mut());
        for (values, (entries, weights)) in tile.values.iterate_rows().zip(outputs) {
            let residual =
                Lanes::load(simd, values, register) - Lanes::load(simd, entries, register);
            let weight = residual.abs().indicate_less(threshold);
            let kept = residual.abs().select_if_less(threshold, residual, zero);
            kept.store(entries, register);
            weight.store(weights, register);
            (count, square) = (count + weight, square + kept * kept);
            observed = observed + residual.abs().indicate_less(infinity);
        }
        count.store(state.kept_counts, register);
        square.store(state.kept_squares, register);
        observed.store(state.observed_counts, register);
    }
}

/// Unmarks the rows whose kept entries do not check each other. `entries` holds the leverages.
#[pulp::with_simd(reject_high_leverages = get_arch())]
#[inline(always)]
pub fn check_leverages<S: Simd>(simd: S, tile: &mut ExactTile) {
    let zero = Lanes::<f64, S>::splat(simd, 0.0);
    let solved = RowState::split(&mut tile.state).solved;
    for register in 0..tile.values.count_registers::<S>() {
        let mut flag = Lanes::load(simd, solved, register);
        for (leverages, weights) in tile.entries.iterate_rows().zip(tile.weights.iterate_rows()) {
            // For a trimmed entry it is the variance of the prediction, which may be larger.
            let factor =
                Lanes::load(simd, weights, register).max(zero.splat_constant(1.0 - MAX_LEVERAGE));
            let leverage = Lanes::load(simd, leverages, register).abs() * factor;
            flag = leverage.select_if_less(zero.splat_constant(MAX_LEVERAGE), flag, zero);
        }
        flag.store(solved, register);
    }
}

/// Counts the observed entries of the solved rows, and those that match the fit in `entries`.
#[pulp::with_simd(count_matches = get_arch())]
#[inline(always)]
pub fn count_matching_entries<'a, S: Simd>(
    simd: S,
    tile: &'a mut ExactTile,
    tolerances: &'a [f64],
    stats: &'a mut [ColumnStats],
) {
    let zero = Lanes::<f64, S>::splat(simd, 0.0);
    let (state, infinity) = (RowState::split(&mut tile.state), zero.splat_constant(f64::INFINITY));
    let (register_count, mut stats) = (tile.values.count_registers::<S>(), stats.iter_mut());
    for ((values, fits), &tolerance) in
        tile.values.iterate_rows().zip(tile.entries.iterate_rows()).zip(tolerances)
    {
        let (mut observed_sum, mut match_sum) = (zero, zero);
        for register in 0..register_count {
            let load = |values: &[f64]| Lanes::load(simd, values, register);
            let (magnitude, solved) = ((load(values) - load(fits)).abs(), load(state.solved));
            let observed = magnitude.select_if_less(infinity, solved, zero);
            let matches = magnitude.select_if_less(
                load(state.magnitudes) * zero.splat_constant(tolerance),
                solved,
                zero,
            );
            (load(state.observed_counts) + observed).store(state.observed_counts, register);
            (load(state.kept_counts) + matches).store(state.kept_counts, register);
            (observed_sum, match_sum) = (observed_sum + observed, match_sum + matches);
        }
        if let Some(stats) = stats.next() {
            let observed = observed_sum.sum();
            stats.add_stats(&ColumnStats { sums: build_sums(observed, match_sum.sum()), observed });
        }
    }
}
