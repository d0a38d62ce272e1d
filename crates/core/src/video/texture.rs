//! Tells a change of lighting, which keeps the texture and the hue, from an object and a ghost.

use ndarray::Array2;

use super::background::{select_max, split_pixel};
use super::{Video, check_len};
use crate::error::Result;

/// A cell is sampled at about this many positions along each axis.
const SAMPLES_PER_CELL_SIDE: usize = 6;
/// The minimum distance of the two pixels of a pair. Lenses and codecs blur adjacent pixels together.
const PAIR_DISTANCE: usize = 2;
/// The fraction of a pair's contrast by which the lighting may change it, after the gain.
const CONTRAST_TOLERANCE: f32 = 0.4;
/// The chroma that the lighting may add, as a fraction of the luma: skylight tints a shadow blue.
const HUE_TOLERANCE: f32 = 0.1;

/// The number of values per cell that [`Video::compare_textures`] returns.
const CHANGE_KIND_COUNT: usize = 5;

impl Video<'_> {
    /// Compares `frame` with `image`, where they differ by more than `min_changes`.
    ///
    /// Differences of texture and hue below `tolerances` are noise. Both have an entry per cell.
    ///
    /// By cell, it returns the fractions of the pixels that: changed; kept a texture; changed in
    /// texture or hue; gained an edge to an unchanged pixel; lost such an edge.
    pub fn compare_textures(
        &self,
        frame: usize,
        image: &[f32],
        limits @ [min_changes, tolerances]: [&[f32]; 2],
    ) -> Result<Array2<f32>> {
        self.check_indices([&frame])?;
        check_len("image", image.len(), self.grid.get_image_len())?;
        check_len("min_changes", min_changes.len(), self.grid.get_cell_count())?;
        check_len("tolerances", tolerances.len(), self.grid.get_cell_count())?;
        Ok(match self.grid.channels {
            1 => self.count_changes::<1>(frame, image, limits),
            _ => self.count_changes::<3>(frame, image, limits),
        })
    }

    fn count_changes<const CHANNELS: usize>(
        &self,
        frame: usize,
        image: &[f32],
        limits: [&[f32]; 2],
    ) -> Array2<f32> {
        let (grid, step) = (self.grid, (self.grid.cell / SAMPLES_PER_CELL_SIDE).max(1));
        let mut counts = vec![[0.0; CHANGE_KIND_COUNT]; grid.get_cell_count()];
        let mut sample_counts = vec![0.0; counts.len()];
        let mut buffers = [(); 3].map(|()| vec![0.0; grid.get_row_len()]);
        let distance = PAIR_DISTANCE.max(step);
        for y in (0..grid.height).step_by(step) {
            let ranges = [y, (y + distance).min(grid.height - 1), y.saturating_sub(distance)]
                .map(|y| grid.get_row_range(y));
            for (buffer, range) in buffers.iter_mut().zip(&ranges) {
                self.read_entries(frame, range.clone(), buffer);
            }
            let read_pixels = |row: usize, x: usize| {
                [&buffers[row][..], &image[ranges[row].clone()]].map(|values| {
                    values.as_chunks::<CHANNELS>().0[x].map(|value| value * self.scale)
                })
            };
            let first_cell = y / grid.cell * grid.get_cell_column_count();
            for (cell, columns) in (first_cell..).zip(grid.iterate_cell_ranges(1)) {
                let [min_change, tolerance] = limits.map(|limits| limits[cell] * self.scale);
                for x in columns.step_by(step) {
                    let pixels = read_pixels(0, x);
                    sample_counts[cell] += 1.0;
                    if measure_distance(pixels[0], pixels[1]) <= min_change {
                        continue;
                    }
                    let neighbors =
                        [read_pixels(0, (x + distance).min(grid.width - 1)), read_pixels(1, x)];
                    let (is_kept, is_altered) = classify_change(pixels, neighbors, tolerance);
                    let [left, above] =
                        [read_pixels(0, x.saturating_sub(distance)), read_pixels(2, x)];
                    let (has_gained, has_lost) = classify_boundary(
                        pixels,
                        [neighbors[0], neighbors[1], left, above],
                        min_change,
                    );
                    let flags = [true, is_kept && !is_altered, is_altered, has_gained, has_lost];
                    counts[cell]
                        .iter_mut()
                        .zip(flags)
                        .for_each(|(count, flag)| *count += f32::from(flag));
                }
            }
        }
        Array2::from_shape_fn((counts.len(), CHANGE_KIND_COUNT), |(cell, kind)| {
            counts[cell][kind] / f32::max(sample_counts[cell], 1.0)
        })
    }
}

/// Returns the largest difference of a channel.
fn measure_distance<const CHANNELS: usize>(first: [f32; CHANNELS], second: [f32; CHANNELS]) -> f32 {
    first
        .iter()
        .zip(second)
        .fold(0.0, |max, (first, second)| select_max(max, (first - second).abs()))
}

/// Returns whether a changed pixel gained an edge to an unchanged neighbour, and whether it lost one.
fn classify_boundary<const CHANNELS: usize>(
    pixels: [[f32; CHANNELS]; 2],
    neighbors: [[[f32; CHANNELS]; 2]; 4],
    min_change: f32,
) -> (bool, bool) {
    let (mut has_gained, mut has_lost) = (false, false);
    for [new, old] in neighbors {
        if measure_distance(new, old) <= min_change {
            let growth = measure_distance(pixels[0], new) - measure_distance(pixels[1], old);
            has_gained |= growth > min_change / 2.0;
            has_lost |= growth < -min_change / 2.0;
        }
    }
    (has_gained, has_lost)
}

/// Returns whether a pixel kept its contrast with a neighbour, and whether a contrast or its hue
/// changed. Each argument holds the new pixel and the old one.
fn classify_change<const CHANNELS: usize>(
    pixels: [[f32; CHANNELS]; 2],
    neighbors: [[[f32; CHANNELS]; 2]; 2],
    tolerance: f32,
) -> (bool, bool) {
    let lumas = pixels.map(|pixel| split_pixel(pixel)[0]);
    // Scaling the brighter pixel down does not amplify the noise.
    let darker = lumas[0].min(lumas[1]);
    if darker <= tolerance {
        return (false, true);
    }
    let [new_gain, old_gain] = lumas.map(|luma| darker / luma);
    let difference: [f32; CHANNELS] =
        std::array::from_fn(|index| new_gain * pixels[0][index] - old_gain * pixels[1][index]);
    let mut is_altered = split_pixel(difference)[1] > tolerance.max(HUE_TOLERANCE * darker);
    let mut is_kept = false;
    for [new, old] in neighbors {
        let (new, old) =
            (new_gain * split_pixel(new)[0] - darker, old_gain * split_pixel(old)[0] - darker);
        is_altered |=
            (new - old).abs() > tolerance.max(CONTRAST_TOLERANCE * new.abs().max(old.abs()));
        is_kept |= new.abs().min(old.abs()) > tolerance;
    }
    (is_kept, is_altered)
}
