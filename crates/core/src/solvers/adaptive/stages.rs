//! The solve of M: fit a sample, verify the model on all rows, and enlarge the sample if they
//! contradict it.

use ndarray::{Array1, ArrayView2, Axis};

use super::history::History;
use super::model::Model;
use super::noise::find_suspect_columns;
use super::offsets::{Projection, ScoreMoments};
use super::params::PARAMS;
use super::row_pass::{PassOptions, PassSums, is_single_precision_enough, run_pass};
use super::row_results::RowResults;
use super::sample_solve::{SampleProblem, SampleSolution};
use super::sampling::{Sample, SampleSize};
use super::saturated::{fit_saturated, is_saturated};
use super::schedule::{FitOutcome, RankLimits};
use super::source::{RowSource, read_finite_rows};
use super::standardization::{Accuracy, ZERO_TOLERANCE_DEVIATIONS};
use crate::error::Result;
use crate::matrix::Matrix;
use crate::observer::{IterationStats, Observer};
use crate::settings::Settings;
use crate::solution::{Factors, SeparableScale, Solution, TerminationReason, find_empty_indices};

const DEFAULT_TOLERANCE: f64 = 1e-6;
/// A sample that the pass contradicts grows by this factor.
const ENLARGEMENT_FACTOR: usize = 4;
/// It grows up to this many entries. What it then still misses is rare enough to be outliers.
const MAX_ENLARGED_ENTRIES: usize = 1 << 22;

/// The model of M, and the results of its rows.
pub struct Fit {
    pub model: Model,
    pub rank: usize,
    pub history: Vec<IterationStats>,
    pub termination_reason: TerminationReason,
    moments: ScoreMoments,
    rows: RowResults,
    /// One per column.
    observed_counts: Array1<f64>,
}

/// The state between two samples.
struct Stages<'a> {
    source: &'a mut dyn RowSource,
    settings: Settings,
    accuracy: Accuracy,
    history: History<'a>,
    size: SampleSize,
    /// The model that the next fit starts from.
    start: Option<Model>,
    /// Whether the last fit showed that `f32` suffices for the next.
    is_single_precision: bool,
    /// Rows beyond the stratified ones. They observe columns that those do not.
    extra_rows: Vec<usize>,
}

pub fn fit_source<'a>(
    source: &'a mut dyn RowSource,
    settings: Settings,
    observer: &'a mut dyn Observer,
) -> Result<Fit> {
    let shape = source.get_shape();
    let mut stages = Stages {
        accuracy: Accuracy {
            tolerance: settings.tol.unwrap_or(DEFAULT_TOLERANCE),
            epsilon: source.get_epsilon(),
        },
        history: History::new(observer, settings.get_max_iter(), shape),
        size: SampleSize::for_pilot(shape, settings.rank.unwrap_or(0)),
        start: None,
        is_single_precision: false,
        extra_rows: Vec::new(),
        source,
        settings,
    };
    if is_saturated(shape) {
        return stages.solve_saturated();
    }
    loop {
        if let Some(fit) = stages.run_stage()? {
            return Ok(fit);
        }
    }
}

fn count_observed(values: ArrayView2<f64>) -> Array1<f64> {
    values.fold_axis(Axis(0), 0.0, |count, value| count + f64::from(!value.is_nan()))
}

