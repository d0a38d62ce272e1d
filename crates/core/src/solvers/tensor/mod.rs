//! Robust PCA of a tensor: X = D + E, with the least weighted sum of ‖E‖₁ and of the nuclear norms
//! of D's unfoldings. The iteration is the augmented Lagrangian method of tensorly's `robust_pca`.
//!
//! Each mode i has a copy Jᵢ of D, and a multiplier Uᵢ of Jᵢ = D that is divided by the penalty mu.

mod unfolding;
mod update;

use self::unfolding::Unfolding;
use self::update::{State, UpdateParams};
use crate::error::{Result, require};
use crate::parallel::WorkerPool;

/// A thread must have this many entries to pay for waking it.
const MIN_ENTRIES_PER_THREAD: usize = 1 << 15;
/// The error of a thresholding step stays below this fraction of `tol`.
const ERROR_TO_TOL_RATIO: f64 = 0.1;

/// A borrowed tensor in row-major order.
#[derive(Debug, Clone, Copy)]
pub struct Tensor<'a> {
    /// The size of each mode.
    pub shape: &'a [usize],
    /// Finite entries. A complex entry is its real part followed by its imaginary part.
    pub values: &'a [f64],
    /// Whether the entries are complex.
    pub is_complex: bool,
    /// The weight of each entry in ‖E‖₁: zero if it is missing. `None` stands for ones.
    pub weights: Option<&'a [f64]>,
}

/// The options of [`solve_tensor`].
#[derive(Debug, Clone, Copy)]
pub struct TensorSettings {
    /// The weight of ‖E‖₁.
    pub sparse_weight: f64,
    /// The weight of each nuclear norm.
    pub low_rank_weight: f64,
    /// The first mu.
    pub initial_penalty: f64,
    /// The upper bound of mu.
    pub max_penalty: f64,
    /// The factor by which mu grows in each iteration.
    pub penalty_growth: f64,
    /// The iteration stops when ‖X - D - E‖ and every ‖Jᵢ - D‖ are at most this.
    pub tol: f64,
    /// The maximum number of iterations.
    pub max_iter: usize,
    /// The maximum number of threads.
    pub threads: Option<usize>,
}

/// The result of [`solve_tensor`], in the layout of [`Tensor::values`].
#[derive(Debug, Clone)]
pub struct TensorSolution {
    /// D.
    pub low_rank: Vec<f64>,
    /// E.
    pub sparse: Vec<f64>,
    /// ‖X - D - E‖ after each iteration.
    pub residual_norms: Vec<f64>,
    /// Whether the iteration stopped within `tol`.
    pub converged: bool,
}

impl Tensor<'_> {
    /// Returns the number of values per entry.
    fn get_part_count(&self) -> usize {
        1 + usize::from(self.is_complex)
    }

    fn validate(&self) -> Result<()> {
        let Self { shape, values, weights, .. } = *self;
        let entry_count = shape.iter().fold(1, |count: usize, &size| count.saturating_mul(size));
        require!(!shape.is_empty() && entry_count > 0, "X is empty: its shape is {shape:?}");
        require!(
            values.len() == entry_count.saturating_mul(self.get_part_count())
                && weights.is_none_or(|weights| weights.len() == entry_count),
            "the lengths of values and weights do not match the shape {shape:?}"
        );
        Ok(())
    }
}

/// Splits `tensor` into a part whose unfoldings have low rank and a sparse part.
pub fn solve_tensor(
    tensor: Tensor,
    settings: TensorSettings,
    is_interrupted: &mut dyn FnMut() -> bool,
) -> Result<TensorSolution> {
    tensor.validate()?;
    fastrpca_lapack::use_one_thread();
    // The two unfoldings of a matrix are transposes, so they have the same Jᵢ and Uᵢ.
    let mode_count = tensor.shape.len();
    let distinct_count = if mode_count == 2 { 1 } else { mode_count };
    let unfoldings = Vec::from_iter((0..distinct_count).map(|mode| Unfolding::new(&tensor, mode)));
    let mut state = State::new(tensor.values.len(), distinct_count)?;
    let mut pool = WorkerPool::new(settings.threads, tensor.values.len() / MIN_ENTRIES_PER_THREAD);

    let (mut penalty, mut residual_norms, mut converged) =
        (settings.initial_penalty, vec![], false);
    while !converged && residual_norms.len() < settings.max_iter {
        for (unfolding, mode) in unfoldings.iter().zip(&mut state.modes) {
            let (threshold, max_error) =
                (settings.low_rank_weight / penalty, ERROR_TO_TOL_RATIO * settings.tol);
            let shrinkage = unfolding.compute_shrinkage(
                &mode.target,
                threshold,
                max_error,
                &mut pool,
                is_interrupted,
            )?;
            unfolding.apply_shrinkage(
                &shrinkage,
                &mode.target,
                &mut mode.low_rank,
                &mut pool,
                is_interrupted,
            )?;
        }
        let next_penalty = settings.max_penalty.min(penalty * settings.penalty_growth);
        let params = UpdateParams {
            threshold: settings.sparse_weight / penalty,
            penalty_ratio: penalty / next_penalty,
        };
        let squares = state.update_entries(&tensor, params, &mut pool, is_interrupted)?;
        penalty = next_penalty;
        residual_norms.push(squares[0].sqrt());
        converged =
            residual_norms.len() > 2 && squares.iter().all(|square| square.sqrt() <= settings.tol);
    }
    Ok(TensorSolution { low_rank: state.low_rank, sparse: state.sparse, residual_norms, converged })
}

#[cfg(test)]
mod tests {
    use ndarray::{Array1, Array3};

    use super::*;
    use crate::solvers::test_utils::assert_close;

    #[test]
    fn test_solve_tensor_recovers_planted_tensor_with_any_thread_count() {
        let expected = Array3::from_shape_fn((50, 45, 30), |(i, j, k)| {
            (i as f64).cos() * (0.7 * j as f64).cos() * (2.0 * k as f64).cos()
        });
        let (expected, mut rng) = (Array1::from_iter(expected), fastrand::Rng::with_seed(0));
        let values = expected.mapv(|value| if rng.usize(..30) == 0 { 5.0 } else { value }).to_vec();
        let tensor =
            Tensor { shape: &[50, 45, 30], values: &values, is_complex: false, weights: None };
        let [serial, parallel] = [1, 2].map(|count| {
            let settings = TensorSettings {
                sparse_weight: 0.08,
                low_rank_weight: 1.0,
                initial_penalty: 1e-2,
                max_penalty: 1e10,
                penalty_growth: 1.2,
                tol: 1e-6,
                max_iter: 200,
                threads: Some(count),
            };
            solve_tensor(tensor, settings, &mut || false).unwrap()
        });
        assert!(serial.converged && serial.low_rank == parallel.low_rank);
        assert_close(&Array1::from(serial.low_rank), &expected, 1e-5);
    }
}
