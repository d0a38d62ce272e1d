//! Foreground masks: regions whose area and contrast together exceed what the noise explains.

use super::background::{ResidualRow, select_max};
use super::morphology::{filter_box, find_gaps};
use super::regions::{Run, find_runs, sum_regions};
use super::{Background, InterruptCheck, ROWS_PER_JOB, Video, check_len};
use crate::error::{Result, try_vec};
use crate::simd::run_vectorized;

/// A pixel is a candidate if this many of the 3 x 3 around it exceed their thresholds, counting
/// itself twice. A corner of a rectangle has this many, and a pixel beside its edge has two fewer.
const MIN_VOTE_COUNT: u8 = 5;
/// A pixel is also a candidate on its own from this significance.
const ISOLATED_SIGNIFICANCE: f32 = 3.0;
/// The evidence that each pixel of a region costs. Without it, enough noise would pass.
const EVIDENCE_PER_PIXEL: f32 = 0.05;
/// Candidates are tested as one region across a gap that is narrower than this.
const GROUPING_WIDTH: usize = 3;
/// Narrower gaps in and between the significant regions may be closed.
const CLOSING_WIDTH: usize = 7;

/// The parameters of the foreground test. Pairs hold a value for luma and one for chroma.
///
/// A component's noise limit is its deviation times its frame's entry of `limit_factors`. Its
/// threshold is that limit, or the geometric mean with its contrast if that is higher.
pub struct Detector<'a> {
    /// Deviations by pixel row, component and pixel column.
    pub noise: &'a [f32],
    /// Positive lower bounds on `noise`.
    pub noise_floors: [f32; 2],
    /// One per frame.
    pub limit_factors: &'a [f32],
    /// The typical residual of the foreground.
    pub contrasts: [f32; 2],
    /// A pixel's significance is this times the norm of its residuals over their thresholds.
    pub significance_factor: f32,
    /// The minimum sum of (significance - 1)² over a region.
    pub min_evidence: f32,
    /// The minimum mean score of a gap that is closed. A score is the square of that norm.
    pub min_gap_score: f32,
    /// In pixels.
    pub min_area: usize,
    /// By pixel: where a mask may be true.
    pub roi: Option<&'a [bool]>,
}

#[derive(Default)]
struct MaskWorkspace {
    row: ResidualRow,
    /// By pixel: the squared norm of the residuals over their thresholds.
    scores: Vec<f32>,
    image: Vec<u8>,
    gaps: Vec<u8>,
    buffer: Vec<u8>,
    runs: Vec<Run>,
}

impl Video<'_> {
    /// Returns the masks of the frames in `indices`, concatenated.
    pub fn compute_masks(
        &self,
        indices: &[usize],
        background: &Background,
        detector: &Detector,
        is_interrupted: InterruptCheck,
    ) -> Result<Vec<bool>> {
        let (width, pixel_count) = (self.grid.width, self.grid.get_pixel_count());
        self.check_indices(indices)?;
        self.check_background(background)?;
        check_len("noise", detector.noise.len(), 2 * pixel_count)?;
        check_len("limit_factors", detector.limit_factors.len(), self.get_frame_count())?;
        check_len("roi", detector.roi.map_or(pixel_count, <[bool]>::len), pixel_count)?;
        let mut masks = try_vec(false, indices.len().saturating_mul(pixel_count))?;
        if let [frame] = *indices {
            let mut workspace =
                MaskWorkspace { scores: try_vec(0.0, pixel_count)?, ..Default::default() };
            let job = |index: usize, scores: &mut [f32], row: &mut ResidualRow| {
                self.score_rows(frame, index * ROWS_PER_JOB, background, detector, row, scores)
            };
            self.fill_chunks(
                (&mut workspace.scores, ROWS_PER_JOB * width),
                1,
                job,
                is_interrupted,
            )?;
            workspace.extract_mask(detector, width, &mut masks);
            return Ok(masks);
        }
        let job = |index: usize, mask: &mut [bool], workspace: &mut MaskWorkspace| {
            let MaskWorkspace { row, scores, .. } = workspace;
            scores.resize(pixel_count, 0.0);
            self.score_rows(indices[index], 0, background, detector, row, scores)?;
            workspace.extract_mask(detector, width, mask);
            Ok(())
        };
        self.fill_chunks((&mut masks, pixel_count), indices.len(), job, is_interrupted)?;
        Ok(masks)
    }

    /// Writes the scores from pixel row `first_row` on. They are 0 outside the region of interest.
    fn score_rows(
        &self,
        frame: usize,
        first_row: usize,
        background: &Background,
        detector: &Detector,
        row: &mut ResidualRow,
        scores: &mut [f32],
    ) -> Result<()> {
        let (width, component_count) = (self.grid.width, self.grid.channels.min(2));
        for (y, scores) in (first_row..).zip(scores.chunks_mut(width)) {
            scores.fill(0.0);
            let components = self.read_components(frame, y, background, row)?;
            for (index, values) in components.into_iter().enumerate().take(component_count) {
                let noise = &detector.noise[(2 * y + index) * width..][..width];
                let (floor, contrast) = (detector.noise_floors[index], detector.contrasts[index]);
                add_scores(scores, values, noise, [floor, detector.limit_factors[frame], contrast]);
            }
            if let Some(roi) = detector.roi {
                let pairs = scores.iter_mut().zip(&roi[y * width..]);
                pairs.for_each(|(score, &is_inside)| *score = if is_inside { *score } else { 0.0 });
            }
        }
        Ok(())
    }
}

