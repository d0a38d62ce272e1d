//! Solves a batch of small ridge regressions, one per SIMD lane. Rows and columns both use it.
//!
//! A vector is a column of a panel. A Hessian is one too, and holds the entries of [`HessianLayout`].

use ndarray::{Array1, Array2, ArrayView1};
use pulp::Simd;
use serde::{Deserialize, Serialize};

use super::likelihood::divide_guarded;
use super::params::PARAMS;
use crate::error::Result;
use crate::simd::{Lanes, Panel, Real, get_arch, run_vectorized};

/// The steps of conjugate gradients per regression. The next iteration continues from them.
pub const CG_STEP_COUNT: usize = 2;

/// Which entries of each Hessian are computed. Those of a leading block come first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum HessianLayout {
    /// The lower triangle, by rows. It costs O(rank²) per entry of M, and is inverted.
    Full,
    /// The diagonal. It costs O(rank) per entry of M, and preconditions conjugate gradients.
    Diagonal,
}

impl HessianLayout {
    /// Returns the layout for regressions with `rank` coefficients and `entry_count` observations.
    ///
    /// A diagonal is accurate if no observation has much leverage and few are missing.
    pub fn select(rank: usize, entry_count: usize, missing_fraction: f64) -> Self {
        let is_cheap = rank <= 8;
        let is_needed = entry_count < 8 * rank || missing_fraction > 0.05;
        match is_cheap || (is_needed && rank <= PARAMS.max_full_hessian_rank) {
            true => Self::Full,
            false => Self::Diagonal,
        }
    }

    /// Returns whether exact rows need full Hessians whatever they cost, since every entry has a
    /// high leverage.
    pub fn has_high_leverages(rank: usize, entry_count: usize) -> bool {
        entry_count < 3 * rank && rank <= PARAMS.max_gapless_rank
    }

    pub fn count_pairs(self, size: usize) -> usize {
        match self {
            Self::Full => size * (size + 1) / 2,
            Self::Diagonal => size,
        }
    }

    pub fn get_diagonal_index(self, index: usize) -> usize {
        self.count_pairs(index + 1) - 1
    }

    /// Returns the `(row, column)` of each stored entry.
    pub fn iterate_pairs(self, size: usize) -> impl Iterator<Item = (usize, usize)> {
        (0..size).flat_map(move |row| {
            (if self == Self::Full { 0 } else { row }..=row).map(move |column| (row, column))
        })
    }

    /// Returns the leading `size` x `size` block of a stored symmetric matrix.
    pub fn unpack_matrix(self, packed: ArrayView1<f64>, size: usize) -> Array2<f64> {
        let mut matrix = Array2::zeros((size, size));
        for ((row, column), &value) in self.iterate_pairs(size).zip(packed) {
            (matrix[(row, column)], matrix[(column, row)]) = (value, value);
        }
        matrix
    }

    /// Turns each row of `packed`, a stored matrix, into the terms of its quadratic form.
    pub fn double_off_diagonal<T: Real>(self, mut packed: Array2<T>, size: usize) -> Array2<T> {
        let factors =
            self.iterate_pairs(size).map(|(a, b)| T::from_f64(if a == b { 1.0 } else { 2.0 }));
        packed *= &Array1::from_iter(factors);
        packed
    }

    /// Replaces each Hessian by its inverse.
    pub fn invert_hessians<T: Real>(self, hessians: &mut Panel<T>, size: usize) {
        match self {
            Self::Full => dispatch_invert_packed(hessians, size),
            Self::Diagonal => run_vectorized(
                #[inline(always)]
                || {
                    for entry in hessians.as_rows_mut().data {
                        *entry = divide_guarded(T::one(), *entry);
                    }
                },
            ),
        }
    }

    /// Adds `sign · matrices · vectors` to `output`, on the first `size` rows.
    pub fn add_products<T: Real>(
        self,
        output: &mut Panel<T>,
        sign: T,
        [matrices, vectors]: [&Panel<T>; 2],
        size: usize,
    ) {
        run_vectorized(
            #[inline(always)]
            || {
                for (index, (row, column)) in self.iterate_pairs(size).enumerate() {
                    add_product(&mut output[row], sign, &matrices[index], &vectors[column]);
                    if row != column {
                        add_product(&mut output[column], sign, &matrices[index], &vectors[row]);
                    }
                }
            },
        );
    }
}

/// `output += factor · left · right`, by elements.
#[inline(always)]
pub fn add_product<T: Real>(output: &mut [T], factor: T, left: &[T], right: &[T]) {
    for ((output, &left), &right) in output.iter_mut().zip(left).zip(right) {
        *output += factor * left * right;
    }
}

/// Sets `output` to the dot product of each column of `left` with the same column of `right`.
#[inline(always)]
pub fn compute_column_dots<T: Real>(output: &mut [T], left: &Panel<T>, right: &Panel<T>) {
    output.fill(T::zero());
    for row in 0..left.get_row_count() {
        add_product(output, T::one(), &left[row], &right[row]);
    }
}

