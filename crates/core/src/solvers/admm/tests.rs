//! Whole solves of planted problems.

use std::ops::ControlFlow;

use ndarray::{Array2, Axis, s};

use crate::solvers::test_utils::{
    add_outliers, assert_close, generate_gaussian, generate_low_rank,
};
use crate::{
    Error, IterationStats, Matrix, Observer, Settings, Solution, TerminationReason, decompose,
};

fn create_settings(method: &str) -> Settings {
    Settings { method: method.parse().unwrap(), ..Settings::default() }
}

fn solve_dense(values: &Array2<f64>, settings: Settings) -> (Array2<f64>, Solution) {
    let solution =
        decompose(&Matrix::<f64>::new(values.view()).unwrap(), settings, &mut ()).unwrap();
    (solution.low_rank.left.dot(&solution.low_rank.right), solution)
}

#[test]
fn test_solve_recovers_planted_matrix_with_missing_entries() {
    // A Gram matrix, a sketch of row-major tiles, and a sketch of a transposed matrix.
    for shape in [(300, 30), (600, 100), (100, 600)] {
        let expected = generate_low_rank(shape, 2, 0);
        let mut values = add_outliers(&expected, 1);
        values.iter_mut().step_by(23).for_each(|value| *value = f64::NAN);
        for method in ["pcp", "pssv", "wnnm"] {
            let (low_rank, solution) = solve_dense(&values, create_settings(method));
            assert_eq!(solution.termination_reason, TerminationReason::Converged);
            assert_close(&low_rank, &expected, 1e-3);
            assert_eq!(solution.noise.rows[0] * solution.noise.columns[0], 0.0);
            assert_eq!(solution.duality_gap.is_some_and(|gap| gap <= 1e-5), method == "pcp");
        }
    }
}

#[test]
fn test_solve_xu2021_removes_outliers_from_grey_levels() {
    let expected = 10.0 * generate_low_rank((200, 40), 1, 0) + 100.0;
    let values = 10.0 * add_outliers(&(&expected / 10.0), 1);
    let (low_rank, _) =
        solve_dense(&values, Settings { rank: Some(2), ..create_settings("xu2021") });
    assert_close(&low_rank, &expected, 1.0);
}

#[test]
fn test_solve_pcp_meets_residual_tol_on_noisy_data() {
    let values = generate_low_rank((40, 30), 2, 0) + 0.1 * generate_gaussian((40, 30), 1);
    let settings = Settings { tol: Some(1e-3), residual_tol: Some(1e-9), ..create_settings("pcp") };
    let (low_rank, solution) = solve_dense(&values, settings);
    assert!(solution.history.last().unwrap().residual <= 1e-9 * low_rank.pow2().sum().sqrt());
}

#[test]
fn test_solve_is_independent_of_thread_count() {
    let values = add_outliers(&generate_low_rank((2000, 70), 2, 0), 1);
    let [serial, parallel] = [1, 3].map(|count| {
        solve_dense(&values, Settings { threads: Some(count), ..create_settings("wnnm") })
    });
    assert_eq!((serial.0, serial.1.history), (parallel.0, parallel.1.history));
}

#[test]
fn test_solve_estimates_noise_of_each_row_and_column() {
    let shape = (400, 300);
    let mut deviations = Array2::from_elem(shape, 0.01);
    deviations.slice_mut(s![..20, ..]).mapv_inplace(|deviation| 4.0 * deviation);
    deviations.slice_mut(s![.., ..20]).mapv_inplace(|deviation| 3.0 * deviation);
    let mut values = add_outliers(&generate_low_rank(shape, 2, 0), 1)
        + &deviations * generate_gaussian(shape, 2);
    values.slice_mut(s![150.., ..]).fill(0.0);
    let noise = solve_dense(&values, create_settings("wnnm")).1.noise;
    let ratios = noise.rows.insert_axis(Axis(1)) * noise.columns.insert_axis(Axis(0)) / deviations;
    for block in [s![..20, 20..], s![20..150, ..20], s![20..150, 20..]] {
        let mean = ratios.slice(block).mean().unwrap();
        assert!((0.8..1.2).contains(&mean), "the mean ratio is {mean}");
    }
}

#[test]
fn test_solve_reports_why_it_stopped() {
    struct StopAtOnce;
    impl Observer for StopAtOnce {
        fn on_iteration(&mut self, _: &IterationStats) -> ControlFlow<()> {
            ControlFlow::Break(())
        }
    }
    let values = add_outliers(&generate_low_rank((60, 50), 2, 0), 1);
    let (matrix, settings) = (
        Matrix::<f32>::new(values.view()).unwrap(),
        Settings { max_iter: Some(3), ..create_settings("pcp") },
    );
    let results = [&mut () as &mut dyn Observer, &mut StopAtOnce].map(|observer| {
        let solution = decompose(&matrix, settings, observer).unwrap();
        (solution.termination_reason, solution.history.len())
    });
    assert_eq!(
        results,
        [(TerminationReason::MaxIterations, 3), (TerminationReason::StoppedByObserver, 1)]
    );
}

#[test]
fn test_solve_locates_infinite_entry_in_wide_matrix() {
    let mut values = generate_low_rank((20, 700), 1, 0);
    values[(3, 650)] = f64::NEG_INFINITY;
    let result =
        decompose(&Matrix::<f64>::new(values.view()).unwrap(), create_settings("pcp"), &mut ());
    assert_eq!(result.err(), Some(Error::InfiniteEntry { row: 3, column: 650 }));
}

#[test]
fn test_solve_keeps_noise_within_range_of_f32() {
    let mut rng = fastrand::Rng::with_seed(0);
    for _ in 0..300 {
        let choices = [f32::NAN, f32::NAN, 0.0, 0.5, 5e15, 2e30];
        let values = Array2::from_shape_simple_fn((9, 3), || rng.choice(choices).unwrap());
        let settings = Settings { max_iter: Some(20), ..create_settings("pcp") };
        let noise = decompose(&Matrix::<f32>::new(values.view()).unwrap(), settings, &mut ())
            .unwrap()
            .noise;
        let products = noise.rows.insert_axis(Axis(1)) * noise.columns.insert_axis(Axis(0));
        assert!(products.iter().all(|&product| (product as f32).is_finite()), "M = {values}");
    }
}
