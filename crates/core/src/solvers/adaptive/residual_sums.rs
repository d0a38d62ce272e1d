//! How far each row is from a given fit, as the deviance of Student's t.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayViewMut2, Axis};

use super::standardization::Standardization;
use super::tile::{MAX_TILE_HEIGHT, get_tile_height};
use super::tile_reader::TileReader;
use crate::error::{Result, require};
use crate::linalg::try_zeros;
use crate::matrix::Matrix;
use crate::parallel::WorkerPool;
use crate::simd::{Panel, Real, gemm, run_vectorized};

/// z² counts in full up to about this value and logarithmically beyond, so that one gross entry
/// does not outweigh a row that deviates throughout.
const DEVIANCE_DOF: f64 = 16.0;
/// One logarithm serves this many factors, whose product `MAX_FACTOR` keeps finite.
const FACTORS_PER_LOGARITHM: usize = 16;
const MAX_FACTOR: f64 = 1e18;
/// A thread is worth starting for about this many entries.
const MIN_THREAD_ENTRIES: usize = 100_000;

/// The fit `mean + scores · basis` of some columns, and the deviations of their residuals.
pub struct RowFit<'a> {
    /// One row per row of the matrix.
    pub scores: ArrayView2<'a, f64>,
    /// One row per component.
    pub basis: ArrayView2<'a, f64>,
    /// One per column.
    pub mean: ArrayView1<'a, f64>,
    /// One per column. A column whose deviation is infinite is left out.
    pub deviations: ArrayView1<'a, f64>,
}

#[derive(Default)]
struct Panels {
    values: Panel<f64>,
    scores: Panel<f64>,
    fits: Panel<f64>,
}

impl RowFit<'_> {
    /// Returns `Σ ν ln(1 + z² / ν)` over the observed entries of each row of `matrix`, and their
    /// number, as two rows. `matrix` must come from [`Matrix::from_rows`].
    pub fn sum_residuals<T: Real>(
        &self,
        matrix: &Matrix<T>,
        threads: Option<usize>,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<Array2<f64>> {
        let ((row_count, column_count), rank) = (matrix.get_shape(), self.basis.nrows());
        require!(
            !matrix.is_transposed()
                && self.scores.dim() == (row_count, rank)
                && [self.basis.ncols(), self.mean.len(), self.deviations.len()]
                    == [column_count; 3],
            "the fit does not match a matrix of shape ({row_count}, {column_count})"
        );
        let columns =
            Vec::from_iter((0..column_count).filter(|&column| self.deviations[column].is_finite()));
        let standardization = Standardization {
            centers: self.mean.to_owned(),
            scales: self.deviations.to_owned(),
            ..Standardization::new_identity(Array1::zeros(column_count))
        };
        let loadings = Array2::from_shape_fn((columns.len(), rank), |(index, component)| {
            self.basis[(component, columns[index])] / self.deviations[columns[index]]
        });
        let height = get_tile_height::<f64>(column_count);
        let sum_tile = |(index, mut output): (usize, ArrayViewMut2<f64>), panels: &mut Panels| {
            let rows = index * height..index * height + output.ncols();
            matrix.read_values(
                rows.clone(),
                &columns,
                &standardization,
                &mut panels.values,
                &mut panels.fits,
            )?;
            panels.scores.reset(rank, rows.len())?;
            for (lane, row) in rows.clone().enumerate() {
                (0..rank).for_each(|index| panels.scores[index][lane] = self.scores[(row, index)]);
            }
            panels.fits.reshape(columns.len(), rows.len())?;
            gemm(panels.fits.as_rows_mut(), loadings.view(), panels.scores.as_rows());
            for (mut output, sums) in output.rows_mut().into_iter().zip(panels.sum_deviances()) {
                output.assign(&ArrayView1::from(&sums[..rows.len()]));
            }
            Ok(())
        };
        let mut sums = try_zeros(2, row_count)?;
        if !columns.is_empty() {
            WorkerPool::new(threads, row_count * column_count / MIN_THREAD_ENTRIES).map_reduce(
                sums.axis_chunks_iter_mut(Axis(1), height).enumerate(),
                sum_tile,
                |()| {},
                is_interrupted,
            )?;
        }
        Ok(sums)
    }
}

impl Panels {
    fn sum_deviances(&self) -> [[f64; MAX_TILE_HEIGHT]; 2] {
        let ([mut sums, mut counts], column_count) =
            ([[0.0; MAX_TILE_HEIGHT]; 2], self.values.get_row_count());
        for start in (0..column_count).step_by(FACTORS_PER_LOGARITHM) {
            let mut products = [1.0; MAX_TILE_HEIGHT];
            run_vectorized(
                #[inline(always)]
                || {
                    for column in start..column_count.min(start + FACTORS_PER_LOGARITHM) {
                        let entries = self.values[column].iter().zip(&self.fits[column]);
                        for ((product, count), (value, fit)) in
                            products.iter_mut().zip(&mut counts).zip(entries)
                        {
                            let factor = 1.0 + (value - fit).powi(2) * DEVIANCE_DOF.recip();
                            let factor = if factor < MAX_FACTOR { factor } else { MAX_FACTOR };
                            *product *= if value.is_nan() { 1.0 } else { factor };
                            *count += if value.is_nan() { 0.0 } else { 1.0 };
                        }
                    }
                },
            );
            for (sum, product) in sums.iter_mut().zip(&products[..self.values.get_column_count()]) {
                *sum += DEVIANCE_DOF * product.ln();
            }
        }
        [sums, counts]
    }
}
