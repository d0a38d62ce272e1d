//! Times the skinny products and the Jacobi SVD against faer, nano-gemm and OpenBLAS, on one thread.
//!
//! `cargo bench --package fastrpca --features bench-libraries --bench kernels --profile profiling`
//!
//! Each ratio is a library's time divided by ours, so above 1 ours is faster.

// The kernels are private, so this program compiles their modules itself.
#[allow(unused)]
#[path = "../src"]
mod sources {
    pub mod error;
    pub mod linalg;
    pub mod simd;
    pub mod stats;
}

use std::hint::black_box;
use std::time::Instant;

use faer::{Accum, MatMut, MatRef, Par};
use ndarray::linalg::general_mat_mul;
use ndarray::{Array2, ArrayView2, ArrayViewMut2};
use ndarray_linalg::{JobSvd, SVDDC};
use sources::error::Error;
use sources::simd::{Panel, Real, gemm, gemm_add, gemm_add_transposed};
use sources::{error, linalg, simd, stats};

const RANKS: [usize; 7] = [1, 2, 3, 5, 10, 20, 30];
/// Tiles of at most 256 KiB, as `(span_count, span_len)`.
const TILE_SHAPES: [(usize, usize); 3] = [(12, 512), (160, 200), (32, 1000)];
const BATCH_COUNT: usize = 200;
const CALLS_PER_BATCH: usize = 8;

trait Element: Real + faer::traits::ComplexField {
    fn create_plan(m: usize, n: usize, k: usize, is_column_major: bool) -> nano_gemm::Plan<Self>;
}

impl Element for f32 {
    fn create_plan(m: usize, n: usize, k: usize, is_column_major: bool) -> nano_gemm::Plan<f32> {
        nano_gemm::Plan::new_f32_impl(m, n, k, is_column_major)
    }
}

impl Element for f64 {
    fn create_plan(m: usize, n: usize, k: usize, is_column_major: bool) -> nano_gemm::Plan<f64> {
        nano_gemm::Plan::new_f64_impl(m, n, k, is_column_major)
    }
}

/// Returns the seconds per call in the fastest batch, which is the least affected by other load.
fn measure_seconds(mut call: impl FnMut()) -> f64 {
    let time_batch = |_| {
        let start = Instant::now();
        (0..CALLS_PER_BATCH).for_each(|_| call());
        start.elapsed().as_secs_f64() / CALLS_PER_BATCH as f64
    };
    (0..BATCH_COUNT).map(time_batch).fold(f64::INFINITY, f64::min)
}

fn generate_matrix(shape: (usize, usize)) -> Array2<f64> {
    let mut rng = fastrand::Rng::with_seed(0);
    Array2::from_shape_simple_fn(shape, || rng.f64_inclusive() - 0.5)
}

/// Returns the times of faer, nano-gemm and OpenBLAS for `output = left · right + beta · output`.
fn measure_libraries<T: Element>(
    mut output: ArrayViewMut2<T>,
    left: ArrayView2<T>,
    right: ArrayView2<T>,
    beta: T,
) -> [f64; 3] {
    let ((m, k), n, one) = (left.dim(), right.ncols(), T::from_f64(1.0));
    let [[output_rs, output_cs], [left_rs, left_cs], [right_rs, right_cs]] =
        [output.strides(), left.strides(), right.strides()].map(|strides| [strides[0], strides[1]]);
    let blas = measure_seconds(|| general_mat_mul(one, &left, &right, beta, &mut output));
    let (output, left, right) = (output.as_mut_ptr(), left.as_ptr(), right.as_ptr());
    let accumulation = if beta == one { Accum::Add } else { Accum::Replace };
    // SAFETY: the pointers, shapes and strides are those of the three views.
    let faer = measure_seconds(|| unsafe {
        faer::linalg::matmul::matmul(
            MatMut::from_raw_parts_mut(output, m, n, output_rs, output_cs),
            accumulation,
            MatRef::from_raw_parts(left, m, k, left_rs, left_cs),
            MatRef::from_raw_parts(right, k, n, right_rs, right_cs),
            one,
            Par::Seq,
        );
    });
    let plan = T::create_plan(m, n, k, output_rs == 1 && left_rs == 1);
    // SAFETY: as above, and the plan has these sizes and this layout.
    let nano_gemm = measure_seconds(|| unsafe {
        plan.execute_unchecked(
            m, n, k, output, output_rs, output_cs, left, left_rs, left_cs, right, right_rs,
            right_cs, beta, one, false, false,
        );
    });
    [faer, nano_gemm, blas]
}

