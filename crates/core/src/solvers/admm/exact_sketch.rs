//! Sketches for a rule that requires exact iterates: each is accepted only if its error is small.
//!
//! The first pass sums a Gram matrix, which is exact. Its leading eigenvectors start the subspace
//! iteration, which then follows Z with one step per iteration while the spectrum has a gap.

use ndarray::{ArrayView1, ArrayView2, Axis, s};

use crate::linalg::divide_or_zero;

/// The number of basis vectors beyond the rank of L.
pub(super) const OVERSAMPLING: usize = 8;
/// With fewer columns, a Gram matrix costs no more than a sketch.
const MIN_COLUMNS: usize = 128;
/// One more step of subspace iteration usually divides the error by this factor.
const MAX_RETRY_ERROR_RATIO: f64 = 300.0;

/// Decides which passes sum a Gram matrix.
pub(super) struct ExactSketchControl {
    /// The maximum relative error of L.
    max_error: f64,
    is_retry: bool,
    /// The number of Gram matrices that follow the next failure, and the number that remain.
    gram_interval: usize,
    remaining_grams: usize,
}

impl ExactSketchControl {
    pub fn new(max_error: f64) -> Self {
        Self { max_error, is_retry: false, gram_interval: 1, remaining_grams: 1 }
    }

    pub fn requires_gram(&self, column_count: usize) -> bool {
        self.remaining_grams > 0 || column_count < MIN_COLUMNS
    }

    /// Records the `error` of the last pass, and returns whether it is acceptable.
    ///
    /// A near miss is retried once. Each other failure doubles the wait for the next sketch.
    pub fn check_error(&mut self, error: f64) -> bool {
        let is_accepted = error <= self.max_error;
        self.remaining_grams = self.remaining_grams.saturating_sub(1);
        self.is_retry =
            !is_accepted && !self.is_retry && error <= MAX_RETRY_ERROR_RATIO * self.max_error;
        if !is_accepted && !self.is_retry {
            self.remaining_grams = self.gram_interval;
            self.gram_interval = self.gram_interval.saturating_mul(2);
        }
        is_accepted
    }
}

/// Returns the relative error of an L that keeps `rank` of the `values` and the `vectors`, which
/// one step of subspace iteration gave from `basis`, and shrinks them by equation 22.
///
/// A step multiplies the error of vector i by (last value / value i)², so the angle by which this
/// step moved it gives the error that remains.
pub(super) fn estimate_sketch_error(
    values: ArrayView1<f64>,
    vectors: ArrayView2<f64>,
    basis: ArrayView2<f64>,
    rank: usize,
) -> f64 {
    if rank == 0 || rank + OVERSAMPLING / 2 > values.len() {
        return f64::INFINITY;
    }
    let vectors = vectors.slice(s![..=rank, ..]);
    let angles = (&vectors - vectors.dot(&basis.t()).dot(&basis)).pow2().sum_axis(Axis(1)).sqrt();
    let gains = values.mapv(|value| {
        let rate = divide_or_zero(values[values.len() - 1], value).powi(2);
        rate / (1.0 - rate).max(f64::EPSILON)
    });
    let vector_error: f64 = (0..rank).map(|i| values[i] * angles[i] * gains[i]).sum();
    // The error of a singular value is quadratic in that of its vector.
    let max_weight = values[rank].powi(2) / values[rank - 1];
    (vector_error + max_weight * (angles[rank].powi(2) * gains[rank]).min(1.0)) / values[0]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn test_check_error_retries_near_miss_once_and_backs_off() {
        let mut control = ExactSketchControl::new(1e-7);
        let decisions = [0.0, 1e-6, 1e-6, 0.0, 1.0, 0.0, 0.0]
            .map(|error| (control.check_error(error), control.requires_gram(MIN_COLUMNS)));
        assert_eq!(decisions.map(|pair| pair.0), [true, false, false, true, false, true, true]);
        assert_eq!(decisions.map(|pair| pair.1), [false, false, true, false, true, true, false]);
    }
}
