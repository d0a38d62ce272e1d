//! Centres, whitens and rotates the components, and removes those that the data does not support.
//!
//! None of the first three changes the fit. They re-estimate the priors (parameter expansion), and
//! make the Hessians nearly diagonal.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, s};

use super::model::Model;
use super::regression::HessianLayout;
use super::sample_fit::SampleFit;
use crate::error::Result;
use crate::linalg::{self, Cholesky};
use crate::simd::Real;

pub struct Components {
    /// One row per component, as in `loadings`.
    scores: Array2<f64>,
    loadings: Array2<f64>,
    offsets: Array1<f64>,
    /// The rows' precisions, which sum to 1.
    row_weights: Array1<f64>,
    /// The reciprocals of the rows' prior scales, over the number of rows.
    prior_weights: Array1<f64>,
    /// The columns' predictive precisions.
    column_weights: Array1<f64>,
    /// The posterior covariance of the scores, averaged with `row_weights` and with `prior_weights`.
    score_covariances: [Array2<f64>; 2],
    /// The mean posterior covariance of the loadings.
    loading_covariance: Array2<f64>,
    /// Each component's signal-to-noise ratio, summed over a row, in descending order.
    strengths: Array1<f64>,
    row_precision_sum: f64,
    varying_count: usize,
}

impl Components {
    /// `loading_covariance` is the sum over the columns, in `layout`.
    pub fn collect<T: Real>(
        fit: &SampleFit<T>,
        layout: HessianLayout,
        loading_covariance: Array1<f64>,
    ) -> Result<Self> {
        let (model, rows) = (&fit.model, &fit.rows);
        let (rank, column_count) = model.loadings.dim();
        let variances = rows.collect_rows(|tile, row| tile.variances[row]);
        let is_observed = rows
            .collect_rows(|tile, row| tile.get_scale_sums(row).total)
            .mapv(|total| f64::from(total > 0.0) + 1e-9);
        let precisions = &is_observed / &variances;
        let row_precision_sum = precisions.sum();
        let row_weights = precisions / row_precision_sum;
        let prior_weights = &is_observed
            / rows.collect_rows(|tile, row| tile.prior_scales[row])
            / is_observed.sum();
        let covariances =
            rows.collect_arrays(layout.count_pairs(rank), |tile| tile.covariances.view())?;
        let average = |weights: &Array1<f64>| {
            layout.unpack_matrix(covariances.dot(&(weights * &variances)).view(), rank)
        };
        let weight_sum = rows.collect_rows(|tile, row| tile.row_weights[row]).dot(&is_observed);
        let column_weights = fit
            .stats
            .iter()
            .zip(&model.variances)
            .map(|(stats, variance)| stats.sums.weights / weight_sum / variance);
        Ok(Self {
            scores: rows.collect_arrays(rank, |tile| tile.scores.view())?,
            loadings: model.loadings.clone(),
            offsets: model.offsets.clone(),
            score_covariances: [average(&row_weights), average(&prior_weights)],
            loading_covariance: layout.unpack_matrix(loading_covariance.view(), rank)
                / column_count as f64,
            column_weights: column_weights.collect(),
            strengths: Array1::zeros(0),
            varying_count: model.standardization.count_varying(),
            row_weights,
            prior_weights,
            row_precision_sum,
        })
    }

    /// Multiplies the scores by `forward` and the loadings by `backward`, its inverse transpose.
    fn transform_basis(&mut self, forward: ArrayView2<f64>, backward: ArrayView2<f64>) {
        self.scores = forward.dot(&self.scores);
        self.loadings = backward.dot(&self.loadings);
        for covariance in &mut self.score_covariances {
            *covariance = forward.dot(covariance).dot(&forward.t());
        }
        self.loading_covariance = backward.dot(&self.loading_covariance).dot(&backward.t());
    }

