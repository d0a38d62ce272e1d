//! The fast start of the row kernel for an exact model: trimmed least squares, then a check.
//!
//! An exact solution is easy to recognise, since most residuals are zero. So the search can be
//! cheap and may fail: the rows that it does not solve go to [`RowSolver`](super::row_solver).

use std::ops::Range;

use ndarray::{Array1, Array2, Axis, concatenate, s};

use super::exact_tile::{
    ExactTile, RowState, build_sums, count_matches, reject_high_leverages, trim_residuals,
};
use super::model::{GAUSSIAN_MEDIAN_SQUARE, Model};
use super::noise::ColumnStats;
use super::params::PARAMS;
use super::regression::{HessianLayout, add_product, compute_column_dots};
use super::row_solver::select_prefix;
use super::standardization::ZERO_TOLERANCE_DEVIATIONS;
use super::tile_reader::TileReader;
use crate::error::Result;
use crate::linalg::Cholesky;
use crate::simd::{gemm, run_vectorized};

/// Each step keeps the entries within this multiple of the root mean square of those kept before.
const TRIM_FACTOR: f64 = 1.6;
/// Steps with the Hessian of all entries, which cost O(rank) per entry and find most outliers.
const GRADIENT_STEP_COUNT: usize = 4;
const MAX_NEWTON_STEP_COUNT: usize = 5;
/// The columns per chunk of the check, which then stays in the L1 cache.
const CHUNK_LEN: usize = 32;

pub struct ExactSolver<'a> {
    model: &'a Model,
    /// The columns that the scores are fitted to.
    prefix: Vec<usize>,
    /// Orthonormal columns that span the loadings of `prefix`, then the offsets.
    basis: Array2<f64>,
    /// The products of two columns of `basis`, and the same as terms of a quadratic form.
    products: [Array2<f64>; 2],
    /// Converts coefficients of `basis` to scores.
    whitening: Array2<f64>,
    /// One row per column of M: the loadings, then the offset.
    loadings: Array2<f64>,
    /// The largest residual that counts as zero, for each column of M.
    tolerances: Vec<f64>,
    prefix_tolerance: f64,
}

impl<'a> ExactSolver<'a> {
    /// Returns `None` for a model that it does not suit.
    pub fn new(model: &'a Model) -> Option<Self> {
        let (rank, column_count) = model.loadings.dim();
        let is_affordable = rank <= PARAMS.max_full_hessian_rank
            || HessianLayout::has_high_leverages(rank, column_count);
        if !(model.is_exact()
            && is_affordable
            && (1..column_count).contains(&rank)
            && model.row_prior.exponent == 0.0)
        {
            return None;
        }
        let prefix_len = (3 * rank + 10) as f64 / (1.0 - 2.0 * model.outlier_fraction).max(0.25);
        let prefix =
            select_prefix(model, prefix_len).unwrap_or_else(|| (0..column_count).collect());
        let loadings =
            concatenate![Axis(1), model.loadings.t(), model.offsets.view().insert_axis(Axis(1))];
        let loadings = loadings.as_standard_layout().into_owned();
        let mut basis = loadings.select(Axis(0), &prefix);
        let components = basis.slice(s![.., ..rank]);
        let whitening = Cholesky::new(components.t().dot(&components).view(), 0.0)
            .compute_whitening()
            .reversed_axes();
        let orthonormal = components.dot(&whitening);
        basis.slice_mut(s![.., ..rank]).assign(&orthonormal);
        let pairs = Vec::from_iter(HessianLayout::Full.iterate_pairs(rank));
        let products = Array2::from_shape_fn((prefix.len(), pairs.len()), |(row, pair)| {
            orthonormal[(row, pairs[pair].0)] * orthonormal[(row, pairs[pair].1)]
        });
        let tolerances: Array1<f64> = model.variances.sqrt() * ZERO_TOLERANCE_DEVIATIONS;
        Some(Self {
            products: [products.clone(), HessianLayout::Full.double_off_diagonal(products, rank)],
            prefix_tolerance: prefix
                .iter()
                .map(|&column| tolerances[column])
                .fold(f64::MAX, f64::min),
            tolerances: tolerances.to_vec(),
            model,
            prefix,
            basis,
            whitening,
            loadings,
        })
    }

    /// Solves what it can of `rows`, and adds the solved ones to `stats` if that is not empty.
    pub fn solve_tile(
        &self,
        reader: &dyn TileReader<f64>,
        rows: Range<usize>,
        tile: &mut ExactTile,
        stats: &mut [ColumnStats],
    ) -> Result<()> {
        let (rank, column_count) = self.model.loadings.dim();
        let standardization = &self.model.standardization;
        reader.read_values(
            rows.clone(),
            &self.prefix,
            standardization,
            &mut tile.values,
            &mut tile.buffer,
        )?;
        self.fit_prefix(tile)?;
        tile.scores.reshape(rank + 1, rows.len())?;
        gemm(
            tile.scores.slice_rows_mut(0..rank),
            self.whitening.view(),
            tile.coefficients.slice_rows(0..rank),
        );
        tile.scores[rank].fill(1.0);

        let state = RowState::split(&mut tile.state);
        state.kept_counts.fill(0.0);
        state.observed_counts.fill(0.0);
        let has_all_columns = self.prefix.len() == column_count;
        let chunk_len = if has_all_columns { column_count } else { CHUNK_LEN };
        for start in (0..column_count).step_by(chunk_len) {
            let columns = start..column_count.min(start + chunk_len);
            if !has_all_columns {
                let indices: [usize; CHUNK_LEN] = std::array::from_fn(|index| start + index);
                reader.read_values(
                    rows.clone(),
                    &indices[..columns.len()],
                    standardization,
                    &mut tile.values,
                    &mut tile.buffer,
                )?;
            }
            tile.entries.reshape(columns.len(), rows.len())?;
            gemm(
                tile.entries.as_rows_mut(),
                self.loadings.slice(s![columns.clone(), ..]),
                tile.scores.as_rows(),
            );
            count_matches(
                tile,
                &self.tolerances[columns.clone()],
                stats.get_mut(columns).unwrap_or_default(),
            );
        }
        // A wrong solution can agree with the prefix, if few of its columns show some component.
        let RowState { kept_counts, observed_counts, solved, .. } =
            RowState::split(&mut tile.state);
        for row in 0..rows.len() {
            let sums = build_sums(observed_counts[row], kept_counts[row]);
            let has_majority = 2.0 * sums.inliers > sums.total + rank as f64;
            if !has_majority
                || (!has_all_columns && sums.has_excess_outliers(self.model.outlier_fraction))
            {
                solved[row] = 0.0;
            }
        }
        Ok(())
    }

