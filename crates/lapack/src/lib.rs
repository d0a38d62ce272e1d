//! Supplies the BLAS and LAPACK symbols that `fastrpca` and ndarray-linalg call.
//!
//! On Linux they come from `scipy-openblas32`, through the wrappers in `routines`. With the feature
//! `system` they come directly from the system's OpenBLAS, and on macOS from Accelerate.

#[cfg(all(target_os = "linux", not(feature = "system")))]
mod call_guard;
#[cfg(all(target_os = "linux", not(feature = "system")))]
mod routines;

/// The bytes of address space that were needed and not available.
#[derive(Debug, Clone, Copy)]
pub struct AllocationError(pub usize);

/// Allocates OpenBLAS's working memory now. During a routine, a failure would exit the process.
pub fn reserve_working_memory() -> Result<(), AllocationError> {
    cfg_select! {
        all(target_os = "linux", not(feature = "system")) => call_guard::reserve_buffer(),
        _ => Ok(()),
    }
}

/// Keeps BLAS on the calling thread: the solver's own threads are the one layer of parallelism.
///
/// threadpoolctl changes the count whenever it restores its limits. NumPy and SciPy carry their
/// own copies of OpenBLAS, which this does not touch.
pub fn use_one_thread() {
    #[cfg(target_os = "linux")]
    {
        use std::ffi::c_int;
        unsafe extern "C" {
            #[cfg_attr(not(feature = "system"), link_name = "scipy_openblas_get_num_threads")]
            safe fn openblas_get_num_threads() -> c_int;
            #[cfg_attr(not(feature = "system"), link_name = "scipy_openblas_set_num_threads")]
            safe fn openblas_set_num_threads(count: c_int);
        }
        if openblas_get_num_threads() != 1 {
            openblas_set_num_threads(1);
        }
    }
}
