//! The shrinkage rules: everything in which the ADMM methods differ.
//!
//! To add a method, copy `wnnm.rs` and add the new file's name to `register_rules!`.

use ndarray::{Array1, ArrayView1, s};

use super::compute_norm;
use super::subspace::PartialSvd;
use super::update::{UpdateParams, UpdateSums};
use crate::error::Result;
use crate::matrix::Matrix;
use crate::settings::{AdmmMethod, Settings};
use crate::simd::Real;

/// Declares each module, which must define `METHOD` and `create_rule`.
///
/// `cargo fmt` does not see modules that a macro declares, so run `rustfmt` on their files.
macro_rules! register_rules {
    ($($rule:ident),* $(,)?) => {
        $(mod $rule;)*

        pub(crate) const METHODS: &[AdmmMethod] = &[$($rule::METHOD),*];

        /// Returns the rule of `method`, which may change the initial `params`.
        pub(super) fn create_rule(
            method: AdmmMethod,
            problem: &Problem,
            params: &mut UpdateParams,
        ) -> Box<dyn ShrinkageRule> {
            $(if method.name == $rule::METHOD.name {
                return $rule::create_rule(problem, params);
            })*
            unreachable!("method '{}' is not registered", method.name)
        }
    };
}

register_rules!(xu2021, pcp, pssv, wnnm);

/// No tolerance is tighter than this many rounding errors.
const MIN_TOL_FACTOR: f64 = 4.0;
/// The weight of the first singular value in [`Problem::compute_reference_norm`], if there is no other.
const RANK_ONE_WEIGHT: f64 = 1e-3;

/// The shape and the scale of M, and the settings with their defaults applied.
#[derive(Debug, Clone, Copy)]
pub(super) struct Problem {
    pub row_count: usize,
    pub column_count: usize,
    /// The median magnitude of M. Every value that a rule sees is divided by it.
    pub scale: f64,
    /// The machine epsilon of the type that the passes compute in.
    pub epsilon: f64,
    pub rank: Option<usize>,
    pub lam: f64,
    pub tol: f64,
    pub residual_tol: Option<f64>,
    pub max_iter: usize,
    /// How often each singular value occurs: twice in the real form of a complex matrix.
    pub multiplicity: usize,
}

impl Problem {
    pub fn new<T: Real>(
        matrix: &Matrix<T>,
        scale: f64,
        method: AdmmMethod,
        settings: Settings,
    ) -> Self {
        let (row_count, column_count) = matrix.get_tall_shape();
        let multiplicity = 1 + usize::from(settings.is_complex);
        Self {
            row_count,
            column_count,
            scale,
            epsilon: T::EPSILON,
            rank: settings.rank,
            lam: settings.lam.unwrap_or(1.0 / ((row_count / multiplicity) as f64).sqrt()),
            tol: settings.tol.unwrap_or(method.default_tol),
            residual_tol: settings.residual_tol,
            max_iter: settings.get_max_iter(),
            multiplicity,
        }
    }

    pub fn get_entry_count(&self) -> f64 {
        self.row_count as f64 * self.column_count as f64
    }

    /// Returns the norm of L that errors are relative to.
    ///
    /// It omits the first singular value, which is often an offset that would hide all other error.
    pub fn compute_reference_norm(&self, values: ArrayView1<f64>) -> f64 {
        self.compute_trailing_norm(values, RANK_ONE_WEIGHT)
    }

    /// Returns the norm of all `values` but the first, or `rank_one_weight` times the only one.
    fn compute_trailing_norm(&self, values: ArrayView1<f64>, rank_one_weight: f64) -> f64 {
        if values.len() <= self.multiplicity {
            rank_one_weight * compute_norm(values)
        } else {
            compute_norm(values.slice(s![self.multiplicity..]))
        }
    }
}

/// The result of a convergence test.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Convergence {
    NotConverged,
    /// The next iteration is to end in [`ShrinkageRule::check_certificate`].
    RequiresCertificate,
    Converged {
        duality_gap: Option<f64>,
    },
}

impl Convergence {
    fn from_test(has_passed: bool) -> Self {
        if has_passed { Self::Converged { duality_gap: None } } else { Self::NotConverged }
    }
}

/// How a method shrinks singular values, changes the penalty mu, and stops.
pub(super) trait ShrinkageRule {
    /// Returns the singular values of L, given the leading `values` of Z in descending order.
    ///
    /// L ends at the first result that is not positive. 1 / mu is `params.threshold / lam`.
    fn shrink_singular_values(
        &mut self,
        problem: &Problem,
        values: ArrayView1<f64>,
        params: &mut UpdateParams,
    ) -> Array1<f64>;

    /// Tests for convergence, given the singular `values` of L, and may change the next `params`.
    ///
    /// By default, mu grows geometrically until ‖M - L - S‖ is within `tol`.
    fn finish_iteration(
        &mut self,
        problem: &Problem,
        sums: &UpdateSums,
        values: ArrayView1<f64>,
        _params: &mut UpdateParams,
    ) -> Convergence {
        let rounding_error = MIN_TOL_FACTOR * problem.epsilon * compute_norm(values);
        let bound = (problem.tol * problem.compute_reference_norm(values)).max(rounding_error);
        Convergence::from_test(sums.squared_residual.sqrt() <= bound)
    }

    /// Whether to start from S = Y = 0. The default start puts the large entries of M into S.
    fn starts_from_data(&self) -> bool {
        false
    }

    /// Whether each iterate must be within `tol` of the one that an exact SVD gives. Otherwise the
    /// errors of the SVD only vanish as the iteration converges.
    fn requires_exact_iterates(&self) -> bool {
        false
    }

    /// Receives the SVD of Z before `shrink_singular_values`. A rule that requires exact iterates
    /// may return false to have both calls repeated with the complete SVD.
    fn inspect_svd(&mut self, _problem: &Problem, _svd: &PartialSvd) -> Result<bool> {
        Ok(true)
    }

    /// Replaces `finish_iteration` after it has returned [`Convergence::RequiresCertificate`].
    /// `spectral_norm` is that of Y / mu.
    fn check_certificate(
        &mut self,
        _problem: &Problem,
        _sums: &UpdateSums,
        _values: ArrayView1<f64>,
        _params: &UpdateParams,
        _spectral_norm: f64,
    ) -> Convergence {
        Convergence::NotConverged
    }
}

#[cfg(test)]
const TEST_PROBLEM: Problem = Problem {
    row_count: 100,
    column_count: 25,
    scale: 1.0,
    epsilon: f64::EPSILON,
    rank: None,
    lam: 0.5,
    tol: 1e-7,
    residual_tol: None,
    max_iter: 500,
    multiplicity: 1,
};
