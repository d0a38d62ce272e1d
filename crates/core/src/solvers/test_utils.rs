//! Seeded matrices and assertions for the solvers' tests.

use ndarray::{Array, Array2, Dimension};

pub fn generate_gaussian(shape: (usize, usize), seed: u64) -> Array2<f64> {
    let mut rng = fastrand::Rng::with_seed(seed);
    Array2::from_shape_simple_fn(shape, || {
        let radius = (-2.0 * rng.f64_inclusive().ln()).sqrt();
        radius * (std::f64::consts::TAU * rng.f64_inclusive()).cos()
    })
}

pub fn generate_low_rank(
    (row_count, column_count): (usize, usize),
    rank: usize,
    seed: u64,
) -> Array2<f64> {
    generate_gaussian((row_count, rank), seed + 100)
        .dot(&generate_gaussian((rank, column_count), seed + 200))
}

/// Adds ±20 to 2% of the entries.
pub fn add_outliers(values: &Array2<f64>, seed: u64) -> Array2<f64> {
    let mut rng = fastrand::Rng::with_seed(seed);
    values.mapv(|value| match rng.u8(0..100) {
        0 => value + 20.0,
        1 => value - 20.0,
        _ => value,
    })
}

#[track_caller]
pub fn assert_close<D: Dimension>(
    actual: &Array<f64, D>,
    expected: &Array<f64, D>,
    tolerance: f64,
) {
    let max_error = (actual - expected).abs().into_iter().max_by(f64::total_cmp).unwrap_or(0.0);
    assert!(max_error <= tolerance, "max_error={max_error:e} exceeds tolerance={tolerance:e}");
}
