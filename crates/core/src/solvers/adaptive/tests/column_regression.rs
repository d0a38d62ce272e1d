use super::super::column_regression::{NormalEquations, add_hessian_products};
use super::super::residuals::{Refresh, refresh_residuals};
use super::super::row_regression::update_scores;
use super::super::tile::Workspace;
use super::*;

#[test]
fn test_update_loadings_is_the_m_step_of_factor_analysis() {
    for layout in [HessianLayout::Full, HessianLayout::Diagonal] {
        let (mut fit, design) = create_small_fit(layout);
        let (tile, workspace) = (&mut fit.rows.tiles[0], &mut Workspace::default());
        update_scores(tile, &design, 3, workspace).unwrap();
        refresh_residuals(tile, &design, Refresh::ResidualsOnly, workspace).unwrap();
        let mut equations = NormalEquations::<f64>::zeros(layout, 3, 14).unwrap();
        equations.add_tile(tile, workspace).unwrap();
        let mut model = fit.model.clone();
        let multiply = |directions: ArrayView2<f64>| {
            let mut products = Array2::zeros(directions.dim());
            add_hessian_products(tile, directions, &mut products, workspace)?;
            Ok(products)
        };
        equations.update_loadings(&mut model, 4, multiply).unwrap();

        for column in 0..14 {
            let weights = tile.weights.view().row(column).to_owned();
            let uncertainty = layout.unpack_matrix(tile.covariances.view().dot(&weights).view(), 3);
            let prior = Array2::from_diag(&(model.variances[column] / &model.loading_variances));
            let mut penalty = Array2::zeros((4, 4));
            penalty.slice_mut(s![..3, ..3]).assign(&(uncertainty + prior));
            let precisions = weights / ndarray::aview1(&tile.variances[..61]);
            let (expected, _) = solve_ridge(
                tile.scores.view(),
                tile.values.view().row(column),
                &precisions,
                &penalty,
            );
            let loadings = model.loadings.column(column).to_owned();
            assert_close(&loadings, &expected.slice(s![..3]).to_owned(), 1e-9);
            assert_near(model.offsets[column], expected[3], 1e-9);
        }
    }
}
