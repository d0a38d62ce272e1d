//! The column variances, the shape of the noise, and the prior of the row variances.

use ndarray::{Array1, Zip};
use pulp::Simd;
use serde::{Deserialize, Serialize};

use super::design::Design;
use super::likelihood::{MAX_SQUARE, NoiseShape, ScaleSums, divide_guarded};
use super::model::{Model, NEGLIGIBLE_VARIANCE, RowPrior};
use super::params::PARAMS;
use super::row_regression::standardize_squares;
use super::standardization::MAD_TO_DEVIATION;
use super::tile::{MAX_TILE_HEIGHT, ShapeConstants, Tile};
use crate::simd::{Lanes, Real, get_arch};
use crate::stats::{select_median, select_quantile};

/// The iterations of the mean magnitude of heavy-tailed residuals.
const TAIL_ITERATIONS: usize = 4;
/// Its gate widens by `exp` of this times the excess of `1 / dof` over its bound.
const TAIL_GATE_EXPONENT: f64 = 8.0;

/// The sums of one column, each row weighted by its `row_weights`.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct ColumnStats {
    pub sums: ScaleSums<f64>,
    pub observed: f64,
}

impl ColumnStats {
    pub fn add_stats(&mut self, other: &Self) {
        self.sums.add_scaled(other.sums, 1.0);
        self.observed += other.observed;
    }

    /// Returns the mean of the noise variance over the predictive variance.
    pub fn get_information(&self) -> f64 {
        if self.observed > 0.0 { (self.sums.total / self.observed).max(1e-12) } else { 1.0 }
    }

    /// Returns the factor on the variance that these residuals call for.
    pub fn estimate_variance_ratio(&self, shape: NoiseShape, untied_fraction: f64) -> f64 {
        let ratio = self.sums.estimate_variance_ratio(shape.get_tail_factor() * untied_fraction);
        ratio.max(self.sums.estimate_min_variance_ratio(PARAMS.min_inlier_fraction))
    }

    /// The same without its lower bound, if the entries near zero are a clear majority.
    pub fn estimate_inlier_variance_ratio(&self, shape: NoiseShape, untied_fraction: f64) -> f64 {
        match self.sums.core > 0.7 * self.sums.total {
            true => self.sums.estimate_variance_ratio(shape.get_tail_factor() * untied_fraction),
            false => self.estimate_variance_ratio(shape, untied_fraction),
        }
    }
}

/// Adds the tile to `stats`.
#[pulp::with_simd(add_column_stats = get_arch())]
#[inline(always)]
pub fn sum_statistics_by_column<'a, S: Simd, T: Real>(
    simd: S,
    tile: &'a Tile<T>,
    design: &'a Design<T>,
    shape: ShapeConstants<T>,
    stats: &'a mut [ColumnStats],
) {
    let zero = Lanes::<T, S>::splat(simd, T::zero());
    let (tail_factor, inverse_gate) =
        (Lanes::splat(simd, shape.tail_factor), Lanes::splat(simd, shape.inverse_variance_gate));
    let (row_precisions, row_weights) = (&mut [T::zero(); MAX_TILE_HEIGHT], &*tile.row_weights);
    row_precisions
        .iter_mut()
        .zip(&*tile.variances)
        .for_each(|(output, variance)| *output = variance.recip());
    let entries = tile.squares.iterate_rows().zip(tile.information.iterate_rows());
    for (((squares, information), column), stats) in entries.zip(&design.columns).zip(stats) {
        let (mut sums, mut observed) = (ScaleSums::from_array([zero; 6]), zero);
        for register in 0..squares.len() / Lanes::<T, S>::WIDTH {
            let squares = standardize_squares(
                Lanes::load(simd, squares, register),
                Lanes::load(simd, row_precisions, register) * Lanes::splat(simd, column.precision),
                Lanes::splat(simd, column.untied_fraction),
            );
            let (information, weight) = (
                Lanes::load(simd, information, register),
                Lanes::load(simd, row_weights, register),
            );
            sums.add_entry(squares, information * weight, tail_factor, inverse_gate);
            observed = observed + zero.select_if_less(information, weight, zero);
        }
        let mut totals = [0.0; 6];
        for (total, sum) in totals.iter_mut().zip(sums.to_array()) {
            *total = sum.sum().as_f64();
        }
        stats.add_stats(&ColumnStats {
            sums: ScaleSums::from_array(totals),
            observed: observed.sum().as_f64(),
        });
    }
}

/// Returns the inverse degrees of freedom that the residuals suggest, without a bound.
pub fn estimate_inverse_dof(model: &Model, stats: &[ColumnStats]) -> f64 {
    let mut pooled = ScaleSums::default();
    for (column, stats) in
        stats.iter().enumerate().filter(|pair| model.standardization.is_varying[pair.0])
    {
        // Ties form a peak whatever the tails are, so columns without them count most.
        let fraction = model.standardization.untied_fractions[column];
        let inlier_squares = stats.sums.inlier_squares * model.untied_fractions[column];
        pooled.add_scaled(ScaleSums { inlier_squares, ..stats.sums }, fraction.powi(4));
    }
    pooled.estimate_inverse_dof()
}

