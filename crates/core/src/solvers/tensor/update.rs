//! The entrywise updates of D, E and the multipliers, in one pass.

use ndarray::{Array1, aview1};

use super::Tensor;
use crate::error::{Result, try_vec};
use crate::parallel::WorkerPool;
use crate::simd::run_vectorized;

/// The arrays of this many values fit the L2 cache together.
const CHUNK_LEN: usize = 2048;

/// The iterate. It holds whole arrays, or the same chunk of each.
pub(super) struct State<Values = Vec<f64>> {
    /// D.
    pub low_rank: Values,
    /// E.
    pub sparse: Values,
    /// The multiplier of X = D + E, divided by mu.
    multiplier: Values,
    pub modes: Vec<ModeState<Values>>,
}

pub(super) struct ModeState<Values> {
    /// D + Uᵢ, whose singular values shrink.
    pub target: Values,
    /// Jᵢ.
    pub low_rank: Values,
}

#[derive(Clone, Copy)]
pub(super) struct UpdateParams {
    /// The weight of ‖E‖₁ divided by mu.
    pub threshold: f64,
    /// mu divided by the next mu.
    pub penalty_ratio: f64,
}

impl State {
    pub fn new(len: usize, mode_count: usize) -> Result<Self> {
        let create_zeros = || try_vec(0.0, len);
        let create_mode = |_| Ok(ModeState { target: create_zeros()?, low_rank: create_zeros()? });
        Ok(Self {
            low_rank: create_zeros()?,
            sparse: create_zeros()?,
            multiplier: create_zeros()?,
            modes: (0..mode_count).map(create_mode).collect::<Result<_>>()?,
        })
    }

    /// Updates all but the Jᵢ. Returns ‖X - D - E‖², and then each ‖Jᵢ - D‖².
    pub fn update_entries(
        &mut self,
        tensor: &Tensor,
        params: UpdateParams,
        pool: &mut WorkerPool<()>,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<Array1<f64>> {
        let mut squares = Array1::zeros(1 + self.modes.len());
        let mut rest = State {
            low_rank: &mut self.low_rank[..],
            sparse: &mut self.sparse[..],
            multiplier: &mut self.multiplier[..],
            modes: Vec::from_iter(self.modes.iter_mut().map(|mode| ModeState {
                target: &mut mode.target[..],
                low_rank: &mut mode.low_rank[..],
            })),
        };
        let weight_len = CHUNK_LEN / tensor.get_part_count();
        let chunks = tensor.values.chunks(CHUNK_LEN).enumerate().map(|(index, values)| {
            let weights = tensor.weights.map(|weights| &weights[index * weight_len..]);
            (rest.split_off_chunk(values.len()), Tensor { values, weights, ..*tensor })
        });
        let update = |(mut state, tensor): (State<&mut [f64]>, Tensor), _: &mut ()| {
            Ok(run_vectorized(
                #[inline(always)]
                || state.update_chunk(&tensor, params),
            ))
        };
        pool.map_reduce(chunks, update, |term| squares += &term, is_interrupted)?;
        Ok(squares)
    }
}

impl<'a> State<&'a mut [f64]> {
    fn split_off_chunk(&mut self, len: usize) -> Self {
        let split_off = |values: &mut &'a mut [f64]| {
            values.split_off_mut(..len).expect("the lengths are equal")
        };
        Self {
            low_rank: split_off(&mut self.low_rank),
            sparse: split_off(&mut self.sparse),
            multiplier: split_off(&mut self.multiplier),
            modes: Vec::from_iter(self.modes.iter_mut().map(|mode| ModeState {
                target: split_off(&mut mode.target),
                low_rank: split_off(&mut mode.low_rank),
            })),
        }
    }

    #[inline(always)]
    fn update_chunk(&mut self, tensor: &Tensor, params: UpdateParams) -> Array1<f64> {
        let (x, len) = (tensor.values, tensor.values.len());
        let (d, e, u) =
            (&mut self.low_rank[..len], &mut self.sparse[..len], &mut self.multiplier[..len]);
        let mut buffers = [[0.0; CHUNK_LEN]; 2];
        let [step, errors] = buffers.each_mut().map(|buffer| &mut buffer[..len]);
        let mut squares = Array1::zeros(1 + self.modes.len());

        // The new D is the mean of X - E + U and of every Jᵢ - Uᵢ.
        let mode_count = tensor.shape.len() as f64;
        let (weight, multiplicity) =
            (1.0 / (mode_count + 1.0), mode_count / self.modes.len() as f64);
        for k in 0..len {
            step[k] = weight * (x[k] - e[k] + u[k] - d[k]);
        }
        for mode in &self.modes {
            let (z, j) = (&mode.target[..len], &mode.low_rank[..len]);
            for k in 0..len {
                step[k] += weight * multiplicity * (j[k] - z[k]);
            }
        }
        for (mode, square) in self.modes.iter_mut().zip(squares.iter_mut().skip(1)) {
            let (z, j) = (&mut mode.target[..len], &mode.low_rank[..len]);
            for k in 0..len {
                errors[k] = d[k] + step[k] - j[k];
                z[k] = d[k] + step[k] + params.penalty_ratio * (z[k] - d[k] + errors[k]);
            }
            *square = aview1(errors).dot(&aview1(errors));
        }

        // E is the soft threshold of X - D + U, and what it leaves is the next U.
        for k in 0..len {
            d[k] += step[k];
            e[k] = x[k] - d[k] + u[k];
        }
        let clipped = step;
        clip_entries(e, tensor, params.threshold, clipped);
        for k in 0..len {
            e[k] -= clipped[k];
            errors[k] = clipped[k] - u[k];
            u[k] = params.penalty_ratio * clipped[k];
        }
        squares[0] = aview1(errors).dot(&aview1(errors));
        squares
    }
}

/// Sets `output` to `values`, with the magnitude of each entry limited to its weighted `threshold`.
#[inline(always)]
fn clip_entries(values: &[f64], tensor: &Tensor, threshold: f64, output: &mut [f64]) {
    let get_bound = |index: usize| threshold * tensor.weights.map_or(1.0, |weights| weights[index]);
    if tensor.is_complex {
        let pairs = output.as_chunks_mut::<2>().0.iter_mut().zip(values.as_chunks::<2>().0);
        for (index, (output, &[real, imaginary])) in pairs.enumerate() {
            // `min` turns the NaN of 0 / 0 into 1.
            let ratio = (get_bound(index) / (real * real + imaginary * imaginary).sqrt()).min(1.0);
            *output = [ratio * real, ratio * imaginary];
        }
    } else {
        for (index, (output, value)) in output.iter_mut().zip(values).enumerate() {
            *output = value.min(get_bound(index)).max(-get_bound(index));
        }
    }
}
