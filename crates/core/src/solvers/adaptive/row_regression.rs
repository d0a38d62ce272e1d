//! The steps that need only one row: its variance, its weights and its scores.

use pulp::Simd;

use super::design::{ColumnNoise, Design};
use super::likelihood::{MAX_SQUARE, ScaleSums, compute_weight, divide_guarded};
use super::params::PARAMS;
use super::regression::{add_product, compute_column_dots};
use super::tile::{Tile, Workspace, get_max_variance};
use crate::error::Result;
use crate::simd::{Lanes, Panel, Real, gemm, get_arch, run_vectorized};

/// Returns z² of one register, and z² times the column's untied fraction.
///
/// In a column with ties, the untied entries carry all of the variance, so they are outliers only
/// beyond a proportionally wider threshold.
#[inline(always)]
pub fn standardize_squares<T: Real, S: Simd>(
    squares: Lanes<T, S>,
    precision: Lanes<T, S>,
    untied_fraction: Lanes<T, S>,
) -> [Lanes<T, S>; 2] {
    let square = (squares * precision).min(squares.splat_constant(MAX_SQUARE));
    [square, square * untied_fraction]
}

/// Sets `tile.scale_sums`.
#[pulp::with_simd(sum_row_statistics = get_arch())]
#[inline(always)]
pub fn sum_statistics_by_row<'a, S: Simd, T: Real>(
    simd: S,
    tile: &'a mut Tile<T>,
    design: &'a Design<T>,
) {
    let zero = Lanes::<T, S>::splat(simd, T::zero());
    for register in 0..tile.values.count_registers::<S>() {
        let row_precision = zero.splat_constant(1.0) / Lanes::load(simd, &tile.variances, register);
        let tail_factor = Lanes::load(simd, &tile.tail_factors, register);
        let inverse_gate = Lanes::load(simd, &tile.inverse_variance_gates, register);
        let mut sums = ScaleSums::from_array([zero; 6]);
        let entries = tile.squares.iterate_rows().zip(tile.information.iterate_rows());
        for ((squares, information), column) in entries.zip(&design.columns) {
            let squares = standardize_squares(
                Lanes::load(simd, squares, register),
                row_precision * Lanes::splat(simd, column.precision),
                Lanes::splat(simd, column.untied_fraction),
            );
            let information =
                Lanes::load(simd, information, register) * Lanes::splat(simd, column.relevance);
            sums.add_entry(squares, information, tail_factor, inverse_gate);
        }
        for (index, sum) in sums.to_array().into_iter().enumerate() {
            sum.store(&mut tile.scale_sums[index], register);
        }
    }
}

impl<T: Real> Tile<T> {
    #[inline(always)]
    pub fn get_scale_sums(&self, row: usize) -> ScaleSums<T> {
        ScaleSums::from_array(std::array::from_fn(|index| self.scale_sums[index][row]))
    }
}

/// The prior of [`update_row_variances`].
#[derive(Clone, Copy)]
pub struct VariancePrior {
    /// Its weight, as a number of observations.
    pub count: f64,
    /// The lower bound of a variance over the prior's centre.
    pub min_ratio: f64,
}

/// Sets each active row's variance to its posterior estimate, and `estimates` to the estimate
/// without the prior.
pub fn update_row_variances<T: Real>(tile: &mut Tile<T>, design: &Design<T>, prior: VariancePrior) {
    sum_row_statistics(tile, design);
    let (count, min_ratio) = (T::from_f64(prior.count), T::from_f64(prior.min_ratio));
    let min_inlier_fraction = PARAMS.min_inlier_fraction;
    run_vectorized(
        #[inline(always)]
        || {
            let len = tile.variances.len();
            let sums: [&[T]; 6] = std::array::from_fn(|index| &tile.scale_sums[index][..len]);
            let (centers, activities) = (&tile.variance_centers[..len], &tile.activities[..len]);
            let (tail_factors, estimates) =
                (&tile.tail_factors[..len], &mut tile.variance_estimates[..len]);
            for (row, variance) in tile.variances.iter_mut().enumerate() {
                let sums = ScaleSums::from_array(sums.map(|sum| sum[row]));
                let tail_factor = tail_factors[row] * design.mean_untied_fraction;
                estimates[row] = *variance * sums.estimate_variance_ratio(tail_factor);
                let fraction = divide_guarded(sums.inliers, count + sums.inliers);
                let posterior = centers[row] * (T::one() - fraction) + fraction * estimates[row];
                let floor = *variance * sums.estimate_min_variance_ratio(min_inlier_fraction);
                let updated =
                    posterior.max(floor).max(min_ratio * centers[row]).min(get_max_variance());
                *variance = if activities[row] > T::zero() { updated } else { *variance };
            }
        },
    );
}

