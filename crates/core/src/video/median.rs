//! Temporal medians of frames and of their residuals.

use ndarray::ArrayView2;

use super::background::{select_max, select_min};
use super::{Background, InterruptCheck, Video};
use crate::error::{Result, require, try_vec};
use crate::simd::run_vectorized;

impl Video<'_> {
    /// Returns each entry's median over the frames in its cell's column of `indices`, each divided
    /// by its entry of `gains`.
    pub fn compute_median_image(
        &self,
        indices: ArrayView2<usize>,
        gains: &[f32],
        is_interrupted: InterruptCheck,
    ) -> Result<Vec<f32>> {
        let (grid, cell_count) = (self.grid, self.grid.get_cell_count());
        super::check_len("a row of indices", indices.ncols(), cell_count)?;
        super::check_len("gains", gains.len(), self.get_frame_count())?;
        self.check_indices(indices)?;
        let indices = indices.as_standard_layout();
        let frames = indices.as_slice().expect("the layout is standard");
        let column_count = grid.get_cell_column_count();
        let read_row = |slot: usize, y: usize, mut output: &mut [f32]| {
            let frames =
                &frames[slot * cell_count + y / grid.cell * column_count..][..column_count];
            let mut start = grid.get_row_range(y).start;
            // Adjacent cells often use the same frame, and are then read at once.
            for run in frames.chunk_by(usize::eq) {
                let len = output.len().min(run.len() * grid.cell * grid.channels);
                let values = output.split_off_mut(..len).expect("len is in range");
                self.read_entries(run[0], start..start + len, values);
                let factor = gains[run[0]].recip();
                values.iter_mut().for_each(|value| *value *= factor);
                start += len;
            }
        };
        self.compute_medians(indices.nrows(), read_row, is_interrupted)
    }

    /// Returns each entry's median residual over the frames in `indices`.
    pub fn compute_median_residual(
        &self,
        indices: &[usize],
        background: &Background,
        is_interrupted: InterruptCheck,
    ) -> Result<Vec<f32>> {
        self.check_indices(indices)?;
        self.check_background(background)?;
        let read_row = |slot: usize, y: usize, output: &mut [f32]| {
            self.read_residuals(indices[slot], y, background, output, None);
        };
        self.compute_medians(indices.len(), read_row, is_interrupted)
    }

    /// `read_row` takes a slot below `count` and a pixel row.
    fn compute_medians(
        &self,
        count: usize,
        read_row: impl Fn(usize, usize, &mut [f32]) + Sync,
        is_interrupted: InterruptCheck,
    ) -> Result<Vec<f32>> {
        require!(count > 0, "a median needs at least one frame");
        let network = build_median_network(count);
        let job = |y: usize, output: &mut [f32], rows: &mut Vec<Vec<f32>>| {
            rows.resize_with(count, || vec![0.0; output.len()]);
            rows.iter_mut().enumerate().for_each(|(slot, row)| read_row(slot, y, row));
            for &pair in &network {
                let [low, high] = rows.get_disjoint_mut(pair).expect("the slots differ");
                sort_pairs(low, high);
            }
            output.copy_from_slice(&rows[count / 2]);
            Ok(())
        };
        let mut image = try_vec(0.0, self.grid.get_image_len())?;
        self.fill_chunks((&mut image, self.grid.get_row_len()), count, job, is_interrupted)?;
        Ok(image)
    }
}

/// Returns the comparators that move the median of `count` values to index `count / 2`.
///
/// They do not depend on the values, so they vectorise over a pixel row. This is Batcher's odd-even
/// merge sort, without the comparators that the median does not depend on.
fn build_median_network(count: usize) -> Vec<[usize; 2]> {
    let mut pairs = Vec::new();
    for run in (0..usize::BITS).map(|bit| 1 << bit).take_while(|&run| run < count) {
        for stride in std::iter::successors(Some(run), |&stride| (stride > 1).then_some(stride / 2))
        {
            let lows = (0..count - stride).filter(|low| (low & stride == 0) == (stride == run));
            let merged = lows.filter(|low| low / (2 * run) == (low + stride) / (2 * run));
            pairs.extend(merged.map(|low| [low, low + stride]));
        }
    }
    let mut is_live: Vec<_> = (0..count).map(|index| index == count / 2).collect();
    pairs.reverse();
    pairs.retain(|&[low, high]| {
        let is_needed = is_live[low] || is_live[high];
        (is_live[low], is_live[high]) = (is_needed, is_needed);
        is_needed
    });
    pairs.reverse();
    pairs
}

fn sort_pairs(low: &mut [f32], high: &mut [f32]) {
    run_vectorized(
        #[inline(always)]
        || {
            for (low, high) in low.iter_mut().zip(high) {
                (*low, *high) = (select_min(*low, *high), select_max(*low, *high));
            }
        },
    );
}
