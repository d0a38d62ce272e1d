//! The size of the residuals by cell and by pixel.

use ndarray::{Array3, ArrayView2, aview1};

use super::background::{ResidualRow, add_scaled, select_min};
use super::{Background, InterruptCheck, Video, check_len};
use crate::error::{Result, try_vec};
use crate::simd::{Panel, run_vectorized};

impl Video<'_> {
    /// Returns, by frame in `indices` and cell, the residuals' mean luma, RMS luma and RMS chroma.
    pub fn measure_cell_residuals(
        &self,
        indices: &[usize],
        background: &Background,
        is_interrupted: InterruptCheck,
    ) -> Result<Array3<f32>> {
        self.check_indices(indices)?;
        self.check_background(background)?;
        let (grid, scale) = (self.grid, self.scale);
        let job = |index: usize,
                   output: &mut [f32],
                   (row, sums): &mut (ResidualRow, Panel<f32>)| {
            let cell_rows = output.as_chunks_mut().0.chunks_mut(grid.get_cell_column_count());
            for (cell_row, output) in cell_rows.enumerate() {
                sums.reset(3, grid.width)?;
                let rows = grid.get_pixel_rows(cell_row);
                for y in rows.clone() {
                    let [luma, chroma] =
                        self.read_components(indices[index], y, background, row)?;
                    add_scaled(&mut sums[0], self.scale, luma);
                    add_squares(&mut sums[1], luma.iter().map(|value| scale * value));
                    add_squares(&mut sums[2], chroma.iter().map(|value| scale * value));
                }
                for (output, cell) in output.iter_mut().zip(grid.iterate_cell_ranges(1)) {
                    let count = (cell.len() * rows.len()) as f32;
                    let [mean, luma, chroma] =
                        [0, 1, 2].map(|sum| aview1(&sums[sum][cell.clone()]).sum() / count);
                    *output = [mean, luma.sqrt(), chroma.sqrt()].map(|value| value / self.scale);
                }
            }
            Ok(())
        };
        let shape = (indices.len(), grid.get_cell_count(), 3);
        let mut output = try_vec(0.0, shape.0.saturating_mul(shape.1 * shape.2))?;
        self.fill_chunks((&mut output, shape.1 * shape.2), indices.len(), job, is_interrupted)?;
        Ok(Array3::from_shape_vec(shape, output).expect("the length matches"))
    }

    /// Returns the RMS luma and chroma of the residuals, by pixel row, component and pixel column.
    ///
    /// `weights` has a row per frame in `indices`, and a column per cell that sums to 1. Residuals
    /// are clipped to their cell's entry of `limits`.
    pub fn measure_pixel_noise(
        &self,
        indices: &[usize],
        background: &Background,
        weights: ArrayView2<f32>,
        limits: &[f32],
        is_interrupted: InterruptCheck,
    ) -> Result<Array3<f32>> {
        self.check_indices(indices)?;
        self.check_background(background)?;
        let (grid, column_count) = (self.grid, self.grid.get_cell_column_count());
        check_len("a column of weights", weights.nrows(), indices.len())?;
        check_len("a row of weights", weights.ncols(), grid.get_cell_count())?;
        check_len("limits", limits.len(), grid.get_cell_count())?;
        let job = |cell_row: usize,
                   output: &mut [f32],
                   (row, buffers): &mut (ResidualRow, Panel<f32>)| {
            buffers.reshape(2, grid.width)?;
            let [factors, row_limits] = buffers.split_rows_mut();
            for (&frame, weights) in indices.iter().zip(weights.rows()) {
                for (cell, columns) in (cell_row * column_count..).zip(grid.iterate_cell_ranges(1))
                {
                    factors[columns.clone()].fill(self.scale * weights[cell].sqrt());
                    row_limits[columns].fill(limits[cell]);
                }
                for (y, sums) in
                    grid.get_pixel_rows(cell_row).zip(output.chunks_mut(2 * grid.width))
                {
                    let components = self.read_components(frame, y, background, row)?;
                    for (sums, values) in sums.chunks_mut(grid.width).zip(components) {
                        let terms = values.iter().zip(&*row_limits).zip(&*factors);
                        add_squares(
                            sums,
                            terms.map(|((value, &limit), factor)| {
                                factor * select_min(value.abs(), limit)
                            }),
                        );
                    }
                }
            }
            output.iter_mut().for_each(|sum| *sum = sum.sqrt() / self.scale);
            Ok(())
        };
        let mut noise = try_vec(0.0, 2 * grid.get_pixel_count())?;
        self.fill_chunks(
            (&mut noise, 2 * grid.cell * grid.width),
            indices.len(),
            job,
            is_interrupted,
        )?;
        Ok(Array3::from_shape_vec((grid.height, 2, grid.width), noise).expect("the length matches"))
    }
}

fn add_squares(sums: &mut [f32], terms: impl Iterator<Item = f32>) {
    run_vectorized(
        #[inline(always)]
        || sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term * term),
    );
}