/// Moves `weights` to their new values, keeping the fraction `damping` of the old ones.
#[pulp::with_simd(update_weights = get_arch())]
#[inline(always)]
pub fn reweight_entries<'a, S: Simd, T: Real>(
    simd: S,
    tile: &'a mut Tile<T>,
    columns: &'a [ColumnNoise<T>],
    damping: f64,
) {
    let damping = Lanes::<T, S>::splat(simd, T::from_f64(damping));
    for register in 0..tile.values.count_registers::<S>() {
        let row_precision =
            damping.splat_constant(1.0) / Lanes::load(simd, &tile.variances, register);
        let tail_factor = Lanes::load(simd, &tile.tail_factors, register);
        let inverse_gate = Lanes::load(simd, &tile.inverse_weight_gates, register);
        let entries = tile.squares.iterate_rows().zip(tile.information.iterate_rows());
        for (((squares, information), weights), column) in
            entries.zip(tile.weights.iterate_rows_mut()).zip(columns)
        {
            let [_, square] = standardize_squares(
                Lanes::load(simd, squares, register),
                row_precision * Lanes::splat(simd, column.precision),
                Lanes::splat(simd, column.untied_fraction),
            );
            let information = Lanes::load(simd, information, register);
            let weight = compute_weight(square, information, tail_factor, inverse_gate);
            let damped = damping.mul_add(Lanes::load(simd, weights, register) - weight, weight);
            // A gross outlier must be rejected at once.
            damped.min(weight * weight.splat_constant(30.0)).store(weights, register);
        }
    }
}

/// Sets `output` to `left · right`, by elements, on its own length.
pub fn multiply_entries<T: Real>(output: &mut Panel<T>, left: &Panel<T>, right: Option<&Panel<T>>) {
    let (output, left) = (output.as_rows_mut().data, left.as_rows().data);
    run_vectorized(
        #[inline(always)]
        || match right {
            Some(right) => {
                for ((output, &left), &right) in
                    output.iter_mut().zip(left).zip(right.as_rows().data)
                {
                    *output = left * right;
                }
            }
            None => output.iter_mut().zip(left).for_each(|(output, &left)| *output *= left),
        },
    );
}

/// Takes a Newton step of each active row's weighted ridge regression. Sets `scores`,
/// `covariances`, `decrements` and `prior_scales`, and leaves `residuals` out of date.
pub fn update_scores<T: Real>(
    tile: &mut Tile<T>,
    design: &Design<T>,
    cg_step_count: usize,
    workspace: &mut Workspace<T>,
) -> Result<()> {
    let (rank, column_count, layout) =
        (design.get_component_count(), design.get_column_count(), design.layout);
    let Workspace { entries, prior_precisions, newton, .. } = workspace;
    entries.reshape(column_count, tile.row_count)?;
    multiply_entries(entries, &tile.weights, Some(&tile.residuals));
    newton.gradient.reshape(rank, tile.row_count)?;
    gemm(newton.gradient.as_rows_mut(), design.weighted_loadings.t(), entries.as_rows());
    tile.covariances.reshape(layout.count_pairs(rank), tile.row_count)?;
    gemm(
        tile.covariances.as_rows_mut(),
        design.products.t(),
        tile.weights.slice_rows(0..column_count),
    );

    prior_precisions.reshape(rank, tile.row_count)?;
    run_vectorized(
        #[inline(always)]
        || {
            let ratios = &mut *tile.decrements;
            for ((ratio, &variance), &scale) in
                ratios.iter_mut().zip(&*tile.variances).zip(&*tile.prior_scales)
            {
                *ratio = variance / scale;
            }
            for (component, &precision) in design.score_precisions.iter().enumerate() {
                let diagonal = &mut tile.covariances[layout.get_diagonal_index(component)];
                let priors = &mut prior_precisions[component];
                for ((prior, diagonal), &ratio) in priors.iter_mut().zip(diagonal).zip(&*ratios) {
                    *prior = precision * ratio;
                    *diagonal += *prior;
                }
                add_product(
                    &mut newton.gradient[component],
                    -T::one(),
                    priors,
                    &tile.scores[component],
                );
            }
        },
    );
    layout.invert_hessians(&mut tile.covariances, rank);
    newton.solve_system(layout, &tile.covariances, cg_step_count, |direction, product| {
        let loadings = design.loadings.slice(ndarray::s![.., ..rank]);
        gemm(entries.as_rows_mut(), loadings, direction.as_rows());
        multiply_entries(entries, &tile.weights, None);
        gemm(product.as_rows_mut(), design.weighted_loadings.t(), entries.as_rows());
        layout.add_products(product, T::one(), [prior_precisions, direction], rank);
        Ok(())
    })?;

    run_vectorized(
        #[inline(always)]
        || {
            compute_column_dots(&mut tile.decrements, &newton.step, &newton.gradient);
            tile.decrements
                .iter_mut()
                .zip(&*tile.variances)
                .for_each(|(value, &variance)| *value /= variance);
            for component in 0..rank {
                add_product(
                    &mut tile.scores[component],
                    T::one(),
                    &newton.step[component],
                    &tile.activities,
                );
            }
            update_prior_scales(tile, design);
        },
    );
    Ok(())
}

/// Sets each row's prior scale to its posterior estimate, which gives the scores Student's tails.
#[inline(always)]
fn update_prior_scales<T: Real>(tile: &mut Tile<T>, design: &Design<T>) {
    let count = PARAMS.min_prior_count;
    let inverse_count = T::from_f64((count + design.get_component_count() as f64).recip());
    let scales = &mut *tile.prior_scales;
    for (scale, &center) in scales.iter_mut().zip(&*tile.prior_scale_centers) {
        *scale = center * T::from_f64(count) * inverse_count;
    }
    for (component, &precision) in design.score_precisions.iter().enumerate() {
        let (scores, factor) = (&tile.scores[component], precision * inverse_count);
        add_product(scales, factor, scores, scores);
        add_product(
            scales,
            factor,
            &tile.variances,
            &tile.covariances[design.layout.get_diagonal_index(component)],
        );
    }
}
