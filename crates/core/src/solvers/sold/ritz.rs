//! The block size and the error bound of both iterative eigensolvers.

use ndarray::{Array1, Array2, Axis};

/// Extra vectors widen the spectral gap that sets the rate of convergence.
const MIN_OVERSAMPLING: usize = 4;
/// A residual below this fraction of the first eigenvalue is rounding error.
const ROUNDING_TOLERANCE: f64 = 100.0 * f64::EPSILON;

/// Returns the number of vectors to iterate on for `rank` eigenvectors.
pub(super) fn get_block_size(rank: usize) -> usize {
    rank + MIN_OVERSAMPLING.max(rank / 5)
}

/// Returns the Davis-Kahan bound on the angular error of the leading `rank` vectors.
pub(super) fn estimate_error(residuals: &Array2<f64>, values: &Array1<f64>, rank: usize) -> f64 {
    let norms = residuals.pow2().sum_axis(Axis(0)).sqrt();
    let next = values.get(rank).copied().unwrap_or(0.0);
    let compute_angle = |j: usize| match norms[j] > ROUNDING_TOLERANCE * values[0] {
        true => norms[j] / (values[j] - next).max(norms[j]),
        false => 0.0,
    };
    (0..rank).map(compute_angle).fold(0.0, f64::max)
}
