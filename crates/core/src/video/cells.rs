//! The mean colour of each cell of a frame, and how the cell differs from an image.

use ndarray::{Array2, Array3, aview1};

use super::background::add_scaled;
use super::{InterruptCheck, Video, check_len};
use crate::error::{Result, require, try_vec};
use crate::simd::{Panel, run_vectorized};

/// The number of values per cell that [`Video::compare_with_image`] returns.
const COMPARISON_LEN: usize = 5;

/// Statistics of one cell of the scaled image.
struct CellMoments {
    entry_count: f32,
    means: [f32; 3],
    /// The sum of squares about `means`.
    texture_square: f32,
    square: f32,
}

impl Video<'_> {
    /// Returns a row for each frame in `indices`, with the mean of each cell and channel.
    pub fn compute_cell_means(
        &self,
        indices: &[usize],
        is_interrupted: InterruptCheck,
    ) -> Result<Array2<f32>> {
        self.check_indices(indices)?;
        let (grid, channels) = (self.grid, self.grid.channels);
        let job = |index: usize, means: &mut [f32], buffers: &mut Panel<f32>| {
            let cell_rows = means.chunks_mut(grid.get_cell_column_count() * channels);
            for (cell_row, means) in cell_rows.enumerate() {
                buffers.reset(2, grid.get_row_len())?;
                let ([values, sums], rows) =
                    (buffers.split_rows_mut(), grid.get_pixel_rows(cell_row));
                for y in rows.clone() {
                    self.read_entries(indices[index], grid.get_row_range(y), values);
                    add_scaled(sums, 1.0 / rows.len() as f32, values);
                }
                for (means, cell) in
                    means.chunks_mut(channels).zip(grid.iterate_cell_ranges(channels))
                {
                    let weight = channels as f32 / cell.len() as f32;
                    let totals = sum_channels(&sums[cell], channels);
                    means.iter_mut().zip(totals).for_each(|(mean, total)| *mean = weight * total);
                }
            }
            Ok(())
        };
        let len = grid.get_cell_count() * channels;
        let mut means = try_vec(0.0, indices.len().saturating_mul(len))?;
        self.fill_chunks((&mut means, len), indices.len(), job, is_interrupted)?;
        Ok(Array2::from_shape_vec((indices.len(), len), means).expect("the length matches"))
    }

    /// Compares every `row_step`-th pixel row of the frames in `indices` with `image`.
    ///
    /// By frame and cell, it returns the mean absolute difference, the correlation of the two
    /// textures, the least-squares gain on `image`, the RMS difference after that gain, and the
    /// RMS of `image`.
    pub fn compare_with_image(
        &self,
        indices: &[usize],
        image: &[f32],
        row_step: usize,
        is_interrupted: InterruptCheck,
    ) -> Result<Array3<f32>> {
        self.check_indices(indices)?;
        check_len("image", image.len(), self.grid.get_image_len())?;
        require!(row_step > 0, "row_step must be at least 1");
        let (grid, column_count) = (self.grid, self.grid.get_cell_column_count());
        let moments = self.compute_cell_moments(image, row_step);
        let job = |index: usize, output: &mut [f32], buffers: &mut Panel<f32>| {
            let cell_rows = output.as_chunks_mut().0.chunks_mut(column_count);
            for (cell_row, (output, moments)) in
                cell_rows.zip(moments.chunks(column_count)).enumerate()
            {
                buffers.reset(5, grid.get_row_len())?;
                let [values, distances, sums, squares, products] = buffers.split_rows_mut();
                for y in grid.get_pixel_rows(cell_row).step_by(row_step) {
                    self.read_entries(indices[index], grid.get_row_range(y), values);
                    let image = &image[grid.get_row_range(y)];
                    add_differences(values, image, self.scale, distances, sums, squares, products);
                }
                let cells = grid.iterate_cell_ranges(grid.channels).zip(moments);
                for (output, (cell, moments)) in output.iter_mut().zip(cells) {
                    let totals = [&distances, &squares, &products]
                        .map(|row| aview1(&row[cell.clone()]).sum());
                    *output = self.summarize_cell(
                        moments,
                        sum_channels(&sums[cell], grid.channels),
                        totals,
                    );
                }
            }
            Ok(())
        };
        let shape = (indices.len(), grid.get_cell_count(), COMPARISON_LEN);
        let mut output = try_vec(0.0, shape.0.saturating_mul(shape.1 * shape.2))?;
        let frame_count = indices.len() / row_step;
        self.fill_chunks((&mut output, shape.1 * shape.2), frame_count, job, is_interrupted)?;
        Ok(Array3::from_shape_vec(shape, output).expect("the length matches"))
    }

    /// The sums are of the scaled differences d: by channel, and of |d|, d² and d times the image.
    fn summarize_cell(
        &self,
        image: &CellMoments,
        sums: [f32; 3],
        [distance, square, product]: [f32; 3],
    ) -> [f32; COMPARISON_LEN] {
        let (mut texture_product, mut centered_square) = (product, square);
        for (sum, mean) in sums.into_iter().zip(image.means) {
            texture_product -= sum * mean;
            centered_square -= sum * sum * self.grid.channels as f32 / image.entry_count;
        }
        let frame_square = image.texture_square + 2.0 * texture_product + centered_square;
        let norms = (frame_square * image.texture_square).sqrt();
        let gain_change = if image.square > 0.0 { product / image.square } else { 0.0 };
        let compute_rms = |sum: f32| (sum.max(0.0) / image.entry_count).sqrt() / self.scale;
        [
            distance / image.entry_count,
            if norms > 0.0 { (image.texture_square + texture_product) / norms } else { 0.0 },
            1.0 + gain_change,
            compute_rms(square - gain_change * product),
            compute_rms(image.square),
        ]
    }

    fn compute_cell_moments(&self, image: &[f32], row_step: usize) -> Vec<CellMoments> {
        let (grid, channels) = (self.grid, self.grid.channels);
        let mut moments = Vec::with_capacity(grid.get_cell_count());
        for rows in image.chunks(grid.cell * grid.get_row_len()) {
            for cell in grid.iterate_cell_ranges(channels) {
                let (mut sums, mut square, mut pixel_count) = ([0.0; 3], 0.0, 0.0);
                let rows = rows.chunks(grid.get_row_len()).step_by(row_step);
                for pixel in rows.flat_map(|row| row[cell.clone()].chunks(channels)) {
                    for (sum, &value) in sums.iter_mut().zip(pixel) {
                        let value = f64::from(value * self.scale);
                        (*sum, square) = (*sum + value, square + value * value);
                    }
                    pixel_count += 1.0;
                }
                let mean_square = sums.iter().map(|sum| sum * sum / pixel_count).sum::<f64>();
                moments.push(CellMoments {
                    entry_count: pixel_count as f32 * channels as f32,
                    means: sums.map(|sum| (sum / pixel_count) as f32),
                    texture_square: (square - mean_square).max(0.0) as f32,
                    square: square as f32,
                });
            }
        }
        moments
    }
}

fn add_differences(
    values: &[f32],
    image: &[f32],
    scale: f32,
    distances: &mut [f32],
    sums: &mut [f32],
    squares: &mut [f32],
    products: &mut [f32],
) {
    run_vectorized(
        #[inline(always)]
        || {
            let len = image.len();
            let (values, distances, sums) =
                (&values[..len], &mut distances[..len], &mut sums[..len]);
            let (squares, products) = (&mut squares[..len], &mut products[..len]);
            for index in 0..len {
                let difference = values[index] - image[index];
                let scaled = scale * difference;
                distances[index] += difference.abs();
                sums[index] += scaled;
                squares[index] += scaled * scaled;
                products[index] += scaled * (scale * image[index]);
            }
        },
    );
}

fn sum_channels(pixels: &[f32], channels: usize) -> [f32; 3] {
    if channels == 1 {
        return [pixels.iter().sum(), 0.0, 0.0];
    }
    let add_pixel =
        |sums: [f32; 3], pixel: &[f32; 3]| [0, 1, 2].map(|index| sums[index] + pixel[index]);
    pixels.as_chunks().0.iter().fold([0.0; 3], add_pixel)
}
