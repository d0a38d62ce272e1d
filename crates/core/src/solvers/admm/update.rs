//! The updates of S (equation 24) and of the multiplier Y (equation 26), on one span of a tile.
//!
//! The state is X = L - Y / mu. With C = clip(M - X, threshold), the next Y / mu is C, S is
//! M - X - C, and Z is X + 2 C. M - S, which cancels at a large outlier, is never formed.

use pulp::Simd;

use super::entries::{PairedArch, clip_entries, compute_slackness};
use crate::operators::{clip_magnitude, compute_sparse_weight};
use crate::simd::{Lanes, PrefetchAddress, Real, get_arch};

/// The first lambda / mu, in median magnitudes of M, unless the rule sets another.
const INITIAL_THRESHOLD: f64 = 3.0;
/// The factor by which mu grows in each iteration, unless the rule sets another.
const PENALTY_GROWTH: f64 = 1.5;
/// Scaled entries are clipped to this magnitude, so that their squares are finite in `f32`.
const MAX_SCALED_MAGNITUDE: f64 = 1e15;

/// The parameters of one update, which the rule may change between iterations.
#[derive(Debug, Clone, Copy)]
pub(super) struct UpdateParams {
    /// lambda / mu.
    pub threshold: f64,
    /// The next `threshold` divided by this one.
    pub threshold_ratio: f64,
    /// 1 for standard ADMM, and more for over-relaxation.
    pub relaxation: f64,
    pub weighting: Weighting,
}

/// How the weights W_S of equation 25 enter an update.
///
/// A weighted update uses W_S itself as the threshold, because equation 25 cancels lambda / mu.
/// Every update after a weighted one must be weighted too.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Weighting {
    None,
    /// Uses the stored weights.
    Reuse,
    /// First sets the weights to `numerator / (|S| + epsilon)`.
    Recompute {
        numerator: f64,
        epsilon: f64,
    },
}

impl Default for UpdateParams {
    fn default() -> Self {
        Self {
            threshold: INITIAL_THRESHOLD,
            threshold_ratio: 1.0 / PENALTY_GROWTH,
            relaxation: 1.0,
            weighting: Weighting::None,
        }
    }
}

impl UpdateParams {
    /// Returns the threshold that recovers C from the X that this update stores.
    pub fn compute_next_threshold(&self) -> f64 {
        let threshold = if self.weighting == Weighting::None { self.threshold } else { 1.0 };
        threshold * self.threshold_ratio
    }
}

/// The matrix that a kernel writes over L.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Output {
    /// Z.
    Target,
    /// Z - L.
    Correction,
    /// C, which is Y / mu.
    Multiplier,
    /// M - L - S.
    Residual,
}

impl Output {
    /// Returns the coefficients of X, C and L, where C is yet to be multiplied by `threshold_ratio`.
    #[inline(always)]
    fn get_coefficients(self, threshold_ratio: f64) -> [f64; 3] {
        match self {
            Self::Target => [1.0, 2.0 * threshold_ratio, 0.0],
            Self::Correction => [1.0, 2.0 * threshold_ratio, -1.0],
            Self::Multiplier => [0.0, threshold_ratio, 0.0],
            Self::Residual => [1.0, threshold_ratio, -1.0],
        }
    }
}

/// Sums over the entries of one update.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct UpdateSums {
    /// ‖C‖².
    pub squared_multiplier: f64,
    /// ‖ΔC‖².
    pub squared_multiplier_change: f64,
    /// ‖ΔS‖².
    pub squared_sparse_change: f64,
    /// ‖M - L - S‖².
    pub squared_residual: f64,
    /// ⟨C, L⟩.
    pub multiplier_dot_low_rank: f64,
    /// Σ |R| (threshold - C sign R), with R = M - L: zero if Y / lambda is a subgradient of ‖R‖₁.
    pub complementary_slackness: f64,
}

impl std::ops::AddAssign for UpdateSums {
    fn add_assign(&mut self, other: Self) {
        self.squared_multiplier += other.squared_multiplier;
        self.squared_multiplier_change += other.squared_multiplier_change;
        self.squared_sparse_change += other.squared_sparse_change;
        self.squared_residual += other.squared_residual;
        self.multiplier_dot_low_rank += other.multiplier_dot_low_rank;
        self.complementary_slackness += other.complementary_slackness;
    }
}

/// One span of each matrix, padded to whole registers.
pub(super) struct SpanOperands<'a, T> {
    /// M, unscaled, with NaN for missing entries and padding.
    pub values: &'a [T],
    pub inverse_scale: T,
    pub is_complex: bool,
    /// L on entry, and the [`Output`] on return.
    pub entries: &'a mut [T],
    /// X.
    pub state: &'a mut [T],
    /// W_S, once an update has been weighted.
    pub weights: Option<&'a mut [T]>,
    pub prefetch: PrefetchAddress,
}

