//! The state of a few rows, small enough to stay in the cache. Each row is one SIMD lane.

use std::ops::{Deref, DerefMut, Range};

use pulp::Simd;

use super::likelihood::{NoiseShape, divide_guarded};
use super::model::RowPrior;
use super::regression::NewtonStep;
use crate::error::Result;
use crate::simd::{Lanes, Panel, Real, get_arch};

/// The bytes of one per-entry array of a tile. Seven of them should fit the L2 cache.
const ARRAY_BYTES: usize = 32 << 10;
const MIN_TILE_HEIGHT: usize = 32;
pub const MAX_TILE_HEIGHT: usize = 128;
/// Iterations of the estimate of a row's mean square, which need not be accurate.
const ROW_SCALE_ITERATIONS: usize = 3;

/// Returns the number of rows per tile. It is a multiple of every register width.
pub fn get_tile_height<T>(column_count: usize) -> usize {
    (ARRAY_BYTES / (column_count * size_of::<T>()) / 16 * 16)
        .clamp(MIN_TILE_HEIGHT, MAX_TILE_HEIGHT)
}

/// One value per row, with padding.
#[derive(Default)]
pub struct RowVector<T>(Panel<T>);

impl<T: Real> Deref for RowVector<T> {
    type Target = [T];
    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.0[0]
    }
}

impl<T: Real> DerefMut for RowVector<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0[0]
    }
}

impl<T: Real> RowVector<T> {
    pub fn reset(&mut self, row_count: usize, value: f64) -> Result<()> {
        self.0.reshape(1, row_count)?;
        self.fill(T::from_f64(value));
        Ok(())
    }
}

/// Each panel has one column per row of M. The padding is a row without observed entries.
#[derive(Default)]
pub struct Tile<T> {
    /// The index of the first row in a sample.
    pub first_row: usize,
    pub row_count: usize,
    /// The standardised entries, NaN where missing.
    pub values: Panel<T>,
    /// `values` minus the fit, zero where missing.
    pub residuals: Panel<T>,
    /// The regression weights, between 0 and 1.
    pub weights: Panel<T>,
    /// The noise variance over the leave-one-out predictive variance, zero where missing.
    pub information: Panel<T>,
    /// The squared leave-one-out residuals times `information`: z² times the noise variance.
    pub squares: Panel<T>,
    /// The matrix whose spectrum is being computed.
    pub scaled: Panel<T>,
    /// One row per component, then a row of ones for the offsets.
    pub scores: Panel<T>,
    /// The posterior covariances of the scores over `variances`, in the Hessians' layout.
    pub covariances: Panel<T>,
    /// The robust mean square of `values`.
    pub mean_squares: RowVector<T>,
    pub variances: RowVector<T>,
    /// The estimate of `variances` without the prior.
    pub variance_estimates: RowVector<T>,
    pub variance_centers: RowVector<T>,
    pub prior_scales: RowVector<T>,
    pub prior_scale_centers: RowVector<T>,
    /// The row's weight in the column statistics.
    pub row_weights: RowVector<T>,
    /// The parameters of the row's [`NoiseShape`].
    pub tail_factors: RowVector<T>,
    pub inverse_weight_gates: RowVector<T>,
    pub inverse_variance_gates: RowVector<T>,
    /// The rows of [`ScaleSums`](super::likelihood::ScaleSums) of the last variance update.
    pub scale_sums: Panel<T>,
    /// The squared change of the fit in the last regression, in noise variances.
    pub decrements: RowVector<T>,
    /// 1 while the row is iterated. At 0 its scores and variance are final.
    pub activities: RowVector<T>,
}

/// A thread's temporaries.
#[derive(Default)]
pub struct Workspace<T> {
    /// Per-entry arrays.
    pub entries: Panel<T>,
    pub row_leverages: Panel<T>,
    pub column_leverages: Panel<T>,
    /// The products of two scores over the row variance.
    pub score_products: Panel<T>,
    pub weighted_scores: Panel<T>,
    pub prior_precisions: Panel<T>,
    pub newton: NewtonStep<T>,
    /// Entries of M before they are standardised.
    pub buffer: Panel<f64>,
}

