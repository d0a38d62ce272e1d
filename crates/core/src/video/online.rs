//! The recursive update of a rank-one background by one frame.

use super::background::{select_max, select_min, split_pixel};
use super::{InterruptCheck, ROWS_PER_JOB, Video, check_len};
use crate::error::{Result, require};
use crate::simd::run_vectorized;

/// A residual counts towards the noise with at most this many deviations.
const MAX_NOISE_DEVIATIONS: f32 = 3.0;

/// The model of a live video, which the update changes in place.
pub struct OnlineState<'a> {
    /// The background at a gain of 1.
    pub image: &'a mut [f32],
    /// Deviations by pixel row, component (luma, chroma) and pixel column.
    pub noise: &'a mut [f32],
    /// By pixel: the updates that matched `image` minus those that did not. At zero the frame
    /// replaces it, as in the Boyer-Moore majority vote.
    pub support: &'a mut [f32],
}

/// The parameters of one update.
#[derive(Debug, Clone, Copy)]
pub struct UpdateRates {
    /// The frame's gain on the image.
    pub gain: f32,
    /// The minimum weight of the frame in the image.
    pub min_image_rate: f32,
    /// The frame's weight in the noise variance of a background pixel, and its minimum weight in that
    /// of a foreground pixel.
    pub noise_rates: [f32; 2],
    /// A positive lower bound on the deviations.
    pub min_noise: f32,
    /// The upper bound on the support.
    pub max_support: f32,
}

impl Video<'_> {
    /// Updates `state` with the first frame, whose foreground is `mask`.
    pub fn update_online_state(
        &self,
        state: OnlineState,
        mask: &[bool],
        rates: UpdateRates,
        is_interrupted: InterruptCheck,
    ) -> Result<()> {
        let (grid, pixel_count) = (self.grid, self.grid.get_pixel_count());
        check_len("image", state.image.len(), grid.get_image_len())?;
        check_len("noise", state.noise.len(), 2 * pixel_count)?;
        check_len("support", state.support.len(), pixel_count)?;
        check_len("mask", mask.len(), pixel_count)?;
        require!(rates.gain > 0.0 && rates.min_noise > 0.0, "gain and min_noise must be positive");
        let job = |(index, state): (usize, OnlineState), values: &mut Vec<f32>| {
            values.resize(grid.get_row_len(), 0.0);
            for (y, row) in (index * ROWS_PER_JOB..).zip(state.split_chunks(grid.width)) {
                self.read_entries(0, grid.get_row_range(y), values);
                let (mask, (luma, chroma)) =
                    (&mask[y * grid.width..], row.noise.split_at_mut(grid.width));
                match grid.channels {
                    1 => update_row::<1>(values, mask, rates, row.image, luma, chroma, row.support),
                    _ => update_row::<3>(values, mask, rates, row.image, luma, chroma, row.support),
                }
            }
            Ok(())
        };
        let jobs = state.split_chunks(ROWS_PER_JOB * grid.width).enumerate();
        self.create_pool(grid.height.div_ceil(ROWS_PER_JOB), 1).map_reduce(
            jobs,
            job,
            |()| (),
            is_interrupted,
        )
    }
}

impl OnlineState<'_> {
    fn split_chunks(self, pixel_count: usize) -> impl Iterator<Item = Self> + Send {
        let channels = self.image.len() / self.support.len();
        let chunks = self
            .image
            .chunks_mut(channels * pixel_count)
            .zip(self.noise.chunks_mut(2 * pixel_count));
        chunks.zip(self.support.chunks_mut(pixel_count)).map(|((image, noise), support)| Self {
            image,
            noise,
            support,
        })
    }
}

fn update_row<const CHANNELS: usize>(
    values: &[f32],
    mask: &[bool],
    rates: UpdateRates,
    image: &mut [f32],
    luma_noise: &mut [f32],
    chroma_noise: &mut [f32],
    support: &mut [f32],
) {
    run_vectorized(
        #[inline(always)]
        move || {
            let (len, inverse_gain) = (support.len(), rates.gain.recip());
            let (values, mask) = (&values.as_chunks::<CHANNELS>().0[..len], &mask[..len]);
            let image = &mut image.as_chunks_mut::<CHANNELS>().0[..len];
            let (luma_noise, chroma_noise) = (&mut luma_noise[..len], &mut chroma_noise[..len]);
            let [background_rate, foreground_rate] = rates.noise_rates;
            for x in 0..len {
                let mut residuals = values[x];
                for (residual, value) in residuals.iter_mut().zip(&image[x]) {
                    *residual -= rates.gain * value;
                }
                let count =
                    select_min(support[x] + if mask[x] { -1.0 } else { 1.0 }, rates.max_support);
                let image_rate = if mask[x] {
                    f32::from(count < 1.0)
                } else {
                    select_max(count.recip(), rates.min_image_rate)
                };
                support[x] = select_max(count, 1.0);
                for (value, residual) in image[x].iter_mut().zip(&residuals) {
                    *value += image_rate * inverse_gain * residual;
                }
                // A pixel that no value matches for long, as in moving leaves, is noisy.
                let disputed_rate = select_max(foreground_rate, background_rate / support[x]);
                let rate = if mask[x] { disputed_rate } else { background_rate };
                let [luma, chroma] = split_pixel(residuals);
                luma_noise[x] = update_deviation(luma_noise[x], luma, rate, rates.min_noise);
                if CHANNELS > 1 {
                    chroma_noise[x] =
                        update_deviation(chroma_noise[x], chroma, rate, rates.min_noise);
                }
            }
        },
    );
}

#[inline(always)]
fn update_deviation(deviation: f32, residual: f32, rate: f32, min_deviation: f32) -> f32 {
    let ratio = select_min((residual / deviation).abs(), MAX_NOISE_DEVIATIONS);
    select_max(deviation * (1.0 + rate * (ratio * ratio - 1.0)).sqrt(), min_deviation)
}