    /// Sets `coefficients`, and the rows' `magnitudes` and `solved`.
    fn fit_prefix(&self, tile: &mut ExactTile) -> Result<()> {
        let (rank, len, row_count) =
            (self.whitening.nrows(), self.prefix.len(), tile.values.get_column_count());
        let layout = HessianLayout::Full;
        tile.state.reset(RowState::LEN, row_count)?;
        RowState::split(&mut tile.state).thresholds.fill(PARAMS.outlier_threshold);
        tile.coefficients.reset(rank + 1, row_count)?;
        tile.coefficients[rank].fill(1.0);
        tile.entries.reshape(len, row_count)?;
        tile.weights.reshape(len, row_count)?;
        tile.gradient.reshape(rank, row_count)?;
        tile.hessians.reshape(layout.count_pairs(rank), row_count)?;
        for step in 0..GRADIENT_STEP_COUNT + MAX_NEWTON_STEP_COUNT {
            gemm(tile.entries.as_rows_mut(), self.basis.view(), tile.coefficients.as_rows());
            trim_residuals(tile);
            gemm(
                tile.gradient.as_rows_mut(),
                self.basis.slice(s![.., ..rank]).t(),
                tile.entries.as_rows(),
            );
            let is_newton = step >= GRADIENT_STEP_COUNT;
            tile.step.reset(rank, row_count)?;
            if is_newton {
                gemm(tile.hessians.as_rows_mut(), self.products[0].t(), tile.weights.as_rows());
                layout.invert_hessians(&mut tile.hessians, rank);
                layout.add_products(&mut tile.step, 1.0, [&tile.hessians, &tile.gradient], rank);
            }
            let unsolved_count = run_vectorized(
                #[inline(always)]
                || self.apply_step(tile, is_newton),
            );
            // The general kernel takes as long for an entry as a step does for about 32.
            if is_newton && 32 * unsolved_count * self.tolerances.len() <= row_count * len {
                break;
            }
        }
        gemm(tile.entries.as_rows_mut(), self.products[1].view(), tile.hessians.as_rows());
        reject_high_leverages(tile);
        Ok(())
    }

    /// Moves the coefficients and the thresholds. Returns the number of rows that are not solved.
    #[inline(always)]
    fn apply_step(&self, tile: &mut ExactTile, is_newton: bool) -> usize {
        let (rank, len, row_count) =
            (self.whitening.nrows(), self.prefix.len() as f64, tile.values.get_column_count());
        let RowState { thresholds, kept_counts, kept_squares, observed_counts, magnitudes, solved } =
            RowState::split(&mut tile.state);
        // The thresholds are spent, and serve as a temporary.
        thresholds
            .iter_mut()
            .zip(&*kept_counts)
            .for_each(|(factor, count)| *factor = len / count.max(len / 2.0));
        magnitudes.fill(0.0);
        for component in 0..rank {
            if !is_newton {
                add_product(&mut tile.step[component], 1.0, thresholds, &tile.gradient[component]);
            }
            let coefficients = &mut tile.coefficients[component];
            coefficients
                .iter_mut()
                .zip(&tile.step[component])
                .for_each(|(value, step)| *value += step);
            add_product(magnitudes, 1.0, coefficients, coefficients);
        }
        compute_column_dots(
            thresholds,
            if is_newton { &tile.step } else { &tile.gradient },
            &tile.gradient,
        );
        let square_factor =
            GAUSSIAN_MEDIAN_SQUARE / (4.0 * len * self.model.row_prior.typical_square);
        let (rank, mut unsolved_count) = (rank as f64, 0);
        let (thresholds, magnitudes, solved) =
            (&mut thresholds[..row_count], &mut magnitudes[..row_count], &mut solved[..row_count]);
        let (kept_counts, kept_squares, observed_counts) =
            (&kept_counts[..row_count], &kept_squares[..row_count], &observed_counts[..row_count]);
        for row in 0..row_count {
            let (square, redundancy) = (kept_squares[row], kept_counts[row] - rank);
            let remaining = square - thresholds[row];
            magnitudes[row] = (magnitudes[row] * square_factor).max(1.0).sqrt();
            let tolerance = self.prefix_tolerance * magnitudes[row];
            // The second term is the rounding error of `remaining`.
            let is_exact = remaining < tolerance * tolerance + 1e-11 * square;
            let spare_count = observed_counts[row] - rank;
            let is_solved =
                is_exact & (redundancy >= (spare_count.max(8.0) / 4.0).min(spare_count.max(1.0)));
            thresholds[row] = (TRIM_FACTOR
                * (remaining.max(1e-11 * square) / redundancy.max(1.0)).sqrt())
            .max(tolerance);
            solved[row] = if is_solved { 1.0 } else { 0.0 };
            unsolved_count += usize::from(!is_solved);
        }
        unsolved_count
    }
}
