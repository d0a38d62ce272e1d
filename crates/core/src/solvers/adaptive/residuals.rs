//! Leave-one-out residuals: how far each entry is from what the other entries predict.
//!
//! With the leverages `h_row` and `h_column` of an entry, its leave-one-out residual is
//! `residual / ((1 - h_row) (1 - h_column))`. So no entry can vouch for itself.

use ndarray::Array2;
use pulp::Simd;

use super::column_regression::compute_score_products;
use super::design::Design;
use super::tile::{Tile, Workspace};
use crate::error::Result;
use crate::simd::{Lanes, Real, gemm, get_arch};

/// `1 - h_row` is at least this, where the rounding errors of the leverage begin to matter.
const MIN_ROW_COMPLEMENT: f64 = 1e-4;
/// `1 - h_column` is at least this, since the product of the two only approximates the joint one.
const MIN_COLUMN_COMPLEMENT: f64 = 0.1;

/// Sets `workspace.entries` to the fit.
fn compute_fit<T: Real>(
    tile: &Tile<T>,
    design: &Design<T>,
    workspace: &mut Workspace<T>,
) -> Result<()> {
    workspace.entries.reshape(design.get_column_count(), tile.row_count)?;
    gemm(workspace.entries.as_rows_mut(), design.loadings.view(), tile.scores.as_rows());
    Ok(())
}

/// Sets `residuals`, `information` and `squares` after a regression.
///
/// `column_covariances` has a row per column. Without it, the loadings count as known.
pub fn update_residuals<T: Real>(
    tile: &mut Tile<T>,
    design: &Design<T>,
    column_covariances: Option<&Array2<T>>,
    workspace: &mut Workspace<T>,
) -> Result<()> {
    compute_fit(tile, design, workspace)?;
    workspace.row_leverages.reshape(design.get_column_count(), tile.row_count)?;
    gemm(
        workspace.row_leverages.as_rows_mut(),
        design.quadratic_terms.view(),
        tile.covariances.as_rows(),
    );
    if let Some(covariances) = column_covariances {
        compute_score_products(tile, design.layout, workspace)?;
        let Workspace { column_leverages, score_products, .. } = workspace;
        column_leverages.reshape(design.get_column_count(), tile.row_count)?;
        gemm(column_leverages.as_rows_mut(), covariances.view(), score_products.as_rows());
    }
    dispatch_leave_one_out(tile, workspace, column_covariances.is_some());
    Ok(())
}

#[pulp::with_simd(dispatch_leave_one_out = get_arch())]
#[inline(always)]
fn leave_one_out<'a, S: Simd, T: Real>(
    simd: S,
    tile: &'a mut Tile<T>,
    workspace: &'a Workspace<T>,
    has_column_leverages: bool,
) {
    let zero = Lanes::<T, S>::splat(simd, T::zero());
    let (one, infinity) = (zero.splat_constant(1.0), zero.splat_constant(f64::INFINITY));
    let fits = workspace.entries.as_rows().data;
    let len = fits.len();
    let (values, weights) =
        (&tile.values.as_rows().data[..len], &tile.weights.as_rows().data[..len]);
    let row_leverages = &workspace.row_leverages.as_rows().data[..len];
    let column_leverages = workspace.column_leverages.as_rows().data;
    let [residuals, information, squares] =
        [&mut tile.residuals, &mut tile.information, &mut tile.squares]
            .map(|panel| &mut panel.as_rows_mut().data[..len]);
    for index in 0..len / Lanes::<T, S>::WIDTH {
        let residual = Lanes::load(simd, values, index) - Lanes::load(simd, fits, index);
        let (magnitude, weight) = (residual.abs(), Lanes::load(simd, weights, index));
        let residual = magnitude.select_if_less(infinity, residual, zero);
        // These are leverages per unit weight: the fit's variance over the noise variance.
        let leverage = Lanes::load(simd, row_leverages, index).max(zero);
        let mut complement =
            (-weight).mul_add(leverage, one).max(zero.splat_constant(MIN_ROW_COMPLEMENT));
        let mut variance = complement + leverage;
        if has_column_leverages {
            let leverage = Lanes::load(simd, column_leverages, index).max(zero);
            let factor =
                (-weight).mul_add(leverage, one).max(zero.splat_constant(MIN_COLUMN_COMPLEMENT));
            variance = variance.mul_add(factor, leverage * complement);
            complement = complement * factor;
        }
        let inverse = one / (complement * variance);
        residual.store(residuals, index);
        (residual * residual * inverse).store(squares, index);
        magnitude
            .select_if_less(infinity, complement * complement * inverse, zero)
            .store(information, index);
    }
}

/// What [`refresh_residuals`] does to `information` and `squares`.
#[derive(Clone, Copy)]
pub enum Refresh {
    /// Nothing.
    ResidualsOnly,
    /// Sets them for a fit that has not seen the entries.
    Unfitted,
    /// Keeps `information`, and sets `squares` to this multiple of the value that it implies.
    Rescaled(f64),
}

/// Sets `residuals` after the scores or the model changed without a regression.
pub fn refresh_residuals<T: Real>(
    tile: &mut Tile<T>,
    design: &Design<T>,
    refresh: Refresh,
    workspace: &mut Workspace<T>,
) -> Result<()> {
    compute_fit(tile, design, workspace)?;
    dispatch_subtract_fit(tile, workspace.entries.as_rows().data, refresh);
    Ok(())
}

#[pulp::with_simd(dispatch_subtract_fit = get_arch())]
#[inline(always)]
fn subtract_fit<'a, S: Simd, T: Real>(
    simd: S,
    tile: &'a mut Tile<T>,
    fits: &'a [T],
    refresh: Refresh,
) {
    let zero = Lanes::<T, S>::splat(simd, T::zero());
    let infinity = zero.splat_constant(f64::INFINITY);
    let values = tile.values.as_rows().data;
    let [residuals, information, squares] =
        [&mut tile.residuals, &mut tile.information, &mut tile.squares]
            .map(|panel| panel.as_rows_mut().data);
    for index in 0..fits.len() / Lanes::<T, S>::WIDTH {
        let residual = Lanes::load(simd, values, index) - Lanes::load(simd, fits, index);
        let is_observed = residual.abs().indicate_less(infinity);
        let residual = zero.select_if_less(is_observed, residual, zero);
        residual.store(residuals, index);
        match refresh {
            Refresh::ResidualsOnly => {}
            Refresh::Unfitted => {
                is_observed.store(information, index);
                (residual * residual).store(squares, index);
            }
            Refresh::Rescaled(factor) => {
                let divisor = Lanes::load(simd, information, index)
                    .max(zero.splat_constant(MIN_ROW_COMPLEMENT));
                (residual * residual * zero.splat_constant(factor) / divisor).store(squares, index);
            }
        }
    }
}
