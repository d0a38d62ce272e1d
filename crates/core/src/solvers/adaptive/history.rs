//! Counts the iterations of a solve, reports them, and ends it at the limit.

use ndarray::Array1;

use super::sample_fit::SampleFit;
use crate::observer::{IterationStats, Observer};
use crate::simd::Real;
use crate::solution::TerminationReason;

/// The norms are estimated from about this many entries.
const PROBE_ENTRIES: usize = 2048;

pub struct History<'a> {
    pub records: Vec<IterationStats>,
    observer: &'a mut dyn Observer,
    max_iter: usize,
    entry_count: f64,
    is_converged: bool,
    is_stopped: bool,
    /// The residual and the entry of S at each probed entry, in the last iteration.
    previous: Vec<[f64; 2]>,
}

impl<'a> History<'a> {
    pub fn new(
        observer: &'a mut dyn Observer,
        max_iter: usize,
        (row_count, column_count): (usize, usize),
    ) -> Self {
        let entry_count = row_count as f64 * column_count as f64;
        Self {
            records: Vec::new(),
            observer,
            max_iter,
            entry_count,
            is_converged: false,
            is_stopped: false,
            previous: Vec::new(),
        }
    }

    pub fn is_interrupted(&mut self) -> bool {
        self.observer.is_interrupted()
    }

    /// Returns whether no further iteration may run.
    pub fn has_ended(&self) -> bool {
        self.is_stopped || self.records.len() >= self.max_iter
    }

    pub fn start_sample(&mut self) {
        self.previous.clear();
        self.is_converged = false;
    }

    pub fn mark_converged(&mut self) {
        self.is_converged = true;
    }

    /// Records that the last fit is not final. Returns whether a further one may run.
    pub fn request_continuation(&mut self) -> bool {
        self.is_converged = false;
        !self.has_ended()
    }

    pub fn get_termination_reason(&self) -> TerminationReason {
        match (self.is_stopped, self.is_converged) {
            (true, _) => TerminationReason::StoppedByObserver,
            (false, true) => TerminationReason::Converged,
            (false, false) => TerminationReason::MaxIterations,
        }
    }

    /// Records equations 27 to 29 of Xu et al., where S is the part of the residual that has no weight.
    pub fn record_iteration<T: Real>(&mut self, fit: &SampleFit<T>) {
        let (tiles, scales): (_, &Array1<f64>) =
            (&fit.rows.tiles, &fit.model.standardization.scales);
        // Relative to the largest scale, the squares cannot overflow.
        let unit = scales.fold(0.0, |max: f64, &scale| max.max(scale));
        let column_stride = (scales.len() * tiles[0].row_count).div_ceil(PROBE_ENTRIES);
        let (mut sums, mut index) = ([0.0; 3], 0);
        for tile in tiles {
            for column in (0..scales.len()).step_by(column_stride) {
                let scale = scales[column] / unit;
                let entries = tile.residuals[column]
                    .iter()
                    .zip(&tile.weights[column])
                    .zip(&tile.values[column]);
                for ((residual, weight), value) in entries.take(tile.row_count) {
                    let residual = residual.as_f64() * scale;
                    let sparse = residual * (1.0 - weight.as_f64());
                    if index == self.previous.len() {
                        self.previous
                            .push([if value.is_nan() { 0.0 } else { value.as_f64() * scale }, 0.0]);
                    }
                    let [old_residual, old_sparse] =
                        std::mem::replace(&mut self.previous[index], [residual, sparse]);
                    for (sum, difference) in sums.iter_mut().zip([
                        residual - old_residual,
                        sparse - old_sparse,
                        residual - sparse,
                    ]) {
                        *sum += difference * difference;
                    }
                    index += 1;
                }
            }
            if 2 * index >= PROBE_ENTRIES {
                break;
            }
        }
        let [low_rank_change, sparse_change, residual] =
            sums.map(|sum| (unit * (sum * self.entry_count / index as f64).sqrt()).min(f64::MAX));
        self.record_stats(IterationStats {
            low_rank_change,
            sparse_change,
            residual,
            rank: fit.model.get_component_count(),
        });
    }

    pub fn record_stats(&mut self, stats: IterationStats) {
        self.records.push(stats);
        self.is_stopped |= self.observer.on_iteration(&stats).is_break();
    }
}
