use pulp::Scalar;

use super::super::likelihood::{NoiseShape, ScaleSums, compute_weight};
use super::super::params::PARAMS;
use super::*;
use crate::simd::Lanes;

const SAMPLE_COUNT: usize = 40_000;
const NORMAL: NoiseShape = NoiseShape { inverse_dof: 0.0 };

fn splat(value: f64) -> Lanes<f64, Scalar> {
    Lanes::splat(Scalar::new(), value)
}

fn evaluate_weight(shape: NoiseShape, square: f64, information: f64) -> f64 {
    let (tail_factor, inverse_gate) = (shape.get_tail_factor(), shape.get_weight_gate().recip());
    compute_weight(splat(square), splat(information), splat(tail_factor), splat(inverse_gate)).sum()
}

fn sum_squares(shape: NoiseShape, squares: &Array1<f64>) -> ScaleSums<f64> {
    let mut sums = ScaleSums::from_array([splat(0.0); 6]);
    let (tail_factor, inverse_gate) = (shape.get_tail_factor(), shape.get_variance_gate().recip());
    for &square in squares {
        sums.add_entry([splat(square); 2], splat(1.0), splat(tail_factor), splat(inverse_gate));
    }
    ScaleSums::from_array(sums.to_array().map(|sum| sum.sum()))
}

fn generate_normal_squares() -> Array1<f64> {
    generate_gaussian((1, SAMPLE_COUNT), 0).remove_axis(Axis(0)).pow2()
}

/// The model's variance is `dof / (dof + 1)` times the square of Student's scale.
fn generate_student_squares(dof: usize) -> Array1<f64> {
    let squares = generate_gaussian((dof + 1, SAMPLE_COUNT), 0).pow2();
    let divisors = squares.slice(s![1.., ..]).mean_axis(Axis(0)).unwrap();
    &squares.row(0) / divisors * (1.0 + 1.0 / dof as f64)
}

#[test]
fn test_compute_weight_is_students_weight_without_leverage() {
    for square in [0.0, 0.5, 4.0, 100.0] {
        let expected = 5.0 / (5.0 + square);
        assert_near(evaluate_weight(NoiseShape::from_dof(4.0), square, 1.0), expected, 1e-12);
    }
}

#[test]
fn test_compute_weight_penalises_outliers_of_high_leverage() {
    for (square, information) in [(0.0, 0.01), (1.0, 0.5), (50.0, 0.01)] {
        let weight: f64 = 5.0 / (5.0 + square);
        let expected = weight / (1.0 + (1.0 - weight).powi(3) * (1.0 / information - 1.0));
        let actual = evaluate_weight(NoiseShape::from_dof(4.0), square, information);
        assert_near(actual, expected, 1e-12);
    }
}

#[test]
fn test_compute_weight_is_zero_for_gross_and_missing_entries() {
    assert_eq!(evaluate_weight(NORMAL, 2.0 * PARAMS.outlier_threshold.powi(2), 1.0), 0.0);
    assert_eq!(evaluate_weight(NoiseShape::from_dof(0.7), 1e18, 1.0), 0.0);
    assert_eq!(evaluate_weight(NORMAL, 0.0, 0.0), 0.0);
}

#[test]
fn test_weight_gate_is_as_rare_as_the_normal_threshold() {
    // The closed form of P(|t| > gate) at 4 degrees of freedom, against P(|z| > 4.25).
    let square = NoiseShape::from_dof(4.0).get_weight_gate() * 4.0 / 5.0;
    let sine = (square / (4.0 + square)).sqrt();
    let probability = 1.0 - sine * (1.0 + (1.0 - sine * sine) / 2.0);
    assert_near((probability / 2.14e-5).log2(), 0.0, 0.5);
}

#[test]
fn test_estimate_variance_ratio_is_one_at_the_true_scale() {
    let cases = [
        (NORMAL, generate_normal_squares()),
        (NoiseShape::from_dof(8.0), generate_student_squares(8)),
        (NoiseShape::from_dof(4.0), generate_student_squares(4)),
    ];
    for (shape, squares) in cases {
        let estimate = |factor: f64| {
            sum_squares(shape, &(&squares * factor))
                .estimate_variance_ratio(shape.get_tail_factor())
        };
        assert_near(estimate(1.0), 1.0, 0.06);
        assert!(estimate(0.5) < 0.7 && estimate(2.0) > 1.4);
    }
}

#[test]
fn test_estimate_inverse_dof_is_within_a_factor_of_two() {
    assert_near(sum_squares(NORMAL, &generate_normal_squares()).estimate_inverse_dof(), 0.0, 0.02);
    for dof in [4, 8] {
        let sums = sum_squares(NoiseShape::from_dof(dof as f64), &generate_student_squares(dof));
        assert_near((sums.estimate_inverse_dof() * dof as f64).log2(), 0.0, 1.0);
    }
}

#[test]
fn test_estimate_min_variance_ratio_acts_only_on_rejected_entries() {
    let estimate = |factor: f64| {
        sum_squares(NORMAL, &(generate_normal_squares() * factor))
            .estimate_min_variance_ratio(PARAMS.min_inlier_fraction)
    };
    assert!(estimate(1.0) < 0.2);
    assert!(estimate(1e6) > 100.0);
}

#[test]
fn test_get_outlier_fraction_counts_entries_beyond_the_gate() {
    let mut squares = generate_normal_squares();
    squares.slice_mut(s![..SAMPLE_COUNT / 10]).fill(1e4);
    let sums = sum_squares(NORMAL, &squares);
    assert_near(sums.get_outlier_fraction(), 0.1, 1e-3);
    assert_near(sums.estimate_trimmed_variance(), 1.0, 0.03);
    assert!(sums.has_excess_outliers(0.02) && !sums.has_excess_outliers(0.1));
}
