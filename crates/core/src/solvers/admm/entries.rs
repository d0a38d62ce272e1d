//! The entrywise operations that differ between real and complex matrices.
//!
//! A complex matrix is solved as the real one that has the block `[[a, -b], [b, a]]` for each entry
//! a + ib. That has every singular value twice, and in either layout, two adjacent lanes hold the
//! two parts of one entry. So only the magnitude of an entry needs other arithmetic.

use pulp::{Arch, Scalar128b, Simd, WithSimd};

use crate::operators::clip_magnitude;
use crate::simd::{Lanes, Real, get_arch};

/// Selects the instruction set as [`get_arch`] does, but with at least two lanes in a register.
pub(super) struct PairedArch;

impl PairedArch {
    #[inline(always)]
    pub fn dispatch<Kernel: WithSimd>(self, kernel: Kernel) -> Kernel::Output {
        match get_arch() {
            Arch::Scalar => Scalar128b.vectorize(kernel),
            arch => arch.dispatch(kernel),
        }
    }
}

/// Limits the magnitude of each entry of `value` to `bound`.
#[inline(always)]
pub(super) fn clip_entries<T: Real, S: Simd>(
    value: Lanes<T, S>,
    bound: Lanes<T, S>,
    is_complex: bool,
) -> Lanes<T, S> {
    if !is_complex {
        return clip_magnitude(value, bound);
    }
    let modulus = compute_modulus(value);
    bound.select_if_less(modulus, value * (bound / modulus), value)
}

/// Returns terms whose sum is `bound` Σ |r| - ⟨c, r⟩, where c is `unclipped` clipped to `bound`.
///
/// No two large terms are subtracted, so a huge outlier in r adds no rounding error.
#[inline(always)]
pub(super) fn compute_slackness<T: Real, S: Simd>(
    r: Lanes<T, S>,
    [c, unclipped]: [Lanes<T, S>; 2],
    bound: Lanes<T, S>,
    is_complex: bool,
) -> Lanes<T, S> {
    let [zero, half] = [r.splat_constant(0.0), r.splat_constant(0.5)];
    if !is_complex {
        return r.abs() * (bound - r.select_if_less(zero, -c, c));
    }
    // With u = r / |r|, the sum is |r| (|c - bound u|² + bound² - |c|²) / (2 bound).
    let modulus = compute_modulus(r);
    let distance = c - r * (bound / modulus);
    let margin = (bound * bound - sum_pairs(unclipped * unclipped)).max(zero);
    let term = half * (modulus / bound) * distance.mul_add(distance, half * margin);
    zero.select_if_less(modulus.min(bound), term, zero)
}

#[inline(always)]
fn compute_modulus<T: Real, S: Simd>(value: Lanes<T, S>) -> Lanes<T, S> {
    let mut modulus = sum_pairs(value * value);
    for lane in as_lanes_mut(&mut modulus) {
        *lane = lane.sqrt();
    }
    modulus
}

/// Returns the sum of each pair of adjacent lanes, in both of them.
#[inline(always)]
fn sum_pairs<T: Real, S: Simd>(value: Lanes<T, S>) -> Lanes<T, S> {
    let mut swapped = value;
    for pair in as_lanes_mut(&mut swapped).as_chunks_mut::<2>().0 {
        pair.swap(0, 1);
    }
    value + swapped
}

#[inline(always)]
fn as_lanes_mut<T: Real, S: Simd>(value: &mut Lanes<T, S>) -> &mut [T] {
    bytemuck::cast_slice_mut(std::slice::from_mut(&mut value.raw))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn test_complex_entries_are_clipped_by_modulus() {
        let load = |pair: [f64; 2]| Lanes::<f64, _>::new(Scalar128b, bytemuck::cast(pair));
        let (unclipped, bound) = (load([6.0, -8.0]), load([5.0; 2]));
        let c = clip_entries(unclipped, bound, true);
        assert_eq!(bytemuck::cast::<_, [f64; 2]>(c.raw), [3.0, -4.0]);
        let slackness = [[3e14, -4e14], [0.0, 2.0], [0.0, 0.0]]
            .map(|r| compute_slackness(load(r), [c, unclipped], bound, true).sum());
        let mut errors = slackness.iter().zip([0.0, 18.0, 0.0]).map(|(a, b)| (a - b).abs());
        assert!(errors.all(|error| error < 1e-12), "{slackness:?}");
    }
}
