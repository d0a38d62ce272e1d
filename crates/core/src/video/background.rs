//! Each frame's background, and its residual as luma and chroma.

use ndarray::ArrayView2;

use super::{InterruptCheck, Video, check_len};
use crate::error::{Result, require, try_vec};
use crate::simd::{Panel, run_vectorized};

/// With independent normal noise of variance v in three channels, their range times this has a mean
/// square of 2 v / 3. The luma has the other third.
const CHROMA_PER_RANGE: f32 = 0.4271;

/// A low-rank model of the lighting, and corrections to it that are local in time.
pub struct Background<'a> {
    /// One row per frame.
    pub coefficients: ArrayView2<'a, f32>,
    /// One image per column of `coefficients`, concatenated.
    pub basis_images: &'a [f32],
    /// An image to add at every multiple of `keyframe_spacing`. `None` and absent ones are zero.
    ///
    /// Between two keyframes, each pixel takes the convex combination of their corrections that
    /// fits it best. That follows a sharp shadow edge as well as a gradual change.
    pub corrections: Vec<Option<&'a [f32]>>,
    /// In frames.
    pub keyframe_spacing: usize,
}

/// The buffers of one pixel row's residual.
#[derive(Default)]
pub(super) struct ResidualRow {
    entries: Panel<f32>,
    components: Panel<f32>,
}

impl Video<'_> {
    pub(super) fn check_background(&self, background: &Background) -> Result<()> {
        let ((row_count, rank), len) = (background.coefficients.dim(), self.grid.get_image_len());
        require!(background.keyframe_spacing > 0, "keyframe_spacing must be at least 1");
        check_len("a column of coefficients", row_count, self.get_frame_count())?;
        check_len("basis_images", background.basis_images.len(), rank * len)?;
        let mut corrections = background.corrections.iter().flatten();
        corrections.try_for_each(|image| check_len("a correction", image.len(), len))
    }

    /// Returns the backgrounds of the frames in `indices`, concatenated.
    pub fn build_backgrounds(
        &self,
        indices: &[usize],
        background: &Background,
        is_interrupted: InterruptCheck,
    ) -> Result<Vec<f32>> {
        self.check_indices(indices)?;
        self.check_background(background)?;
        let (len, row_len) = (self.grid.get_image_len(), self.grid.get_row_len());
        let job = |index: usize, image: &mut [f32], buffer: &mut Vec<f32>| {
            buffer.resize(row_len, 0.0);
            for (y, output) in image.chunks_mut(row_len).enumerate() {
                self.read_residuals(indices[index], y, background, buffer, Some(output));
            }
            Ok(())
        };
        let mut images = try_vec(0.0, indices.len().saturating_mul(len))?;
        self.fill_chunks((&mut images, len), indices.len(), job, is_interrupted)?;
        Ok(images)
    }

    /// Writes the residuals of pixel row `y`, and adds its background to `fit`.
    pub(super) fn read_residuals(
        &self,
        frame: usize,
        y: usize,
        background: &Background,
        residuals: &mut [f32],
        mut fit: Option<&mut [f32]>,
    ) {
        let range = self.grid.get_row_range(y);
        let residuals = &mut residuals[..range.len()];
        self.read_entries(frame, range.clone(), residuals);
        let images = background.basis_images.chunks(self.grid.get_image_len());
        for (image, &coefficient) in images.zip(background.coefficients.row(frame)) {
            add_scaled(residuals, -coefficient, &image[range.clone()]);
            fit.iter_mut().for_each(|fit| add_scaled(fit, coefficient, &image[range.clone()]));
        }
        let [before, after] = [0, 1].map(|offset| {
            let keyframe = frame / background.keyframe_spacing + offset;
            Some(&(*background.corrections.get(keyframe)?)?[range.clone()])
        });
        let Some(present) = before.or(after) else { return };
        // A missing correction is the other one with a weight of zero.
        let ends = [before, after].map(|end| (end.unwrap_or(present), f32::from(end.is_some())));
        fit.iter_mut().for_each(|fit| add_scaled(fit, 1.0, residuals));
        match self.grid.channels {
            1 => subtract_nearest_correction::<1>(residuals, ends, self.scale),
            _ => subtract_nearest_correction::<3>(residuals, ends, self.scale),
        }
        fit.iter_mut().for_each(|fit| add_scaled(fit, -1.0, residuals));
    }

    /// Returns the luma and the chroma of the residuals in pixel row `y`.
    pub(super) fn read_components<'r>(
        &self,
        frame: usize,
        y: usize,
        background: &Background,
        row: &'r mut ResidualRow,
    ) -> Result<[&'r [f32]; 2]> {
        let width = self.grid.width;
        row.entries.reshape(1, self.grid.get_row_len())?;
        row.components.reshape(2, width)?;
        let [luma, chroma] = row.components.split_rows_mut().map(|values| &mut values[..width]);
        if self.grid.channels == 1 {
            self.read_residuals(frame, y, background, luma, None);
            chroma.fill(0.0);
        } else {
            self.read_residuals(frame, y, background, &mut row.entries[0], None);
            split_pixels(&row.entries[0], luma, chroma);
        }
        Ok([luma, chroma])
    }
}

