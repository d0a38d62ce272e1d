//! Equation 12 with a prior, for which W is an n x n operator. Knyazev's LOBPCG finds its leading
//! vectors. Its search space always contains the previous ones, so J cannot increase.

use ndarray::{Array2, ArrayView2, Axis, concatenate, s};

use super::parallel_gemm::ParallelGemm;
use super::samples::Samples;
use super::whitening::Whitening;
use super::{Dictionary, Eigenproblem, Prior, ritz};
use crate::error::Result;
use crate::linalg::{self, divide_or_zero};
use crate::simd::Real;

/// The maximum number of steps per solve. The next solve continues from the result.
const MAX_STEPS: usize = 200;

pub(super) struct Lobpcg<'a, 'q> {
    whitening: Whitening,
    v: Array2<f64>,
    prior: &'a Prior<'q>,
    gamma: f64,
    rank: usize,
    /// P and the oversampling vectors, as orthonormal columns.
    vectors: Array2<f64>,
}

impl<'a, 'q> Lobpcg<'a, 'q> {
    pub fn new<T: Real>(
        whitening: Whitening,
        prior: &'a Prior<'q>,
        gamma: f64,
        rank: usize,
        samples: &Samples<T>,
        gemm: &mut ParallelGemm,
    ) -> Result<Self> {
        let identity = Array2::eye(whitening.factors.len());
        let v = whitening.spectrum.expand_coordinates(identity.view(), samples.x.view(), gemm)?;
        let n = v.nrows();
        let mut start = linalg::try_zeros(n, n.min(ritz::get_block_size(rank)))?;
        let mut rng = fastrand::Rng::with_seed(0);
        start.map_inplace(|entry| *entry = rng.f64_inclusive() - 0.5);
        let vectors = linalg::compute_qr(start.view())?.0;
        Ok(Self { whitening, v, prior, gamma, rank, vectors })
    }

    fn compute_coordinates(
        &self,
        vectors: ArrayView2<f64>,
        gemm: &mut ParallelGemm,
    ) -> Result<Array2<f64>> {
        gemm.multiply(self.v.t(), vectors)
    }

    /// Returns `S₁^-½ vectors + V extra`, given `Vᵀ vectors`.
    fn apply_whitening(
        &self,
        vectors: ArrayView2<f64>,
        coordinates: ArrayView2<f64>,
        extra: Option<Array2<f64>>,
        gemm: &mut ParallelGemm,
    ) -> Result<Array2<f64>> {
        let Whitening { factors, complement_factor, .. } = &self.whitening;
        let mut coefficients = &coordinates * &(factors - *complement_factor).insert_axis(Axis(1));
        if let Some(extra) = extra {
            coefficients += &extra;
        }
        let mut result = gemm.multiply(self.v.view(), coefficients.view())?;
        result.scaled_add(*complement_factor, &vectors);
        Ok(result)
    }

    /// For P = `vectors`, returns X A, gamma Qᵀ A, and A.
    fn compute_a_products(
        &self,
        vectors: ArrayView2<f64>,
        gemm: &mut ParallelGemm,
    ) -> Result<[Array2<f64>; 3]> {
        let coordinates = self.compute_coordinates(vectors, gemm)?;
        let a = self.apply_whitening(vectors, coordinates.view(), None, gemm)?;
        let prior_term = self.prior.multiply(a.view(), true, gemm)? * self.gamma;
        Ok([self.whitening.reduction.t().dot(&coordinates), prior_term, a])
    }

    /// Returns `Wᵀ · vectors`, which is equation 4.
    fn apply_w_transposed<T: Real>(
        &self,
        vectors: ArrayView2<f64>,
        samples: &Samples<T>,
        gemm: &mut ParallelGemm,
    ) -> Result<Array2<f64>> {
        let [atoms, prior_term, _] = self.compute_a_products(vectors, gemm)?;
        Ok(gemm.multiply(samples.cleaned.view(), atoms.view())? - prior_term)
    }