impl Stages<'_> {
    fn solve_saturated(mut self) -> Result<Fit> {
        let rows = Vec::from_iter(0..self.source.get_shape().0);
        let values = read_finite_rows(self.source, &rows)?;
        let (model, rows, moments) = fit_saturated(values.view(), self.accuracy);
        let rank =
            moments.count_nonzero_values(&model)?.min(self.settings.rank.unwrap_or(usize::MAX));
        self.history.record_stats(IterationStats {
            low_rank_change: 0.0,
            sparse_change: 0.0,
            residual: 0.0,
            rank,
        });
        self.history.mark_converged();
        Ok(self.finish_fit(model, moments, rank, rows, count_observed(values.view())))
    }

    /// Fits one sample. Returns `None` after choosing the next one.
    fn run_stage(&mut self) -> Result<Option<Fit>> {
        let (shape, size, requested) = (self.source.get_shape(), self.size, self.settings.rank);
        let mut rows = [size.select_rows(), self.extra_rows.clone()].concat();
        rows.sort_unstable();
        rows.dedup();
        let sample = Sample::new(
            read_finite_rows(self.source, &rows)?,
            self.accuracy,
            self.settings.threads,
        );
        let is_pilot = !size.covers(SampleSize::for_noisy_data(shape, 0));
        let limits = RankLimits { requested, sample_capacity: size.get_capacity(), is_pilot };
        let problem = SampleProblem {
            sample: &sample,
            columns: size.select_columns(),
            limits,
            threads: self.settings.threads,
        };
        let mut solution = match std::mem::take(&mut self.is_single_precision) {
            true => problem.fit_model::<f32>(self.start.take(), &mut self.history)?,
            false => problem.fit_model::<f64>(self.start.take(), &mut self.history)?,
        };
        let (minor_ratio, is_clear) = match solution.outcome {
            FitOutcome::Finished { minor_ratio, is_clear } => (minor_ratio, is_clear),
            FitOutcome::ExceedsCapacity(rank) => {
                self.size = size.enlarge_to_rank(rank);
                return Ok(None);
            }
        };

        // A pilot sample suffices only for exact data.
        let component_count = solution.model.get_component_count();
        let noisy_size = SampleSize::for_noisy_data(shape, component_count);
        let is_final =
            |model: &Model| size.covers(noisy_size) || (model.is_exact() && component_count > 0);
        if !is_final(&solution.model)
            && noisy_size.is_whole()
            && self.history.request_continuation()
        {
            self.size = noisy_size;
            return Ok(None);
        }
        problem.extend_model(&mut solution, &mut || self.history.is_interrupted())?;
        if !is_final(&solution.model) && self.history.request_continuation() {
            self.size =
                if size.row_count > noisy_size.row_count { size.enlarge(1) } else { noisy_size };
            // So few rows show a pilot's weak bands poorly, and a fit would not recover from them.
            let is_warm = is_clear && component_count > 0 && !self.size.is_whole();
            self.is_single_precision =
                !self.size.is_whole() && is_single_precision_enough(&solution.model);
            self.start = is_warm.then_some(solution.model);
            return Ok(None);
        }

        let found_rank = solution.moments.select_rank(&solution.model, minor_ratio)?;
        let rank = requested.map_or(found_rank, |rank| {
            if solution.model.is_exact() { rank.min(found_rank) } else { rank }
        });
        let observed_counts = match size.is_whole() {
            true => Some(self.solve_remaining_rows(&mut solution, &sample)?),
            false => self.verify_model(&mut solution, &sample, &rows)?,
        };
        let SampleSolution { model, moments, rows, .. } = solution;
        Ok(observed_counts.map(|counts| self.finish_fit(model, moments, rank, rows, counts)))
    }

    /// For a sample of all rows: gives the row kernel those that the fit left out or did not fit.
    /// Returns the columns' numbers of observed entries.
    fn solve_remaining_rows(
        &mut self,
        solution: &mut SampleSolution,
        sample: &Sample,
    ) -> Result<Array1<f64>> {
        let mut rows = [&solution.unfitted_rows[..], &sample.fill_rows].concat();
        rows.sort_unstable();
        rows.dedup();
        if !rows.is_empty() {
            let values = self.source.read_rows(&rows)?;
            let (block, is_interrupted) =
                (Matrix::<f64>::from_rows(values.view())?, &mut || self.history.is_interrupted());
            let results = run_pass(
                &block,
                0,
                &solution.model,
                &PassOptions::default(),
                self.settings.threads,
                is_interrupted,
            )?
            .0;
            solution.rows.view_mut().replace_rows(&rows, &results);
        }
        Ok(count_observed(sample.values.view()))
    }

    /// Solves all rows. Returns the columns' numbers of observed entries, or `None` after choosing
    /// a better sample than `sample_rows`.
    fn verify_model(
        &mut self,
        solution: &mut SampleSolution,
        sample: &Sample,
        sample_rows: &[usize],
    ) -> Result<Option<Array1<f64>>> {
        let (shape, size, model) = (self.source.get_shape(), self.size, &mut solution.model);
        let max_listed_rows = PARAMS.samples_per_component * (model.get_component_count() + 1);
        let (counts, min_count) = (
            count_observed(sample.values.view()),
            max_listed_rows.min(sample_rows.len()) as f64 / 3.0,
        );
        let listed_columns =
            Vec::from_iter((0..shape.1).filter(|&column| counts[column] < min_count));
        let options = PassOptions {
            measures_columns: true,
            sums_equations: !model.is_exact(),
            listed_columns,
            max_listed_rows,
        };
        let sums;
        (solution.rows, sums) =
            self.source.solve_all_rows(model, &options, &mut || self.history.is_interrupted())?;

        let new_rows = Vec::from_iter(
            sums.listed_rows.iter().flatten().filter(|row| sample_rows.binary_search(row).is_err()),
        );
        let noisy_size = SampleSize::for_noisy_data(shape, model.get_component_count());
        let larger_size = match size.covers(noisy_size) {
            true => Some(size.enlarge(ENLARGEMENT_FACTOR))
                .filter(|size| size.row_count * shape.1 <= MAX_ENLARGED_ENTRIES),
            false => Some(noisy_size),
        };
        let unfitted_fraction = solution.unfitted_rows.len() as f64 / sample_rows.len() as f64;
        let larger_size =
            larger_size.filter(|_| contradicts_sample(model, &sums, unfitted_fraction));
        if (larger_size.is_some() || !new_rows.is_empty()) && self.history.request_continuation() {
            self.extra_rows.extend(new_rows);
            self.size = larger_size.unwrap_or(size.enlarge(1));
            return Ok(None);
        }
        if let Some(equations) = &sums.equations {
            equations.update_loadings(model, 0, |_| {
                unreachable!("there is no conjugate gradient step")
            })?;
        }
        Ok(Some(sums.stats.iter().map(|stats| stats.observed).collect()))
    }

    fn finish_fit(
        &mut self,
        model: Model,
        moments: ScoreMoments,
        rank: usize,
        rows: RowResults,
        observed_counts: Array1<f64>,
    ) -> Fit {
        let termination_reason = self.history.get_termination_reason();
        let rank = if self.settings.keeps_offsets { model.get_component_count() + 1 } else { rank };
        Fit {
            history: std::mem::take(&mut self.history.records),
            termination_reason,
            model,
            moments,
            rank,
            rows,
            observed_counts,
        }
    }
}

