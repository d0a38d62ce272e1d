use super::super::offsets::ScoreMoments;
use super::*;
use crate::linalg::compute_svd;

fn select_rank(values: &Array2<f64>, minor_ratio: f64) -> usize {
    let mut fit = run_fit(values, MAX_ITER);
    fit.finalize_noise();
    assert_eq!(fit.model.get_component_count(), 2);
    ScoreMoments::collect(&fit).unwrap().select_rank(&fit.model, minor_ratio).unwrap()
}

#[test]
fn test_select_rank_counts_offsets_only_outside_the_span() {
    let values = generate_noisy((200, 20), 2);
    let in_span = generate_low_rank((200, 20), 2, 0).row(0).to_owned();
    assert_eq!(select_rank(&values, 0.0), 2);
    assert_eq!(select_rank(&(&values + in_span), 0.0), 2);
    assert_eq!(select_rank(&(&values + 0.2), 0.0), 3);
}

#[test]
fn test_select_rank_ignores_offsets_below_the_minor_components() {
    assert_eq!(select_rank(&(generate_noisy((200, 20), 2) + 0.2), 100.0), 2);
}

#[test]
fn test_project_to_rank_is_the_truncated_svd_in_noise_deviations() {
    let fit = run_fit(&(generate_noisy((200, 20), 2) + 1.0), MAX_ITER);
    let (model, scores) = (&fit.model, &fit.collect_factors().unwrap()[0]);
    let row_deviations = fit.rows.collect_rows(|tile, row| tile.variances[row].sqrt());
    let deviations = row_deviations.insert_axis(Axis(1))
        * (model.variances.sqrt() * &model.standardization.scales);
    let low_rank = scores.t().dot(&model.compute_right_factor());
    let svd = compute_svd((low_rank / &deviations).view()).unwrap();
    for rank in 1..=3 {
        let projection = ScoreMoments::collect(&fit).unwrap().project_to_rank(model, rank).unwrap();
        let left = projection.combination.unwrap_or(Array2::eye(3)).dot(scores);
        let expected = (&svd.u.slice(s![.., ..rank]) * &svd.s.slice(s![..rank]))
            .dot(&svd.vt.slice(s![..rank, ..]));
        assert_close(&left.t().dot(&projection.right), &(expected * &deviations), 1e-9);
    }
}
