//! SIMD arithmetic with run-time dispatch, padded buffers and skinny matrix products.

mod gemm;
mod lanes;
mod panel;
mod prefetch;
mod real;

use std::sync::OnceLock;

use num_traits::AsPrimitive;
use pulp::Arch;

pub(crate) use self::gemm::{MIN_BLAS_RANK, gemm, gemm_add, gemm_add_transposed};
pub(crate) use self::lanes::Lanes;
pub(crate) use self::panel::Panel;
pub(crate) use self::prefetch::{CACHE_LINE_BYTES, PrefetchAddress, prefetch_address};
pub use self::real::Real;

/// Returns the widest instruction set of the CPU, unless `FASTRPCA_SIMD` names a narrower one.
pub(crate) fn get_arch() -> Arch {
    static ARCH: OnceLock<Arch> = OnceLock::new();
    *ARCH.get_or_init(|| match std::env::var("FASTRPCA_SIMD").as_deref() {
        Ok("portable") => Arch::Scalar,
        #[cfg(target_arch = "x86_64")]
        Ok("avx2") => pulp::x86::V3::try_new().map_or(Arch::Scalar, Arch::V3),
        _ => Arch::new(),
    })
}

/// Returns the name of the instruction set in use: `avx512`, `avx2`, `neon` or `portable`.
pub fn get_instruction_set() -> &'static str {
    match get_arch() {
        #[cfg(target_arch = "x86_64")]
        Arch::V4(_) => "avx512",
        #[cfg(target_arch = "x86_64")]
        Arch::V3(_) => "avx2",
        #[cfg(target_arch = "aarch64")]
        Arch::Neon(_) => "neon",
        _ => "portable",
    }
}

/// Sets `output[i]` to `values[i * stride]`, converted to `T`.
pub(crate) fn gather_strided<E: AsPrimitive<T>, T: Real>(
    output: &mut [T],
    values: &[E],
    stride: usize,
) {
    assert!(output.len().checked_sub(1).is_none_or(|last| last * stride < values.len()));
    run_vectorized(
        #[inline(always)]
        || {
            for (index, entry) in output.iter_mut().enumerate() {
                // SAFETY: the last index was checked above.
                *entry = unsafe { values.get_unchecked(index * stride) }.as_();
            }
        },
    );
}

/// Runs `body` with the selected instruction set enabled for auto-vectorisation.
///
/// That applies only to code inlined into the closure, so mark it `#[inline(always)]`.
#[inline(always)]
pub(crate) fn run_vectorized<R>(body: impl FnOnce() -> R) -> R {
    get_arch().dispatch(body)
}
