//! The tiles of a sample, and parallel sums over them.

use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use super::tile::{Tile, Workspace};
use crate::error::Result;
use crate::linalg::try_zeros;
use crate::parallel::WorkerPool;
use crate::simd::Real;

/// A smaller job takes less time than waking a thread.
const MIN_JOB_ENTRIES: usize = 16_000;
/// More jobs balance the load no better, and each has its own sums.
const MAX_JOB_COUNT: usize = 64;

/// Tiles, and the threads that work on them.
pub struct TileSet<T> {
    pub tiles: Vec<Tile<T>>,
    tiles_per_job: usize,
    pool: WorkerPool<Workspace<T>>,
}

impl<T: Real> TileSet<T> {
    pub fn new(tiles: Vec<Tile<T>>, column_count: usize, threads: Option<usize>) -> Self {
        let tile_entries = tiles[0].row_count * column_count;
        let tiles_per_job =
            MIN_JOB_ENTRIES.div_ceil(tile_entries).max(tiles.len().div_ceil(MAX_JOB_COUNT));
        let pool = WorkerPool::new(threads, tiles.len() / tiles_per_job);
        Self { tiles, tiles_per_job, pool }
    }

    /// Applies `update` to every tile. Each job starts from `create()`, and `reduce` gets the
    /// jobs' outputs in order.
    pub fn fold_tiles<Output: Send>(
        &mut self,
        create: impl Fn() -> Result<Output> + Sync,
        update: impl Fn(&mut Tile<T>, &mut Output, &mut Workspace<T>) -> Result<()> + Sync,
        reduce: impl FnMut(Output) + Send,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        let map = |tiles: &mut [Tile<T>], workspace: &mut Workspace<T>| {
            let mut output = create()?;
            tiles.iter_mut().try_for_each(|tile| update(tile, &mut output, workspace))?;
            Ok(output)
        };
        self.pool.map_reduce(self.tiles.chunks_mut(self.tiles_per_job), map, reduce, is_interrupted)
    }

    /// Returns the sum of the arrays of `shape` that `add` accumulates.
    pub fn sum_arrays(
        &mut self,
        shape: (usize, usize),
        add: impl Fn(&mut Tile<T>, &mut Array2<T>, &mut Workspace<T>) -> Result<()> + Sync,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<Array2<f64>> {
        let mut total = try_zeros(shape.0, shape.1)?;
        let reduce = |part: Array2<T>| total.zip_mut_with(&part, |sum, term| *sum += term.as_f64());
        self.fold_tiles(|| try_zeros(shape.0, shape.1), add, reduce, is_interrupted)?;
        Ok(total)
    }

    pub fn count_rows(&self) -> usize {
        self.tiles.iter().map(|tile| tile.row_count).sum()
    }

    /// Returns one value per row.
    pub fn collect_rows(&self, get_value: impl Fn(&Tile<T>, usize) -> T) -> Array1<f64> {
        let mut values = Vec::with_capacity(self.count_rows());
        for tile in &self.tiles {
            values.extend((0..tile.row_count).map(|row| get_value(tile, row).as_f64()));
        }
        values.into()
    }

    /// Joins the `row_count` first rows of one array per tile, side by side.
    pub fn collect_arrays(
        &self,
        row_count: usize,
        get_view: impl Fn(&Tile<T>) -> ArrayView2<T>,
    ) -> Result<Array2<f64>> {
        let mut joined = try_zeros(row_count, self.count_rows())?;
        for (mut output, tile) in
            joined.axis_chunks_iter_mut(Axis(1), self.tiles[0].row_count).zip(&self.tiles)
        {
            output.zip_mut_with(&get_view(tile).slice(s![..row_count, ..]), |to, from| {
                *to = from.as_f64()
            });
        }
        Ok(joined)
    }

    pub fn set_scores(&mut self, scores: ArrayView2<f64>) -> Result<()> {
        let rank = scores.nrows();
        for (scores, tile) in
            scores.axis_chunks_iter(Axis(1), self.tiles[0].row_count).zip(&mut self.tiles)
        {
            tile.scores.reset(rank + 1, tile.row_count)?;
            tile.scores
                .view_mut()
                .slice_mut(s![..rank, ..])
                .zip_mut_with(&scores, |to, &from| *to = T::from_f64(from));
            tile.scores[rank].fill(T::one());
        }
        Ok(())
    }
}
