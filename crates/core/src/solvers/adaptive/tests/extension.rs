use super::super::history::History;
use super::super::sample_solve::SampleProblem;
use super::super::sampling::Sample;
use super::super::schedule::RankLimits;
use super::*;

/// Fits the even columns of `values`, extends the model, and returns L and each column's deviation.
fn fit_and_extend(values: &Array2<f64>) -> (Array2<f64>, Array1<f64>) {
    let problem = SampleProblem {
        sample: &Sample::new(values.clone(), ACCURACY, None),
        columns: (0..values.ncols()).step_by(2).collect(),
        limits: RankLimits { requested: None, sample_capacity: usize::MAX, is_pilot: false },
        threads: Some(1),
    };
    let mut solution =
        problem.fit_model::<f64>(None, &mut History::new(&mut (), MAX_ITER, values.dim())).unwrap();
    problem.extend_model(&mut solution, &mut || false).unwrap();
    let model = solution.model;
    (
        solution.rows.scores.t().dot(&model.compute_right_factor()),
        model.deviations * model.standardization.scales,
    )
}

#[test]
fn test_extend_model_recovers_exact_columns() {
    let expected = generate_low_rank((150, 60), 3, 0) + Array1::linspace(0.0, 50.0, 60);
    let (low_rank, deviations) = fit_and_extend(&add_outliers(&expected, 1));
    assert_close(&low_rank, &expected, 1e-5);
    assert_eq!(deviations, Array1::<f64>::zeros(60));
}

#[test]
fn test_extend_model_finds_the_one_noisy_column() {
    let expected = generate_low_rank((150, 60), 3, 0);
    let mut values = expected.clone();
    values.column_mut(7).scaled_add(0.1, &generate_gaussian((1, 150), 2).row(0));
    let (low_rank, mut deviations) = fit_and_extend(&values);
    assert_close(&low_rank, &expected, 0.1);
    // It is Student's scale at `min_dof`, which is about 0.75 deviations of normal noise.
    assert_near(std::mem::take(&mut deviations[7]), 0.075, 0.015);
    assert_eq!(deviations, Array1::<f64>::zeros(60));
}