/// Inverts packed symmetric positive definite matrices by the sweep operator.
#[pulp::with_simd(dispatch_invert_packed = get_arch())]
#[inline(always)]
fn invert_packed<S: Simd, T: Real>(simd: S, matrices: &mut Panel<T>, size: usize) {
    let zero = Lanes::<T, S>::splat(simd, T::zero());
    let get_index = |a: usize, b: usize| a.max(b) * (a.max(b) + 1) / 2 + a.min(b);
    let pair_count = HessianLayout::Full.count_pairs(size);
    let mut storage = vec![zero; pair_count + size];
    let (matrix, column) = storage.split_at_mut(pair_count);
    // This ridge exceeds the rounding errors, so that every pivot is positive.
    let ridge = zero.splat_constant(1.0 + 16.0 * (size + 16) as f64 * T::EPSILON);
    for register in 0..matrices.count_registers::<S>() {
        for (index, entry) in matrix.iter_mut().enumerate() {
            *entry = Lanes::load(simd, &matrices[index], register);
        }
        for index in 0..size {
            let entry = &mut matrix[get_index(index, index)];
            *entry = entry.mul_add(ridge, zero.splat_constant(1e-30));
        }
        for pivot in 0..size {
            for (index, entry) in column.iter_mut().enumerate() {
                *entry = matrix[get_index(index, pivot)];
            }
            let inverse = zero.splat_constant(1.0) / column[pivot];
            let mut rows = &mut *matrix;
            for row in 0..size {
                let factor = -(column[row] * inverse);
                let entries = rows.split_off_mut(..=row).expect("the triangle has this row");
                for (entry, &value) in entries.iter_mut().zip(&*column) {
                    *entry = factor.mul_add(value, *entry);
                }
            }
            for (index, &entry) in column.iter().enumerate() {
                matrix[get_index(index, pivot)] = entry * inverse;
            }
            matrix[get_index(pivot, pivot)] = -inverse;
        }
        for (index, &entry) in matrix.iter().enumerate() {
            (-entry).store(&mut matrices[index], register);
        }
    }
}

/// The Newton step of a batch of regressions, with its temporaries.
#[derive(Default)]
pub struct NewtonStep<T> {
    /// The negative gradient, which the caller sets.
    pub gradient: Panel<T>,
    pub step: Panel<T>,
    residual: Panel<T>,
    direction: Panel<T>,
    product: Panel<T>,
    scalars: Panel<T>,
}

impl<T: Real> NewtonStep<T> {
    /// Sets `step`. With a diagonal layout it takes `cg_step_count` steps of conjugate gradients,
    /// where `multiply_hessians(direction, product)` sets `product`.
    pub fn solve_system(
        &mut self,
        layout: HessianLayout,
        inverses: &Panel<T>,
        cg_step_count: usize,
        mut multiply_hessians: impl FnMut(&Panel<T>, &mut Panel<T>) -> Result<()>,
    ) -> Result<()> {
        let Self { gradient, step, residual, direction, product, scalars } = self;
        let (size, count) = (gradient.get_row_count(), gradient.get_column_count());
        step.reset(size, count)?;
        if layout == HessianLayout::Full || cg_step_count == 0 {
            layout.add_products(step, T::one(), [inverses, gradient], size);
            return Ok(());
        }
        residual.reshape(size, count)?;
        residual.copy_from(gradient);
        direction.reset(size, count)?;
        scalars.reset(3, count)?;
        let [norm, previous_norm, factor] = scalars.split_rows_mut();
        for index in 0..cg_step_count {
            product.reset(size, count)?;
            layout.add_products(product, T::one(), [inverses, residual], size);
            run_vectorized(
                #[inline(always)]
                || {
                    previous_norm.copy_from_slice(norm);
                    compute_column_dots(norm, residual, product);
                    if index > 0 {
                        divide_slices(factor, norm, previous_norm);
                        for row in 0..size {
                            add_product(&mut product[row], T::one(), factor, &direction[row]);
                        }
                    }
                },
            );
            std::mem::swap(direction, product);
            multiply_hessians(direction, product)?;
            run_vectorized(
                #[inline(always)]
                || {
                    compute_column_dots(previous_norm, direction, product);
                    divide_slices(factor, norm, previous_norm);
                    for row in 0..size {
                        add_product(&mut step[row], T::one(), factor, &direction[row]);
                        add_product(&mut residual[row], -T::one(), factor, &product[row]);
                    }
                },
            );
        }
        Ok(())
    }
}

#[inline(always)]
fn divide_slices<T: Real>(output: &mut [T], dividends: &[T], divisors: &[T]) {
    for ((output, &dividend), &divisor) in output.iter_mut().zip(dividends).zip(divisors) {
        *output = if divisor > T::zero() { dividend / divisor } else { T::zero() };
    }
}
