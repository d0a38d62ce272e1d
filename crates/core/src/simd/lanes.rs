//! One SIMD register of `f32` or `f64`, with ordinary operators.

use std::ops::{Add, Div, Mul, Sub};

use pulp::Simd;

use super::real::{BinaryOp, Real, UnaryOp};

/// As many values as one register of the instruction set `S` holds.
#[derive(Clone, Copy)]
pub(crate) struct Lanes<T: Real, S: Simd> {
    simd: S,
    pub raw: T::Raw<S>,
}

impl<T: Real, S: Simd> Lanes<T, S> {
    pub const WIDTH: usize = size_of::<T::Raw<S>>() / size_of::<T>();

    #[inline(always)]
    pub fn new(simd: S, raw: T::Raw<S>) -> Self {
        Self { simd, raw }
    }

    #[inline(always)]
    pub fn splat(simd: S, value: T) -> Self {
        Self::new(simd, T::splat(simd, value))
    }

    /// Returns `value` in every lane, for the instruction set of `self`.
    #[inline(always)]
    pub fn splat_constant(self, value: f64) -> Self {
        Self::splat(self.simd, T::from_f64(value))
    }

    /// Returns register number `index` of `values`.
    #[inline(always)]
    pub fn load(simd: S, values: &[T], index: usize) -> Self {
        let values = &values[index * Self::WIDTH..(index + 1) * Self::WIDTH];
        Self::new(simd, bytemuck::pod_read_unaligned(bytemuck::cast_slice(values)))
    }

    /// Overwrites register number `index` of `values`.
    #[inline(always)]
    pub fn store(self, values: &mut [T], index: usize) {
        let values = &mut values[index * Self::WIDTH..(index + 1) * Self::WIDTH];
        bytemuck::cast_slice_mut(values).copy_from_slice(bytemuck::bytes_of(&self.raw));
    }

    /// Casts `values`, whose length must be a multiple of `WIDTH`, to registers.
    #[inline(always)]
    pub fn as_registers(values: &[T]) -> &[T::Raw<S>] {
        bytemuck::cast_slice(values)
    }

    #[inline(always)]
    pub fn as_registers_mut(values: &mut [T]) -> &mut [T::Raw<S>] {
        bytemuck::cast_slice_mut(values)
    }

    #[inline(always)]
    pub fn sum(self) -> T {
        T::reduce_sum(self.simd, self.raw)
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        Self::new(self.simd, T::apply_unary(self.simd, UnaryOp::Abs, self.raw))
    }

    /// The result for NaN differs between instruction sets, as it does for `max`.
    #[inline(always)]
    pub fn min(self, other: Self) -> Self {
        self.apply_binary(BinaryOp::Min, other)
    }

    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        self.apply_binary(BinaryOp::Max, other)
    }

    /// `self * factor + term`, fused where the CPU can.
    #[inline(always)]
    pub fn mul_add(self, factor: Self, term: Self) -> Self {
        Self::new(self.simd, T::fuse_mul_add(self.simd, [self.raw, factor.raw, term.raw]))
    }

    /// Returns 1 where `self < bound`, and 0 elsewhere.
    #[inline(always)]
    pub fn indicate_less(self, bound: Self) -> Self {
        self.select_if_less(bound, self.splat_constant(1.0), self.splat_constant(0.0))
    }

    /// Returns `then` where `self < bound`, and `otherwise` elsewhere, which includes NaN.
    #[inline(always)]
    pub fn select_if_less(self, bound: Self, then: Self, otherwise: Self) -> Self {
        let raw = T::select_if_less(self.simd, [self.raw, bound.raw, then.raw, otherwise.raw]);
        Self::new(self.simd, raw)
    }

    #[inline(always)]
    fn apply_binary(self, op: BinaryOp, other: Self) -> Self {
        Self::new(self.simd, T::apply_binary(self.simd, op, [self.raw, other.raw]))
    }
}

macro_rules! impl_operators {
    ($($operator:ident $method:ident)*) => {$(
        impl<T: Real, S: Simd> $operator for Lanes<T, S> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.apply_binary(BinaryOp::$operator, other)
            }
        }
    )*};
}
impl_operators!(Add add Sub sub Mul mul Div div);

impl<T: Real, S: Simd> std::ops::Neg for Lanes<T, S> {
    type Output = Self;
    #[inline(always)]
    fn neg(self) -> Self {
        Self::new(self.simd, T::apply_unary(self.simd, UnaryOp::Neg, self.raw))
    }
}
