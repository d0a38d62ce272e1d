//! Defines each routine's standard symbol, since those of `scipy-openblas32` start with `scipy_`.
//!
//! A routine that is missing here shows up when the library is loaded, not when it is linked.

use std::ffi::{c_int, c_void};

use crate::call_guard::CallGuard;
use crate::use_one_thread;

/// Any pointer. LAPACK takes every argument by reference.
type Ptr = *const c_void;

macro_rules! format_jump {
    () => {
        cfg_select! {
            target_arch = "x86_64" => "jmp {}",
            target_arch = "aarch64" => "b {}",
        }
    };
}

/// `$enter` runs before the routine, and its value is dropped after it. An argument without a type
/// is a pointer.
macro_rules! define_routines {
    (@type) => { Ptr };
    (@type $type:ty) => { $type };
    ($enter:path: $(fn $name:ident($($argument:ident $(: $type:ty)?),*) $(-> $output:ty)?;)*) => {$(
        pub(crate) mod $name {
            use super::*;

            unsafe extern "C" {
                #[link_name = concat!("scipy_", stringify!($name))]
                pub(crate) fn call_unguarded(
                    $($argument: define_routines!(@type $($type)?)),*
                ) $(-> $output)?;
            }

            unsafe extern "C" fn call_guarded(
                $($argument: define_routines!(@type $($type)?)),*
            ) $(-> $output)? {
                let _guard = $enter();
                // SAFETY: the caller's arguments are passed on unchanged.
                unsafe { call_unguarded($($argument),*) }
            }

            // SAFETY: a bare jump leaves the caller's registers and stack to `call_guarded`. Only
            // assembly can hide the symbol, so that it never resolves to another library's BLAS.
            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name() {
                std::arch::naked_asm!(
                    concat!(".hidden ", stringify!($name)),
                    format_jump!(),
                    sym call_guarded,
                )
            }
        }
    )*};
}

// These take neither a buffer nor a lock.
define_routines! { use_one_thread:
    fn cblas_ddot(n: c_int, x, incx: c_int, y, incy: c_int) -> f64;
    fn cblas_sdot(n: c_int, x, incx: c_int, y, incy: c_int) -> f32;
}

define_routines! { CallGuard::enter:
    fn cblas_dgemv(order: c_int, trans: c_int, m: c_int, n: c_int, alpha: f64, a, lda: c_int,
        x, incx: c_int, beta: f64, y, incy: c_int);
    fn cblas_sgemv(order: c_int, trans: c_int, m: c_int, n: c_int, alpha: f32, a, lda: c_int,
        x, incx: c_int, beta: f32, y, incy: c_int);
    fn cblas_dgemm(order: c_int, transa: c_int, transb: c_int, m: c_int, n: c_int, k: c_int,
        alpha: f64, a, lda: c_int, b, ldb: c_int, beta: f64, c, ldc: c_int);
    fn cblas_sgemm(order: c_int, transa: c_int, transb: c_int, m: c_int, n: c_int, k: c_int,
        alpha: f32, a, lda: c_int, b, ldb: c_int, beta: f32, c, ldc: c_int);
    fn cblas_zgemm(order: c_int, transa: c_int, transb: c_int, m: c_int, n: c_int, k: c_int,
        alpha, a, lda: c_int, b, ldb: c_int, beta, c, ldc: c_int);
    fn cblas_cgemm(order: c_int, transa: c_int, transb: c_int, m: c_int, n: c_int, k: c_int,
        alpha, a, lda: c_int, b, ldb: c_int, beta, c, ldc: c_int);
    fn cblas_dsyrk(order: c_int, uplo: c_int, trans: c_int, n: c_int, k: c_int,
        alpha: f64, a, lda: c_int, beta: f64, c, ldc: c_int);
    fn cblas_ssyrk(order: c_int, uplo: c_int, trans: c_int, n: c_int, k: c_int,
        alpha: f32, a, lda: c_int, beta: f32, c, ldc: c_int);
    fn dgelqf_(m, n, a, lda, tau, work, lwork, info);
    fn dgeqrf_(m, n, a, lda, tau, work, lwork, info);
    fn dorglq_(m, n, k, a, lda, tau, work, lwork, info);
    fn dorgqr_(m, n, k, a, lda, tau, work, lwork, info);
    fn dgesdd_(jobz, m, n, a, lda, s, u, ldu, vt, ldvt, work, lwork, iwork, info);
    fn dgesvd_(jobu, jobvt, m, n, a, lda, s, u, ldu, vt, ldvt, work, lwork, info);
    fn dsyevd_(jobz, uplo, n, a, lda, w, work, lwork, iwork, liwork, info);
}