/// Returns `value` where `entry` is observed, and zero where it is NaN.
#[inline(always)]
fn mask_missing<T: Real, S: Simd>(entry: Lanes<T, S>, value: Lanes<T, S>) -> Lanes<T, S> {
    entry.abs().select_if_less(
        entry.splat_constant(f64::INFINITY),
        value,
        entry.splat_constant(0.0),
    )
}

#[inline(always)]
fn scale_entry<T: Real, S: Simd>(entry: Lanes<T, S>, inverse_scale: Lanes<T, S>) -> Lanes<T, S> {
    let max_magnitude = entry.splat_constant(MAX_SCALED_MAGNITUDE);
    mask_missing(entry, clip_magnitude(entry * inverse_scale, max_magnitude))
}

/// Replaces a span of M by its scaled entries, with zeros for the missing ones.
#[pulp::with_simd(scale_span = get_arch())]
#[inline(always)]
pub(super) fn scale_registers<S: Simd, T: Real>(simd: S, values: &mut [T], inverse_scale: T) {
    for value in Lanes::<T, S>::as_registers_mut(values) {
        *value =
            scale_entry(Lanes::<T, S>::new(simd, *value), Lanes::splat(simd, inverse_scale)).raw;
    }
}

/// Writes `output` for the current state, which stays unchanged.
#[pulp::with_simd(evaluate_span = PairedArch)]
#[inline(always)]
pub(super) fn evaluate_registers<'a, S: Simd, T: Real>(
    simd: S,
    span: SpanOperands<'a, T>,
    threshold: f64,
    output: Output,
) {
    let load = |raw| Lanes::<T, S>::new(simd, raw);
    let splat = |value| Lanes::splat(simd, T::from_f64(value));
    let entries = Lanes::<T, S>::as_registers_mut(span.entries);
    let register_count = entries.len();
    let as_registers = |values| &Lanes::<T, S>::as_registers(values)[..register_count];
    let (values, state) = (as_registers(span.values), as_registers(span.state));
    let weights = span.weights.as_deref().map(as_registers);

    let [x_factor, c_factor, l_factor] = output.get_coefficients(1.0).map(splat);
    let (inverse_scale, threshold) = (Lanes::splat(simd, span.inverse_scale), splat(threshold));
    for i in 0..register_count {
        span.prefetch.prefetch_entry(i * Lanes::<T, S>::WIDTH);
        let (entry, l, x) = (load(values[i]), load(entries[i]), load(state[i]));
        let mut bound = mask_missing(entry, threshold);
        if let Some(weights) = weights {
            bound = bound * load(weights[i]);
        }
        let c = clip_entries(scale_entry(entry, inverse_scale) - x, bound, span.is_complex);
        entries[i] = c.mul_add(c_factor, l.mul_add(l_factor, x * x_factor)).raw;
    }
}

/// Updates the state for the new L, and writes `output` for the updated state.
#[pulp::with_simd(update_span = PairedArch)]
#[inline(always)]
pub(super) fn update_registers<'a, S: Simd, T: Real>(
    simd: S,
    span: SpanOperands<'a, T>,
    params: UpdateParams,
    output: Output,
) -> UpdateSums {
    let load = |raw| Lanes::<T, S>::new(simd, raw);
    let splat = |value| Lanes::splat(simd, T::from_f64(value));
    let entries = Lanes::<T, S>::as_registers_mut(span.entries);
    let register_count = entries.len();
    let values = &Lanes::<T, S>::as_registers(span.values)[..register_count];
    let as_registers_mut = |values| &mut Lanes::<T, S>::as_registers_mut(values)[..register_count];
    let (state, mut weights) = (as_registers_mut(span.state), span.weights.map(as_registers_mut));

    let [x_factor, c_factor, l_factor] = output.get_coefficients(params.threshold_ratio).map(splat);
    let [zero, threshold, relaxation, c_decrease] =
        [0.0, params.threshold, params.relaxation, 1.0 - params.threshold_ratio].map(splat);
    let inverse_scale = Lanes::splat(simd, span.inverse_scale);
    let mut sums = [zero; 6];
    for i in 0..register_count {
        span.prefetch.prefetch_entry(i * Lanes::<T, S>::WIDTH);
        let (entry, l, x) = (load(values[i]), load(entries[i]), load(state[i]));
        let m = scale_entry(entry, inverse_scale);

        // A missing entry has no penalty in S, so its threshold and its multiplier are zero.
        let mut bound = mask_missing(entry, threshold);
        let previous_c = clip_entries(
            m - x,
            weights.as_ref().map_or(bound, |weights| bound * load(weights[i])),
            span.is_complex,
        );
        if let Some(weights) = &mut weights {
            if let Weighting::Recompute { numerator, epsilon } = params.weighting {
                let sparse = m - x - previous_c;
                weights[i] = (splat(numerator) * compute_sparse_weight(sparse, splat(epsilon))).raw;
            }
            bound = mask_missing(entry, load(weights[i]));
        }

        // Equation 24 leaves S = M - X - C, and equation 26 leaves Y / mu = C.
        let step = relaxation * (l - x - previous_c);
        let x = x + step;
        let c = clip_entries(m - x, bound, span.is_complex);

        let c_change = c - previous_c;
        let (sparse_change, residual) = (step + c_change, x + c - l);
        sums[0] = c.mul_add(c, sums[0]);
        sums[1] = c_change.mul_add(c_change, sums[1]);
        sums[2] = sparse_change.mul_add(sparse_change, sums[2]);
        sums[3] = residual.mul_add(residual, sums[3]);
        sums[4] = c.mul_add(l, sums[4]);
        sums[5] = sums[5] + compute_slackness(m - l, [c, m - x], bound, span.is_complex);

        // A change of mu rescales C. X absorbs the difference, so that S is unchanged.
        let x = c.mul_add(c_decrease, x);
        state[i] = x.raw;
        entries[i] = c.mul_add(c_factor, l.mul_add(l_factor, x * x_factor)).raw;
    }
    UpdateSums {
        squared_multiplier: sums[0].sum().as_f64(),
        squared_multiplier_change: sums[1].sum().as_f64(),
        squared_sparse_change: sums[2].sum().as_f64(),
        squared_residual: sums[3].sum().as_f64(),
        multiplier_dot_low_rank: sums[4].sum().as_f64(),
        complementary_slackness: sums[5].sum().as_f64(),
    }
}

