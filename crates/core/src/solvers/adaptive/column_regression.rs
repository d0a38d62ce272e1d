//! The regression of each column on the scores. Its normal equations are sums over tiles.

use ndarray::{Array2, ArrayView2, Axis, s};
use serde::{Deserialize, Serialize};

use super::model::Model;
use super::regression::{HessianLayout, NewtonStep, add_product};
use super::row_regression::multiply_entries;
use super::tile::{Tile, Workspace};
use crate::error::Result;
use crate::linalg::try_zeros;
use crate::simd::{Panel, Real, gemm, gemm_add_transposed, run_vectorized};

/// The prior variance of a standardised offset, which is flat for any practical purpose.
pub const OFFSET_VARIANCE: f64 = 1e12;

/// The normal equations of every column, with one column per column of M.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NormalEquations<T> {
    pub layout: HessianLayout,
    /// Σ weight · residual · scores / row variance
    gradients: Array2<T>,
    /// Σ weight · scores scoresᵀ / row variance
    hessians: Array2<T>,
    /// Σ weight · score covariance / row variance
    covariances: Array2<T>,
}

/// Sets `weighted_scores` and `score_products`.
pub fn compute_score_products<T: Real>(
    tile: &Tile<T>,
    layout: HessianLayout,
    workspace: &mut Workspace<T>,
) -> Result<()> {
    let size = tile.scores.get_row_count();
    compute_weighted_scores(tile, workspace)?;
    let Workspace { weighted_scores, score_products, .. } = workspace;
    score_products.reset(layout.count_pairs(size), tile.row_count)?;
    run_vectorized(
        #[inline(always)]
        || {
            for (index, (a, b)) in layout.iterate_pairs(size).enumerate() {
                add_product(
                    &mut score_products[index],
                    T::one(),
                    &weighted_scores[a],
                    &tile.scores[b],
                );
            }
        },
    );
    Ok(())
}

fn compute_weighted_scores<T: Real>(tile: &Tile<T>, workspace: &mut Workspace<T>) -> Result<()> {
    let (output, rank) = (&mut workspace.weighted_scores, tile.scores.get_row_count() - 1);
    output.reset(rank + 1, tile.row_count)?;
    run_vectorized(
        #[inline(always)]
        || {
            let mut rows = output.iterate_rows_mut();
            let precisions = rows.next_back().expect("there is a row for the offsets");
            precisions
                .iter_mut()
                .zip(&*tile.variances)
                .for_each(|(output, variance)| *output = variance.recip());
            for (output, scores) in rows.zip(tile.scores.iterate_rows()) {
                add_product(output, T::one(), precisions, scores);
            }
        },
    );
    Ok(())
}

/// Adds the tile's part of `Σ weight · (direction · scores) · scores / row variance` to `products`.
pub fn add_hessian_products<T: Real>(
    tile: &Tile<T>,
    directions: ArrayView2<T>,
    products: &mut Array2<T>,
    workspace: &mut Workspace<T>,
) -> Result<()> {
    compute_weighted_scores(tile, workspace)?;
    let Workspace { entries, weighted_scores, .. } = workspace;
    entries.reshape(directions.ncols(), tile.row_count)?;
    gemm(entries.as_rows_mut(), directions.t(), tile.scores.as_rows());
    multiply_entries(entries, &tile.weights, None);
    gemm_add_transposed(products.view_mut(), weighted_scores.as_rows(), entries.as_rows());
    Ok(())
}

impl<T: Real> NormalEquations<T> {
    pub fn zeros(layout: HessianLayout, rank: usize, column_count: usize) -> Result<Self> {
        Ok(Self {
            layout,
            gradients: try_zeros(rank + 1, column_count)?,
            hessians: try_zeros(layout.count_pairs(rank + 1), column_count)?,
            covariances: try_zeros(layout.count_pairs(rank), column_count)?,
        })
    }

    /// Adds a tile whose `residuals` are up to date.
    pub fn add_tile(&mut self, tile: &Tile<T>, workspace: &mut Workspace<T>) -> Result<()> {
        compute_score_products(tile, self.layout, workspace)?;
        let Workspace { entries, weighted_scores, score_products, .. } = workspace;
        entries.reshape(self.gradients.ncols(), tile.row_count)?;
        multiply_entries(entries, &tile.weights, Some(&tile.residuals));
        gemm_add_transposed(
            self.gradients.view_mut(),
            weighted_scores.as_rows(),
            entries.as_rows(),
        );
        gemm_add_transposed(
            self.hessians.view_mut(),
            score_products.as_rows(),
            tile.weights.as_rows(),
        );
        gemm_add_transposed(
            self.covariances.view_mut(),
            tile.covariances.as_rows(),
            tile.weights.as_rows(),
        );
        Ok(())
    }
}

impl NormalEquations<f64> {
    /// Adds `other`, whose column `index` is column `columns[index]` here.
    pub fn add_equations<T: Real>(&mut self, other: &NormalEquations<T>) {
        let add = |sum: &mut f64, term: &T| *sum += term.as_f64();
        self.gradients.zip_mut_with(&other.gradients, add);
        self.hessians.zip_mut_with(&other.hessians, add);
        self.covariances.zip_mut_with(&other.covariances, add);
    }

    /// Moves column `index` to column `columns[index]`.
    pub fn restore_column_order(&mut self, inverse_order: &[usize]) {
        for sums in [&mut self.gradients, &mut self.hessians, &mut self.covariances] {
            *sums = sums.select(Axis(1), inverse_order);
        }
    }

    /// Takes a Newton step of each column's ridge regression, which is the M-step of factor analysis.
    /// Returns each column's posterior covariance over its variance.
    ///
    /// `multiply_hessians` returns the sum of [`add_hessian_products`] over all tiles.
    pub fn update_loadings(
        &self,
        model: &mut Model,
        cg_step_count: usize,
        mut multiply_hessians: impl FnMut(ArrayView2<f64>) -> Result<Array2<f64>>,
    ) -> Result<Panel<f64>> {
        let (layout, rank) = (self.layout, model.get_component_count());
        // The scores' uncertainty acts on the loadings like a prior.
        let mut penalties =
            Panel::<f64>::zeros(layout.count_pairs(rank + 1), model.get_column_count())?;
        let mut view = penalties.view_mut();
        view.slice_mut(s![..layout.count_pairs(rank), ..]).assign(&self.covariances);
        for (component, variance) in
            model.loading_variances.iter().chain(&[OFFSET_VARIANCE]).enumerate()
        {
            view.row_mut(layout.get_diagonal_index(component))
                .scaled_add(variance.recip(), &model.variances);
        }
        let mut inverses = penalties.clone();
        inverses.view_mut().scaled_add(1.0, &self.hessians);
        layout.invert_hessians(&mut inverses, rank + 1);

        let mut newton = NewtonStep::default();
        newton.gradient = Panel::from_array(self.gradients.view())?;
        let loadings = Panel::from_array(model.loadings.view())?;
        layout.add_products(&mut newton.gradient, -1.0, [&penalties, &loadings], rank);
        newton.solve_system(layout, &inverses, cg_step_count, |directions, products| {
            products.view_mut().assign(&multiply_hessians(directions.view())?);
            layout.add_products(products, 1.0, [&penalties, directions], rank + 1);
            Ok(())
        })?;
        let step = newton.step.view();
        model.loadings += &step.slice(s![..rank, ..]);
        model.offsets += &step.row(rank);
        Ok(inverses)
    }
}
