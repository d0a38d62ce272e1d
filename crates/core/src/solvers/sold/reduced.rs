//! Equation 12 without a prior. W is V K (X - E), so an eigenproblem of the smaller dimension solves it.
//!
//! E changes little between iterations. If a spectral gap follows the last eigenvalue, a few steps of
//! subspace iteration from the previous vectors replace the full decomposition. They cannot
//! increase J.

use ndarray::{Array2, ArrayView2, Axis, s};

use super::parallel_gemm::ParallelGemm;
use super::samples::Samples;
use super::whitening::Whitening;
use super::{Dictionary, Eigenproblem, ritz};
use crate::error::Result;
use crate::linalg;
use crate::simd::Real;

/// Fewer steps than this seldom reach the tolerance.
const MIN_STEPS: usize = 3;
/// A step on the samples costs this many times their Gram matrix, times width / order.
const STEP_COST_FACTOR: usize = 4;

pub(super) struct Reduced {
    whitening: Whitening,
    rank: usize,
    /// Vᵀ P and the oversampling vectors, as orthonormal columns. There are none at first.
    vectors: Array2<f64>,
}

impl Reduced {
    pub fn new(whitening: Whitening, rank: usize) -> Self {
        Self { vectors: Array2::zeros((whitening.factors.len(), 0)), whitening, rank }
    }

    /// Returns Vᵀ A. Columns beyond the rank of X are zero.
    fn compute_coordinates(&self) -> Array2<f64> {
        let (factors, count) = (&self.whitening.factors, self.rank.min(self.vectors.ncols()));
        let mut coordinates = Array2::zeros((factors.len(), self.rank));
        let leading = &self.vectors.slice(s![.., ..count]) * &factors.view().insert_axis(Axis(1));
        coordinates.slice_mut(s![.., ..count]).assign(&leading);
        coordinates
    }

    /// Returns Vᵀ W Wᵀ V, by the cheaper order of the products.
    fn compute_matrix<T: Real>(
        &self,
        samples: &Samples<T>,
        gemm: &mut ParallelGemm,
    ) -> Result<Array2<f64>> {
        let (cleaned, reduction) = (samples.cleaned.view(), &self.whitening.reduction);
        if cleaned.nrows() < cleaned.ncols() {
            let reduced = gemm.multiply(cleaned, reduction.t())?;
            return gemm.compute_gram(reduced.view());
        }
        let gram = gemm.compute_gram(cleaned)?;
        let half = gemm.multiply(reduction.view(), gram.view())?;
        gemm.multiply(half.view(), reduction.t())
    }

    /// Returns `Vᵀ W Wᵀ V · vectors`, without forming the matrix.
    fn apply_matrix<T: Real>(
        &self,
        vectors: ArrayView2<f64>,
        samples: &Samples<T>,
        gemm: &mut ParallelGemm,
    ) -> Result<Array2<f64>> {
        let (cleaned, reduction) = (samples.cleaned.view(), &self.whitening.reduction);
        let atoms = gemm.multiply(reduction.t(), vectors)?;
        let coefficients = gemm.multiply(cleaned, atoms.view())?;
        let back_projection = gemm.multiply(cleaned.t(), coefficients.view())?;
        gemm.multiply(reduction.view(), back_projection.view())
    }

    /// Returns the vectors and their error after subspace iteration, or `None` if the rate of
    /// convergence predicts that `max_steps` will not reach `tol`.
    fn refine_vectors(
        &self,
        max_steps: usize,
        tol: f64,
        mut apply: impl FnMut(ArrayView2<f64>) -> Result<Array2<f64>>,
    ) -> Result<Option<(Array2<f64>, f64)>> {
        if max_steps < MIN_STEPS {
            return Ok(None);
        }
        let mut vectors = self.vectors.clone();
        for remaining_steps in (0..=max_steps as i32).rev() {
            let images = apply(vectors.view())?;
            let (values, eigenvectors) = linalg::compute_eigh(vectors.t().dot(&images).view())?;
            let (ritz_vectors, images) =
                (vectors.dot(&eigenvectors.t()), images.dot(&eigenvectors.t()));
            let error =
                ritz::estimate_error(&(&images - &ritz_vectors * &values), &values, self.rank);
            if error <= tol {
                return Ok(Some((ritz_vectors, error)));
            }
            let rate = linalg::divide_or_zero(values[values.len() - 1], values[self.rank - 1]);
            if error * rate.powi(remaining_steps) > tol {
                break;
            }
            vectors = linalg::orthonormalize_rows(images.t())?.0.reversed_axes();
        }
        Ok(None)
    }

    /// Returns the leading vectors and their error. Each refinement is limited to about the cost
    /// of the full decomposition.
    fn compute_leading_vectors<T: Real>(
        &self,
        samples: &Samples<T>,
        tol: f64,
        gemm: &mut ParallelGemm,
    ) -> Result<(Array2<f64>, f64)> {
        let (order, block_size) = self.vectors.dim();
        let steps = order.checked_div(block_size).unwrap_or(0);
        let apply_implicitly = |vectors: ArrayView2<f64>| self.apply_matrix(vectors, samples, gemm);
        if let Some(result) =
            self.refine_vectors(steps / STEP_COST_FACTOR, tol, apply_implicitly)?
        {
            return Ok(result);
        }
        let matrix = self.compute_matrix(samples, gemm)?;
        if let Some(result) =
            self.refine_vectors(steps, tol, |vectors| gemm.multiply(matrix.view(), vectors))?
        {
            return Ok(result);
        }
        let (_, rows) = linalg::compute_eigh(matrix.view())?;
        Ok((rows.slice(s![..order.min(ritz::get_block_size(self.rank)), ..]).t().to_owned(), 0.0))
    }
}

impl<T: Real> Eigenproblem<T> for Reduced {
    fn solve(
        &mut self,
        samples: &Samples<T>,
        tol: f64,
        gemm: &mut ParallelGemm,
    ) -> Result<Dictionary> {
        let mut error = 0.0;
        // X = 0 leaves nothing to decompose.
        if self.vectors.nrows() > 0 {
            (self.vectors, error) = self.compute_leading_vectors(samples, tol, gemm)?;
        }
        let coordinates = self.compute_coordinates();
        Ok(Dictionary {
            atoms: gemm.multiply(self.whitening.spectrum.loadings.view(), coordinates.view())?,
            prior_term: None,
            squared_norms: coordinates.pow2().sum_axis(Axis(0)),
            error,
        })
    }

    fn compute_a(&self, samples: &Samples<T>, gemm: &mut ParallelGemm) -> Result<Array2<f64>> {
        self.whitening.spectrum.expand_coordinates(
            self.compute_coordinates().view(),
            samples.x.view(),
            gemm,
        )
    }
}
