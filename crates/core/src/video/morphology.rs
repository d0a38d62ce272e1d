//! Box filters on a binary image, which has a byte of 0 or 1 per pixel.

use crate::simd::run_vectorized;

/// Writes the fold of `combine` over the square of width `SIDE` around each pixel of `input`.
///
/// `SIDE` is odd, `combine` maps zeros to zero, and the edges of the image are repeated outwards.
pub(super) fn filter_box<const SIDE: usize>(
    input: &[u8],
    output: &mut [u8],
    width: usize,
    combine: impl Fn(u8, u8) -> u8,
) {
    let (last_row, radius) = (input.len() / width - 1, SIDE / 2);
    let mut columns = vec![0; width + 2 * radius];
    run_vectorized(
        #[inline(always)]
        || {
            // The number of rows, from the current one on, whose squares reach a nonzero pixel.
            let mut active_count =
                if input[..input.len().min(radius * width)].contains(&1) { SIDE } else { 0 };
            for (y, output) in output.chunks_mut(width).enumerate() {
                let rows: [&[u8]; SIDE] = std::array::from_fn(|offset| {
                    &input[(y + offset).saturating_sub(radius).min(last_row) * width..][..width]
                });
                let is_empty = rows[SIDE - 1].iter().fold(0, |any, pixel| any | pixel) == 0;
                active_count = if is_empty { active_count.saturating_sub(1) } else { SIDE };
                if active_count == 0 {
                    output.fill(0);
                    continue;
                }
                fold_rows(&mut columns[radius..][..width], rows, &combine);
                let (left, right) = (columns[radius], columns[radius + width - 1]);
                columns[..radius].fill(left);
                columns[radius + width..].fill(right);
                fold_rows::<SIDE>(
                    output,
                    std::array::from_fn(|offset| &columns[offset..]),
                    &combine,
                );
            }
        },
    );
}

#[inline(always)]
fn fold_rows<const SIDE: usize>(
    output: &mut [u8],
    rows: [&[u8]; SIDE],
    combine: &impl Fn(u8, u8) -> u8,
) {
    /// Fixed-size blocks compile to whole vectors. The last one overlaps the one before it.
    const BLOCK_LEN: usize = 32;
    let Some(last) = output.len().checked_sub(BLOCK_LEN) else {
        for (x, value) in output.iter_mut().enumerate() {
            *value = rows[1..].iter().fold(rows[0][x], |value, row| combine(value, row[x]));
        }
        return;
    };
    for start in (0..output.len()).step_by(BLOCK_LEN) {
        let start = start.min(last);
        let mut block = [0; BLOCK_LEN];
        block.copy_from_slice(&rows[0][start..][..BLOCK_LEN]);
        for row in &rows[1..] {
            for (value, &other) in block.iter_mut().zip(&row[start..][..BLOCK_LEN]) {
                *value = combine(*value, other);
            }
        }
        output[start..][..BLOCK_LEN].copy_from_slice(&block);
    }
}

/// Writes the pixels that a closing would add: the gaps that are narrower than `SIDE` pixels.
pub(super) fn find_gaps<const SIDE: usize>(
    image: &[u8],
    gaps: &mut [u8],
    width: usize,
    buffer: &mut [u8],
) {
    filter_box::<SIDE>(image, buffer, width, |first, second| first | second);
    filter_box::<SIDE>(buffer, gaps, width, |first, second| first & second);
    gaps.iter_mut().zip(image).for_each(|(gap, pixel)| *gap ^= pixel);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn test_filter_box_matches_direct_sum() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..200 {
            let (height, width, density) = (rng.usize(1..30), rng.usize(1..80), rng.f32().powi(6));
            let input = Vec::from_iter((0..height * width).map(|_| u8::from(rng.f32() < density)));
            let mut output = vec![9; input.len()];
            filter_box::<7>(&input, &mut output, width, u8::wrapping_add);
            for (index, &actual) in output.iter().enumerate() {
                let clamp_index = |index: usize, len: usize| index.saturating_sub(3).min(len - 1);
                let expected = (0..49).map(|offset| {
                    input[clamp_index(index / width + offset / 7, height) * width
                        + clamp_index(index % width + offset % 7, width)]
                });
                assert_eq!(actual, expected.sum::<u8>());
            }
        }
    }
}
