use super::super::spectrum::{ResidualMatrix, find_leading_eigenpairs};
use super::*;
use crate::linalg::orthonormalize_rows;

/// Returns the projector on the complement of the rows of `vectors`.
fn build_projector(vectors: &Array2<f64>) -> Array2<f64> {
    let inverse = invert_matrix(vectors.dot(&vectors.t()).view());
    Array2::eye(vectors.ncols()) - vectors.t().dot(&inverse).dot(vectors)
}

#[test]
fn test_find_leading_eigenpairs_recovers_a_planted_spectrum() {
    // These take the dense path, one block, and a block that must grow.
    for (size, count) in [(20, 4), (120, 4), (120, 15)] {
        let basis = orthonormalize_rows(generate_gaussian((size, size), 0).view()).unwrap().0;
        let values = Array1::from_shape_fn(size, |index| {
            if index < count { 100.0 - 4.0 * index as f64 } else { 1.0 }
        });
        let matrix = (&basis.t() * &values).dot(&basis);
        let pairs =
            find_leading_eigenpairs(size, 0, |_| 10.0, |vectors| Ok(vectors.dot(&matrix))).unwrap();
        for index in 0..=count {
            assert_near(pairs.values[index] / values[index], 1.0, 0.01);
        }
        for index in 0..count {
            assert_near(pairs.vectors.row(index).dot(&basis.row(index)).abs(), 1.0, 0.01);
        }
    }
}

#[test]
fn test_mask_coupling_matches_the_closed_form_for_overlapping_blocks() {
    // Two halves of the rows each observe a column group of their own and a shared one. The second
    // eigenvalue is the fraction of a row's entries that the other half does not observe.
    let mut values = generate_gaussian((80, 20), 0);
    assert_eq!(run_fit(&values, 0).mask_coupling, 0.0);
    values.slice_mut(s![..40, ..8]).fill(f64::NAN);
    values.slice_mut(s![40.., 12..]).fill(f64::NAN);
    assert_near(run_fit(&values, 0).mask_coupling, 8.0 / 12.0, 1e-9);
}

#[test]
fn test_residual_matrix_matches_dense_projections() {
    let (mut fit, _) = create_small_fit(HessianLayout::Full);
    let tile = &fit.rows.tiles[0];
    let row_deviations = ndarray::aview1(&tile.variances[..61]).sqrt();
    let influences = (&tile.weights.view() * &tile.residuals.view() / &row_deviations)
        .reversed_axes()
        / fit.model.variances.sqrt();
    let information = Array1::from_iter(fit.stats.iter().map(|stats| stats.get_information()));
    let scales = (influences.pow2().mean_axis(Axis(0)).unwrap() / information).sqrt();
    let projected = build_projector(&(&tile.scores.view() / &row_deviations))
        .dot(&(influences / &scales))
        .dot(&build_projector(&(&fit.model.loadings * scales / fit.model.variances.sqrt())));

    let matrix = ResidualMatrix::build(&mut fit, &mut || false).unwrap();
    let gram = matrix.multiply_gram(&mut fit.rows, Array2::eye(14).view(), &mut || false).unwrap();
    assert_close(&gram, &projected.t().dot(&projected), 1e-8);
    assert_near(matrix.energy, projected.pow2().sum(), 1e-8);
    assert_eq!(matrix.count_column_dof(), 11.0);
}
