//! Decides which directions of the residuals become components.

use ndarray::{Array1, Array2, ArrayView1, Axis, concatenate, s};

use super::params::PARAMS;
use super::sample_fit::SampleFit;
use super::spectrum::{Eigenpairs, ResidualMatrix, find_leading_eigenpairs};
use crate::error::Result;
use crate::simd::Real;
use crate::stats::select_order_statistic;

/// Weak components in strong noise would otherwise suggest any rank.
const MAX_EXPECTED_RANK: usize = 48;
/// Below this ratio to the largest eigenvalue, one may be an artefact of the weights.
const WEAK_BAND_RATIO: f64 = 0.05;
/// Up to this many degrees of freedom, a few equal components stay below the noise edge.
const MAX_TINY_DOF: f64 = 100.0;
/// The probability that the noise is underestimated by more than [`compute_sampling_margin`].
const SIGNIFICANCE_LEVEL: f64 = 0.02;

/// Returns the factor by which a variance with `dof` degrees of freedom may be underestimated.
pub fn compute_sampling_margin(dof: f64) -> f64 {
    SIGNIFICANCE_LEVEL.powf(-2.0 / dof.max(1.0))
}

/// The spectrum of the residuals, with its degrees of freedom.
pub struct ResidualSpectrum<'a> {
    /// The leading eigenvalues of the Gram matrix, and at least one below the band.
    pub values: ArrayView1<'a, f64>,
    pub energy: f64,
    pub row_dof: f64,
    pub column_dof: f64,
}

/// The decision on the leading band of a [`ResidualSpectrum`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum BandDecision {
    /// Nothing exceeds the noise edge.
    Noise,
    /// It exceeds the edge by this factor, but is a minor part of a spectrum that decays without a gap.
    Minor(f64),
    Accepted {
        count: usize,
        has_gap: bool,
    },
}

impl ResidualSpectrum<'_> {
    /// Returns the largest eigenvalue of white noise with the energy that `count` leading values
    /// leave (Marchenko and Pastur), with a margin.
    pub fn compute_noise_edge(&self, count: usize) -> f64 {
        let energy = self.energy - self.values.slice(s![..count]).sum();
        let (rows, columns) = (self.row_dof - count as f64, self.column_dof - count as f64);
        PARAMS.noise_edge_margin * (rows.sqrt() + columns.sqrt()).powi(2) * energy
            / (rows * columns)
    }

    /// In a tiny matrix, noise with all the energy would have an edge near that energy, which
    /// nothing can exceed. Returns the least count whose last value exceeds the edge of the rest, by
    /// more than the few degrees of freedom of the rest explain, or 0.
    fn count_dominant_values(&self, max_count: usize) -> usize {
        let is_dominant = |&count: &usize| {
            let dof = (self.row_dof - count as f64) * (self.column_dof - count as f64);
            self.values[count - 1] > compute_sampling_margin(dof) * self.compute_noise_edge(count)
        };
        (1..=max_count).take_while(|_| self.is_tiny()).find(is_dominant).unwrap_or(0)
    }

    fn is_tiny(&self) -> bool {
        self.row_dof * self.column_dof <= MAX_TINY_DOF
    }

    /// `variance_fraction` is the leading direction's part of the variance of the standardised data.
    pub fn decide_band(&self, rank: usize, variance_fraction: f64) -> BandDecision {
        let values = self.values;
        let is_major = variance_fraction > PARAMS.min_variance_fraction;
        // A column that is the sum of others takes one degree of freedom from the noise. The
        // remaining ones are then larger, which is no structure unless they are much of the data.
        let dependency_factor = if variance_fraction > 0.02 || self.column_dof < 3.0 {
            1.0
        } else {
            self.column_dof / (self.column_dof - 1.0)
        };
        let cutoff =
            (self.compute_noise_edge(0) * dependency_factor).max(PARAMS.band_ratio * values[0]);
        let max_count = (self.row_dof.min(self.column_dof) as usize - 1).min(values.len() - 1);
        let count = values.iter().take(max_count).filter(|&&value| value > cutoff).count();
        if count == 0 {
            let count = self.count_dominant_values(max_count);
            return if count > 0 {
                BandDecision::Accepted { count, has_gap: true }
            } else {
                BandDecision::Noise
            };
        }
        // A weaker band is taken too if a gap follows it. Later, the variances of the rows would
        // absorb a component that few of them have. A gap near the end is only a dependent column.
        let ends_at_gap = |&count: &usize| {
            values[count - 1] > (PARAMS.min_gap * values[count]).max(self.compute_noise_edge(count))
        };
        let mut candidates = (count + 1..=max_count.min(self.column_dof as usize / 2))
            .take_while(|&count| values[count - 1] > WEAK_BAND_RATIO * values[0]);
        let count = candidates.find(ends_at_gap).unwrap_or(count);
        let gap = values[count - 1] / values[count].max(0.0);
        let reaches_noise = values[count] < 1.2 * self.compute_noise_edge(count);
        let has_gap = gap > PARAMS.min_gap / if reaches_noise { 2.0 } else { 1.0 };
        let energy_fraction = values.slice(s![..count]).sum() / self.energy;
        let is_accepted = has_gap
            || match rank < PARAMS.max_gapless_rank {
                true => {
                    is_major || energy_fraction > PARAMS.min_energy_fraction / rank.max(1) as f64
                }
                false => energy_fraction > 0.5 + PARAMS.min_energy_fraction / 2.0,
            };
        match is_accepted {
            true => BandDecision::Accepted { count, has_gap },
            false => BandDecision::Minor(values[0] / self.compute_noise_edge(0)),
        }
    }
}

