//! The tile loop: one data pass that applies a kernel to every tile and merges its statistics.

use std::ops::Range;

use crate::error::{Result, try_with_capacity};
use crate::matrix::RowBlock;
use crate::parallel::WorkerPool;

/// Sums over tiles. `Default` is the sum over no tile.
pub(crate) trait PassStats: Default + Send {
    /// Adds the statistics of the tiles that follow those of `self`.
    fn merge(&mut self, next: Self);
}

/// Per-row values, concatenated.
impl<T: Send> PassStats for Vec<T> {
    fn merge(&mut self, next: Self) {
        self.extend(next);
    }
}

/// The state that each tile of a [`RowBlock`] keeps between passes.
pub(crate) struct TileSet<Tile> {
    pub tiles: Vec<Tile>,
    tiles_per_job: usize,
}

impl<Tile: Send> TileSet<Tile> {
    /// Partitions `block` into tiles of `tile_height` rows. `create_tile` receives each tile's row
    /// range within the block.
    pub fn new(
        block: &RowBlock,
        tile_height: usize,
        mut create_tile: impl FnMut(Range<usize>) -> Result<Tile>,
    ) -> Result<Self> {
        let mut tiles = try_with_capacity(block.row_count.div_ceil(tile_height))?;
        for start in (0..block.row_count).step_by(tile_height) {
            tiles.push(create_tile(start..block.row_count.min(start + tile_height))?);
        }
        Ok(Self { tiles, tiles_per_job: block.get_tiles_per_job(tile_height) })
    }

    /// Creates a pool with at most one thread per job.
    pub fn create_pool<Workspace: Default + Send>(
        &self,
        max_threads: Option<usize>,
    ) -> WorkerPool<Workspace> {
        WorkerPool::new(max_threads, self.tiles.len().div_ceil(self.tiles_per_job))
    }

    /// Calls `kernel` on each job's consecutive tiles, and merges the statistics in row order.
    pub fn run_pass<Workspace: Default + Send, Stats: PassStats>(
        &mut self,
        pool: &mut WorkerPool<Workspace>,
        kernel: impl Fn(&mut [Tile], &mut Workspace) -> Result<Stats> + Sync,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<Stats> {
        let mut total = Stats::default();
        let jobs = self.tiles.chunks_mut(self.tiles_per_job);
        pool.map_reduce(jobs, kernel, |stats| total.merge(stats), is_interrupted)?;
        Ok(total)
    }
}

/// Adds `term` to `sum`. An empty `sum` stands for zeros of any shape.
pub(crate) fn accumulate_array<D: ndarray::Dimension>(
    sum: &mut ndarray::Array<f64, D>,
    term: ndarray::Array<f64, D>,
) {
    if sum.is_empty() { *sum = term } else { *sum += &term }
}
