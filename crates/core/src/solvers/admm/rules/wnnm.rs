//! Weighted nuclear norm minimisation (Gu et al., 2017). The sparse term has weight 1.

use ndarray::{Array1, ArrayView1};

use super::{Problem, ShrinkageRule, UpdateParams};
use crate::settings::AdmmMethod;

pub(super) const METHOD: AdmmMethod = AdmmMethod::new("wnnm");

pub(super) fn create_rule(problem: &Problem, _: &mut UpdateParams) -> Box<dyn ShrinkageRule> {
    // The published sqrt(m n) is too small if m > 4 n: clipped outliers would become components.
    let weight = problem.get_entry_count().sqrt().max(problem.row_count as f64 / 2.0);
    Box::new(Wnnm { weight })
}

struct Wnnm {
    /// The constant C of the weights C / s.
    weight: f64,
}

impl ShrinkageRule for Wnnm {
    /// Returns the larger root s of `s = value - C / (mu s)`, or zero if there is none.
    fn shrink_singular_values(
        &mut self,
        _: &Problem,
        values: ArrayView1<f64>,
        params: &mut UpdateParams,
    ) -> Array1<f64> {
        values.mapv(|value| {
            let discriminant = value * value - 4.0 * self.weight * params.threshold;
            if discriminant > 0.0 { (value + discriminant.sqrt()) / 2.0 } else { 0.0 }
        })
    }
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::super::TEST_PROBLEM;
    use super::*;

    #[test]
    fn test_shrink_singular_values_returns_fixed_point() {
        // C / mu is 50 * 2, and 20 = 25 - 100 / 20.
        let params = &mut UpdateParams { threshold: 2.0, ..UpdateParams::default() };
        let mut rule = create_rule(&TEST_PROBLEM, params);
        let shrunk = rule.shrink_singular_values(&TEST_PROBLEM, array![25.0, 19.0].view(), params);
        assert_eq!(shrunk, array![20.0, 0.0]);
    }
}
