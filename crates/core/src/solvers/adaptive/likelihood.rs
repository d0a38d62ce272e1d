//! The distribution of a standardised residual z: Student's t, truncated where outliers begin.

use ndarray::NdFloat;
use pulp::Simd;
use serde::{Deserialize, Serialize};

use super::params::PARAMS;
use crate::simd::{Lanes, Real};

/// The core statistic is `1 / (1 + z² / CORE_WIDTH)`, which measures the density near zero.
const CORE_WIDTH: f64 = 0.25;
/// The mean of the core statistic for a standard normal z.
const GAUSSIAN_CORE_MEAN: f64 = 0.438;
/// For Student's t, `ln(trimmed variance / core variance)` is at most this over the degrees of
/// freedom. So heavy tails are underestimated, which keeps the fit efficient.
const PEAKEDNESS_PER_INVERSE_DOF: f64 = 1.8;
/// z² is clipped here, so that products of two such terms are finite in `f32`.
pub const MAX_SQUARE: f64 = 1e18;
/// The gate of the weights is clipped here, so that its cube is finite in `f32`.
const MAX_WEIGHT_GATE: f64 = 1e8;

/// The lower bound of an observed entry's information in its weight. Without it, a row that has
/// rejected too many entries to determine its scores would never accept them again.
const MIN_WEIGHT_INFORMATION: f64 = 1e-4;

/// The tails of the noise.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct NoiseShape {
    /// The reciprocal of the degrees of freedom. Zero is the normal distribution.
    pub inverse_dof: f64,
}

impl NoiseShape {
    pub(super) fn from_dof(dof: f64) -> Self {
        Self { inverse_dof: dof.recip() }
    }

    /// Returns `1 / (dof + 1)`: Student's weight is `1 / (1 + tail_factor z²)`.
    pub(super) fn get_tail_factor(self) -> f64 {
        self.inverse_dof / (1.0 + self.inverse_dof)
    }

    /// Returns the z² beyond which an entry is excluded from the variances. That is
    /// `outlier_threshold` trimmed deviations, since z is in units of Student's scale.
    pub(super) fn get_variance_gate(self) -> f64 {
        PARAMS.outlier_threshold.powi(2) * (1.0 + 3.0 * self.inverse_dof)
    }

    /// Returns the z² beyond which the weight is zero: Student's t exceeds it about as rarely as a
    /// normal variable exceeds `outlier_threshold`.
    pub(super) fn get_weight_gate(self) -> f64 {
        let exponent = PARAMS.outlier_threshold.powi(2) * self.inverse_dof.max(1e-6);
        (self.get_variance_gate() * exponent.exp_m1() / exponent).min(MAX_WEIGHT_GATE)
    }
}

/// Returns 1 below half the gate, 0 above 1.5 times the gate, and interpolates linearly.
#[inline(always)]
fn apply_gate<T: Real, S: Simd>(square: Lanes<T, S>, inverse_gate: Lanes<T, S>) -> Lanes<T, S> {
    let ramp = (-square).mul_add(inverse_gate, square.splat_constant(1.5));
    ramp.max(square.splat_constant(0.0)).min(square.splat_constant(1.0))
}

/// The weight update: returns an entry's weight in both regressions, from `square` = z².
///
/// With `w = gate / (1 + tail_factor z²)` and `τ = 1 / information - 1`, it is
/// `w / (1 + (1 - w)³ τ)`. The denominator stops an outlier from pulling on a fit that depends
/// mostly on that entry (large τ), and is near 1 for an ordinary entry.
#[inline(always)]
pub fn compute_weight<T: Real, S: Simd>(
    square: Lanes<T, S>,
    information: Lanes<T, S>,
    tail_factor: Lanes<T, S>,
    inverse_gate: Lanes<T, S>,
) -> Lanes<T, S> {
    let one = square.splat_constant(1.0);
    let information = (information * square.splat_constant(1e30))
        .min(information.max(square.splat_constant(MIN_WEIGHT_INFORMATION)));
    let gate = apply_gate(square, inverse_gate);
    let student =
        square.min(square.splat_constant(2.0 * MAX_WEIGHT_GATE)).mul_add(tail_factor, one);
    let (kept, rejected) = (information * student * student, student - gate);
    let penalty = rejected * rejected * rejected * (one - information);
    gate * kept / kept.mul_add(student, penalty).max(square.splat_constant(1e-30))
}

/// Sums over a row or a column, each term weighted by the entry's information.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct ScaleSums<V> {
    /// Σ 1
    pub total: V,
    /// Σ core statistic
    pub core: V,
    /// Σ gate
    pub inliers: V,
    /// Σ gate z²
    pub inlier_squares: V,
    /// Σ gate · Student's weight
    pub weights: V,
    /// Σ gate · Student's weight · z²
    pub weighted_squares: V,
}

