use super::super::residuals::update_residuals;
use super::super::row_regression::update_scores;
use super::super::sample_fit::IterationMode;
use super::super::tile::Workspace;
use super::*;

#[test]
fn test_update_residuals_matches_row_regressions_without_each_entry() {
    let (mut fit, design) = create_small_fit(HessianLayout::Full);
    let (model, tile, workspace) = (&fit.model, &mut fit.rows.tiles[0], &mut Workspace::default());
    let (mut information, mut squares) = (Array2::zeros((14, 61)), Array2::zeros((14, 61)));
    for ((column, row), value) in tile.values.view().indexed_iter().filter(|pair| !pair.1.is_nan())
    {
        let mut weights = tile.weights.view().column(row).to_owned();
        weights[column] = 0.0;
        let (scores, covariance) = solve_row_posterior(model, tile, row, weights.view());
        let (loadings, noise) =
            (model.loadings.column(column), model.variances[column] * tile.variances[row]);
        let ratio = noise / (noise + loadings.dot(&covariance.dot(&loadings)));
        information[(column, row)] = ratio;
        squares[(column, row)] =
            (value - model.offsets[column] - scores.dot(&loadings)).powi(2) * ratio;
    }
    update_scores(tile, &design, 0, workspace).unwrap();
    update_residuals(tile, &design, None, workspace).unwrap();
    assert_close(&tile.information.view().to_owned(), &information, 1e-8);
    assert_close(&tile.squares.view().to_owned(), &squares, 1e-7);
}

#[test]
fn test_iterate_matches_column_means_without_each_entry() {
    let mut fit = run_fit(&generate_gaussian((20, 4), 0), 0);
    let mode =
        IterationMode { is_annealing: false, allows_pruning: false, previous_step: f64::INFINITY };
    fit.iterate(mode, &mut || false).unwrap();
    let tile = &fit.rows.tiles[0];
    for ((column, row), value) in tile.values.view().indexed_iter() {
        let mut precisions =
            &tile.weights.view().row(column) / &ndarray::aview1(&tile.variances[..20]);
        precisions[row] = 0.0;
        let mean = precisions.dot(&tile.values.view().row(column)) / precisions.sum();
        let ratio = tile.variances[row] / (tile.variances[row] + precisions.sum().recip());
        assert_near(tile.information[column][row], ratio, 1e-9);
        assert_near(tile.squares[column][row], (value - mean).powi(2) * ratio, 1e-9);
    }
}
