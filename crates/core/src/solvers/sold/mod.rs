//! SOLD (Li et al., 2015): represents each column of X by the others, through a low-rank Z = A B.
//!
//! Equation 1 of the paper's supplement is
//!
//! ```text
//! J = ½ ‖X - X A B - E‖² + lambda ‖E‖₁ + ½ beta ‖A B‖² + gamma tr((A B)ᵀ Q)
//! ```
//!
//! For a fixed E, equation 12 is solved by A = S₁^-½ P, with P the leading left singular vectors
//! of W = S₁^-½ S₂. Then Aᵀ S₁ A = I, and equation 4 is B = Aᵀ S₂. None of these n x n matrices is
//! ever formed. Samples are rows throughout, so the arrays hold Xᵀ, Bᵀ and Eᵀ.

mod lobpcg;
mod parallel_gemm;
mod prior;
mod reduced;
mod ritz;
mod samples;
mod settings;
#[cfg(test)]
mod tests;
mod whitening;

use ndarray::{Array1, Array2};

use self::lobpcg::Lobpcg;
use self::parallel_gemm::ParallelGemm;
pub use self::prior::Prior;
use self::reduced::Reduced;
use self::samples::Samples;
pub use self::settings::SoldSettings;
use self::whitening::{Spectrum, Whitening};
use crate::error::Result;
use crate::matrix::Matrix;
use crate::observer::{IterationStats, Observer};
use crate::simd::Real;

/// The lower bound of `tol`, in rounding errors.
const MIN_TOL_FACTOR: f64 = 20.0;

/// The result of [`solve_sold`], for X of d features by n samples.
#[derive(Debug, Clone)]
pub struct SoldSolution<T> {
    /// n x rank.
    pub a: Array2<T>,
    /// rank x n.
    pub b: Array2<T>,
    /// d x n.
    pub e: Array2<T>,
    /// J after each iteration.
    pub objective: Vec<f64>,
    /// The weight of ‖E‖₁ that was used.
    pub lam: f64,
    /// The weight of ½ ‖A B‖².
    pub beta: f64,
    /// The weight of the prior.
    pub gamma: f64,
    /// False if the iteration limit or the observer ended the solve.
    pub converged: bool,
}

/// The products of A that the updates of B and E need.
struct Dictionary {
    /// X A.
    atoms: Array2<f64>,
    /// gamma Qᵀ A.
    prior_term: Option<Array2<f64>>,
    /// The squared norms of the columns of A.
    squared_norms: Array1<f64>,
    /// An upper bound of the relative error of A.
    error: f64,
}

/// A solver of equation 12.
trait Eigenproblem<T> {
    /// Solves for the current E to about `tol`, starting from the previous solution.
    fn solve(
        &mut self,
        samples: &Samples<T>,
        tol: f64,
        gemm: &mut ParallelGemm,
    ) -> Result<Dictionary>;
    /// Returns the A of the last solution.
    fn compute_a(&self, samples: &Samples<T>, gemm: &mut ParallelGemm) -> Result<Array2<f64>>;
}

/// Minimises equation 1 by alternating between A and B, and E.
///
/// `samples` is Xᵀ, from [`Matrix::from_rows`]. The observer receives the change in E as both
/// `low_rank_change` and `sparse_change`.
pub fn solve_sold<T: Real>(
    samples: &Matrix<T>,
    prior: Option<&Prior>,
    settings: SoldSettings,
    observer: &mut dyn Observer,
) -> Result<SoldSolution<T>> {
    settings.validate(samples.get_shape(), prior)?;
    fastrpca_lapack::use_one_thread();
    let observer = std::cell::RefCell::new(observer);
    let is_interrupted = &mut || observer.borrow_mut().is_interrupted();
    let gemm = &mut ParallelGemm::new(settings.threads, samples.get_shape(), is_interrupted);
    let (mut samples, rank) = (Samples::read(samples, settings.rank)?, settings.rank);
    // X is divided by `scale`, so that no square overflows.
    let scale = samples.scale;

    let spectrum = Spectrum::new(samples.x.view(), gemm)?;
    let beta = settings.compute_beta(&spectrum.squares, scale)?;
    let gamma = settings.compute_gamma(prior, beta, scale);
    let min_lam = settings::compute_min_lam(&spectrum.squares, samples.x.len());
    let whitening = Whitening::new(spectrum, beta);
    let mut eigenproblem: Box<dyn Eigenproblem<T>> = match prior.filter(|_| gamma != 0.0) {
        None => Box::new(Reduced::new(whitening, rank)),
        Some(prior) => Box::new(Lobpcg::new(whitening, prior, gamma, rank, &samples, gemm)?),
    };

    let tol = settings.get_tol().max(MIN_TOL_FACTOR * T::EPSILON);
    let (mut lam, mut change) = (settings.lam.map(|lam| lam / scale), 0.0);
    let (mut objective, mut converged) = (Vec::new(), false);
    while !converged && objective.len() < settings.get_max_iter() {
        // A needs only a tenth of the error that the last change in E indicates.
        let dictionary = eigenproblem.solve(&samples, tol.max(change / 10.0), gemm)?;
        let lam = match lam {
            Some(lam) => lam,
            None => {
                let estimate =
                    settings::compute_default_lam(samples.compute_residuals(&dictionary, gemm)?);
                *lam.insert(estimate.max(min_lam))
            }
        };
        let sums = samples.update_b_and_e(&dictionary, lam, gemm)?;
        let ridge = beta / 2.0 * dictionary.squared_norms.dot(&sums.b_squares);
        objective.push(
            (sums.squared_residual / 2.0 + lam * sums.e_l1_norm + ridge + sums.prior)
                * scale
                * scale,
        );

        change = crate::linalg::divide_or_zero(sums.squared_e_change, sums.squared_cleaned).sqrt();
        converged = change.max(dictionary.error) <= tol;
        let (sparse_change, residual) =
            (sums.squared_e_change.sqrt() * scale, sums.squared_residual.sqrt() * scale);
        let stats =
            IterationStats { low_rank_change: sparse_change, sparse_change, residual, rank };
        if observer.borrow_mut().on_iteration(&stats).is_break() {
            break;
        }
    }
    let a = eigenproblem.compute_a(&samples, gemm)?.mapv(T::from_f64);
    let (b, e) = samples.into_factors();
    Ok(SoldSolution {
        a,
        b: b.reversed_axes(),
        e: e.reversed_axes(),
        objective,
        lam: lam.unwrap_or(0.0) * scale,
        beta: beta * scale * scale,
        gamma: gamma * scale * scale,
        converged,
    })
}
