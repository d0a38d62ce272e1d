use super::super::rotation::Components;
use super::super::row_regression::update_scores;
use super::super::tile::Workspace;
use super::*;

/// Rotates the components of a fit whose scores are known exactly.
fn rotate_components(fit: &mut SampleFit<f64>, allows_pruning: bool) {
    let design = fit.build_design().unwrap();
    let pair_count = design.layout.count_pairs(fit.model.get_component_count());
    for tile in &mut fit.rows.tiles {
        tile.covariances.reset(pair_count, tile.row_count).unwrap();
    }
    let mut components =
        Components::collect(fit, design.layout, Array1::zeros(pair_count)).unwrap();
    components.rotate_to_principal_axes().unwrap();
    if allows_pruning {
        components.prune_unsupported().unwrap();
    }
    let scores = components.store_in(&mut fit.model, false);
    fit.rows.set_scores(scores.view()).unwrap();
}

/// Appends a component to a converged fit of rank 2, and returns the rank after pruning.
fn prune_with_component(scores: Array1<f64>, loadings: Array1<f64>) -> usize {
    let mut fit = run_fit(&generate_noisy((100, 20), 2), MAX_ITER);
    let all_scores = fit.collect_factors().unwrap()[0].slice(s![..2, ..]).to_owned();
    let all_scores = ndarray::concatenate![Axis(0), all_scores, scores.insert_axis(Axis(0))];
    let model = &mut fit.model;
    model.loadings.push_row((loadings * model.variances.sqrt()).view()).unwrap();
    (model.score_variances, model.loading_variances) = (Array1::ones(3), Array1::ones(3));
    fit.rows.set_scores(all_scores.view()).unwrap();
    rotate_components(&mut fit, true);
    fit.model.get_component_count()
}

fn generate_vector(len: usize, seed: u64) -> Array1<f64> {
    generate_gaussian((1, len), seed).remove_axis(Axis(0))
}

fn create_spike(len: usize, height: f64) -> Array1<f64> {
    Array1::from_shape_fn(len, |index| if index == 5 { height } else { 0.0 })
}

#[test]
fn test_rotation_keeps_the_fit_and_gives_principal_axes() {
    let (mut fit, design) = create_small_fit(HessianLayout::Full);
    update_scores(&mut fit.rows.tiles[0], &design, 0, &mut Workspace::default()).unwrap();
    let mixed = generate_gaussian((3, 4), 5).dot(&fit.collect_factors().unwrap()[0]);
    fit.rows.set_scores(mixed.view()).unwrap();
    let expected = compute_fitted_values(&fit);
    rotate_components(&mut fit, false);
    assert_close(&compute_fitted_values(&fit), &expected, 1e-10);

    // With their row of ones, centred and whitened scores have the identity as second moments.
    let scores = &fit.collect_factors().unwrap()[0];
    let precisions = fit.rows.collect_rows(|tile, row| tile.variances[row].recip());
    let moments = (scores * &precisions).dot(&scores.t()) / precisions.sum();
    assert_close(&moments, &Array2::eye(4), 1e-8);
    let weights = Array1::from_iter(fit.stats.iter().map(|stats| stats.sums.weights));
    let gram = (&fit.model.loadings * weights / &fit.model.variances).dot(&fit.model.loadings.t());
    assert_close(&gram, &Array2::from_diag(&gram.diag()), 1e-10 * gram[(0, 0)]);
    assert!(gram.diag().iter().is_sorted_by(|a, b| a >= b));
}

#[test]
fn test_prune_unsupported_removes_only_components_below_the_noise() {
    // The threshold on the squared norm of the loadings is about sqrt(97 · 17) / 100 = 0.4.
    let prune = |norm: f64| {
        prune_with_component(
            generate_vector(100, 7),
            generate_vector(20, 8).signum() * norm / 20_f64.sqrt(),
        )
    };
    assert_eq!((prune(0.4), prune(1.0)), (2, 3));
}

#[test]
fn test_prune_unsupported_removes_a_component_of_one_column_or_row() {
    assert_eq!(prune_with_component(generate_vector(100, 7), create_spike(20, 10.0)), 2);
    assert_eq!(prune_with_component(create_spike(100, 10.0), generate_vector(20, 8)), 2);
}
