//! The operators of Xu et al. (2021), by the paper's equation numbers.
//!
//! The solvers call the same definitions, on SIMD registers or on a few singular values.

use ndarray::{Array, Array1, Array2, ArrayView, ArrayView1, ArrayView2, Axis, Dimension, Zip, s};
use pulp::{Scalar, Simd};

use crate::error::{Result, require};
use crate::linalg::{self, divide_or_zero};
use crate::simd::{Lanes, Real};

/// Equation 14: returns the number of `radii` before the first that is below D times their mean.
///
/// `sample_count` is the larger dimension of the matrix.
pub fn estimate_gerschgorin_rank(radii: ArrayView1<f64>, sample_count: usize) -> usize {
    count_large_radii(radii, radii.mean().unwrap_or(0.0), sample_count)
}

/// Equation 14 for the leading `radii`, given the `mean` of all. D is `2.3 / ln(sample_count)`.
pub(crate) fn count_large_radii(radii: ArrayView1<f64>, mean: f64, sample_count: usize) -> usize {
    let threshold = 2.3 / (sample_count.max(2) as f64).ln() * mean;
    radii.iter().position(|&radius| radius < threshold).unwrap_or(radii.len())
}

/// Equation 22: returns `value` minus its weight `first_truncated² / value`, where
/// `first_truncated` is the largest singular value beyond the rank.
pub(crate) fn shrink_singular_value(value: f64, first_truncated: f64) -> f64 {
    (value - first_truncated * divide_or_zero(first_truncated, value)).max(0.0)
}

/// Equation 25: returns `1 / (|sparse| + epsilon)`. The factor mu / lambda is left to the caller,
/// because equation 24 cancels it.
#[inline(always)]
pub(crate) fn compute_sparse_weight<T: Real, S: Simd>(
    sparse: Lanes<T, S>,
    epsilon: Lanes<T, S>,
) -> Lanes<T, S> {
    sparse.splat_constant(1.0) / (sparse.abs() + epsilon)
}

/// Clips `value` to `±bound`. The soft threshold of equation 17 is `value` minus the result.
#[inline(always)]
pub(crate) fn clip_magnitude<T: Real, S: Simd>(
    value: Lanes<T, S>,
    bound: Lanes<T, S>,
) -> Lanes<T, S> {
    value.min(bound).max(-bound)
}

/// Equations 7 to 13: returns the Gerschgorin radii of the covariance over the smaller dimension.
///
/// There are `min(m, n) - 1` of them, in the order of descending eigenvalues. If `is_scaled`, each
/// is multiplied by its eigenvalue over the norm of all eigenvalues, which shrinks those of noise.
pub fn compute_gerschgorin_radii(matrix: ArrayView2<f64>, is_scaled: bool) -> Result<Array1<f64>> {
    require!(!matrix.is_empty(), "matrix is empty: its shape is {:?}", matrix.dim());
    let tall = if matrix.nrows() < matrix.ncols() { matrix.reversed_axes() } else { matrix };
    fastrpca_lapack::use_one_thread();
    let (covariance, last) = (tall.t().dot(&tall), tall.ncols() - 1);
    let (eigenvalues, eigenvectors) = linalg::compute_eigh(covariance.slice(s![..last, ..last]))?;
    let radii = eigenvectors.dot(&covariance.slice(s![..last, last])).abs();
    if !is_scaled {
        return Ok(radii);
    }
    let norm = eigenvalues.fold(0.0, |norm: f64, &value| norm.hypot(value));
    Ok(radii * eigenvalues.mapv(|value| divide_or_zero(value.abs(), norm)))
}

/// Returns the leading scaled radii, times the norm of the eigenvalues, from the leading singular
/// `values` of the matrix and the `last_entries` of their right vectors.
///
/// In the basis of the left vectors, the last column is b = `values * last_entries`, and the other
/// columns have the Gram matrix diag(values²) - b bᵀ.
pub(crate) fn compute_leading_scaled_radii(
    values: ArrayView1<f64>,
    last_entries: ArrayView1<f64>,
) -> Result<Array1<f64>> {
    let last_column = &values * &last_entries;
    let mut gram = Array2::from_diag(&values.pow2());
    gram -= &(&last_column.view().insert_axis(Axis(1)) * &last_column);
    let (eigenvalues, eigenvectors) = linalg::compute_eigh(gram.view())?;
    let radii = eigenvectors.dot(&last_column).abs() * eigenvalues.abs().powf(1.5);
    Ok(radii.slice_move(s![..-1]))
}

