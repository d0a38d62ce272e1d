//! Reads standardised entries of a matrix of any precision into a tile.

use std::ops::Range;

use ndarray::Array2;

use super::standardization::Standardization;
use crate::error::{Error, Result};
use crate::matrix::Matrix;
use crate::simd::{Panel, Real, run_vectorized};

/// The columns that are gathered at a time, so that they stay in the L1 cache.
const GATHERED_COLUMNS: usize = 32;

pub trait TileReader<T>: Sync {
    /// Sets `values` to the standardised `columns` of `rows`, with a row per column and NaN as
    /// padding. An infinite entry is an error.
    fn read_values(
        &self,
        rows: Range<usize>,
        columns: &[usize],
        standardization: &Standardization,
        values: &mut Panel<T>,
        buffer: &mut Panel<f64>,
    ) -> Result<()>;

    /// Returns a copy of `rows`.
    fn copy_rows(&self, rows: &[usize]) -> Result<Array2<f64>>;
}

impl<Input: Real, T: Real> TileReader<T> for Matrix<'_, Input> {
    fn read_values(
        &self,
        rows: Range<usize>,
        columns: &[usize],
        standardization: &Standardization,
        values: &mut Panel<T>,
        buffer: &mut Panel<f64>,
    ) -> Result<()> {
        values.reshape(columns.len(), rows.len())?;
        // Fourth powers must be finite. An entry this large is an outlier whatever its value.
        let limit = if size_of::<T>() == 4 { 1e9 } else { 1e74 };
        let mut outputs = values.iterate_rows_mut();
        for columns in columns.chunks(GATHERED_COLUMNS) {
            buffer.reshape(columns.len(), rows.len())?;
            self.gather_tile(rows.clone(), columns, buffer);
            let has_infinity = run_vectorized(
                #[inline(always)]
                || {
                    let mut infinity_flags = 0;
                    for ((&column, inputs), outputs) in
                        columns.iter().zip(buffer.iterate_rows()).zip(&mut outputs)
                    {
                        let center = standardization.centers[column];
                        // The reciprocal of a subnormal scale would overflow.
                        let factor = standardization.scales[column].max(f64::MIN_POSITIVE).recip();
                        let (outputs, padding) = outputs.split_at_mut(rows.len());
                        for (output, input) in outputs.iter_mut().zip(inputs) {
                            *output = T::from_f64(((input - center) * factor).clamp(-limit, limit));
                            infinity_flags |=
                                u64::from(input.abs() == f64::INFINITY).wrapping_neg();
                        }
                        padding.fill(T::nan());
                    }
                    infinity_flags != 0
                },
            );
            if has_infinity
                && let Some(((index, offset), _)) =
                    buffer.view().indexed_iter().find(|pair| pair.1.is_infinite())
            {
                return Err(Error::InfiniteEntry {
                    row: rows.start + offset,
                    column: columns[index],
                });
            }
        }
        Ok(())
    }

    fn copy_rows(&self, rows: &[usize]) -> Result<Array2<f64>> {
        self.read_rows(rows, Input::as_f64)
    }
}
