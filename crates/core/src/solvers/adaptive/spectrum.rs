//! The leading eigenpairs of the Gram matrix of the weighted residuals, and of the mask.

use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use super::params::PARAMS;
use super::sample_fit::SampleFit;
use super::tile::{Tile, Workspace};
use super::tile_set::TileSet;
use crate::error::Result;
use crate::linalg;
use crate::simd::{Panel, Real, gemm, gemm_add_transposed, run_vectorized};

/// The initial number of vectors of the subspace iteration.
const BLOCK_SIZE: usize = 12;
/// It has this many vectors beyond those that are needed.
const OVERSAMPLING: usize = 3;
const MAX_SUBSPACE_ITERATIONS: usize = 12;
/// It ends when no eigenvalue that matters changes by more than this fraction.
const EIGENVALUE_TOLERANCE: f64 = 0.05;

/// Eigenvalues in descending order, and eigenvectors as rows.
pub struct Eigenpairs {
    pub values: Array1<f64>,
    pub vectors: Array2<f64>,
}

/// Returns seeded start vectors, uniform in (-1/2, 1/2). The hash is that of SplitMix64.
fn generate_start_vectors(rows: std::ops::Range<usize>, size: usize) -> Array2<f64> {
    Array2::from_shape_fn((rows.len(), size), |(row, column)| {
        let mut state =
            (((rows.start + row) * size + column + 1) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        state = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        state = (state ^ (state >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (state >> 11) as f64 / (1u64 << 53) as f64 - 0.5
    })
}

/// Returns the eigenpairs above `get_cutoff(largest eigenvalue)`, and a few more, of the symmetric
/// operator `multiply` of order `size`.
pub fn find_leading_eigenpairs(
    size: usize,
    min_count: usize,
    get_cutoff: impl Fn(f64) -> f64,
    mut multiply: impl FnMut(ArrayView2<f64>) -> Result<Array2<f64>>,
) -> Result<Eigenpairs> {
    let mut block_size = BLOCK_SIZE.max(min_count + OVERSAMPLING);
    let (mut vectors, mut previous) = (Array2::zeros((0, size)), Array1::zeros(0));
    let mut iteration = 0;
    loop {
        if 2 * block_size >= size {
            let (values, vectors) =
                linalg::compute_eigh(multiply(Array2::eye(size).view())?.view())?;
            return Ok(Eigenpairs { values, vectors });
        }
        if vectors.nrows() < block_size {
            let start = multiply(generate_start_vectors(vectors.nrows()..block_size, size).view())?;
            vectors.append(Axis(0), start.view()).expect("equal lengths");
        }
        let basis = linalg::orthonormalize_rows(vectors.view())?.0;
        vectors = multiply(basis.view())?;
        let (values, rotation) = linalg::compute_eigh(vectors.dot(&basis.t()).view())?;
        vectors = rotation.dot(&vectors);
        let cutoff = get_cutoff(values[0]);
        let count = values.iter().filter(|&&value| value > cutoff).count();
        let has_converged = previous.len() == block_size
            && values.iter().zip(&previous).take(count + 1).all(|(&value, previous): (_, &f64)| {
                value - previous <= EIGENVALUE_TOLERANCE * value.max(cutoff)
            });
        iteration += 1;
        if count + OVERSAMPLING > block_size {
            (block_size, iteration) = (2 * block_size, 0);
        } else if has_converged || iteration == MAX_SUBSPACE_ITERATIONS {
            return Ok(Eigenpairs { values, vectors: rotation.dot(&basis) });
        }
        previous = values;
    }
}

/// Returns `vectors · Eᵀ E`, where Eᵀ is the tiles' `scaled`.
fn multiply_gram<T: Real>(
    rows: &mut TileSet<T>,
    vectors: ArrayView2<f64>,
    is_interrupted: &mut dyn FnMut() -> bool,
) -> Result<Array2<f64>> {
    let vectors = vectors.mapv(T::from_f64);
    let add = |tile: &mut Tile<T>, sum: &mut Array2<T>, workspace: &mut Workspace<T>| {
        let images = &mut workspace.entries;
        images.reshape(vectors.nrows(), tile.row_count)?;
        gemm(images.as_rows_mut(), vectors.view(), tile.scaled.as_rows());
        gemm_add_transposed(sum.view_mut(), images.as_rows(), tile.scaled.as_rows());
        Ok(())
    };
    rows.sum_arrays(vectors.dim(), add, is_interrupted)
}

/// Sets each tile's `scaled` with `fill`, and returns the columns' sums of its squares.
fn fill_scaled<T: Real>(
    fit: &mut SampleFit<T>,
    fill: impl Fn(&mut Tile<T>) + Sync,
    is_interrupted: &mut dyn FnMut() -> bool,
) -> Result<Array1<f64>> {
    let column_count = fit.model.get_column_count();
    let add = |tile: &mut Tile<T>, sums: &mut Array2<T>, _: &mut _| {
        tile.scaled.reshape(column_count, tile.row_count)?;
        fill(tile);
        for (sum, values) in sums.iter_mut().zip(tile.scaled.iterate_rows()) {
            *sum += ndarray::aview1(values).dot(&ndarray::aview1(values));
        }
        Ok(())
    };
    Ok(fit.rows.sum_arrays((1, column_count), add, is_interrupted)?.remove_axis(Axis(0)))
}

/// Returns the square of the second singular value of the doubly normalised mask.
pub fn measure_mask_coupling<T: Real>(
    fit: &mut SampleFit<T>,
    is_interrupted: &mut dyn FnMut() -> bool,
) -> Result<f64> {
    if fit.model.missing_fraction == 0.0 || fit.model.get_column_count() < 2 {
        return Ok(0.0);
    }
    let fill_mask = |tile: &mut Tile<T>| {
        tile.scaled.as_rows_mut().data.fill(T::zero());
        tile.scaled.view_mut().zip_mut_with(&tile.values.view(), |to, from| {
            *to = T::from_f64(f64::from(!from.is_nan()))
        });
    };
    let factors =
        fill_scaled(fit, fill_mask, is_interrupted)?.mapv(|count| count.max(1.0).sqrt().recip());
    for tile in &mut fit.rows.tiles {
        let mut mask = tile.scaled.view_mut();
        mask /= &mask.sum_axis(Axis(0)).mapv(|count| count.max(T::one()).sqrt());
    }
    let multiply = |vectors: ArrayView2<f64>| {
        Ok(multiply_gram(&mut fit.rows, (&vectors * &factors).view(), is_interrupted)? * &factors)
    };
    // A mask of disconnected blocks has the value 1, which would stop the noise from falling.
    Ok(find_leading_eigenpairs(factors.len(), 2, |largest| 0.999 * largest, multiply)?.values[1]
        .min(0.9))
}

/// The influence of each entry, `weight · residual / deviation`, with the spans of the scores and
/// of the loadings projected out. Its entries are uncorrelated if no component is missing.
pub struct ResidualMatrix {
    /// Converts the tiles' `scaled` to unit variance. Zero for a constant column.
    column_factors: Array1<f64>,
    /// Orthonormal rows that span the loadings.
    loading_basis: Array2<f64>,
    /// The matrix multiplied by orthonormal rows that span the scores.
    score_images: Array2<f64>,
    /// The squared Frobenius norm.
    pub energy: f64,
    /// The standardised size of a unit entry of each column, in a row of variance 1.
    pub deviations: Array1<f64>,
    /// The weighted number of rows that take part.
    pub row_count: f64,
}

impl ResidualMatrix {
    pub fn build<T: Real>(
        fit: &mut SampleFit<T>,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<Self> {
        let ((row_count, column_count), rank) = (fit.get_shape(), fit.model.get_component_count());
        let inverse_deviations = fit.model.variances.sqrt().recip();
        // If the fit is exact, only the rows that it leaves out can show more components.
        let is_exact = fit.find_exact_columns();
        let has_few_rows = is_exact.iter().all(|&is_exact| is_exact);
        let get_row_factor = |tile: &Tile<T>, row: usize| match has_few_rows
            && tile.get_variance_ratio(row) <= PARAMS.restart_variance_ratio
        {
            true => T::zero(),
            false => tile.variances[row].sqrt().recip(),
        };
        let fill = |tile: &mut Tile<T>| {
            let row_factors =
                Vec::from_iter((0..tile.variances.len()).map(|row| get_row_factor(tile, row)));
            let entries = tile
                .scaled
                .iterate_rows_mut()
                .zip(tile.weights.iterate_rows())
                .zip(tile.residuals.iterate_rows());
            run_vectorized(
                #[inline(always)]
                || {
                    for (((outputs, weights), residuals), &factor) in
                        entries.zip(&inverse_deviations)
                    {
                        for (((output, &weight), &residual), &row_factor) in
                            outputs.iter_mut().zip(weights).zip(residuals).zip(&row_factors)
                        {
                            *output = weight * residual * row_factor * T::from_f64(factor);
                        }
                    }
                },
            );
        };
        let energies = fill_scaled(fit, fill, is_interrupted)?;
        // If exact columns determine the scores, only the others can show more components.
        let exact_count = is_exact
            .iter()
            .zip(&fit.model.standardization.is_varying)
            .filter(|pair| *pair.0 && *pair.1)
            .count();
        let skips_exact = !has_few_rows
            && exact_count > rank
            && 2 * exact_count > fit.model.standardization.count_varying();
        let column_factors = Array1::from_shape_fn(column_count, |column| {
            let variance =
                energies[column] / (row_count as f64 * fit.stats[column].get_information());
            if fit.model.standardization.is_varying[column]
                && variance > 1e-30
                && !(skips_exact && is_exact[column])
            {
                variance.sqrt().recip()
            } else {
                0.0
            }
        });
        let column_scales = column_factors.mapv(|factor| linalg::divide_or_zero(1.0, factor));
        let scales = &column_scales * inverse_deviations;
        let loading_basis = match skips_exact {
            true => Array2::zeros((0, column_count)),
            false => linalg::orthonormalize_rows((&fit.model.loadings * &scales).view())?.0,
        };

        let row_factors = fit.rows.collect_rows(get_row_factor);
        let scores = fit.rows.collect_arrays(rank + 1, |tile| tile.scores.view())? * row_factors;
        let whitening = linalg::Cholesky::new(scores.dot(&scores.t()).view(), 1e-12)
            .compute_whitening()
            .mapv(T::from_f64);
        let add = |tile: &mut Tile<T>, sum: &mut Array2<T>, workspace: &mut Workspace<T>| {
            let basis: &mut Panel<T> = &mut workspace.entries;
            basis.reshape(rank + 1, tile.row_count)?;
            gemm(basis.as_rows_mut(), whitening.view(), tile.scores.as_rows());
            let row_factors =
                Vec::from_iter((0..tile.variances.len()).map(|row| get_row_factor(tile, row)));
            for row in basis.iterate_rows_mut() {
                row.iter_mut().zip(&row_factors).for_each(|(value, &factor)| *value *= factor);
            }
            gemm_add_transposed(sum.view_mut(), basis.as_rows(), tile.scaled.as_rows());
            Ok(())
        };
        let score_images =
            fit.rows.sum_arrays((rank + 1, column_count), add, is_interrupted)? * &column_factors;
        let total = energies.dot(&column_factors.pow2()) - score_images.pow2().sum();
        let row_count = fit
            .rows
            .collect_rows(|tile, row| {
                match get_row_factor(tile, row) * tile.get_scale_sums(row).total > T::zero() {
                    true => tile.row_weights[row],
                    false => T::zero(),
                }
            })
            .sum();
        let mut matrix = Self {
            column_factors,
            loading_basis: Array2::zeros((0, column_count)),
            score_images,
            energy: 0.0,
            deviations: fit.model.variances.sqrt()
                * if has_few_rows {
                    column_scales * (fit.rows.count_rows() as f64 / row_count.max(1.0)).sqrt()
                } else {
                    Array1::ones(column_count)
                },
            row_count,
        };
        let in_span =
            (matrix.multiply_gram(&mut fit.rows, loading_basis.view(), is_interrupted)?
                * &loading_basis)
                .sum();
        (matrix.loading_basis, matrix.energy) = (loading_basis, total - in_span);
        Ok(matrix)
    }

    fn project_out_loadings(&self, vectors: ArrayView2<f64>) -> Array2<f64> {
        &vectors - vectors.dot(&self.loading_basis.t()).dot(&self.loading_basis)
    }

    /// Returns `vectors` times the Gram matrix.
    pub fn multiply_gram<T: Real>(
        &self,
        rows: &mut TileSet<T>,
        vectors: ArrayView2<f64>,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<Array2<f64>> {
        let vectors = self.project_out_loadings(vectors);
        let products =
            multiply_gram(rows, (&vectors * &self.column_factors).view(), is_interrupted)?
                * &self.column_factors;
        let products = products - vectors.dot(&self.score_images.t()).dot(&self.score_images);
        Ok(self.project_out_loadings(products.view()))
    }

    /// Returns `vectors` times the transposed matrix: a value per vector and row of the sample.
    pub fn multiply_transposed<T: Real>(
        &self,
        rows: &TileSet<T>,
        vectors: ArrayView2<f64>,
    ) -> Result<Array2<f64>> {
        let vectors = (&vectors * &self.column_factors).mapv(T::from_f64);
        let (mut images, mut start) = (linalg::try_zeros(vectors.nrows(), rows.count_rows())?, 0);
        let mut part = Panel::default();
        for tile in &rows.tiles {
            part.reshape(vectors.nrows(), tile.row_count)?;
            gemm(part.as_rows_mut(), vectors.view(), tile.scaled.as_rows());
            images
                .slice_mut(s![.., start..start + tile.row_count])
                .zip_mut_with(&part.view(), |to, from| *to = from.as_f64());
            start += tile.row_count;
        }
        Ok(images)
    }

    /// Returns the dimension of the space that its rows lie in.
    pub fn count_column_dof(&self) -> f64 {
        self.column_factors.iter().filter(|&&factor| factor > 0.0).count() as f64
            - self.loading_basis.nrows() as f64
    }
}
