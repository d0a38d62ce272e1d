//! Whether the offsets add to the rank, and the factors of L if they do not.

use ndarray::{Array1, Array2, ArrayView2, s};

use super::model::Model;
use super::params::PARAMS;
use super::rank_selection::compute_sampling_margin;
use super::sample_fit::SampleFit;
use super::standardization::ZERO_TOLERANCE_DEVIATIONS;
use crate::error::Result;
use crate::linalg::{self, Cholesky, Svd};
use crate::simd::Real;

/// The Gram matrix of a sample's scores and ones, with each row divided by its noise deviation.
pub struct ScoreMoments {
    gram: Array2<f64>,
    row_count: usize,
}

/// L is `(combination · [scores; ones])ᵀ · right`.
pub struct Projection {
    /// `None` stands for the identity.
    pub combination: Option<Array2<f64>>,
    pub right: Array2<f64>,
}

impl ScoreMoments {
    pub fn collect<T: Real>(fit: &SampleFit<T>) -> Result<Self> {
        let scores = fit
            .rows
            .collect_arrays(fit.model.get_component_count() + 1, |tile| tile.scores.view())?;
        let precisions = fit.rows.collect_rows(|tile, row| tile.variances[row].recip());
        Ok(Self::new(scores.view(), &precisions))
    }

    pub fn new(scores: ArrayView2<f64>, precisions: &Array1<f64>) -> Self {
        Self { gram: (&scores * precisions).dot(&scores.t()), row_count: scores.ncols() }
    }

    /// Returns the Cholesky factor of the Gram matrix, and the SVD of L in noise deviations.
    fn factorize(&self, model: &Model) -> Result<(Cholesky, Svd)> {
        let cholesky = Cholesky::new(self.gram.view(), 1e-14);
        let deviations = &model.standardization.scales * model.variances.sqrt();
        let svd = linalg::compute_svd(
            cholesky.factor.dot(&(model.compute_right_factor() / deviations)).view(),
        )?;
        Ok((cholesky, svd))
    }

    /// Returns the rank of L. The offsets count if their part outside the span of the loadings is
    /// above the noise edge, and above the band of minor components that were left out.
    pub fn select_rank(&self, model: &Model, minor_ratio: f64) -> Result<usize> {
        let (rank, values) = (model.get_component_count(), self.factorize(model)?.1.s);
        let edge = (self.row_count as f64).sqrt() + (model.get_column_count() as f64).sqrt();
        // Exact loadings have errors up to the tolerance, which are not independent as noise is.
        let dof =
            (self.row_count as f64 - (rank + 1) as f64) * (model.get_column_count() - rank) as f64;
        let edge = edge
            * if model.is_exact() {
                ZERO_TOLERANCE_DEVIATIONS
            } else {
                compute_sampling_margin(dof).sqrt()
            };
        let threshold =
            edge * (minor_ratio / PARAMS.band_ratio).max(1.0).sqrt() + 1e-15 * values[0];
        Ok(rank + usize::from(values.get(rank).is_some_and(|&value| value > threshold)))
    }

    /// Returns the numerical rank of L, for a model whose components may be zero.
    pub fn count_nonzero_values(&self, model: &Model) -> Result<usize> {
        let values = self.factorize(model)?.1.s;
        Ok(values.iter().filter(|&&value| value > ZERO_TOLERANCE_DEVIATIONS).count())
    }

    /// Returns the best approximation of L of this `rank`, in noise deviations.
    pub fn project_to_rank(&self, model: &Model, rank: usize) -> Result<Projection> {
        let right = model.compute_right_factor();
        if rank >= right.nrows() {
            return Ok(Projection { combination: None, right });
        }
        let (cholesky, svd) = self.factorize(model)?;
        let basis = svd.u.slice(s![.., ..rank]).reversed_axes();
        Ok(Projection {
            combination: Some(basis.dot(&cholesky.compute_whitening())),
            right: basis.dot(&cholesky.factor).dot(&right),
        })
    }
}
