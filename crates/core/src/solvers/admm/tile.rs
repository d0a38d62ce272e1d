//! The data pass of ADMM. Per tile: rebuild L, update the state, and multiply the output while it
//! is in cache.

use std::mem::take;
use std::ops::Range;

use ndarray::{Array2, ArrayView2, s};

use super::history::{HistorySample, HistorySums};
use super::mixed_precision::{SinglePrecision, SplitBasis, SplitWorkspace};
use super::products::{accumulate_cross_product, project_tile};
use super::subspace::{Basis, Coefficients};
use super::update::{
    Output, SpanOperands, UpdateParams, UpdateSums, Weighting, evaluate_span, scale_span,
    update_span,
};
use crate::error::{Result, try_with_capacity};
use crate::linalg::{add_gram, try_zeros, upcast};
use crate::matrix::{Layout, Matrix, RowBlock};
use crate::parallel::WorkerPool;
use crate::pass::{PassStats, TileSet, accumulate_array};
use crate::simd::{MIN_BLAS_RANK, Panel, Real, gemm, gemm_add_transposed};

/// L is rebuilt this many spans at a time, so that they are still in the L1 cache when used.
const SPANS_PER_PRODUCT: usize = 6;
/// The kernels prefetch the span this many after their own.
const PREFETCH_DISTANCE: usize = 2;

/// The parameters of one pass.
pub(super) struct PassParams {
    pub basis: Basis,
    /// The lambda / mu that belongs to the stored state.
    pub threshold: f64,
    pub scale: f64,
    /// `None` leaves the state unchanged.
    pub update: Option<UpdateParams>,
    pub output: Output,
    pub single_precision: SinglePrecision,
    pub is_complex: bool,
}

/// The sums of one pass. [`Basis::uses_gram`] selects `gram` or the two products of the sketch A.
#[derive(Default)]
pub(super) struct PassSums {
    /// The upper triangle of the output's Gram matrix.
    pub gram: Array2<f64>,
    /// Aᵀ A.
    pub sketch_gram: Array2<f64>,
    /// Aᵀ (Z - L).
    pub sketch_cross: Array2<f64>,
    pub update: UpdateSums,
    pub history: HistorySums,
}

impl PassStats for PassSums {
    fn merge(&mut self, next: Self) {
        accumulate_array(&mut self.gram, next.gram);
        accumulate_array(&mut self.sketch_gram, next.sketch_gram);
        accumulate_array(&mut self.sketch_cross, next.sketch_cross);
        self.update += next.update;
        self.history += next.history;
    }
}

/// M, with the state of each of its tiles and the threads that process them.
pub(super) struct TiledMatrix<'a, 'm, T> {
    pub matrix: &'a Matrix<'m, T>,
    tile_set: TileSet<Tile<T>>,
    pool: WorkerPool<Workspace<T>>,
}

#[derive(Default)]
struct Tile<T> {
    rows: Range<usize>,
    /// Aᵀ or the coefficients of L: see [`Basis::stores_sketch`]. A row per basis vector.
    sketch: Panel<T>,
    /// X, a row per span.
    state: Panel<T>,
    /// W_S, a row per span. It is empty until an update is weighted.
    weights: Panel<T>,
    history: HistorySample<T>,
}

/// One thread's buffers for a tile, and its sums over the tiles of a job.
#[derive(Default)]
struct Workspace<T> {
    /// The tile of L, then of the output.
    entries: Panel<T>,
    /// One span of M.
    values: Panel<T>,
    /// The left factor of L, transposed.
    coefficients: Panel<T>,
    sketch_gram: Panel<T>,
    sketch_cross: Panel<T>,
    split: SplitWorkspace<T>,
    sums: PassSums,
}

