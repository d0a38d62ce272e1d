//! The floating-point types, and their SIMD operations under one name.

use bytemuck::Pod;
use pulp::Simd;

use crate::stats::TotalOrder;

/// The types that the solver computes in: `f32` and `f64`.
pub trait Real: ndarray::NdFloat + Pod + Default + std::iter::Sum + Register + TotalOrder {
    /// The distance from 1 to the next larger value.
    const EPSILON: f64;
    /// Rounds an `f64` to this type.
    fn from_f64(value: f64) -> Self;
    /// Converts to `f64`.
    fn as_f64(self) -> f64;
    /// Returns the quantised log-magnitude: about `4 log2 |self|` plus a constant.
    fn quantize_magnitude(self) -> i16;
    /// Returns the midpoint of the magnitudes that are quantised to `log_magnitude`.
    fn dequantize_magnitude(log_magnitude: i16) -> Self;
}

/// pulp names its operations by type; this gives them one name for both.
pub trait Register: Sized {
    type Raw<S: Simd>: Pod;
    fn splat<S: Simd>(simd: S, value: Self) -> Self::Raw<S>;
    fn reduce_sum<S: Simd>(simd: S, a: Self::Raw<S>) -> Self;
    fn apply_unary<S: Simd>(simd: S, op: UnaryOp, a: Self::Raw<S>) -> Self::Raw<S>;
    fn apply_binary<S: Simd>(simd: S, op: BinaryOp, ab: [Self::Raw<S>; 2]) -> Self::Raw<S>;
    fn fuse_mul_add<S: Simd>(simd: S, abc: [Self::Raw<S>; 3]) -> Self::Raw<S>;
    fn select_if_less<S: Simd>(simd: S, abcd: [Self::Raw<S>; 4]) -> Self::Raw<S>;
}

pub enum UnaryOp {
    Abs,
    Neg,
}

pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    Div,
    Min,
    Max,
}

macro_rules! impl_real {
    ($float:ident, $bits:ident, $raw:ident, $splat:ident, $sum:ident, $fused:ident, $less:ident,
     $select:ident, [$($unary:ident $unary_fn:ident)*], [$($binary:ident $binary_fn:ident)*]) => {
        impl Real for $float {
            const EPSILON: f64 = $float::EPSILON as f64;
            #[inline(always)]
            fn from_f64(value: f64) -> Self {
                value as $float
            }
            #[inline(always)]
            fn as_f64(self) -> f64 {
                self.into()
            }
            #[inline(always)]
            fn quantize_magnitude(self) -> i16 {
                (self.abs().to_bits() >> ($float::MANTISSA_DIGITS - 3)) as i16
            }
            #[inline(always)]
            fn dequantize_magnitude(log_magnitude: i16) -> Self {
                $float::from_bits((2 * log_magnitude as $bits + 1) << ($float::MANTISSA_DIGITS - 4))
            }
        }

        impl Register for $float {
            type Raw<S: Simd> = S::$raw;
            #[inline(always)]
            fn splat<S: Simd>(simd: S, value: Self) -> S::$raw {
                simd.$splat(value)
            }
            #[inline(always)]
            fn reduce_sum<S: Simd>(simd: S, a: S::$raw) -> Self {
                simd.$sum(a)
            }
            #[inline(always)]
            fn apply_unary<S: Simd>(simd: S, op: UnaryOp, a: S::$raw) -> S::$raw {
                match op { $(UnaryOp::$unary => simd.$unary_fn(a),)* }
            }
            #[inline(always)]
            fn apply_binary<S: Simd>(simd: S, op: BinaryOp, [a, b]: [S::$raw; 2]) -> S::$raw {
                match op { $(BinaryOp::$binary => simd.$binary_fn(a, b),)* }
            }
            #[inline(always)]
            fn fuse_mul_add<S: Simd>(simd: S, [a, b, c]: [S::$raw; 3]) -> S::$raw {
                simd.$fused(a, b, c)
            }
            #[inline(always)]
            fn select_if_less<S: Simd>(simd: S, [a, b, c, d]: [S::$raw; 4]) -> S::$raw {
                simd.$select(simd.$less(a, b), c, d)
            }
        }
    };
}

impl_real!(f32, u32, f32s, splat_f32s, reduce_sum_f32s, mul_add_e_f32s, less_than_f32s, select_f32s,
    [Abs abs_f32s Neg neg_f32s],
    [Add add_f32s Sub sub_f32s Mul mul_f32s Div div_f32s Min min_f32s Max max_f32s]);
impl_real!(f64, u64, f64s, splat_f64s, reduce_sum_f64s, mul_add_e_f64s, less_than_f64s, select_f64s,
    [Abs abs_f64s Neg neg_f64s],
    [Add add_f64s Sub sub_f64s Mul mul_f64s Div div_f64s Min min_f64s Max max_f64s]);
