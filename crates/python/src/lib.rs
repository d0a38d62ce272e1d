//! The extension module `fastrpca._native`. The Python package checks and converts the arguments.

mod arrays;
mod decompose;
mod distributed;
mod errors;
mod factors;
mod model;
mod observer;
mod operators;
mod sold;
mod tensor;
mod text;
mod trace;
mod video;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::decompose::{decompose, estimate_rank, validate_options};
    #[pymodule_export]
    use crate::distributed::{prefers_transpose, solve_block, solve_blocks};
    #[pymodule_export]
    use crate::factors::{compute_factor_svd, write_low_rank, write_sparse};
    #[pymodule_export]
    use crate::model::{
        build_model, compute_predictive_ratios, count_components, solve_rows, sum_residuals,
    };
    #[pymodule_export]
    use crate::operators::{
        apply_soft_threshold, apply_weighted_svt, compute_gerschgorin_radii,
        compute_sparse_weights, estimate_gerschgorin_rank,
    };
    #[pymodule_export]
    use crate::sold::{solve_sold, validate_sold_options};
    #[pymodule_export]
    use crate::tensor::solve_tensor;
    #[pymodule_export]
    use crate::text::format_rows;
    #[pymodule_export]
    use crate::trace::trace_iteration;
    #[pymodule_export]
    use crate::video::{
        build_backgrounds, compare_textures, compare_with_image, compute_cell_means, compute_masks,
        compute_median_image, compute_median_residual, find_regions, label_regions,
        measure_cell_residuals, measure_pixel_noise, update_online_state,
    };

    #[pymodule_export]
    const ORIENTATION_CORNER_LEN: usize = fastrpca::distributed::ORIENTATION_CORNER_LEN;
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Returns the instruction set in use: `avx512`, `avx2`, `neon` or `portable`.
    #[pyfunction]
    fn get_instruction_set() -> &'static str {
        fastrpca::get_instruction_set()
    }

    #[pyfunction]
    fn get_available_threads() -> usize {
        fastrpca::get_available_threads()
    }
}
