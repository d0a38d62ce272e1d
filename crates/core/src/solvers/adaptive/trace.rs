//! Exports the state around one iteration, so that tests can compare it with the NumPy reference.

use std::collections::BTreeMap;

use ndarray::{Array2, ArrayView2, Axis};

use super::history::History;
use super::model::Model;
use super::rank_selection::{BandDecision, propose_components};
use super::sample_fit::{IterationMode, SampleFit};
use super::sample_solve::SampleProblem;
use super::sampling::Sample;
use super::schedule::{RankLimits, run_to_convergence};
use super::standardization::Accuracy;
use super::tile::Tile;
use crate::error::{Result, require};
use crate::simd::Real;

/// A copy of the state of a fit.
#[derive(Debug, Clone)]
pub struct FitState {
    /// The parameters.
    pub model: Model,
    /// The fields of the tiles, by name, each with one row per row of M.
    pub rows: BTreeMap<&'static str, Array2<f64>>,
    /// One column per column of M: its six scale sums, then its weight of observed entries.
    pub stats: Array2<f64>,
    /// The second singular value of the normalised mask, squared.
    pub mask_coupling: f64,
}

/// One iteration, and the rank selection after it.
#[derive(Debug, Clone)]
pub struct IterationTrace {
    /// The state before the iteration, after it, and after adding the proposed components.
    pub states: [FitState; 3],
    /// The root mean square of the change in the fit, in noise deviations.
    pub step_size: f64,
    /// Whether the lower bound on the variances' factor applied.
    pub is_rate_limited: bool,
    /// The number of accepted eigenvalues, whether a gap follows them, and the minor ratio.
    pub decision: (usize, bool, f64),
}

/// Runs at most `warm_up_count` iterations of the schedule on all of `values`, in the precision
/// `T`, and traces the next one. NaN is missing, and no entry may be infinite.
///
/// Before that iteration it adds `forced_count` components whatever they are, for it to prune.
pub fn trace_iteration<T: Real>(
    values: ArrayView2<f64>,
    tolerance: f64,
    warm_up_count: usize,
    forced_count: usize,
    is_annealing: bool,
) -> Result<IterationTrace> {
    let shape = values.dim();
    require!(shape.0 > 2 && shape.1 > 1, "a trace needs at least 3 x 2 entries, got {shape:?}");
    let mut fit = start_fit::<T>(values, tolerance, warm_up_count)?;
    let is_interrupted = &mut || false;
    propose_components(&mut fit, forced_count, true, is_interrupted)?
        .add_to(&mut fit, is_interrupted)?;

    let before = copy_state(&fit)?;
    let progress = fit.iterate(
        IterationMode { is_annealing, allows_pruning: true, previous_step: f64::INFINITY },
        is_interrupted,
    )?;
    let after = copy_state(&fit)?;
    let proposal = propose_components(&mut fit, usize::MAX, false, is_interrupted)?;
    let decision = match proposal.decision {
        BandDecision::Noise => (0, false, 0.0),
        BandDecision::Minor(ratio) => (0, false, ratio),
        BandDecision::Accepted { count, has_gap } => (count, has_gap, 0.0),
    };
    proposal.add_to(&mut fit, is_interrupted)?;
    Ok(IterationTrace {
        states: [before, after, copy_state(&fit)?],
        step_size: progress.step_size,
        is_rate_limited: progress.is_rate_limited,
        decision,
    })
}

/// Returns the fit of all of `values` after at most `iteration_count` iterations of the schedule.
pub(super) fn start_fit<T: Real>(
    values: ArrayView2<f64>,
    tolerance: f64,
    iteration_count: usize,
) -> Result<SampleFit<T>> {
    fastrpca_lapack::use_one_thread();
    let sample =
        Sample::new(values.to_owned(), Accuracy { tolerance, epsilon: T::EPSILON }, Some(1));
    let limits = RankLimits { requested: None, sample_capacity: usize::MAX, is_pilot: false };
    let columns = Vec::from_iter(0..values.ncols());
    let problem = SampleProblem { sample: &sample, columns, limits, threads: Some(1) };
    let mut fit = problem.initialize_fit::<T>(None, &mut || false)?;
    run_to_convergence(
        &mut fit,
        limits,
        false,
        &mut History::new(&mut (), iteration_count, values.dim()),
    )?;
    Ok(fit)
}

fn copy_state<T: Real>(fit: &SampleFit<T>) -> Result<FitState> {
    let (rank, column_count) = fit.model.loadings.dim();
    let copy_panel = |len, get_view: fn(&Tile<T>) -> ArrayView2<T>| {
        fit.rows.collect_arrays(len, get_view).map(Array2::reversed_axes)
    };
    let copy_vector =
        |get_value: fn(&Tile<T>, usize) -> T| fit.rows.collect_rows(get_value).insert_axis(Axis(1));
    let rows = BTreeMap::from([
        ("values", copy_panel(column_count, |tile| tile.values.view())?),
        ("residuals", copy_panel(column_count, |tile| tile.residuals.view())?),
        ("weights", copy_panel(column_count, |tile| tile.weights.view())?),
        ("information", copy_panel(column_count, |tile| tile.information.view())?),
        ("squares", copy_panel(column_count, |tile| tile.squares.view())?),
        ("scores", copy_panel(rank, |tile| tile.scores.view())?),
        ("variances", copy_vector(|tile, row| tile.variances[row])),
        ("variance_centers", copy_vector(|tile, row| tile.variance_centers[row])),
        ("prior_scales", copy_vector(|tile, row| tile.prior_scales[row])),
        ("prior_scale_centers", copy_vector(|tile, row| tile.prior_scale_centers[row])),
        ("row_weights", copy_vector(|tile, row| tile.row_weights[row])),
    ]);
    let stats = Array2::from_shape_fn((7, column_count), |(index, column)| {
        let stats = &fit.stats[column];
        stats.sums.to_array().get(index).copied().unwrap_or(stats.observed)
    });
    Ok(FitState { model: fit.model.clone(), rows, stats, mask_coupling: fit.mask_coupling })
}