/// Returns whether the pass found rows or columns that the model fits far worse than the sample's.
fn contradicts_sample(model: &Model, sums: &PassSums, sample_unfitted_fraction: f64) -> bool {
    let has_unfitted_column =
        sums.stats.iter().zip(&model.untied_fractions).any(|(stats, &fraction)| {
            stats.estimate_variance_ratio(model.noise_shape, fraction)
                > PARAMS.restart_variance_ratio
        });
    let expected_fraction = if model.is_exact() { 0.0 } else { 2.0 * sample_unfitted_fraction };
    has_unfitted_column
        || (model.is_exact() && !find_suspect_columns(model, &sums.stats).is_empty())
        || sums.unfitted_count as f64 / sums.row_count as f64
            > expected_fraction + PARAMS.min_support_fraction / 2.0
}

impl Fit {
    /// Returns the solution for the tall view of M.
    pub fn into_solution(self) -> Result<Solution> {
        let Self { model, rows, mut history, .. } = self;
        let Projection { combination, right } = self.moments.project_to_rank(&model, self.rank)?;
        let left =
            combination.map(|combination| combination.dot(&rows.scores)).unwrap_or(rows.scores);
        if let Some(record) = history.last_mut() {
            record.rank = right.nrows();
        }
        let scales = &model.standardization.scales;
        Ok(Solution {
            low_rank: Factors { left: left.reversed_axes().into(), right: right.into() },
            noise: SeparableScale { rows: rows.noise_factors, columns: &model.deviations * scales },
            empty_rows: find_empty_indices(rows.magnitudes.view()),
            empty_columns: find_empty_indices(self.observed_counts.view()),
            zero_tolerance: SeparableScale {
                rows: rows.magnitudes,
                columns: model.standardization.min_variances.sqrt()
                    * scales
                    * ZERO_TOLERANCE_DEVIATIONS,
            },
            termination_reason: self.termination_reason,
            history,
            duality_gap: None,
            model: Some(model),
            observed_counts: Some(self.observed_counts),
            is_transposed: false,
        })
    }
}