/// Moves each column's variance so that its leave-one-out residuals have unit size. Returns whether
/// `min_ratio`, the lower bound of the factor, applied to most columns.
pub fn update_column_variances(
    model: &mut Model,
    stats: &[ColumnStats],
    min_ratio: f64,
    is_annealing: bool,
) -> bool {
    let (standardization, previous) = (&model.standardization, model.variances.clone());
    let ratios =
        Array1::from_iter(stats.iter().zip(&model.untied_fractions).map(|(stats, &fraction)| {
            stats.estimate_variance_ratio(model.noise_shape, fraction).clamp(min_ratio, MAX_SQUARE)
        }));
    let is_checked = |&column: &usize| {
        standardization.is_varying[column]
            && stats[column].get_information() > PARAMS.min_information
    };
    let checked_ratios =
        &mut Vec::from_iter((0..stats.len()).filter(is_checked).map(|column| ratios[column]));
    let median_ratio = select_median(checked_ratios).unwrap_or(min_ratio);
    for ((variance, ratio), stats) in model.variances.iter_mut().zip(ratios).zip(stats) {
        // If the fit passes through a column, its residuals no longer depend on its variance, which
        // would fall without bound (a Heywood case).
        let heywood_bound =
            median_ratio.min(1.0) * PARAMS.min_information / stats.get_information();
        *variance *= ratio.max(heywood_bound);
    }
    let mut varying = standardization.select_varying(model.variances.iter().copied());
    let floor = match is_annealing {
        // Columns that converge first must not take all the weight from the others.
        true => select_median(&mut varying).unwrap_or(0.0),
        false => 0.0,
    };
    let mut get_quantile =
        |quantile: f64| select_quantile(&mut varying, quantile.min(0.85)).unwrap_or(0.0);
    let floor = floor.max(get_quantile(1.0) / PARAMS.max_variance_range);
    // A few precise columns, such as a sum and its terms, cannot tell which of them has an outlier.
    // That takes two per component, so the weight of any is limited by the least precise of those.
    let support_quantile =
        (2 * model.get_component_count()) as f64 / standardization.count_varying().max(1) as f64;
    let support_floor = get_quantile(support_quantile) / PARAMS.max_support_variance_range;
    let signals = model.score_variances.dot(&model.loadings.pow2());
    Zip::from(&mut model.variances).and(&standardization.min_variances).and(&signals).for_each(
        |variance, &min, signal| {
            *variance = variance.max(floor).max(support_floor * signal.min(1.0)).max(min)
        },
    );
    let changes = &mut standardization.select_varying(&model.variances / previous);
    median_ratio <= min_ratio
        && select_median(changes).is_some_and(|change| change < min_ratio.sqrt())
}

/// Counts a column's untied entries as outliers if the rate of outliers in precisely fitted columns
/// explains their number.
pub fn update_untied_fractions(model: &mut Model, stats: &[ColumnStats]) {
    let mut pooled = ScaleSums::default();
    for column in (0..stats.len())
        .filter(|&column| model.variances[column] < NEGLIGIBLE_VARIANCE && model.is_varying(column))
    {
        pooled.add_scaled(stats[column].sums, 1.0);
    }
    let rate = pooled.get_outlier_fraction();
    for (fraction, stats) in model.untied_fractions.iter_mut().zip(stats) {
        if *fraction < 1.5 * rate + 4.0 * (rate / stats.observed).sqrt() {
            *fraction = 1.0;
        }
    }
}

/// Returns the deviation to report for `column`: that of its inliers about their predictions.
///
/// `inverse_dof` is the estimate without its bound. Tails beyond the bound have no variance to speak
/// of, so the deviation then comes from the mean magnitude, within a gate that widens with the tails.
pub fn estimate_deviation<T: Real>(
    model: &Model,
    tiles: &[Tile<T>],
    column: usize,
    stats: &ColumnStats,
    inverse_dof: f64,
) -> f64 {
    let (variance, fraction) = (model.variances[column], model.untied_fractions[column]);
    let mut factor = stats.sums.estimate_trimmed_variance().max(1.0).sqrt();
    if let excess = inverse_dof - PARAMS.min_dof.recip()
        && excess > 0.0
    {
        let gate = PARAMS.outlier_threshold * (TAIL_GATE_EXPONENT * excess.min(1.0)).exp()
            / fraction.sqrt();
        let observed =
            iterate_rows(tiles).filter(|&(tile, row)| tile.information[column][row] > T::zero());
        let magnitudes = Vec::from_iter(observed.map(|(tile, row)| {
            ((tile.squares[column][row] / tile.variances[row]).as_f64() / variance).sqrt()
        }));
        for _ in 0..TAIL_ITERATIONS {
            let inliers = magnitudes.iter().filter(|&&magnitude| magnitude < gate * factor);
            let (sum, count) =
                inliers.fold((0.0, 0.0), |(sum, count), magnitude| (sum + magnitude, count + 1.0));
            factor = factor.max(divide_guarded(sum, count) * std::f64::consts::FRAC_PI_2.sqrt());
        }
    }
    let deviation = factor * (variance / stats.get_information()).sqrt();
    // The untied entries carry the variance. They are no outliers while they are within the column's scale.
    deviation.max((deviation / fraction.sqrt()).min(1.0))
}