impl<'a, 'm, T: Real> TiledMatrix<'a, 'm, T> {
    pub fn new(matrix: &'a Matrix<'m, T>, max_threads: Option<usize>) -> Result<Self> {
        let block = matrix.to_row_block();
        // One request for all of X fails at once, where one per tile would exhaust the memory.
        try_with_capacity::<T>(block.row_count * block.column_count.max(8))?;
        let tile_height = block.get_tile_height::<T>(true);
        let tile_set = TileSet::new(&block, tile_height, |rows| {
            let span_len = block.get_tile_shape(rows.len()).1;
            let history =
                HistorySample::new(block.sample_history_spans(&rows, tile_height), span_len)?;
            Ok(Tile { rows, history, ..Tile::default() })
        })?;
        Ok(Self { matrix, pool: tile_set.create_pool(max_threads), tile_set })
    }

    /// Calls `kernel` with the row range of each tile, and merges its statistics in row order.
    pub fn map_rows<Stats: PassStats>(
        &mut self,
        kernel: impl Fn(Range<usize>) -> Result<Stats> + Sync,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<Stats> {
        let run_job = |tiles: &mut [Tile<T>], _: &mut _| {
            let mut stats = Stats::default();
            for tile in tiles {
                stats.merge(kernel(tile.rows.clone())?);
            }
            Ok(stats)
        };
        self.tile_set.run_pass(&mut self.pool, run_job, is_interrupted)
    }

    /// Sets X to M / `scale` if `starts_from_data`, which means S = Y = 0, and otherwise to zero.
    pub fn initialize_state(
        &mut self,
        scale: f64,
        starts_from_data: bool,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        let (matrix, block) = (self.matrix, self.matrix.to_row_block());
        let initialize_tile = |tile: &mut Tile<T>, _: &mut _| {
            let (span_count, span_len) = block.get_tile_shape(tile.rows.len());
            tile.sketch = Panel::zeros(0, tile.rows.len())?;
            tile.state = Panel::zeros(span_count, span_len)?;
            for index in (0..span_count).filter(|_| starts_from_data) {
                matrix.read_span(block.get_span(&tile.rows, index), &mut tile.state[index]);
                scale_span(&mut tile.state[index], T::from_f64(scale.recip()));
            }
            Ok(())
        };
        self.pool.map_reduce(self.tile_set.tiles.iter_mut(), initialize_tile, drop, is_interrupted)
    }

    pub fn run_pass(
        &mut self,
        params: &PassParams,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<PassSums> {
        let (Coefficients::FromSketch(coefficient_map) | Coefficients::FromTarget(coefficient_map)) =
            &params.basis.coefficients;
        let (block, Basis { vectors, coefficients, uses_gram, .. }) =
            (self.matrix.to_row_block(), &params.basis);
        let is_split = params.single_precision != SinglePrecision::None
            && matches!(coefficients, Coefficients::FromTarget(_))
            && *uses_gram
            && vectors.nrows() > 0;
        let split_basis =
            is_split.then(|| SplitBasis::new(block.layout, vectors.view(), coefficient_map.view()));
        let kernel = TileKernel {
            matrix: self.matrix,
            block,
            split_basis: split_basis.transpose()?,
            params,
            vectors: Panel::from_array(vectors.view())?,
            coefficient_map: Panel::from_array(coefficient_map.view())?,
            inverse_scale: T::from_f64(params.scale.recip()),
        };
        self.tile_set.run_pass(
            &mut self.pool,
            |tiles, workspace| kernel.run_job(tiles, workspace),
            is_interrupted,
        )
    }

    /// Returns the left factor `(change_of_basis · Aᵀ)ᵀ`, and frees the state.
    pub fn take_left_factor(&mut self, change_of_basis: ArrayView2<f64>) -> Result<Array2<f64>> {
        let mut left = try_zeros(change_of_basis.nrows(), self.matrix.get_tall_shape().0)?;
        for tile in &mut self.tile_set.tiles {
            (tile.state, tile.weights) = Default::default();
            let sketch = upcast(tile.sketch.view());
            left.slice_mut(s![.., tile.rows.clone()]).assign(&change_of_basis.dot(&sketch));
        }
        Ok(left.reversed_axes())
    }
}

/// The parameters of a pass, with their arrays converted to panels of `T`.
struct TileKernel<'a, 'm, T> {
    matrix: &'a Matrix<'m, T>,
    block: RowBlock,
    params: &'a PassParams,
    vectors: Panel<T>,
    coefficient_map: Panel<T>,
    /// Present if the products are in `f32`.
    split_basis: Option<SplitBasis<T>>,
    inverse_scale: T,
}

impl<T: Real> TileKernel<'_, '_, T> {
    fn run_job(&self, tiles: &mut [Tile<T>], workspace: &mut Workspace<T>) -> Result<PassSums> {
        let (column_count, uses_gram) = (self.block.column_count, self.params.basis.uses_gram);
        let sketch_size = if uses_gram { 0 } else { self.vectors.get_row_count() };
        workspace.sketch_gram.reset(sketch_size, sketch_size)?;
        workspace.sketch_cross.reset(sketch_size, column_count)?;
        if uses_gram {
            workspace.sums.gram = try_zeros(column_count, column_count)?;
        }
        let has_single_gram = self.params.single_precision == SinglePrecision::ProductsAndGram;
        let gram_basis = self.split_basis.as_ref().filter(|_| has_single_gram);
        if let Some(basis) = gram_basis {
            basis.reset_gram(&mut workspace.split)?;
        }
        for tile in tiles {
            self.allocate_buffers(tile, workspace)?;
            self.compute_coefficients(tile, workspace)?;
            self.compute_output(tile, workspace);
            match gram_basis {
                Some(basis) => basis.accumulate_gram(&workspace.entries, &mut workspace.split)?,
                None if uses_gram => self.accumulate_gram(workspace),
                None => self.accumulate_sketch(tile, workspace)?,
            }
            if !self.params.basis.stores_sketch {
                tile.sketch.reshape(workspace.coefficients.get_row_count(), tile.rows.len())?;
                tile.sketch.copy_from(&workspace.coefficients);
            }
        }
        if let Some(basis) = gram_basis {
            basis.finish_gram(&workspace.split, &mut workspace.sums.gram);
        }
        Ok(PassSums {
            sketch_gram: workspace.sketch_gram.to_array(),
            sketch_cross: workspace.sketch_cross.to_array(),
            ..take(&mut workspace.sums)
        })
    }

    fn allocate_buffers(&self, tile: &mut Tile<T>, workspace: &mut Workspace<T>) -> Result<()> {
        let (span_count, span_len) = self.block.get_tile_shape(tile.rows.len());
        if let Some(update) = self.params.update
            && update.weighting != Weighting::None
            && tile.weights.get_row_count() == 0
        {
            tile.weights = Panel::zeros(span_count, span_len)?;
            tile.weights.view_mut().fill(T::one());
        }
        workspace.entries.reshape(span_count, span_len)?;
        workspace.values.reshape(1, span_len)?;
        workspace.coefficients.reshape(self.coefficient_map.get_row_count(), tile.rows.len())
    }

    fn compute_coefficients(&self, tile: &mut Tile<T>, workspace: &mut Workspace<T>) -> Result<()> {
        let Workspace { entries, values, coefficients, split, .. } = workspace;
        match self.params.basis.coefficients {
            Coefficients::FromSketch(_) => {
                gemm(coefficients.as_rows_mut(), self.coefficient_map.view(), tile.sketch.as_rows())
            }
            Coefficients::FromTarget(_) => {
                for index in 0..entries.get_row_count() {
                    self.matrix.read_span(self.block.get_span(&tile.rows, index), &mut values[0]);
                    entries[index].fill(T::zero());
                    let span = self.get_operands(tile, index, &values[0], &mut entries[index]);
                    evaluate_span(span, self.params.threshold, Output::Target);
                }
                match &self.split_basis {
                    Some(basis) => basis.compute_low_rank(entries, coefficients, split)?,
                    None => project_tile(
                        self.block.layout,
                        entries,
                        &self.coefficient_map,
                        coefficients,
                    ),
                }
            }
        }
        Ok(())
    }

    /// Rebuilds L in `workspace.entries`, and replaces it by the output.
    fn compute_output(&self, tile: &mut Tile<T>, workspace: &mut Workspace<T>) {
        let Workspace { entries, values, coefficients, split, sums, .. } = workspace;
        let PassParams { update, threshold, .. } = *self.params;
        // The sketch of L is known exactly, so only Z - L is multiplied.
        let output =
            if self.params.basis.uses_gram { self.params.output } else { Output::Correction };
        let (span_count, rank) = (entries.get_row_count(), coefficients.get_row_count());
        let (inner, outer) = self.block.layout.order_inner_outer(&*coefficients, &self.vectors);
        let group_len = if rank < MIN_BLAS_RANK { SPANS_PER_PRODUCT } else { span_count };
        let mut history = take(&mut tile.history);
        for start in (0..span_count).step_by(group_len) {
            let group = start..span_count.min(start + group_len);
            if self.split_basis.is_none() {
                let outer = outer.view_block(0..rank, group.clone()).reversed_axes();
                gemm(entries.slice_rows_mut(group.clone()), outer, inner.slice_rows(0..rank));
            }
            for index in group {
                if let Some(basis) = &self.split_basis {
                    basis.read_low_rank_span(index, split, &mut entries[index]);
                }
                self.matrix.read_span(self.block.get_span(&tile.rows, index), &mut values[0]);
                let (values, entries) = (&values[0], &mut entries[index]);
                let Some(update) = update else {
                    evaluate_span(
                        self.get_operands(tile, index, values, entries),
                        threshold,
                        output,
                    );
                    continue;
                };
                let sample_index = history.store_low_rank(index, entries);
                sums.update +=
                    update_span(self.get_operands(tile, index, values, entries), update, output);
                if let Some(sample_index) = sample_index {
                    sums.history += history.measure_span(sample_index, |entries| {
                        let span = self.get_operands(tile, index, values, entries);
                        evaluate_span(span, update.compute_next_threshold(), Output::Residual);
                    });
                }
            }
        }
        tile.history = history;
    }

    fn get_operands<'s>(
        &self,
        tile: &'s mut Tile<T>,
        index: usize,
        values: &'s [T],
        entries: &'s mut [T],
    ) -> SpanOperands<'s, T> {
        SpanOperands {
            values,
            inverse_scale: self.inverse_scale,
            is_complex: self.params.is_complex,
            entries,
            state: &mut tile.state[index],
            weights: (tile.weights.get_row_count() > 0).then(|| &mut tile.weights[index]),
            prefetch: self
                .matrix
                .locate_span(self.block.get_span(&tile.rows, index + PREFETCH_DISTANCE)),
        }
    }