impl<V: Copy> ScaleSums<V> {
    #[inline(always)]
    pub fn from_array(sums: [V; 6]) -> Self {
        let [total, core, inliers, inlier_squares, weights, weighted_squares] = sums;
        Self { total, core, inliers, inlier_squares, weights, weighted_squares }
    }

    #[inline(always)]
    pub fn to_array(self) -> [V; 6] {
        let Self { total, core, inliers, inlier_squares, weights, weighted_squares } = self;
        [total, core, inliers, inlier_squares, weights, weighted_squares]
    }
}

impl<T: Real, S: Simd> ScaleSums<Lanes<T, S>> {
    /// Adds an entry. `tied_square` is `square` times the column's untied fraction.
    #[inline(always)]
    pub fn add_entry(
        &mut self,
        [square, tied_square]: [Lanes<T, S>; 2],
        information: Lanes<T, S>,
        tail_factor: Lanes<T, S>,
        inverse_gate: Lanes<T, S>,
    ) {
        let one = square.splat_constant(1.0);
        let student = tied_square.mul_add(tail_factor, one);
        let core = tied_square.mul_add(square.splat_constant(1.0 / CORE_WIDTH), one);
        // One division gives both reciprocals.
        let quotient = information / (student * core);
        let gate = apply_gate(tied_square, inverse_gate);
        let (inlier, weight) = (gate * information, gate * quotient * core);
        self.total = self.total + information;
        self.core = quotient.mul_add(student, self.core);
        self.inliers = self.inliers + inlier;
        self.inlier_squares = inlier.mul_add(square, self.inlier_squares);
        self.weights = self.weights + weight;
        self.weighted_squares = weight.mul_add(square, self.weighted_squares);
    }
}

impl<T: Real> ScaleSums<T> {
    /// Returns the factor that takes the variance to Student's maximum-likelihood scale.
    #[inline(always)]
    pub fn estimate_variance_ratio(&self, tail_factor: T) -> T {
        divide_guarded(self.weighted_squares, self.weights) * (T::one() - tail_factor)
    }

    /// Returns the least factor on the variance that leaves `min_inlier_fraction` of the entries
    /// near zero. It recovers a row or column whose entries have all been rejected.
    #[inline(always)]
    pub fn estimate_min_variance_ratio(&self, min_inlier_fraction: f64) -> T {
        let core_mean = min_inlier_fraction * GAUSSIAN_CORE_MEAN;
        self.get_core_odds() * T::from_f64(core_mean / (1.0 - core_mean))
    }

    #[inline(always)]
    fn get_core_odds(&self) -> T {
        divide_guarded(self.total - self.core, self.core)
    }
}

impl ScaleSums<f64> {
    pub fn add_scaled(&mut self, other: Self, factor: f64) {
        let (sums, other) = (self.to_array(), other.to_array());
        *self = Self::from_array(std::array::from_fn(|index| sums[index] + factor * other[index]));
    }

    pub fn get_outlier_fraction(&self) -> f64 {
        divide_guarded(self.total - self.inliers, self.total).max(0.0)
    }

    /// Returns whether there are far more outliers than `typical_fraction` gives by chance.
    pub fn has_excess_outliers(&self, typical_fraction: f64) -> bool {
        let standard_error = (typical_fraction / self.total.max(1.0)).sqrt();
        self.get_outlier_fraction()
            > typical_fraction + 3.0 * standard_error + PARAMS.min_support_fraction
    }

    pub fn estimate_trimmed_variance(&self) -> f64 {
        divide_guarded(self.inlier_squares, self.inliers)
    }

    /// Estimates `1 / dof` by comparing the inliers' variance with that of their core.
    pub fn estimate_inverse_dof(&self) -> f64 {
        let odds = Self { total: self.inliers, ..*self }.get_core_odds().max(0.0);
        // This inverts the mean of the core statistic of a normal variable to within 0.5%.
        let core_variance =
            CORE_WIDTH * odds * (1.0 + odds * (1.571 + 0.429 / (1.0 + 3.25 * odds)));
        let ratio = divide_guarded(self.estimate_trimmed_variance(), core_variance);
        ratio.max(1.0).ln() / PEAKEDNESS_PER_INVERSE_DOF
    }
}

/// Returns the mean of the core statistic for normal residuals of this `variance`, within 20%.
pub fn approximate_core_mean(variance: f64) -> f64 {
    (1.0 + (variance / (CORE_WIDTH * std::f64::consts::FRAC_PI_2)).sqrt()).recip()
}

/// Returns the quotient, and zero for 0 / 0.
#[inline(always)]
pub fn divide_guarded<T: NdFloat>(dividend: T, divisor: T) -> T {
    dividend / (divisor + T::min_positive_value().sqrt())
}