/// Returns the mean over the channels, and a multiple of their range.
#[inline(always)]
pub(super) fn split_pixel<const CHANNELS: usize>(pixel: [f32; CHANNELS]) -> [f32; 2] {
    let (mut sum, mut low, mut high) = (pixel[0], pixel[0], pixel[0]);
    for &value in &pixel[1..] {
        (sum, low, high) = (sum + value, select_min(low, value), select_max(high, value));
    }
    [sum * (1.0 / CHANNELS as f32), (high - low) * CHROMA_PER_RANGE]
}

/// Unlike `f32::max`, this compiles to one instruction. It returns `second` if either is NaN.
#[inline(always)]
pub(super) fn select_max(first: f32, second: f32) -> f32 {
    if first > second { first } else { second }
}

/// The counterpart of [`select_max`].
#[inline(always)]
pub(super) fn select_min(first: f32, second: f32) -> f32 {
    if first < second { first } else { second }
}

fn split_pixels(entries: &[f32], luma: &mut [f32], chroma: &mut [f32]) {
    run_vectorized(
        #[inline(always)]
        || {
            for ((luma, chroma), &pixel) in luma.iter_mut().zip(chroma).zip(entries.as_chunks().0) {
                [*luma, *chroma] = split_pixel::<3>(pixel);
            }
        },
    );
}

pub(super) fn add_scaled(sums: &mut [f32], factor: f32, terms: &[f32]) {
    run_vectorized(
        #[inline(always)]
        || sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term),
    );
}

/// Subtracts from each pixel the nearest point of the line segment between two weighted images.
fn subtract_nearest_correction<const CHANNELS: usize>(
    residuals: &mut [f32],
    [(starts, start_weight), (ends, end_weight)]: [(&[f32], f32); 2],
    scale: f32,
) {
    run_vectorized(
        #[inline(always)]
        || {
            let ends = starts.as_chunks::<CHANNELS>().0.iter().zip(ends.as_chunks::<CHANNELS>().0);
            for (pixel, (start, end)) in
                residuals.as_chunks_mut::<CHANNELS>().0.iter_mut().zip(ends)
            {
                let (mut steps, mut product, mut square) =
                    ([0.0; CHANNELS], 0.0, f32::MIN_POSITIVE);
                for channel in 0..CHANNELS {
                    pixel[channel] -= start_weight * start[channel];
                    steps[channel] = end_weight * end[channel] - start_weight * start[channel];
                    product += (scale * steps[channel]) * (scale * pixel[channel]);
                    square += (scale * steps[channel]).powi(2);
                }
                let fraction = select_min(select_max(product / square, 0.0), 1.0);
                for channel in 0..CHANNELS {
                    pixel[channel] -= fraction * steps[channel];
                }
            }
        },
    );
}