/// Equations 20 to 22: keeps `rank` singular values of `matrix`, and shrinks the larger ones less.
pub fn apply_weighted_svt(matrix: ArrayView2<f64>, rank: usize) -> Result<Array2<f64>> {
    let max_rank = matrix.nrows().min(matrix.ncols());
    require!(rank <= max_rank, "rank must be between 0 and {max_rank}, got {rank}");
    let svd = linalg::compute_svd(matrix)?;
    let first_truncated = svd.s.get(rank).copied().unwrap_or(0.0);
    let shrunk = svd.s.slice(s![..rank]).mapv(|s| shrink_singular_value(s, first_truncated));
    Ok((&svd.u.slice(s![.., ..rank]) * &shrunk).dot(&svd.vt.slice(s![..rank, ..])))
}

/// Equations 17 and 24: moves each of `values` towards zero by its threshold.
///
/// # Panics
/// If `values` and `thresholds` differ in shape.
pub fn apply_soft_threshold<T: Real, D: Dimension>(
    values: ArrayView<T, D>,
    thresholds: ArrayView<T, D>,
) -> Array<T, D> {
    Zip::from(values).and(thresholds).map_collect(|&value, &threshold| {
        value - clip_magnitude(to_scalar_lanes(value), to_scalar_lanes(threshold)).sum()
    })
}

/// Equation 25 for a whole array: returns `mu / (lambda (|sparse| + epsilon))`.
pub fn compute_sparse_weights<T: Real, D: Dimension>(
    sparse: ArrayView<T, D>,
    mu: T,
    lambda: T,
    epsilon: T,
) -> Array<T, D> {
    let epsilon = to_scalar_lanes(epsilon);
    sparse.mapv(|entry| mu / lambda * compute_sparse_weight(to_scalar_lanes(entry), epsilon).sum())
}

#[inline(always)]
fn to_scalar_lanes<T: Real>(value: T) -> Lanes<T, Scalar> {
    Lanes::splat(Scalar, value)
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn test_estimate_gerschgorin_rank_stops_at_first_small_radius() {
        // D = 2.3 / ln(100) = 0.4994 and the mean is 4, so the threshold is just below 2.
        assert_eq!(estimate_gerschgorin_rank(array![9.0, 2.0, 1.9, 3.1].view(), 100), 2);
    }

    #[test]
    fn test_compute_leading_scaled_radii_matches_definition() {
        let matrix = crate::solvers::test_utils::generate_gaussian((30, 6), 0);
        let svd = linalg::compute_svd(matrix.view()).unwrap();
        let ratios = compute_leading_scaled_radii(svd.s.view(), svd.vt.column(5)).unwrap()
            / compute_gerschgorin_radii(matrix.view(), true).unwrap();
        assert!(ratios.iter().all(|ratio| (ratio / ratios[0] - 1.0).abs() < 1e-10), "{ratios}");
    }

    #[test]
    fn test_apply_weighted_svt_subtracts_weight_of_equation_22() {
        let matrix = Array2::from_diag(&array![8.0, 4.0, 2.0]);
        let expected = Array2::from_diag(&array![7.5, 3.0, 0.0]);
        let error = apply_weighted_svt(matrix.view(), 2).unwrap() - expected;
        assert!(error.iter().all(|error| error.abs() < 1e-14));
    }

    #[test]
    fn test_apply_soft_threshold_moves_values_towards_zero() {
        let (values, thresholds) = (array![-3.0, 0.5, 2.0], array![1.0, 1.0, 0.5]);
        assert_eq!(apply_soft_threshold(values.view(), thresholds.view()), array![-2.0, 0.0, 1.5]);
    }

    #[test]
    fn test_compute_sparse_weights_follows_equation_25() {
        let weights = compute_sparse_weights(array![0.0, -3.0].view(), 6.0, 2.0, 1.0);
        assert_eq!(weights, array![3.0, 0.75]);
    }
}
