//! The partial sum of singular values (Oh et al., 2016).

use ndarray::{Array1, ArrayView1};

use super::{Problem, ShrinkageRule, UpdateParams};
use crate::settings::AdmmMethod;

pub(super) const METHOD: AdmmMethod =
    AdmmMethod { options: &["rank", "lam"], requires_rank: true, ..AdmmMethod::new("pssv") };

pub(super) fn create_rule(problem: &Problem, _: &mut UpdateParams) -> Box<dyn ShrinkageRule> {
    Box::new(Pssv { rank: problem.rank.unwrap_or(0) })
}

struct Pssv {
    rank: usize,
}

impl ShrinkageRule for Pssv {
    /// Keeps the first `rank` values, and subtracts 1 / mu from the others.
    fn shrink_singular_values(
        &mut self,
        problem: &Problem,
        values: ArrayView1<f64>,
        params: &mut UpdateParams,
    ) -> Array1<f64> {
        let mut shrunk = values.to_owned();
        shrunk
            .iter_mut()
            .skip(self.rank)
            .for_each(|value| *value -= params.threshold / problem.lam);
        shrunk
    }
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::super::TEST_PROBLEM;
    use super::*;

    #[test]
    fn test_shrink_singular_values_keeps_first_rank_values() {
        let problem = Problem { rank: Some(2), ..TEST_PROBLEM };
        let params = &mut UpdateParams { threshold: 1.0, ..UpdateParams::default() };
        let values = array![9.0, 5.0, 3.0];
        let shrunk =
            create_rule(&problem, params).shrink_singular_values(&problem, values.view(), params);
        assert_eq!(shrunk, array![9.0, 5.0, 1.0]);
    }
}