/// Returns the median of the columns' fractions of outliers.
pub fn estimate_outlier_fraction(stats: &[ColumnStats]) -> f64 {
    select_median(&mut Vec::from_iter(stats.iter().map(|stats| stats.sums.get_outlier_fraction())))
        .unwrap_or(0.0)
}

/// Returns the columns with far more outliers than is typical, and those that an otherwise exact
/// model does not fit. Such a column may have lost a component together with the rows that show it.
pub fn find_suspect_columns(model: &Model, stats: &[ColumnStats]) -> Vec<usize> {
    let typical = estimate_outlier_fraction(stats);
    let is_mostly_exact = select_median(&mut model.deviations.to_vec()) == Some(0.0);
    let is_suspect = |&column: &usize| {
        stats[column].sums.has_excess_outliers(typical)
            || (is_mostly_exact && model.deviations[column] > 0.0)
    };
    (0..stats.len()).filter(is_suspect).collect()
}

/// Returns the geometric mean of the columns' predictive deviations.
pub fn compute_noise_level(model: &Model, stats: &[ColumnStats]) -> f64 {
    let variances = model
        .variances
        .iter()
        .zip(stats)
        .map(|(variance, stats)| variance / stats.get_information());
    let variances = model.standardization.select_varying(variances);
    (variances.iter().map(|variance| variance.ln()).sum::<f64>()
        / (2 * variances.len().max(1)) as f64)
        .exp()
}

/// Returns the median of `logs`, and their standard deviation from their median deviation.
fn estimate_location_and_spread(logs: &mut [f64]) -> (f64, f64) {
    let median = select_median(logs).unwrap_or(0.0);
    logs.iter_mut().for_each(|log| *log = (*log - median).abs());
    (median, MAD_TO_DEVIATION * select_median(logs).unwrap_or(0.0))
}

fn iterate_rows<T>(tiles: &[Tile<T>]) -> impl Iterator<Item = (&Tile<T>, usize)> {
    tiles.iter().flat_map(|tile| (0..tile.row_count).map(move |row| (tile, row)))
}

impl RowPrior {
    /// Ties the priors to each row's magnitude, to the extent that rows are in different units.
    pub(super) fn estimate_exponent<T: Real>(&mut self, tiles: &[Tile<T>]) {
        let mut logs = Vec::from_iter(
            iterate_rows(tiles).map(|(tile, row)| tile.mean_squares[row].as_f64().ln()),
        );
        let (median, spread) = estimate_location_and_spread(&mut logs);
        self.typical_square = median.exp();
        self.exponent = (1.0 - (2.0 * PARAMS.max_row_spread / spread).powi(2)).max(0.0);
    }

    /// Sets the prior's weight from how much more the rows' estimates differ than by chance.
    /// Only the `untied_fraction` of the entries measures a variance.
    pub(super) fn estimate_count<T: Real>(
        &mut self,
        tiles: &[Tile<T>],
        shape: NoiseShape,
        untied_fraction: f64,
    ) {
        let (mut logs, mut counts) = (Vec::new(), Vec::new());
        for (tile, row) in iterate_rows(tiles) {
            let (count, estimate) =
                (tile.get_scale_sums(row).inliers.as_f64(), tile.variance_estimates[row]);
            if count > 2.0 && estimate > T::zero() {
                logs.push((estimate / tile.variance_centers[row]).as_f64().ln());
                counts.push(count * untied_fraction);
            }
        }
        let sampling_variance =
            2.0 * (1.0 + 3.0 * shape.inverse_dof) / select_median(&mut counts).unwrap_or(1.0);
        let excess = estimate_location_and_spread(&mut logs).1.powi(2) - sampling_variance;
        self.count = (2.0 / excess.max(0.01)).max(PARAMS.min_prior_count);
    }

    /// Sets `max_ratio` to the upper end of the bulk of the row variances.
    pub(super) fn estimate_max_ratio<T: Real>(&mut self, tiles: &[Tile<T>]) {
        let mut logs = Vec::from_iter(
            iterate_rows(tiles).map(|(tile, row)| tile.get_variance_ratio(row).ln()),
        );
        let (median, spread) = estimate_location_and_spread(&mut logs);
        self.max_ratio = (median.max(0.0) + 2.5 * spread + 1.0).exp();
    }
}