    /// Returns `W · images`.
    fn apply_w<T: Real>(
        &self,
        images: ArrayView2<f64>,
        samples: &Samples<T>,
        gemm: &mut ParallelGemm,
    ) -> Result<Array2<f64>> {
        let from_data = self.whitening.reduction.dot(&gemm.multiply(samples.cleaned.t(), images)?);
        let from_prior = self.prior.multiply(images, false, gemm)? * -self.gamma;
        let coordinates = self.compute_coordinates(from_prior.view(), gemm)?;
        self.apply_whitening(from_prior.view(), coordinates.view(), Some(from_data), gemm)
    }

    /// Returns an orthonormal basis of the component of `directions` orthogonal to `self.vectors`.
    fn orthonormalize_directions(
        &self,
        mut directions: Array2<f64>,
        gemm: &mut ParallelGemm,
    ) -> Result<Array2<f64>> {
        directions *=
            &directions.pow2().sum_axis(Axis(0)).mapv(|sum| divide_or_zero(1.0, sum.sqrt()));
        // The first round amplifies rounding errors. A direction that the second round halves
        // consists of them, and is dropped.
        for min_square in [1e-12, 0.25] {
            let overlap = gemm.multiply(self.vectors.t(), directions.view())?;
            directions -= &gemm.multiply(self.vectors.view(), overlap.view())?;
            let (squares, eigenvectors) =
                linalg::compute_eigh(gemm.compute_gram(directions.view())?.view())?;
            let count = squares.iter().take_while(|&&square| square > min_square).count();
            let whitening =
                &eigenvectors.slice(s![..count, ..]).t() / &squares.slice(s![..count]).sqrt();
            directions = gemm.multiply(directions.view(), whitening.view())?;
            if count == 0 {
                break;
            }
        }
        Ok(directions)
    }
}

impl<T: Real> Eigenproblem<T> for Lobpcg<'_, '_> {
    fn solve(
        &mut self,
        samples: &Samples<T>,
        tol: f64,
        gemm: &mut ParallelGemm,
    ) -> Result<Dictionary> {
        let (n, block_size) = self.vectors.dim();
        let mut images = self.apply_w_transposed(self.vectors.view(), samples, gemm)?;
        let (mut directions, mut error) = (Array2::zeros((n, 0)), 0.0);
        for step in 1..=MAX_STEPS {
            // The Rayleigh-Ritz step on the span of the current vectors and the directions.
            let (squares, eigenvectors) =
                linalg::compute_eigh(gemm.compute_gram(images.view())?.view())?;
            let (squares, rotation) =
                (squares.slice_move(s![..block_size]), eigenvectors.slice(s![..block_size, ..]));
            let (kept, added) = rotation.t().split_at(Axis(0), block_size);
            let steps = gemm.multiply(directions.view(), added)?;
            self.vectors = gemm.multiply(self.vectors.view(), kept)? + &steps;
            images = gemm.multiply(images.view(), rotation.t())?;

            let residuals = self.apply_w(images.view(), samples, gemm)? - &self.vectors * &squares;
            error = ritz::estimate_error(&residuals, &squares, self.rank);
            if error <= tol || step == MAX_STEPS {
                break;
            }
            directions =
                self.orthonormalize_directions(concatenate![Axis(1), residuals, steps], gemm)?;
            if directions.is_empty() {
                error = 0.0;
                break;
            }
            images = concatenate![
                Axis(1),
                images,
                self.apply_w_transposed(directions.view(), samples, gemm)?
            ];
        }
        let [atoms, prior_term, a] =
            self.compute_a_products(self.vectors.slice(s![.., ..self.rank]), gemm)?;
        Ok(Dictionary {
            atoms,
            prior_term: Some(prior_term),
            squared_norms: a.pow2().sum_axis(Axis(0)),
            error,
        })
    }

    fn compute_a(&self, _: &Samples<T>, gemm: &mut ParallelGemm) -> Result<Array2<f64>> {
        let [_, _, a] = self.compute_a_products(self.vectors.slice(s![.., ..self.rank]), gemm)?;
        Ok(a)
    }
}