/// Returns the rank that a fit to `shape` entries of unit noise would reach from `min_rank`.
///
/// `signal` holds the descending eigenvalues of the Gram matrix of the data without its noise, and
/// `variance_fractions` their parts of the variance of the standardised data.
pub fn count_components(
    signal: ArrayView1<f64>,
    variance_fractions: ArrayView1<f64>,
    (row_count, column_count): (f64, f64),
    min_rank: usize,
) -> usize {
    let mut rank = min_rank;
    while let Some(&variance_fraction) = variance_fractions.get(rank)
        && let (row_dof, column_dof) = (row_count - (rank + 1) as f64, column_count - rank as f64)
        && row_dof.min(column_dof) >= 2.0
    {
        let remaining = signal.slice(s![rank..]);
        let values = Array1::from_iter(remaining.iter().chain(&[0.0]).map(|value| value + row_dof));
        let energy = remaining.sum() + row_dof * column_dof;
        let spectrum = ResidualSpectrum { values: values.view(), energy, row_dof, column_dof };
        match spectrum.decide_band(rank, variance_fraction) {
            BandDecision::Accepted { count, .. } => rank += count,
            BandDecision::Noise | BandDecision::Minor(_) => break,
        }
    }
    rank
}

/// Returns the sum of the squares of `values` without the largest `min_support_fraction` of them.
fn sum_trimmed_squares(values: ArrayView1<f64>) -> f64 {
    let mut squares = values.pow2().to_vec();
    let kept_count =
        squares.len() - ((PARAMS.min_support_fraction * squares.len() as f64) as usize).max(1);
    select_order_statistic(&mut squares, kept_count);
    squares[..kept_count].iter().sum()
}

/// New components, with one row each.
pub struct Proposal {
    pub decision: BandDecision,
    /// The number of components that the decision implies, which may exceed the number of rows here.
    pub implied_rank: usize,
    /// For a band without a gap, the number of components like the first that the data has room for.
    pub expected_rank: usize,
    scores: Array2<f64>,
    loadings: Array2<f64>,
}

