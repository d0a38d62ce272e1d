//! SOLD against the paper's equations, evaluated with dense n x n matrices.

use ndarray::{Array2, s};

use super::{Prior, SoldSettings, SoldSolution, solve_sold};
use crate::linalg::compute_eigh;
use crate::matrix::Matrix;
use crate::solvers::test_utils::{
    add_outliers, assert_close, generate_gaussian, generate_low_rank,
};

const RANK: usize = 3;

fn generate_samples(shape: (usize, usize)) -> Array2<f64> {
    add_outliers(&generate_low_rank(shape, RANK, 0), 1) + 0.1 * generate_gaussian(shape, 2)
}

fn solve_dense(x: &Array2<f64>, prior: Option<&Prior>) -> SoldSolution<f64> {
    let settings = SoldSettings { rank: RANK, tol: Some(1e-10), ..SoldSettings::default() };
    let solution =
        solve_sold(&Matrix::from_rows(x.t()).unwrap(), prior, settings, &mut ()).unwrap();
    assert!(solution.converged);
    solution
}

/// Requires A B, E and J to satisfy equations 12 and 4, 13, and 1, and J never to increase.
fn assert_stationary(x: &Array2<f64>, q: &Array2<f64>, solution: SoldSolution<f64>) {
    let SoldSolution { a, b, e, objective, lam, beta, gamma, .. } = solution;
    let z = a.dot(&b);
    let (values, vectors) =
        compute_eigh((x.t().dot(x) + beta * Array2::eye(x.ncols())).view()).unwrap();
    let whitening = (&vectors.t() / &values.sqrt()).dot(&vectors);
    let w = whitening.dot(&(x.t().dot(&(x - &e)) - gamma * q));
    let p = compute_eigh(w.dot(&w.t()).view()).unwrap().1.slice_move(s![..RANK, ..]);
    assert_close(&z, &whitening.dot(&p.t()).dot(&p).dot(&w), 1e-7);

    let residual = x - x.dot(&z);
    assert_close(&e, &residual.mapv(|value| value - value.clamp(-lam, lam)), 1e-10);
    let expected = (residual - &e).pow2().sum() / 2.0
        + lam * e.abs().sum()
        + beta / 2.0 * z.pow2().sum()
        + gamma * (&z * q).sum();
    assert!((objective.last().unwrap() / expected - 1.0).abs() < 1e-9);
    assert!(objective.is_sorted_by(|previous, next| *next <= previous + 1e-12 * previous.abs()));
}

#[test]
fn test_solve_sold_reaches_stationary_point_without_prior() {
    for shape @ (_, n) in [(20, 60), (60, 20)] {
        let x = generate_samples(shape);
        assert_stationary(&x, &Array2::zeros((n, n)), solve_dense(&x, None));
    }
}

#[test]
fn test_solve_sold_reaches_stationary_point_with_each_form_of_prior() {
    let x = generate_samples((20, 40));
    let (left, right) = (generate_gaussian((40, 2), 3), generate_gaussian((2, 40), 4));
    let q = left.dot(&right);
    let (rows, columns): (Vec<_>, Vec<_>) = q.indexed_iter().map(|(index, _)| index).unzip();
    let values = Vec::from_iter(q.iter().copied());
    for prior in [
        Prior::Dense(q.view()),
        Prior::Factors(left.view(), right.view()),
        Prior::Sparse { shape: q.dim(), rows: &rows, columns: &columns, values: &values },
    ] {
        let solution = solve_dense(&x, Some(&prior));
        assert!(solution.gamma > 0.0);
        assert_stationary(&x, &q, solution);
    }
}

#[test]
fn test_solve_sold_is_scale_invariant() {
    let x = generate_samples((20, 30));
    let [expected, scaled] = [1.0, 3e100].map(|factor| solve_dense(&(&x * factor), None));
    assert_close(&scaled.a.dot(&scaled.b), &expected.a.dot(&expected.b), 1e-8);
    assert_close(&(scaled.e / 3e100), &expected.e, 1e-8);
}
