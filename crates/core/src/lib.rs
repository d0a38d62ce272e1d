//! Robust PCA: splits a matrix M into a low-rank matrix L and a sparse matrix S, with no rank to
//! supply and nothing to tune.
//!
//! ```
//! use fastrpca::{Matrix, Settings, decompose};
//! use ndarray::Array2;
//!
//! let expected = Array2::from_shape_fn((60, 40), |(i, j)| (1 + i) as f64 * (j as f64).cos());
//! let mut values = expected.clone();
//! values[(3, 7)] = -9999.0;
//! values[(5, 2)] = f64::NAN; // missing
//!
//! let solution = decompose(&Matrix::<f64>::new(values.view())?, Settings::default(), &mut ())?;
//! let mut low_rank = Array2::<f64>::zeros(values.dim());
//! solution.low_rank.write_low_rank(low_rank.view_mut(), None, &mut || false)?;
//!
//! assert_eq!(solution.low_rank.get_rank(), 1);
//! assert!((low_rank - expected).iter().all(|error| error.abs() < 1e-6));
//! # Ok::<(), fastrpca::Error>(())
//! ```
//!
//! On Linux the build takes LAPACK from the Python package `scipy-openblas32`, and a program needs
//! that package's `libscipy_openblas.so` on its library path. `cargo run` and `cargo test` set it.
//! The feature `system-blas` links the system's OpenBLAS instead, and needs no Python.

#![warn(missing_docs)]

mod decompose;
pub mod distributed;
mod error;
mod linalg;
mod matrix;
mod observer;
pub mod operators;
mod parallel;
mod pass;
mod settings;
mod simd;
mod solution;
mod solvers;
mod stats;
pub mod video;

// Only `benches/kernels.rs` uses these, but a dev-dependency cannot be optional.
#[cfg(feature = "bench-libraries")]
use {faer as _, nano_gemm as _};

pub use decompose::decompose;
pub use error::{Error, Result};
pub use linalg::{Svd, reserve_blas_memory};
pub use matrix::{MAX_ENTRIES, Matrix};
pub use observer::{IterationStats, Observer};
pub use parallel::get_available_threads;
pub use settings::{AdmmMethod, Method, Settings};
pub use simd::{Real, get_instruction_set};
pub use solution::{Factors, SeparableScale, Solution, TerminationReason};
#[doc(hidden)]
pub use solvers::adaptive::trace;
pub use solvers::adaptive::{
    Model, NoiseShape, RankEstimate, RowFit, RowPrior, RowResults, Standardization,
    count_components, estimate_rank,
};
pub use solvers::sold::{Prior, SoldSettings, SoldSolution, solve_sold};
pub use solvers::tensor::{Tensor, TensorSettings, TensorSolution, solve_tensor};
