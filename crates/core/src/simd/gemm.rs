//! Skinny matrix products on operands that are already in cache.
//!
//! One dimension of each product is the rank. BLAS would spend as long packing the large operand
//! as multiplying it, whereas these kernels read it in place. High ranks go to BLAS.
//! `benches/kernels.rs` compares them with faer, nano-gemm and OpenBLAS.

use ndarray::linalg::general_mat_mul;
use ndarray::{ArrayView2, ArrayViewMut2};
use pulp::Simd;

use super::panel::{PanelRows, PanelRowsMut};
use super::{Lanes, Real, get_arch};

/// From this rank on, BLAS amortises its packing.
pub(crate) const MIN_BLAS_RANK: usize = 32;

impl<'a, T> PanelRows<'a, T> {
    fn view_padded(self) -> ArrayView2<'a, T> {
        ArrayView2::from_shape((self.row_count, self.stride), self.data).expect("whole rows")
    }
}

/// `output = left · right + beta · output`
fn call_blas_gemm<T: Real>(
    output: PanelRowsMut<T>,
    left: ArrayView2<T>,
    right: PanelRows<T>,
    beta: T,
) {
    let mut output = ArrayViewMut2::from_shape((output.row_count, output.stride), output.data)
        .expect("whole rows");
    general_mat_mul(T::one(), &left, &right.view_padded(), beta, &mut output);
}

/// `output = left · right`
pub(crate) fn gemm<T: Real>(output: PanelRowsMut<T>, left: ArrayView2<T>, right: PanelRows<T>) {
    if output.row_count.min(right.row_count) >= MIN_BLAS_RANK {
        call_blas_gemm(output, left, right, T::zero())
    } else {
        dispatch_gemm(output, left, right, Accumulate::<false>)
    }
}

/// `output += left · right`
pub(crate) fn gemm_add<T: Real>(output: PanelRowsMut<T>, left: ArrayView2<T>, right: PanelRows<T>) {
    if output.row_count.min(right.row_count) >= MIN_BLAS_RANK {
        call_blas_gemm(output, left, right, T::one())
    } else {
        dispatch_gemm(output, left, right, Accumulate::<true>)
    }
}

/// Whether a product adds to its output, known at compile time.
struct Accumulate<const ADD: bool>;

#[pulp::with_simd(dispatch_gemm = get_arch())]
#[inline(always)]
fn compute_gemm<'a, 'b, 'c, S: Simd, T: Real, const ADD: bool>(
    simd: S,
    output: PanelRowsMut<'a, T>,
    left: ArrayView2<'b, T>,
    right: PanelRows<'c, T>,
    accumulate: Accumulate<ADD>,
) {
    assert_eq!(left.dim(), (output.row_count, right.row_count));
    assert_eq!(output.stride, right.stride);
    assert!(
        output.data.len() == output.row_count * output.stride
            && right.data.len() == right.row_count * right.stride
    );
    let register_count = output.stride / Lanes::<T, S>::WIDTH;
    let mut product = Gemm { simd, output, left, right, _accumulate: accumulate };
    // Twelve sums, their operands and one scalar fill the sixteen registers of AVX2.
    let mut first = 0;
    while first < product.output.row_count {
        first += match product.output.row_count - first {
            1 => product.compute_strip::<1, 8>(first, register_count),
            2 => product.compute_strip::<2, 4>(first, register_count),
            3 => product.compute_strip::<3, 3>(first, register_count),
            4 | 7 | 8 => product.compute_strip::<4, 3>(first, register_count),
            5 | 9 | 10 => product.compute_strip::<5, 2>(first, register_count),
            _ => product.compute_strip::<6, 2>(first, register_count),
        };
    }
}

struct Gemm<'a, 'b, 'c, T, S, const ADD: bool> {
    simd: S,
    output: PanelRowsMut<'a, T>,
    left: ArrayView2<'b, T>,
    right: PanelRows<'c, T>,
    _accumulate: Accumulate<ADD>,
}

impl<T: Real, S: Simd, const ADD: bool> Gemm<'_, '_, '_, T, S, ADD> {
    /// Computes `I` whole rows of the output, `W` registers at a time.
    #[inline(always)]
    fn compute_strip<const I: usize, const W: usize>(
        &mut self,
        first: usize,
        register_count: usize,
    ) -> usize {
        let blocked_count = register_count / W * W;
        for offset in (0..blocked_count).step_by(W) {
            self.compute_block::<I, W>(first, offset);
        }
        for offset in blocked_count..register_count {
            self.compute_block::<I, 1>(first, offset);
        }
        I
    }

    #[inline(always)]
    fn compute_block<const I: usize, const W: usize>(&mut self, first: usize, offset: usize) {
        let simd = self.simd;
        let stride = self.right.stride / Lanes::<T, S>::WIDTH;
        let right = self.right.data.as_ptr().cast::<T::Raw<S>>();
        let output = self.output.data.as_mut_ptr().cast::<T::Raw<S>>();
        let mut sums = [[Lanes::splat(simd, T::zero()); W]; I];
        // SAFETY: a `PanelRows` holds `row_count` rows of `stride` whole registers. `compute_gemm` checked
        // that `left` has a row per row of `output` and a column per row of `right`, and `compute_strip` keeps
        // `first + I` within the output's rows and `offset + W` within `stride`.
        unsafe {
            for k in 0..self.left.ncols() {
                let operands =
                    right.add(k * stride + offset).cast::<[T::Raw<S>; W]>().read_unaligned();
                for (i, sums) in sums.iter_mut().enumerate() {
                    let scalar = Lanes::splat(simd, *self.left.uget((first + i, k)));
                    for w in 0..W {
                        sums[w] = Lanes::new(simd, operands[w]).mul_add(scalar, sums[w]);
                    }
                }
            }
            for (i, sums) in sums.iter().enumerate() {
                for (w, &sum) in sums.iter().enumerate() {
                    let destination = output.add((first + i) * stride + offset + w);
                    let sum = if ADD {
                        sum + Lanes::new(simd, destination.read_unaligned())
                    } else {
                        sum
                    };
                    destination.write_unaligned(sum.raw);
                }
            }
        }
    }
}

