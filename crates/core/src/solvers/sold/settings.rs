//! SOLD's options, and the scale-invariant defaults of its three weights.

use ndarray::Array1;

use super::Prior;
use crate::error::{Result, require};
use crate::linalg::divide_or_zero;
use crate::settings::Settings;
use crate::simd::Real;
use crate::stats::select_median;

/// The default beta divided by the square of singular value number `rank`. Z then retains a quarter
/// of that component.
const DEFAULT_BETA_FACTOR: f64 = 3.0;
/// The lower bound of that square relative to the first, for a `rank` above that of X.
const MIN_SQUARE_RATIO: f64 = 1e-8;
/// The default lambda in median residuals: the 1.35 standard deviations of Huber's loss.
const DEFAULT_LAM_FACTOR: f64 = 2.0;
/// The default norm of the prior's term of Z, relative to that of a projection of the same rank.
const DEFAULT_PRIOR_RATIO: f64 = 0.5;

/// The options of [`solve_sold`](super::solve_sold). `None` lets the solver choose.
#[derive(Debug, Clone, Copy, Default)]
pub struct SoldSettings {
    /// The rank of Z.
    pub rank: usize,
    /// The weight of ‖E‖₁: twice the median residual of the first iteration.
    pub lam: Option<f64>,
    /// The weight of ½ ‖A B‖²: three times the square of singular value number `rank` of X.
    pub beta: Option<f64>,
    /// The weight of the prior: `beta sqrt(rank) / (2 ‖Q‖)`.
    pub gamma: Option<f64>,
    /// The change in E, relative to X - E, at which the solve stops: 1e-8.
    pub tol: Option<f64>,
    /// The maximum number of iterations: 2,000.
    pub max_iter: Option<usize>,
    /// The maximum number of threads: [`get_available_threads`](crate::get_available_threads).
    pub threads: Option<usize>,
}

impl SoldSettings {
    /// Checks the options and the prior against `n` samples of `d` features.
    pub fn validate(&self, (n, d): (usize, usize), prior: Option<&Prior>) -> Result<()> {
        let &Self { rank, tol, max_iter, threads, .. } = self;
        let max_rank = if prior.is_some() { n } else { n.min(d) };
        require!(
            (1..=max_rank).contains(&rank),
            "rank must be between 1 and {max_rank} for X of shape ({d}, {n}), got {rank}"
        );
        if let Some(beta) = self.beta {
            require!(
                beta > 0.0 && beta.is_finite(),
                "beta must be positive and finite, got {beta}"
            );
        }
        for (name, weight) in [("lam", self.lam), ("gamma", self.gamma)] {
            let weight = weight.unwrap_or(0.0);
            let is_valid = weight >= 0.0 && weight.is_finite();
            require!(is_valid, "{name} must be finite and not negative, got {weight}");
        }
        let gamma = self.gamma.unwrap_or(0.0);
        require!(
            prior.is_some() || gamma == 0.0,
            "gamma={gamma} is the weight of a prior, but none is given"
        );
        prior.map_or(Ok(()), |prior| prior.validate(n))?;
        Settings { tol, max_iter, threads, ..Settings::default() }.validate((d, n))
    }

    pub(super) fn get_tol(&self) -> f64 {
        self.tol.unwrap_or(1e-8)
    }

    pub(super) fn get_max_iter(&self) -> usize {
        self.max_iter.unwrap_or(2000)
    }

    /// Returns beta for X / `scale`, whose squared singular values are `squares`.
    pub(super) fn compute_beta(&self, squares: &Array1<f64>, scale: f64) -> Result<f64> {
        let Some(beta) = self.beta else {
            let first = squares.first().copied().unwrap_or(1.0);
            let last = squares.get(self.rank - 1).copied().unwrap_or(0.0);
            return Ok(DEFAULT_BETA_FACTOR * last.max(MIN_SQUARE_RATIO * first));
        };
        let scaled = beta / scale / scale;
        require!(
            scaled.is_normal(),
            "beta={beta:e} overflows or underflows float64 when divided by the square of max(abs(X)), \
             which is about {scale:.1e}"
        );
        Ok(scaled)
    }

    /// Returns gamma for X / `scale`, given its `beta`.
    pub(super) fn compute_gamma(&self, prior: Option<&Prior>, beta: f64, scale: f64) -> f64 {
        let default = || {
            divide_or_zero(
                DEFAULT_PRIOR_RATIO * beta * (self.rank as f64).sqrt(),
                prior.map_or(0.0, Prior::compute_norm),
            )
        };
        self.gamma.map_or_else(default, |gamma| gamma / scale / scale)
    }
}

/// Returns the lower bound of the default lambda. On exact data the residual is the bias of the
/// ridge, and a lambda below it would keep E from converging.
pub(super) fn compute_min_lam(squares: &Array1<f64>, entry_count: usize) -> f64 {
    (MIN_SQUARE_RATIO * squares.sum() / entry_count as f64).sqrt()
}

/// Returns the default lambda from the `magnitudes` of the first residuals. It ignores the zeros
/// that unused features give.
pub(super) fn compute_default_lam<T: Real>(mut magnitudes: Vec<T>) -> f64 {
    magnitudes.retain(|magnitude| !magnitude.is_zero());
    DEFAULT_LAM_FACTOR * select_median(&mut magnitudes).map_or(0.0, T::as_f64)
}
