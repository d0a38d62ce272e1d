//! Where the rows of M come from.

use ndarray::Array2;

use super::model::Model;
use super::row_pass::{PassOptions, PassSums, run_pass};
use super::row_results::RowResults;
use super::sampling::select_stratified;
use crate::error::{Error, Result};
use crate::matrix::Matrix;
use crate::simd::Real;

/// Enough rows to measure the fraction that a model does not fit to a few tenths of a percent.
const VERIFIED_ROW_COUNT: usize = 2048;

/// The tall view of M. An infinite entry is reported with its position in that view.
pub trait RowSource {
    fn get_shape(&self) -> (usize, usize);

    /// Returns the rounding unit of the entries.
    fn get_epsilon(&self) -> f64;

    /// Returns the given increasing `rows`, with NaN for missing entries.
    fn read_rows(&mut self, rows: &[usize]) -> Result<Array2<f64>>;

    /// Runs the row kernel on all rows.
    fn solve_all_rows(
        &mut self,
        model: &Model,
        options: &PassOptions,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<(RowResults, PassSums)>;
}

/// A matrix in memory.
pub struct MemorySource<'a, 'm, T> {
    pub matrix: &'a Matrix<'m, T>,
    pub threads: Option<usize>,
}

impl<T: Real> RowSource for MemorySource<'_, '_, T> {
    fn get_shape(&self) -> (usize, usize) {
        self.matrix.get_tall_shape()
    }

    fn get_epsilon(&self) -> f64 {
        T::EPSILON
    }

    fn read_rows(&mut self, rows: &[usize]) -> Result<Array2<f64>> {
        self.matrix.read_rows(rows, T::as_f64)
    }

    fn solve_all_rows(
        &mut self,
        model: &Model,
        options: &PassOptions,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<(RowResults, PassSums)> {
        run_pass(self.matrix, 0, model, options, self.threads, is_interrupted)
    }
}

/// Verifies a model on a part of the rows, and gives no usable [`RowResults`].
pub struct SubsampledSource<'a, 'm, T>(pub MemorySource<'a, 'm, T>);

impl<T: Real> RowSource for SubsampledSource<'_, '_, T> {
    fn get_shape(&self) -> (usize, usize) {
        self.0.get_shape()
    }

    fn get_epsilon(&self) -> f64 {
        self.0.get_epsilon()
    }

    fn read_rows(&mut self, rows: &[usize]) -> Result<Array2<f64>> {
        self.0.read_rows(rows)
    }

    fn solve_all_rows(
        &mut self,
        model: &Model,
        options: &PassOptions,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<(RowResults, PassSums)> {
        let MemorySource { matrix, threads } = self.0;
        // A column that few rows observe needs all of those rows.
        if matrix.get_tall_shape().0 < 2 * VERIFIED_ROW_COUNT || !options.listed_columns.is_empty()
        {
            return self.0.solve_all_rows(model, options, is_interrupted);
        }
        matrix.require_finite(threads, is_interrupted)?;
        let values = matrix.read_rows(
            &select_stratified(matrix.get_tall_shape().0, VERIFIED_ROW_COUNT),
            T::as_f64,
        )?;
        let options = PassOptions { sums_equations: false, ..options.clone() };
        run_pass(
            &Matrix::<f64>::from_rows(values.view())?,
            0,
            model,
            &options,
            threads,
            is_interrupted,
        )
    }
}

/// Returns `rows` of `source`, or an error if one of their entries is infinite.
pub fn read_finite_rows(source: &mut dyn RowSource, rows: &[usize]) -> Result<Array2<f64>> {
    let values = source.read_rows(rows)?;
    if values.fold(false, |has_infinity, value| has_infinity | value.is_infinite())
        && let Some(((index, column), _)) = values.indexed_iter().find(|pair| pair.1.is_infinite())
    {
        return Err(Error::InfiniteEntry { row: rows[index], column });
    }
    Ok(values)
}
