use super::super::params::PARAMS;
use super::super::rank_selection::{BandDecision, ResidualSpectrum, propose_components};
use super::*;
use crate::linalg::compute_svd;

/// Decides on `values`, in a 1000 x 100 residual whose other eigenvalues are 1.
fn decide_band(values: &[f64], rank: usize, variance_fraction: f64) -> BandDecision {
    let energy = values.iter().sum::<f64>() + (100 - values.len()) as f64;
    ResidualSpectrum { values: values.into(), energy, row_dof: 1000.0, column_dof: 100.0 }
        .decide_band(rank, variance_fraction)
}

#[test]
fn test_noise_edge_bounds_the_spectrum_of_white_noise() {
    for (shape, seed) in [((300, 40), 0), ((100, 100), 1), ((1000, 8), 2)] {
        let values = compute_svd(generate_gaussian(shape, seed).view()).unwrap().s.pow2();
        let (row_dof, column_dof) = (shape.0 as f64, shape.1 as f64);
        let spectrum =
            ResidualSpectrum { values: values.view(), energy: values.sum(), row_dof, column_dof };
        let ratio = values[0] / spectrum.compute_noise_edge(0);
        assert_near(ratio * PARAMS.noise_edge_margin, 1.0, 0.12);
        assert_eq!(spectrum.decide_band(0, 1.0), BandDecision::Noise);
    }
}

#[test]
fn test_decide_band_accepts_the_values_above_a_gap() {
    let expected = BandDecision::Accepted { count: 2, has_gap: true };
    assert_eq!(decide_band(&[90.0, 60.0, 4.0, 1.0], 5, 0.0), expected);
}

#[test]
fn test_decide_band_extends_to_a_weaker_value_above_a_gap() {
    let expected = BandDecision::Accepted { count: 3, has_gap: true };
    assert_eq!(decide_band(&[90.0, 60.0, 15.0, 1.0], 5, 0.0), expected);
}

#[test]
fn test_decide_band_needs_energy_or_variance_without_a_gap() {
    let values = Vec::from_iter((0..12).map(|index| 12.0 * 0.85_f64.powi(index)));
    let accepted = BandDecision::Accepted { count: 9, has_gap: false };
    assert!(matches!(decide_band(&values, 1, 0.0), BandDecision::Minor(ratio) if ratio > 3.0));
    assert_eq!(decide_band(&values, 1, 2.0 * PARAMS.min_variance_fraction), accepted);
    assert_eq!(decide_band(&values, 4, 0.0), accepted);
    assert!(matches!(decide_band(&values, PARAMS.max_gapless_rank, 1.0), BandDecision::Minor(_)));
}

#[test]
fn test_propose_components_spans_the_planted_loadings() {
    let low_rank = generate_low_rank((300, 40), 3, 0);
    let mut fit = run_fit(&generate_noisy((300, 40), 3), 1);
    let proposal = propose_components(&mut fit, usize::MAX, false, &mut || false).unwrap();
    assert_eq!(proposal.implied_rank, 3);
    proposal.add_to(&mut fit, &mut || false).unwrap();
    let loadings = &fit.model.loadings * &fit.model.standardization.scales;
    let basis = compute_svd(low_rank.view()).unwrap().vt.slice_move(s![..3, ..]);
    assert_near(loadings.dot(&basis.t()).pow2().sum() / loadings.pow2().sum(), 1.0, 0.05);
}

#[test]
fn test_propose_components_adds_to_a_converged_fit_only_if_forced() {
    let mut fit = run_fit(&generate_noisy((300, 40), 3), MAX_ITER);
    assert!(propose_components(&mut fit, 2, false, &mut || false).unwrap().is_empty());
    let proposal = propose_components(&mut fit, 2, true, &mut || false).unwrap();
    proposal.add_to(&mut fit, &mut || false).unwrap();
    assert_eq!(fit.model.get_component_count(), 5);
}

#[test]
fn test_pattern_is_a_component_only_in_enough_rows() {
    for (row_count, expected_rank) in [(4, 2), (50, 3)] {
        let mut values = generate_noisy((400, 30), 2);
        values
            .slice_mut(s![..row_count, ..])
            .scaled_add(1.0, &generate_low_rank((row_count, 30), 1, 9));
        assert_eq!(run_fit(&values, MAX_ITER).model.get_component_count(), expected_rank);
    }
}