    /// A Gram matrix squares the condition number, so it is summed in `f64` for any `T`.
    fn accumulate_gram(&self, workspace: &mut Workspace<T>) {
        let entries = upcast(workspace.entries.view());
        let is_row_major = self.block.layout == Layout::RowMajor;
        add_gram(&mut workspace.sums.gram, if is_row_major { entries.view() } else { entries.t() });
    }

    /// Stores the sketch A = Z · vectorsᵀ, and adds the tile's terms of Aᵀ A and Aᵀ (Z - L).
    fn accumulate_sketch(&self, tile: &mut Tile<T>, workspace: &mut Workspace<T>) -> Result<()> {
        let Workspace { entries, coefficients, sketch_gram, sketch_cross, .. } = workspace;
        let (sketch, rank) = (&mut tile.sketch, coefficients.get_row_count());
        sketch.resize(self.vectors.get_row_count(), tile.rows.len())?;
        project_tile(self.block.layout, entries, &self.vectors, sketch);
        sketch.view_mut().slice_mut(s![..rank, ..]).scaled_add(T::one(), &coefficients.view());
        gemm_add_transposed(sketch_gram.view_mut(), sketch.as_rows(), sketch.as_rows());
        accumulate_cross_product(self.block.layout, sketch, entries, sketch_cross);
        Ok(())
    }
}