fn add_scores(
    scores: &mut [f32],
    values: &[f32],
    noise: &[f32],
    [floor, factor, contrast]: [f32; 3],
) {
    run_vectorized(
        #[inline(always)]
        || {
            for ((score, value), &deviation) in scores.iter_mut().zip(values).zip(noise) {
                let limit = factor * select_max(deviation, floor);
                *score += (value / limit) * (value / select_max(limit, contrast));
            }
        },
    );
}

fn mark_pixels(image: &mut [u8], scores: &[f32], mark: impl Fn(u8, f32) -> bool) {
    run_vectorized(
        #[inline(always)]
        || {
            image
                .iter_mut()
                .zip(scores)
                .for_each(|(pixel, &score)| *pixel = mark(*pixel, score).into())
        },
    );
}

impl MaskWorkspace {
    /// `mask` must be all false.
    fn extract_mask(&mut self, detector: &Detector, width: usize, mask: &mut [bool]) {
        self.select_candidates(detector, width);
        if !self.keep_significant_regions(detector, width) {
            return;
        }
        self.close_supported_gaps::<CLOSING_WIDTH>(detector, width);
        self.fill_holes(width);
        let Self { image, runs, .. } = self;
        if let Some(roi) = detector.roi {
            image.iter_mut().zip(roi).for_each(|(pixel, &is_inside)| *pixel &= u8::from(is_inside));
        }
        let region_count = find_runs(image, width, 1, runs);
        let areas = sum_regions(runs, region_count, |run| run.columns.len());
        for run in runs.iter().filter(|run| areas[run.region] >= detector.min_area) {
            mask[run.get_pixel_range(width)].fill(true);
        }
    }

    fn select_candidates(&mut self, detector: &Detector, width: usize) {
        let Self { scores, image, buffer, .. } = self;
        let isolated_score =
            (ISOLATED_SIGNIFICANCE / detector.significance_factor).powi(2).max(1.0);
        image.resize(scores.len(), 0);
        buffer.resize(scores.len(), 0);
        mark_pixels(buffer, scores, |_, score| score > 1.0);
        filter_box::<3>(buffer, image, width, u8::wrapping_add);
        mark_pixels(image, scores, |count, score| {
            (count + u8::from(score > 1.0) >= MIN_VOTE_COUNT) | (score > isolated_score)
        });
        self.close_supported_gaps::<GROUPING_WIDTH>(detector, width);
    }

    /// Closes the gaps whose residuals are larger than the noise, as those of a camouflaged part
    /// are. The background between two objects stays open.
    fn close_supported_gaps<const SIDE: usize>(&mut self, detector: &Detector, width: usize) {
        let Self { scores, image, buffer, gaps, runs, .. } = self;
        gaps.resize(image.len(), 0);
        find_gaps::<SIDE>(image, gaps, width, buffer);
        let region_count = find_runs(gaps, width, 1, runs);
        let excesses = sum_regions(runs, region_count, |run| {
            let sum = scores[run.get_pixel_range(width)].iter().sum::<f32>();
            sum - detector.min_gap_score * run.columns.len() as f32
        });
        for run in runs.iter().filter(|run| excesses[run.region] > 0.0) {
            image[run.get_pixel_range(width)].fill(1);
        }
    }

    /// Returns whether any region is left.
    fn keep_significant_regions(&mut self, detector: &Detector, width: usize) -> bool {
        let Self { scores, image, runs, .. } = self;
        let region_count = find_runs(image, width, 1, runs);
        let compute_evidence = |score: &f32| {
            let significance = detector.significance_factor * score.sqrt();
            select_max(significance - 1.0, 0.0).powi(2) - EVIDENCE_PER_PIXEL
        };
        let mut evidence = vec![0.0; region_count];
        for run in runs.iter() {
            // The rest of a large object cannot change the decision by much.
            if evidence[run.region] < 10.0 * detector.min_evidence {
                evidence[run.region] +=
                    scores[run.get_pixel_range(width)].iter().map(compute_evidence).sum::<f32>();
            }
        }
        runs.retain(|run| evidence[run.region] >= detector.min_evidence);
        image.fill(0);
        runs.iter().for_each(|run| image[run.get_pixel_range(width)].fill(1));
        !runs.is_empty()
    }

    /// Fills each hole that is smaller than the foreground. A larger one is inside a thin outline.
    fn fill_holes(&mut self, width: usize) {
        let Self { image, runs, .. } = self;
        let (region_count, last_row) = (find_runs(image, width, 0, runs), image.len() / width - 1);
        let areas = sum_regions(runs, region_count, |run| run.columns.len());
        let edge_counts = sum_regions(runs, region_count, |run| {
            usize::from(
                run.y == 0
                    || run.y == last_row
                    || run.columns.start == 0
                    || run.columns.end == width,
            )
        });
        let foreground_area = image.len() - areas.iter().sum::<usize>();
        for run in runs.iter() {
            if edge_counts[run.region] == 0 && areas[run.region] < foreground_area {
                image[run.get_pixel_range(width)].fill(1);
            }
        }
    }
}