/// Returns each library's time for the product or for its transpose, whichever is faster.
fn measure_best_orientation<T: Element>(
    output: &mut Panel<T>,
    left: ArrayView2<T>,
    right: ArrayView2<T>,
    beta: f64,
) -> [f64; 3] {
    let beta = T::from_f64(beta);
    let direct = measure_libraries(output.view_mut(), left, right, beta);
    let transposed =
        measure_libraries(output.view_mut().reversed_axes(), right.t(), left.t(), beta);
    std::array::from_fn(|library| direct[library].min(transposed[library]))
}

/// Returns, for each of the three products of a pass, our time and those of the libraries.
fn measure_products<T: Element>(
    (span_count, span_len): (usize, usize),
    rank: usize,
) -> [(f64, [f64; 3]); 3] {
    let create_panel = |shape| Panel::<T>::from_array(generate_matrix(shape).view()).unwrap();
    let [tile, inner, outer] =
        [(span_count, span_len), (rank, span_len), (rank, span_count)].map(create_panel);
    let [mut tile_output, mut inner_output, mut outer_output] =
        [&tile, &inner, &outer].map(Panel::clone);
    [
        (
            measure_seconds(|| gemm(tile_output.as_rows_mut(), outer.view().t(), inner.as_rows())),
            measure_best_orientation(&mut tile_output, outer.view().t(), inner.view(), 0.0),
        ),
        (
            measure_seconds(|| gemm_add(inner_output.as_rows_mut(), outer.view(), tile.as_rows())),
            measure_best_orientation(&mut inner_output, outer.view(), tile.view(), 1.0),
        ),
        (
            measure_seconds(|| {
                gemm_add_transposed(outer_output.view_mut(), inner.as_rows(), tile.as_rows())
            }),
            measure_best_orientation(&mut outer_output, inner.view(), tile.view().t(), 1.0),
        ),
    ]
}

/// Prints the geometric mean over `TILE_SHAPES` of the ratio of the three products' total times.
/// The last column takes the fastest library for each product.
fn print_product_ratios<T: Element>() {
    for rank in RANKS {
        let mut ratios = [1.0; 4];
        for shape in TILE_SHAPES {
            let products = measure_products::<T>(shape, rank);
            let our_total: f64 = products.iter().map(|(ours, _)| ours).sum();
            for (column, ratio) in ratios.iter_mut().enumerate() {
                let select_time = |&(_, times @ [a, b, c]): &(f64, [f64; 3])| {
                    times.get(column).copied().unwrap_or(a.min(b).min(c))
                };
                let total: f64 = products.iter().map(select_time).sum();
                *ratio *= (total / our_total).powf(1.0 / TILE_SHAPES.len() as f64);
            }
        }
        let [faer, nano_gemm, blas, fastest] = ratios;
        let name = std::any::type_name::<T>();
        println!("| {name} | {rank} | {faer:.2} | {nano_gemm:.2} | {blas:.2} | {fastest:.2} |");
    }
}

/// The solvers decompose triangular factors.
fn print_svd_ratios() {
    for order in 1..=8 {
        let matrix = generate_matrix((order, order)).tril(0);
        let ours = measure_seconds(|| drop(black_box(linalg::compute_svd(matrix.view()))));
        let view = MatRef::from_row_major_slice(matrix.as_slice().unwrap(), order, order);
        let faer = measure_seconds(|| drop(black_box(view.thin_svd()))) / ours;
        let lapack = measure_seconds(|| drop(black_box(matrix.svddc(JobSvd::Some)))) / ours;
        println!("| {order} | {faer:.2} | {lapack:.2} |");
    }
}

fn main() {
    fastrpca_lapack::use_one_thread();
    println!("Instruction set: {}\n", simd::get_instruction_set());
    println!(
        "| Type | Rank | faer | nano-gemm | OpenBLAS | Fastest per product |\n|{}",
        " --- |".repeat(6)
    );
    print_product_ratios::<f32>();
    print_product_ratios::<f64>();
    println!("\n| SVD order | faer | dgesdd |\n|{}", " --- |".repeat(3));
    print_svd_ratios();
}