/// Proposes at most `max_count` components. With `is_forced`, it takes that many whatever they are.
pub fn propose_components<T: Real>(
    fit: &mut SampleFit<T>,
    max_count: usize,
    is_forced: bool,
    is_interrupted: &mut dyn FnMut() -> bool,
) -> Result<Proposal> {
    let ((row_count, column_count), rank) = (fit.get_shape(), fit.model.get_component_count());
    let mut proposal = Proposal {
        decision: BandDecision::Noise,
        implied_rank: rank,
        expected_rank: 0,
        scores: Array2::zeros((0, row_count)),
        loadings: Array2::zeros((0, column_count)),
    };
    if max_count == 0 || rank >= column_count {
        return Ok(proposal);
    }
    let residuals = ResidualMatrix::build(fit, is_interrupted)?;
    let (row_dof, column_dof) =
        (residuals.row_count - (rank + 1) as f64, residuals.count_column_dof());
    let noise = residuals.energy / (row_dof * column_dof);
    if row_dof.min(column_dof) < if is_forced { 1.0 } else { 2.0 } || noise.is_nan() || noise <= 0.0
    {
        return Ok(proposal);
    }
    let empty = Array1::zeros(0);
    let spectrum =
        ResidualSpectrum { values: empty.view(), energy: residuals.energy, row_dof, column_dof };
    let edge = spectrum.compute_noise_edge(0);
    let Eigenpairs { values, vectors } = find_leading_eigenpairs(
        column_count,
        if is_forced { max_count } else { 0 },
        |largest| edge.max(PARAMS.band_ratio * largest),
        |vectors| residuals.multiply_gram(&mut fit.rows, vectors, is_interrupted),
    )?;
    // The noise adds `column_dof` to each eigenvalue.
    let strengths = values.mapv(|value| (value / noise - column_dof).max(1.0) / row_count as f64);
    let deviations = &residuals.deviations;
    let variance_fraction = strengths[0] * (&vectors.row(0) * deviations).pow2().sum()
        / fit.model.standardization.count_varying() as f64;
    proposal.decision = match is_forced {
        true => BandDecision::Accepted {
            count: max_count.min(row_dof.min(column_dof) as usize),
            has_gap: false,
        },
        false => ResidualSpectrum { values: values.view(), ..spectrum }
            .decide_band(rank, variance_fraction),
    };
    let BandDecision::Accepted { count, .. } = proposal.decision else { return Ok(proposal) };

    let (edge, strengths) = match spectrum.is_tiny() && !is_forced {
        // Most of what counted as noise is these components.
        true => (
            ResidualSpectrum { values: values.view(), ..spectrum }
                .compute_noise_edge(count)
                .max(1e-6 * edge),
            &values / (noise * row_dof),
        ),
        false => (edge, strengths),
    };
    let is_weak = |index: usize| values[index] < edge.max(PARAMS.band_ratio * values[0]);
    let weak_edge =
        ResidualSpectrum { values: values.view(), ..spectrum }.compute_noise_edge(count);
    let images = residuals.multiply_transposed(&fit.rows, vectors.slice(s![..count, ..]))?;
    // A pattern in a few rows is an anomaly.
    let mut selected = Vec::from_iter((0..count).filter(|&index| {
        is_forced
            || spectrum.is_tiny()
            || sum_trimmed_squares(images.row(index))
                > 0.6 * if is_weak(index) { weak_edge } else { edge }
    }));
    let Some(&first) = selected.first() else {
        return Ok(Proposal { decision: BandDecision::Noise, ..proposal });
    };
    if let BandDecision::Accepted { has_gap: false, .. } = proposal.decision {
        proposal.expected_rank =
            (variance_fraction.recip() as usize).min(MAX_EXPECTED_RANK).min(max_count);
    }
    proposal.implied_rank += selected.len().min(max_count);
    // Seen through blocks of missing entries, a component has weaker aliases.
    let cutoff = if is_forced {
        f64::NEG_INFINITY
    } else {
        values[first]
            * (PARAMS.band_ratio + fit.mask_coupling).min(4.0 * fit.mask_coupling).min(0.8)
    };
    selected.retain(|&index| values[index] >= cutoff);
    selected.truncate(max_count);
    let as_column = |values: Array1<f64>| values.select(Axis(0), &selected).insert_axis(Axis(1));
    let shrinkages = values.mapv(|value| {
        (1.0 - edge / (2.0 * value)).max(0.5) * (row_count as f64 / value.max(1e-9 * edge)).sqrt()
    });
    let (images, row_deviations) = (
        images.select(Axis(0), &selected),
        fit.rows.collect_rows(|tile, row| tile.variances[row].sqrt()),
    );
    // The variance of a row may have absorbed the component. The loadings take that size over.
    let sizes = (images.pow2().dot(&row_deviations.ln())
        / (images.pow2().sum_axis(Axis(1)) + f64::MIN_POSITIVE))
        .exp();
    let sizes = sizes.mapv(|size| size.max(1.0)).insert_axis(Axis(1));
    proposal.scores = images * as_column(shrinkages) * row_deviations / &sizes;
    proposal.loadings =
        vectors.select(Axis(0), &selected) * as_column(strengths.sqrt()) * deviations * sizes;
    Ok(proposal)
}

impl Proposal {
    pub fn is_empty(&self) -> bool {
        self.loadings.nrows() == 0
    }

    pub fn add_to<T: Real>(
        self,
        fit: &mut SampleFit<T>,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        let model = &mut fit.model;
        let scores =
            fit.rows.collect_arrays(model.get_component_count(), |tile| tile.scores.view())?;
        let loading_variances = self.loadings.pow2().mean_axis(Axis(1)).expect("there are columns");
        model.score_variances =
            concatenate![Axis(0), model.score_variances, Array1::ones(self.scores.nrows())];
        model.loading_variances = concatenate![Axis(0), model.loading_variances, loading_variances];
        model.loadings = concatenate![Axis(0), model.loadings, self.loadings];
        fit.set_scores(concatenate![Axis(0), scores, self.scores].view(), is_interrupted)
    }
}