#[cfg(test)]
mod tests {
    use ndarray::Array1;

    use super::*;
    use crate::operators::{apply_soft_threshold, compute_sparse_weights};
    use crate::solvers::test_utils::assert_close;

    const LEN: usize = 64;

    /// Runs the kernel beside the update as the paper writes it, with S and Y stored.
    fn assert_updates_match_paper(weightings: &[Weighting]) {
        let mut rng = fastrand::Rng::with_seed(0);
        let mut generate = || Array1::from_shape_simple_fn(LEN, || 8.0 * rng.f64_inclusive() - 4.0);
        let m = generate();
        let (mut sparse, mut c, mut thresholds) =
            (Array1::zeros(LEN), Array1::<f64>::zeros(LEN), m.clone());
        let (mut state, mut weights) = (m.to_vec(), vec![1.0; LEN]);
        let mut params = UpdateParams::default();
        for &weighting in weightings {
            params.weighting = weighting;
            let low_rank = generate();
            match weighting {
                Weighting::None => thresholds.fill(params.threshold),
                Weighting::Reuse => {}
                Weighting::Recompute { numerator, epsilon } => {
                    thresholds = compute_sparse_weights(sparse.view(), numerator, 1.0, epsilon);
                }
            }
            sparse = apply_soft_threshold((&m - &low_rank + &c).view(), thresholds.view());
            let residual = &m - &low_rank - &sparse;
            c = (c + &residual) * params.threshold_ratio;

            let mut entries = low_rank.to_vec();
            let span = SpanOperands {
                values: m.as_slice().unwrap(),
                inverse_scale: 1.0,
                is_complex: false,
                entries: &mut entries,
                state: &mut state,
                weights: (weighting != Weighting::None).then_some(&mut weights),
                prefetch: PrefetchAddress { address: 0, bytes_per_entry: 8 },
            };
            let sums = update_span(span, params, Output::Target);
            assert_close(&Array1::from(entries), &(&m - &sparse + &c), 1e-12);
            assert!((sums.squared_residual / residual.dot(&residual) - 1.0).abs() < 1e-12);
            params.threshold = params.compute_next_threshold();
        }
    }

    #[test]
    fn test_update_span_follows_equations_24_and_26() {
        assert_updates_match_paper(&[Weighting::None; 5]);
    }

    #[test]
    fn test_update_span_uses_weights_of_equation_25() {
        let recompute = Weighting::Recompute { numerator: 2.0, epsilon: 0.1 };
        assert_updates_match_paper(&[Weighting::None, recompute, Weighting::Reuse, recompute]);
    }

    #[test]
    fn test_update_span_fills_missing_entries_from_low_rank() {
        let mut entries = [2.5_f32; LEN];
        let span = SpanOperands {
            values: &[f32::NAN; LEN],
            inverse_scale: 1.0,
            is_complex: false,
            entries: &mut entries,
            state: &mut [0.0; LEN],
            weights: None,
            prefetch: PrefetchAddress { address: 0, bytes_per_entry: 4 },
        };
        let sums = update_span(span, UpdateParams::default(), Output::Target);
        assert_eq!((entries, sums.squared_residual), ([2.5; LEN], 0.0));
    }
}