impl<T: Real> Tile<T> {
    /// Resets everything but `values`, to scores of zero. `mean_squares` is measured on the first
    /// `column_count` columns.
    pub fn reset_state(&mut self, component_count: usize, column_count: usize) -> Result<()> {
        let (total_column_count, row_count) =
            (self.values.get_row_count(), self.values.get_column_count());
        self.row_count = row_count;
        self.weights.reset(total_column_count, row_count)?;
        for panel in [&mut self.residuals, &mut self.information, &mut self.squares] {
            panel.reshape(total_column_count, row_count)?;
        }
        self.scores.reset(component_count + 1, row_count)?;
        self.scores[component_count].fill(T::one());
        self.scale_sums.reset(6, row_count)?;
        for vector in [
            &mut self.mean_squares,
            &mut self.variances,
            &mut self.variance_estimates,
            &mut self.variance_centers,
            &mut self.prior_scales,
            &mut self.prior_scale_centers,
            &mut self.row_weights,
            &mut self.tail_factors,
            &mut self.inverse_weight_gates,
            &mut self.inverse_variance_gates,
            &mut self.decrements,
            &mut self.activities,
        ] {
            vector.reset(row_count, 1.0)?;
        }
        dispatch_estimate_mean_squares(self, column_count);
        Ok(())
    }

    /// Centres each row's priors on its mean square, and sets its variance to the total one, given
    /// that a typical column has the noise variance `column_variance`.
    pub fn initialize_priors(&mut self, prior: &RowPrior, column_variance: f64) {
        for row in 0..self.row_count {
            let ratio = self.mean_squares[row].as_f64() / prior.typical_square;
            let center = if prior.exponent > 0.0 { ratio.powf(prior.exponent) } else { 1.0 };
            // A row far larger than the others may be one in other units, so it may have large scores.
            let scale = T::from_f64(center.max(ratio / 4.0));
            self.variance_centers[row] = T::from_f64(center);
            (self.prior_scale_centers[row], self.prior_scales[row]) = (scale, scale);
            self.variances[row] = (scale / T::from_f64(column_variance)).min(get_max_variance());
        }
    }

    #[inline(always)]
    pub fn set_noise_shape(&mut self, rows: Range<usize>, shape: &ShapeConstants<T>) {
        self.tail_factors[rows.clone()].fill(shape.tail_factor);
        self.inverse_weight_gates[rows.clone()].fill(shape.inverse_weight_gate);
        self.inverse_variance_gates[rows].fill(shape.inverse_variance_gate);
    }

    /// Returns the variance of `row` over the centre of its prior.
    pub fn get_variance_ratio(&self, row: usize) -> f64 {
        divide_guarded(self.variances[row], self.variance_centers[row]).as_f64()
    }
}

/// Returns the upper bound of a row's variance, which keeps its products finite.
pub fn get_max_variance<T: Real>() -> T {
    T::from_f64(if size_of::<T>() == 4 { 1e28 } else { 1e200 })
}

/// The constants of a [`NoiseShape`] that the kernels use.
#[derive(Clone, Copy)]
pub struct ShapeConstants<T> {
    pub tail_factor: T,
    pub inverse_weight_gate: T,
    pub inverse_variance_gate: T,
}

impl<T: Real> From<NoiseShape> for ShapeConstants<T> {
    fn from(shape: NoiseShape) -> Self {
        Self {
            tail_factor: T::from_f64(shape.get_tail_factor()),
            inverse_weight_gate: T::from_f64(shape.get_weight_gate().recip()),
            inverse_variance_gate: T::from_f64(shape.get_variance_gate().recip()),
        }
    }
}

/// Solves `mean(x² / (x² + s)) = 1/2` for s over the nonzero entries, which is near their median.
#[pulp::with_simd(dispatch_estimate_mean_squares = get_arch())]
#[inline(always)]
fn estimate_mean_squares<S: Simd, T: Real>(simd: S, tile: &mut Tile<T>, column_count: usize) {
    let zero = Lanes::<T, S>::splat(simd, T::zero());
    let (one, tiny) = (zero.splat_constant(1.0), zero.splat_constant(1e-12));
    for register in 0..tile.values.count_registers::<S>() {
        let mut estimate = one;
        for _ in 0..ROW_SCALE_ITERATIONS {
            let (mut above, mut below) = (tiny, tiny);
            for column in 0..column_count {
                let value = Lanes::load(simd, &tile.values[column], register);
                let square = value * value;
                let inverse = one / (square + estimate);
                above = above + zero.select_if_less(square, square * inverse, zero);
                below = below + zero.select_if_less(square, estimate * inverse, zero);
            }
            estimate = estimate * above / below;
        }
        estimate.store(&mut tile.mean_squares, register);
    }
}
