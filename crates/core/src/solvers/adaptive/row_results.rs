//! The output of the row kernel.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayViewMut1, ArrayViewMut2, Axis, aview1, s};
use serde::{Deserialize, Serialize};

use super::tile::Tile;
use crate::error::Result;
use crate::linalg::try_zeros;
use crate::simd::{Panel, Real};

/// The solution of each row.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RowResults {
    /// One column per row: its scores, then a one.
    pub scores: Array2<f64>,
    /// The factor on the columns' deviations. That of an anomalous row is limited, so that its
    /// entries are outliers.
    pub noise_factors: Array1<f64>,
    /// The row's magnitude over the typical one, at least the centre of its prior. Zero if it has
    /// no observed entry.
    pub magnitudes: Array1<f64>,
}

impl RowResults {
    pub(crate) fn zeros(rank: usize, row_count: usize) -> Result<Self> {
        let create_vector = || Ok(try_zeros(1, row_count)?.remove_axis(Axis(0)));
        Ok(Self {
            scores: try_zeros(rank + 1, row_count)?,
            noise_factors: create_vector()?,
            magnitudes: create_vector()?,
        })
    }

    pub(super) fn split_chunks(
        &mut self,
        len: usize,
    ) -> impl Iterator<Item = RowResultsMut<'_>> + Send {
        let factors = self
            .noise_factors
            .axis_chunks_iter_mut(Axis(0), len)
            .zip(self.magnitudes.axis_chunks_iter_mut(Axis(0), len));
        let chunks = self.scores.axis_chunks_iter_mut(Axis(1), len).zip(factors);
        chunks.map(|(scores, (noise_factors, magnitudes))| RowResultsMut {
            scores,
            noise_factors,
            magnitudes,
        })
    }

    /// Overwrites the rows in `range` with the results in `other`.
    pub(crate) fn assign_range(&mut self, range: Range<usize>, other: &Self) {
        self.scores.slice_mut(s![.., range.clone()]).assign(&other.scores);
        self.noise_factors.slice_mut(s![range.clone()]).assign(&other.noise_factors);
        self.magnitudes.slice_mut(s![range]).assign(&other.magnitudes);
    }

    pub(super) fn view_mut(&mut self) -> RowResultsMut<'_> {
        RowResultsMut {
            scores: self.scores.view_mut(),
            noise_factors: self.noise_factors.view_mut(),
            magnitudes: self.magnitudes.view_mut(),
        }
    }
}

pub struct RowResultsMut<'a> {
    scores: ArrayViewMut2<'a, f64>,
    noise_factors: ArrayViewMut1<'a, f64>,
    magnitudes: ArrayViewMut1<'a, f64>,
}

impl RowResultsMut<'_> {
    pub fn count_rows(&self) -> usize {
        self.magnitudes.len()
    }

    /// Stores the first `row_count` rows of an exact tile, from the row `start` on.
    pub fn store_exact_rows(
        &mut self,
        start: usize,
        row_count: usize,
        scores: &Panel<f64>,
        magnitudes: &[f64],
    ) {
        let target = s![start..start + row_count];
        for (mut outputs, scores) in self.scores.rows_mut().into_iter().zip(scores.iterate_rows()) {
            outputs.slice_mut(target).assign(&aview1(&scores[..row_count]));
        }
        self.noise_factors.slice_mut(target).fill(1.0);
        self.magnitudes.slice_mut(target).assign(&aview1(&magnitudes[..row_count]));
    }

    /// Overwrites `rows` with the results in `other`.
    pub fn replace_rows(&mut self, rows: &[usize], other: &RowResults) {
        for (index, &row) in rows.iter().enumerate() {
            self.scores.column_mut(row).assign(&other.scores.column(index));
            (self.noise_factors[row], self.magnitudes[row]) =
                (other.noise_factors[index], other.magnitudes[index]);
        }
    }

    /// Copies `rows` of `tile` to the rows from `start` on.
    pub fn store_rows<T: Real>(
        &mut self,
        start: usize,
        tile: &Tile<T>,
        rows: Range<usize>,
        max_ratio: f64,
    ) {
        let target = start..start + rows.len();
        for (outputs, scores) in self.scores.rows_mut().into_iter().zip(tile.scores.iterate_rows())
        {
            let outputs = &mut outputs.into_slice().expect("contiguous")[target.clone()];
            outputs
                .iter_mut()
                .zip(&scores[rows.clone()])
                .for_each(|(to, from)| *to = from.as_f64());
        }
        for (index, row) in target.zip(rows) {
            let max_variance = max_ratio * tile.variance_centers[row].as_f64();
            self.noise_factors[index] = tile.variances[row].as_f64().min(max_variance).sqrt();
            let is_observed = tile.values.iterate_rows().any(|values| !values[row].is_nan());
            self.magnitudes[index] =
                f64::from(is_observed) * tile.prior_scale_centers[row].as_f64().sqrt();
        }
    }
}
