//! The pixel kernels that separate the background of a video from its foreground.
//!
//! An image is a flat array of pixels in row-major order, with interleaved channels. It is divided
//! into square cells, also in row-major order; those at the right and the bottom may be smaller.

mod background;
mod cells;
mod masks;
mod median;
mod morphology;
mod noise;
mod online;
mod regions;
mod texture;

use std::ops::Range;

pub use self::background::Background;
pub use self::masks::Detector;
pub use self::online::{OnlineState, UpdateRates};
pub use self::regions::{find_regions, label_regions};
use crate::error::{Result, require};
use crate::matrix::{Layout, Matrix, Span};
use crate::parallel::WorkerPool;

/// A thread takes longer to start than to process fewer entries than this.
const MIN_ENTRIES_PER_THREAD: usize = 1 << 18;
/// The number of pixel rows in a job of a kernel that splits an image between threads.
const ROWS_PER_JOB: usize = 16;

/// Polled between jobs. A kernel stops with an error when it returns true.
pub type InterruptCheck<'a> = &'a mut dyn FnMut() -> bool;

/// The size of a frame and of its cells.
#[derive(Debug, Clone, Copy)]
pub struct Grid {
    /// In pixels.
    pub height: usize,
    /// In pixels.
    pub width: usize,
    /// 1 or 3.
    pub channels: usize,
    /// The width and height of a cell, in pixels.
    pub cell: usize,
}

impl Grid {
    fn get_cell_column_count(&self) -> usize {
        self.width.div_ceil(self.cell)
    }

    fn get_cell_count(&self) -> usize {
        self.height.div_ceil(self.cell) * self.get_cell_column_count()
    }

    fn get_pixel_count(&self) -> usize {
        self.height * self.width
    }

    fn get_row_len(&self) -> usize {
        self.width * self.channels
    }

    fn get_image_len(&self) -> usize {
        self.height * self.get_row_len()
    }

    /// Returns the range of pixel row `y` in an image.
    fn get_row_range(&self, y: usize) -> Range<usize> {
        y * self.get_row_len()..(y + 1) * self.get_row_len()
    }

    /// Returns the pixel rows in a row of cells.
    fn get_pixel_rows(&self, cell_row: usize) -> Range<usize> {
        cell_row * self.cell..self.height.min((cell_row + 1) * self.cell)
    }

    /// Returns the range of each cell in a pixel row with `channels` values per pixel.
    fn iterate_cell_ranges(&self, channels: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let (len, step) = (self.width * channels, self.cell * channels);
        (0..len).step_by(step).map(move |start| start..len.min(start + step))
    }
}

/// Frames, borrowed as the rows of a matrix.
pub struct Video<'a> {
    frames: Matrix<'a, f32>,
    grid: Grid,
    /// About the reciprocal of the largest value. Kernels apply it before they square values.
    scale: f32,
    threads: Option<usize>,
}

impl<'a> Video<'a> {
    /// `frames` must come from [`Matrix::from_rows`]. `magnitude` is about their largest value.
    pub fn new(
        frames: Matrix<'a, f32>,
        grid: Grid,
        magnitude: f32,
        threads: Option<usize>,
    ) -> Result<Self> {
        let Grid { height, width, channels, cell } = grid;
        let len = frames.get_shape().1;
        require!(!frames.is_transposed(), "frames must come from Matrix::from_rows");
        require!(matches!(channels, 1 | 3), "channels must be 1 or 3, got {channels}");
        require!(cell > 0 && threads != Some(0), "cell and threads must be at least 1");
        require!(
            [height, width, channels].into_iter().try_fold(1, usize::checked_mul) == Some(len),
            "a frame of {height} x {width} x {channels} cannot have {len} entries"
        );
        Ok(Self { frames, grid, scale: magnitude.max(f32::MIN_POSITIVE).recip(), threads })
    }

    fn get_frame_count(&self) -> usize {
        self.frames.get_shape().0
    }

    fn check_indices<'i>(&self, indices: impl IntoIterator<Item = &'i usize>) -> Result<()> {
        let count = self.get_frame_count();
        let is_valid = indices.into_iter().all(|&index| index < count);
        require!(is_valid, "a frame index is out of range for {count} frames");
        Ok(())
    }

    fn read_entries(&self, frame: usize, entries: Range<usize>, output: &mut [f32]) {
        let (column, len) = (entries.start, entries.len());
        let span = Span { layout: Layout::RowMajor, row: frame, column, len };
        self.frames.read_span(span, &mut output[..len]);
    }

    /// Creates a pool for `job_count` jobs that read `frame_count` frames in total.
    fn create_pool<W: Default + Send>(
        &self,
        job_count: usize,
        frame_count: usize,
    ) -> WorkerPool<W> {
        let entry_count = frame_count * self.grid.get_image_len();
        WorkerPool::new(self.threads, job_count.min(entry_count / MIN_ENTRIES_PER_THREAD))
    }

    /// Runs `job` on each chunk of `output`, which has `chunk_len` values, with the chunk's index.
    fn fill_chunks<T: Send, W: Default + Send>(
        &self,
        (output, chunk_len): (&mut [T], usize),
        frame_count: usize,
        job: impl Fn(usize, &mut [T], &mut W) -> Result<()> + Sync,
        is_interrupted: InterruptCheck,
    ) -> Result<()> {
        let chunks = output.chunks_mut(chunk_len).enumerate();
        self.create_pool(chunks.len(), frame_count).map_reduce(
            chunks,
            |(index, chunk), workspace| job(index, chunk, workspace),
            |()| (),
            is_interrupted,
        )
    }
}

fn check_len(name: &str, actual: usize, expected: usize) -> Result<()> {
    require!(actual == expected, "{name} must have {expected} entries, got {actual}");
    Ok(())
}
