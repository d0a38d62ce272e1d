//! Connected regions of a binary image, found by union-find on its horizontal runs.

use std::ops::Range;

use ndarray::{Array2, ArrayView2};

/// Adjacent pixels of one row that have the same value.
pub(super) struct Run {
    pub y: usize,
    pub columns: Range<usize>,
    /// The index of the region, in the order of the regions' first pixels.
    pub region: usize,
}

impl Run {
    pub fn get_pixel_range(&self, width: usize) -> Range<usize> {
        self.y * width + self.columns.start..self.y * width + self.columns.end
    }
}

/// Writes the runs of `value`, which is 0 or 1, and returns the number of regions.
///
/// Ones connect diagonally and zeros do not, so that a diagonal outline encloses a hole.
pub(super) fn find_runs(image: &[u8], width: usize, value: u8, runs: &mut Vec<Run>) -> usize {
    runs.clear();
    let (margin, mut above) = (usize::from(value), 0);
    // Until the last loop, `region` is the index of an earlier run of the region, or the run's own.
    for (y, row) in image.chunks(width).enumerate() {
        let (first_in_row, mut start) = (runs.len(), skip_value(row, 0, 1 - value));
        while start < width {
            let (end, index) = (skip_value(row, start, value), runs.len());
            runs.push(Run { y, columns: start..end, region: index });
            while above < first_in_row && runs[above].columns.end + margin <= start {
                above += 1;
            }
            for other in above..first_in_row {
                if runs[other].columns.start >= end + margin {
                    break;
                }
                let (first, second) = (find_root(runs, other), find_root(runs, index));
                runs[first.max(second)].region = first.min(second);
            }
            start = skip_value(row, end, 1 - value);
        }
        above = first_in_row;
    }
    let mut region_count = 0;
    for index in 0..runs.len() {
        let parent = runs[index].region;
        runs[index].region = if parent == index { region_count } else { runs[parent].region };
        region_count += usize::from(parent == index);
    }
    region_count
}

fn find_root(runs: &mut [Run], mut index: usize) -> usize {
    while runs[index].region != index {
        runs[index].region = runs[runs[index].region].region;
        index = runs[index].region;
    }
    index
}

/// Returns the first index from `start` on whose pixel is not `value`, or the length of `row`.
fn skip_value(row: &[u8], start: usize, value: u8) -> usize {
    let (words, tail) = row[start..].as_chunks::<16>();
    for (index, &word) in words.iter().enumerate() {
        let difference = u128::from_le_bytes(word) ^ u128::from_le_bytes([value; 16]);
        if difference != 0 {
            return start + 16 * index + difference.trailing_zeros() as usize / 8;
        }
    }
    row.len() - tail.len() + tail.iter().take_while(|&&pixel| pixel == value).count()
}

/// Returns the sum of `measure` over the runs of each region.
pub(super) fn sum_regions<T: Copy + Default + std::ops::AddAssign>(
    runs: &[Run],
    region_count: usize,
    measure: impl Fn(&Run) -> T,
) -> Vec<T> {
    let mut sums = vec![T::default(); region_count];
    runs.iter().for_each(|run| sums[run.region] += measure(run));
    sums
}

fn find_mask_runs(mask: ArrayView2<bool>) -> (Vec<Run>, usize) {
    let (mask, mut runs) = (mask.as_standard_layout(), Vec::new());
    let image = bytemuck::cast_slice(mask.as_slice().expect("the layout is standard"));
    let region_count = find_runs(image, mask.ncols().max(1), 1, &mut runs);
    (runs, region_count)
}

/// Numbers the 8-connected regions of `mask` from 1. The other pixels are 0.
pub fn label_regions(mask: ArrayView2<bool>) -> Array2<usize> {
    let mut labels = Array2::zeros(mask.dim());
    let pixels = labels.as_slice_mut().expect("the layout is standard");
    for run in find_mask_runs(mask).0 {
        pixels[run.get_pixel_range(mask.ncols())].fill(run.region + 1);
    }
    labels
}

/// Returns the x, y, width, height and area of each 8-connected region of `mask`.
pub fn find_regions(mask: ArrayView2<bool>) -> Array2<usize> {
    let (runs, region_count) = find_mask_runs(mask);
    let mut bounds = vec![[usize::MAX, usize::MAX, 0, 0, 0]; region_count];
    for Run { y, columns, region } in runs {
        let [left, top, right, _, area] = bounds[region];
        bounds[region] = [
            left.min(columns.start),
            top.min(y),
            right.max(columns.end),
            y + 1,
            area + columns.len(),
        ];
    }
    let convert_bounds = |[left, top, right, bottom, area]: [usize; 5]| {
        [left, top, right - left, bottom - top, area]
    };
    Vec::from_iter(bounds.into_iter().map(convert_bounds)).into()
}
