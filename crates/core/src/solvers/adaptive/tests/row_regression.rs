use super::super::params::PARAMS;
use super::super::residuals::{Refresh, refresh_residuals};
use super::super::row_regression::{
    VariancePrior, update_row_variances, update_scores, update_weights,
};
use super::super::tile::Workspace;
use super::*;

#[test]
fn test_update_scores_solves_each_ridge_regression() {
    for layout in [HessianLayout::Full, HessianLayout::Diagonal] {
        let (mut fit, design) = create_small_fit(layout);
        let (model, tile) = (&fit.model, &mut fit.rows.tiles[0]);
        let expected = Vec::from_iter(
            (0..tile.row_count)
                .map(|row| solve_row_posterior(model, tile, row, tile.weights.view().column(row))),
        );
        update_scores(tile, &design, 3, &mut Workspace::default()).unwrap();
        for (row, (scores, covariance)) in expected.iter().enumerate() {
            assert_close(&tile.scores.view().slice(s![..3, row]).to_owned(), scores, 1e-9);
            if layout == HessianLayout::Full {
                let actual = layout.unpack_matrix(tile.covariances.view().column(row), 3);
                assert_close(&(actual * tile.variances[row]), covariance, 1e-10);
            }
        }
    }
}

#[test]
fn test_update_scores_keeps_inactive_rows() {
    let (mut fit, design) = create_small_fit(HessianLayout::Full);
    let tile = &mut fit.rows.tiles[0];
    let before = tile.scores.view().to_owned();
    tile.activities[4] = 0.0;
    update_scores(tile, &design, 0, &mut Workspace::default()).unwrap();
    assert_eq!(tile.scores.view().column(4), before.column(4));
    assert_ne!(tile.scores.view().column(5), before.column(5));
}

#[test]
fn test_update_weights_damps_but_rejects_gross_outliers_at_once() {
    let (mut fit, design) = create_small_fit(HessianLayout::Full);
    let tile = &mut fit.rows.tiles[0];
    (tile.squares[1][0], tile.squares[2][0]) = (0.0, 1e12);
    (tile.weights[1][0], tile.weights[2][0]) = (0.5, 1.0);
    update_weights(tile, &design.columns, 0.3);
    assert_near(tile.weights[1][0], 0.3 * 0.5 + 0.7, 1e-12);
    assert_eq!(tile.weights[2][0], 0.0);
}

#[test]
fn test_update_row_variances_converges_to_the_posterior_mean() {
    let mut values = generate_gaussian((30, 400), 0);
    values.row_mut(0).mapv_inplace(|value| 3.0 * value);
    let mut fit = run_fit(&values, 0);
    let design = fit.build_design().unwrap();
    let (tile, count) = (&mut fit.rows.tiles[0], PARAMS.min_prior_count);
    // Uniform residuals of ±3 deviations have no tails for the gate to cut.
    tile.values.view_mut().column_mut(0).mapv_inplace(|value| 3.0 * value.signum());
    refresh_residuals(tile, &design, Refresh::Unfitted, &mut Workspace::default()).unwrap();
    tile.set_noise_shape(0..30, &super::super::NoiseShape { inverse_dof: 0.0 }.into());
    for _ in 0..5 {
        update_row_variances(tile, &design, VariancePrior { count, min_ratio: 0.0 });
    }
    assert_near(tile.variance_estimates[0], 9.0, 1e-9);
    assert_near(tile.variances[0], (count + 400.0 * 9.0) / (count + 400.0), 1e-9);
}