#[pulp::with_simd(dispatch_transposed_gemm = get_arch())]
#[inline(always)]
fn compute_transposed_gemm<'a, 'b, 'c, S: Simd, T: Real>(
    simd: S,
    output: ArrayViewMut2<'a, T>,
    left: PanelRows<'b, T>,
    right: PanelRows<'c, T>,
) {
    assert_eq!(output.dim(), (left.row_count, right.row_count));
    assert_eq!(left.stride, right.stride);
    let mut product = TransposedGemm { simd, output, left, right };
    let mut j = 0;
    while j < right.row_count {
        j += match right.row_count - j {
            1..4 => product.compute_strip::<1>(j),
            _ => product.compute_strip::<4>(j),
        };
    }
}

/// `output += left · rightᵀ`. The padding of one operand must be zero, the other's finite.
pub(crate) fn gemm_add_transposed<T: Real>(
    mut output: ArrayViewMut2<T>,
    left: PanelRows<T>,
    right: PanelRows<T>,
) {
    if left.row_count.min(right.row_count) >= MIN_BLAS_RANK {
        general_mat_mul(
            T::one(),
            &left.view_padded(),
            &right.view_padded().t(),
            T::one(),
            &mut output,
        )
    } else {
        dispatch_transposed_gemm(output, left, right)
    }
}

struct TransposedGemm<'a, 'b, 'c, T, S> {
    simd: S,
    output: ArrayViewMut2<'a, T>,
    left: PanelRows<'b, T>,
    right: PanelRows<'c, T>,
}

impl<T: Real, S: Simd> TransposedGemm<'_, '_, '_, T, S> {
    /// Computes `J` whole columns of the output.
    #[inline(always)]
    fn compute_strip<const J: usize>(&mut self, j: usize) -> usize {
        let mut i = 0;
        while i < self.left.row_count {
            i += match self.left.row_count - i {
                1 => self.compute_block::<1, J>(i, j),
                2 | 4 => self.compute_block::<2, J>(i, j),
                _ => self.compute_block::<3, J>(i, j),
            };
        }
        J
    }

    #[inline(always)]
    fn compute_block<const I: usize, const J: usize>(
        &mut self,
        first_i: usize,
        first_j: usize,
    ) -> usize {
        let simd = self.simd;
        let stride = self.left.stride / Lanes::<T, S>::WIDTH;
        let left = &Lanes::<T, S>::as_registers(self.left.data)[first_i * stride..][..I * stride];
        let right = &Lanes::<T, S>::as_registers(self.right.data)[first_j * stride..][..J * stride];
        let mut sums = [[Lanes::<T, S>::splat(simd, T::zero()); J]; I];
        for offset in 0..stride {
            for j in 0..J {
                // SAFETY: `right` holds J rows of `stride` registers.
                let b = Lanes::new(simd, unsafe { *right.get_unchecked(j * stride + offset) });
                for (i, sums) in sums.iter_mut().enumerate() {
                    // SAFETY: `left` holds I rows of `stride` registers.
                    let a = Lanes::new(simd, unsafe { *left.get_unchecked(i * stride + offset) });
                    sums[j] = a.mul_add(b, sums[j]);
                }
            }
        }
        for (i, sums) in sums.iter().enumerate() {
            for (j, sum) in sums.iter().enumerate() {
                self.output[(first_i + i, first_j + j)] += sum.sum();
            }
        }
        I
    }
}

#[cfg(test)]
mod tests {
    use ndarray::Array2;

    use super::*;
    use crate::simd::Panel;

    /// Returns small integers, so that every order of summation is exact.
    fn generate_integers(shape: (usize, usize), rng: &mut fastrand::Rng) -> Array2<f64> {
        Array2::from_shape_simple_fn(shape, || f64::from(rng.i8(-3..4)))
    }

    fn assert_products_match_ndarray<T: Real>() {
        let rng = &mut fastrand::Rng::with_seed(0);
        for _ in 0..200 {
            let (row_count, depth, len) = (rng.usize(0..45), rng.usize(0..45), rng.usize(1..90));
            let (left, right) =
                (generate_integers((row_count, depth), rng), generate_integers((depth, len), rng));
            let panel = Panel::<T>::from_array(right.view()).unwrap();
            let mut output = Panel::<T>::zeros(row_count, len).unwrap();
            gemm(output.as_rows_mut(), left.mapv(T::from_f64).view(), panel.as_rows());
            gemm_add(output.as_rows_mut(), left.mapv(T::from_f64).view(), panel.as_rows());
            assert_eq!(output.to_array(), 2.0 * left.dot(&right));

            let mut products = Array2::zeros((row_count, depth));
            gemm_add_transposed(products.view_mut(), output.as_rows(), panel.as_rows());
            assert_eq!(products.mapv(T::as_f64), output.to_array().dot(&right.t()));
        }
    }

    #[test]
    fn test_gemm_matches_ndarray_in_both_precisions() {
        assert_products_match_ndarray::<f32>();
        assert_products_match_ndarray::<f64>();
    }
}
