use super::super::exact_rows::ExactSolver;
use super::super::exact_tile::ExactTile;
use super::super::row_solver::RowSolver;
use super::super::tile::Workspace;
use super::super::tile_reader::TileReader;
use super::super::{Model, RowResults};
use super::*;
use crate::matrix::Matrix;

/// Returns a model with this noise `deviation`, and noise-free rows from it.
fn generate_model(
    (row_count, column_count): (usize, usize),
    rank: usize,
    deviation: f64,
) -> (Model, Array2<f64>) {
    let loadings = generate_gaussian((rank, column_count), 1);
    let offsets = Array1::linspace(-5.0, 5.0, column_count);
    let [deviations, min_deviations] =
        [deviation, 1e-8].map(|value| Array1::from_elem(column_count, value));
    let model = Model::from_factors(
        offsets.view(),
        loadings.view(),
        deviations.view(),
        min_deviations.view(),
    );
    (model.unwrap(), generate_gaussian((row_count, rank), 2).dot(&loadings) + offsets)
}

fn solve_rows(model: &Model, values: &Array2<f64>, threads: usize) -> RowResults {
    let matrix = Matrix::<f64>::from_rows(values.view()).unwrap();
    model.solve_rows(&matrix, Some(threads), &mut || false).unwrap()
}

fn compute_low_rank(model: &Model, results: &RowResults) -> Array2<f64> {
    results.scores.t().dot(&model.compute_right_factor())
}

#[test]
fn test_solve_rows_recovers_exact_rows() {
    // Full Hessians, a prefix of the columns, and diagonal Hessians.
    for (column_count, rank) in [(20, 2), (300, 3), (150, 12)] {
        let (model, expected) = generate_model((70, column_count), rank, 0.0);
        let mut values = add_outliers(&expected, 3);
        values.iter_mut().step_by(29).for_each(|value| *value = f64::NAN);
        assert_close(&compute_low_rank(&model, &solve_rows(&model, &values, 1)), &expected, 1e-6);
    }
}

#[test]
fn test_solve_rows_is_nearly_as_efficient_as_least_squares_without_outliers() {
    let (model, expected) = generate_model((300, 200), 3, 0.1);
    let noise = 0.1 * generate_gaussian((300, 200), 4);
    let results = solve_rows(&model, &add_outliers(&(&expected + noise), 3), 1);
    let error = compute_rms(&(compute_low_rank(&model, &results) - expected));
    assert_near(error / (0.1 * (3.0_f64 / 200.0).sqrt()), 1.0, 0.15);
}

#[test]
fn test_solve_rows_gives_an_empty_row_the_offsets() {
    let (model, mut values) = generate_model((5, 20), 2, 0.1);
    values.row_mut(1).fill(f64::NAN);
    let results = solve_rows(&model, &values, 1);
    assert_eq!(
        (results.scores.column(1).to_vec(), results.magnitudes[1]),
        (vec![0.0, 0.0, 1.0], 0.0)
    );
}

#[test]
fn test_solve_rows_does_not_depend_on_threads_or_other_rows() {
    let (model, clean) = generate_model((3000, 40), 3, 0.1);
    let values = add_outliers(&(clean + 0.1 * generate_gaussian((3000, 40), 4)), 3);
    let expected = solve_rows(&model, &values, 1).scores;
    assert_eq!(solve_rows(&model, &values, 3).scores, expected);
    let part = values.slice(s![1001..1010, ..]).to_owned();
    assert_eq!(solve_rows(&model, &part, 1).scores, expected.slice(s![.., 1001..1010]));
}

#[test]
fn test_restarts_recover_rows_that_the_first_start_misses() {
    let (model, expected) = generate_model((128, 12), 2, 0.0);
    let mut values = expected.clone();
    values.slice_mut(s![.., 6..]).scaled_add(3.0, &generate_gaussian((128, 6), 1 << 40));
    let count_wrong_rows = |low_rank: Array2<f64>| {
        (low_rank - &expected).rows().into_iter().filter(|row| row.pow2().sum() > 1e-8).count()
    };

    let (solver, mut tile) = (RowSolver::<f64>::new(&model, false).unwrap(), Tile::default());
    let matrix = Matrix::<f64>::from_rows(values.view()).unwrap();
    matrix
        .read_values(
            0..128,
            &solver.columns,
            &model.standardization,
            &mut tile.values,
            &mut Default::default(),
        )
        .unwrap();
    solver.solve_tile(&mut tile, false, &mut Workspace::default()).unwrap();
    assert!(count_wrong_rows(tile.scores.view().t().dot(&model.compute_right_factor())) > 0);
    assert_eq!(count_wrong_rows(compute_low_rank(&model, &solve_rows(&model, &values, 1))), 0);
}

#[test]
fn test_exact_solver_solves_most_rows_and_marks_no_wrong_one() {
    for column_count in [14, 200] {
        let (model, expected) = generate_model((64, column_count), 3, 0.0);
        let mut values = add_outliers(&expected, 3);
        values.row_mut(5).assign(&generate_gaussian((1, column_count), 4).row(0));
        let (matrix, mut tile) =
            (Matrix::<f64>::from_rows(values.view()).unwrap(), ExactTile::default());
        ExactSolver::new(&model).unwrap().solve_tile(&matrix, 0..64, &mut tile, &mut []).unwrap();
        let (scores, _, solved) = tile.get_results();
        let errors = scores.view().t().dot(&model.compute_right_factor()) - expected;
        let solved_rows = Vec::from_iter((0..64).filter(|&row| solved[row] == 1.0));
        assert!(solved_rows.len() >= 56 && !solved_rows.contains(&5));
        assert!(compute_rms(&errors.select(Axis(0), &solved_rows)) < 1e-7);
    }
}