    /// Gives the scores zero mean and unit covariance, and makes the weighted loadings orthogonal.
    pub fn rotate_to_principal_axes(&mut self) -> Result<()> {
        let mean = self.scores.dot(&self.row_weights);
        self.offsets += &mean.dot(&self.loadings);
        self.scores -= &mean.insert_axis(Axis(1));
        let moments =
            (&self.scores * &self.row_weights).dot(&self.scores.t()) + &self.score_covariances[0];
        let cholesky = Cholesky::new(moments.view(), 0.0);
        let weighted = cholesky.factor.dot(&self.loadings) * self.column_weights.sqrt();
        let svd = linalg::compute_svd(linalg::orthonormalize_rows(weighted.view())?.1.view())?;
        self.transform_basis(
            svd.vt.dot(&cholesky.compute_whitening()).view(),
            svd.vt.dot(&cholesky.factor).view(),
        );
        self.strengths = svd.s.pow2();
        Ok(())
    }

    /// Removes each direction that is no stronger than noise, or would not be without one column
    /// or one row. The latter only imitates that column's or row's variance.
    pub fn prune_unsupported(&mut self) -> Result<()> {
        while let rank @ 1.. = self.loadings.nrows() {
            let count_free = |count: usize| count.saturating_sub(rank).max(1) as f64;
            let threshold = (count_free(self.scores.ncols()) * count_free(self.varying_count))
                .sqrt()
                / self.row_precision_sum;
            let strong_count =
                self.strengths.iter().filter(|&&strength| strength > threshold).count();
            let basis = if strong_count < rank {
                Array2::eye(rank).slice_move(s![..strong_count, ..])
            } else if self.varying_count > rank + 1
                && let Some(direction) = self.find_single_support(threshold)
            {
                let projector = Array2::eye(rank)
                    - direction
                        .view()
                        .insert_axis(Axis(1))
                        .dot(&direction.view().insert_axis(Axis(0)));
                linalg::compute_eigh(projector.view())?.1.slice_move(s![..rank - 1, ..])
            } else {
                break;
            };
            self.transform_basis(basis.view(), basis.view());
            self.rotate_to_principal_axes()?;
        }
        Ok(())
    }

    /// Returns a unit direction whose strength falls below `threshold` without one column or row.
    ///
    /// `diag(strengths) - g gᵀ` has an eigenvalue below the threshold if and only if
    /// `Σ g² / (strengths - threshold) > 1`.
    fn find_single_support(&self, threshold: f64) -> Option<Array1<f64>> {
        let inverse_margins = (&self.strengths - threshold).recip();
        let search = |vectors: &Array2<f64>, weights: &Array1<f64>, factors: ArrayView1<f64>| {
            let criteria = factors.dot(&vectors.pow2()) * weights;
            let (index, &max) = criteria.iter().enumerate().max_by(|a, b| a.1.total_cmp(b.1))?;
            let direction = &vectors.column(index) * &factors;
            (max > 1.0).then(|| &direction / direction.dot(&direction).sqrt())
        };
        search(&self.loadings, &self.column_weights, inverse_margins.view()).or_else(|| {
            search(&self.scores, &self.row_weights, (&inverse_margins * &self.strengths).view())
        })
    }

    /// Stores the loadings and both priors in `model`, and returns the scores.
    pub fn store_in(self, model: &mut Model, is_rank_forced: bool) -> Array2<f64> {
        let column_count = self.loadings.ncols() as f64;
        model.score_variances =
            self.scores.pow2().dot(&self.prior_weights) + self.score_covariances[1].diag();
        model.loading_variances =
            self.loadings.pow2().sum_axis(Axis(1)) / column_count + self.loading_covariance.diag();
        // Otherwise the prior would shrink a component that is only noise to nothing.
        let floor = if is_rank_forced { model.variances.mean().unwrap_or(0.0) } else { 1e-100 };
        model.loading_variances.mapv_inplace(|variance| variance.max(floor));
        model.score_variances.mapv_inplace(|variance| variance.max(1e-30));
        (model.loadings, model.offsets) = (self.loadings, self.offsets);
        self.scores
    }
}
