//! ADMM on M = L + S: Algorithm 1 of Xu et al. (2021), and the methods that share its loop.
//!
//! The methods differ only in their [`ShrinkageRule`]. S and the multiplier Y are stored as one
//! matrix X, from which [`update`] derives both. L is stored as factors. Everything is computed on
//! the tall view of M, divided by [`Problem::scale`].

mod degenerate;
mod entries;
mod exact_sketch;
mod history;
mod input_stats;
mod mixed_precision;
mod noise;
mod products;
mod rules;
mod scale;
mod subspace;
#[cfg(test)]
mod tests;
mod tile;
mod update;

use ndarray::{Array1, ArrayView1, s};

use self::mixed_precision::SinglePrecision;
pub(crate) use self::rules::METHODS;
use self::rules::{Convergence, Problem, ShrinkageRule};
use self::subspace::Subspace;
use self::tile::{PassParams, PassSums, TiledMatrix};
use self::update::{Output, UpdateParams};
use crate::error::Result;
use crate::linalg;
use crate::matrix::Matrix;
use crate::observer::Observer;
use crate::settings::{AdmmMethod, Settings};
use crate::simd::Real;
use crate::solution::{Factors, SeparableScale, Solution, TerminationReason, find_empty_indices};

/// The maximum error of an entry is within this factor of the root mean square error.
const MAX_TO_RMS_ERROR_RATIO: f64 = 30.0;
/// The relative error of a converged L is within this factor of `tol`.
const ERROR_TO_TOL_RATIO: f64 = 100.0;

/// Decomposes the tall view of `matrix` by `method`. The `settings` must be valid.
pub(crate) fn solve<T: Real>(
    matrix: &Matrix<T>,
    method: AdmmMethod,
    settings: Settings,
    observer: &mut dyn Observer,
) -> Result<Solution> {
    let mut tiles = TiledMatrix::new(matrix, settings.threads)?;
    let input_stats = input_stats::scan_input(&mut tiles, &mut || observer.is_interrupted())?;
    let scale = scale::estimate_scale(matrix, &input_stats)?;
    let problem = Problem::new(matrix, scale, method, settings);
    let mut admm = Admm::new(problem, method, tiles, observer)?;

    // Algorithm 1. One data pass ends an iteration and reads the next one's Z.
    let mut history = Vec::new();
    let mut convergence = Convergence::NotConverged;
    let termination_reason = loop {
        admm.update_low_rank()?;
        let sums = admm.update_sparse_and_multiplier(convergence)?;
        let stats = sums.history.to_iteration_stats(&problem, admm.singular_values.len());
        history.push(stats);
        let is_stopped = admm.observer.on_iteration(&stats).is_break();
        convergence = admm.finish_iteration(sums, convergence)?;
        match convergence {
            Convergence::Converged { .. } => break TerminationReason::Converged,
            _ if is_stopped => break TerminationReason::StoppedByObserver,
            _ if history.len() >= problem.max_iter => break TerminationReason::MaxIterations,
            _ => {}
        }
    };

    let low_rank = admm.finish_low_rank()?;
    let zero_tolerance = admm.estimate_zero_tolerance(termination_reason);
    let is_interrupted = &mut || admm.observer.is_interrupted();
    let residuals = noise::Residuals::new(matrix, &input_stats, &low_rank, scale);
    Ok(Solution {
        model: None,
        observed_counts: None,
        is_transposed: false,
        noise: residuals.estimate_noise(zero_tolerance, &mut admm.tiles, is_interrupted)?,
        zero_tolerance: SeparableScale::from_constant(
            matrix.get_tall_shape(),
            zero_tolerance * scale,
        ),
        low_rank,
        empty_rows: find_empty_indices(ndarray::aview1(&input_stats.row_counts)),
        empty_columns: find_empty_indices(input_stats.column_counts.view()),
        history,
        termination_reason,
        duality_gap: match convergence {
            Convergence::Converged { duality_gap } => duality_gap,
            _ => None,
        },
    })
}

/// The state of Algorithm 1. Z = M - S + Y / mu is the matrix whose singular values shrink.
struct Admm<'a, 'm, T> {
    problem: Problem,
    rule: Box<dyn ShrinkageRule>,
    params: UpdateParams,
    tiles: TiledMatrix<'a, 'm, T>,
    subspace: Subspace,
    /// The nonzero singular values of L.
    singular_values: Array1<f64>,
    /// The sums of the last pass, if it read the current Z.
    target_sums: Option<PassSums>,
    /// ‖M - L - S‖ after the last iteration.
    residual_norm: f64,
    /// ‖Y / mu‖ after the last iteration.
    multiplier_norm: f64,
    single_precision: SinglePrecision,
    observer: &'a mut dyn Observer,
}

impl<'a, 'm, T: Real> Admm<'a, 'm, T> {
    fn new(
        problem: Problem,
        method: AdmmMethod,
        mut tiles: TiledMatrix<'a, 'm, T>,
        observer: &'a mut dyn Observer,
    ) -> Result<Self> {
        let mut params = UpdateParams::default();
        let rule = rules::create_rule(method, &problem, &mut params);
        tiles.initialize_state(problem.scale, rule.starts_from_data(), &mut || {
            observer.is_interrupted()
        })?;
        Ok(Self {
            subspace: Subspace::new(
                problem.column_count,
                problem.rank.unwrap_or(0),
                rule.requires_exact_iterates().then(|| problem.tol.max(problem.epsilon)),
            ),
            problem,
            rule,
            params,
            tiles,
            singular_values: Array1::zeros(0),
            target_sums: None,
            residual_norm: 0.0,
            multiplier_norm: 0.0,
            single_precision: SinglePrecision::None,
            observer,
        })
    }

    /// Lines 4 to 6 and 10: sets L to Z with its singular values shrunk.
    ///
    /// Z is read again, with a larger basis, until its partial SVD covers the rank of L.
    fn update_low_rank(&mut self) -> Result<()> {
        loop {
            let sums = match self.target_sums.take() {
                Some(sums) => sums,
                None => self.run_pass(None, Output::Target)?,
            };
            if self.shrink_target(&sums)? {
                return Ok(());
            }
        }
    }

    /// Returns whether the partial SVD that `sums` give was sufficient.
    fn shrink_target(&mut self, sums: &PassSums) -> Result<bool> {
        let svd = self.subspace.compute_svd(sums, self.problem.epsilon)?;
        let is_accepted = self.rule.inspect_svd(&self.problem, &svd)?;
        let mut shrunk =
            self.rule.shrink_singular_values(&self.problem, svd.values.view(), &mut self.params);
        shrunk.slice_collapse(s![..shrunk.iter().take_while(|&&value| value > 0.0).count()]);
        let previous_rank = self.singular_values.len();
        self.singular_values = shrunk;
        self.single_precision = self.select_precision(svd.values.view());
        let (shrunk, error_budget) = (self.singular_values.view(), self.compute_error_budget());
        let is_sufficient =
            self.subspace.set_low_rank(svd, shrunk, previous_rank, is_accepted, error_budget);
        if self.single_precision == SinglePrecision::ProductsAndGram
            && !self.rule.requires_exact_iterates()
        {
            self.subspace.prefer_gram(self.problem.row_count);
        }
        Ok(is_sufficient)
    }

    /// Returns the precision of the next pass, given the leading singular values of Z.
    fn select_precision(&self, target_values: ArrayView1<f64>) -> SinglePrecision {
        let rank = self.singular_values.len();
        if rank == 0 {
            return SinglePrecision::None;
        }
        SinglePrecision::select(
            self.problem.column_count,
            compute_norm(self.singular_values.slice(s![1..])) + self.multiplier_norm,
            target_values[rank - 1],
            self.compute_error_budget(),
        )
    }

    /// Returns the Frobenius norm up to which rounding errors in L do not affect the iteration.
    fn compute_error_budget(&self) -> f64 {
        if self.rule.requires_exact_iterates() {
            self.problem.tol * compute_norm(self.singular_values.view())
        } else {
            self.residual_norm
        }
    }

    /// Lines 7 to 9 and 12: updates S, Y and the weights of S, entry by entry.
    fn update_sparse_and_multiplier(&mut self, convergence: Convergence) -> Result<PassSums> {
        let sums = if convergence == Convergence::RequiresCertificate {
            self.run_pass(
                Some(UpdateParams { threshold_ratio: 1.0, ..self.params }),
                Output::Multiplier,
            )?
        } else {
            self.run_pass(Some(self.params), Output::Target)?
        };
        self.residual_norm = sums.update.squared_residual.sqrt();
        self.multiplier_norm = sums.update.squared_multiplier.sqrt();
        Ok(sums)
    }

    /// Line 2: tests for convergence, and lets the rule choose the next penalty.
    fn finish_iteration(&mut self, sums: PassSums, previous: Convergence) -> Result<Convergence> {
        let singular_values = self.singular_values.view();
        if previous == Convergence::RequiresCertificate {
            let spectral_norm = linalg::compute_max_eigenvalue(sums.gram.view())?.max(0.0).sqrt();
            return Ok(self.rule.check_certificate(
                &self.problem,
                &sums.update,
                singular_values,
                &self.params,
                spectral_norm,
            ));
        }
        self.params.threshold = self.params.compute_next_threshold();
        let convergence = self.rule.finish_iteration(
            &self.problem,
            &sums.update,
            singular_values,
            &mut self.params,
        );
        self.target_sums = Some(sums);
        Ok(convergence)
    }

    /// Applies `update`, if any, and multiplies `output` as the next partial SVD requires.
    fn run_pass(&mut self, update: Option<UpdateParams>, output: Output) -> Result<PassSums> {
        let single_precision = match (self.single_precision, output) {
            // A certificate must not depend on a rounded Gram matrix.
            (SinglePrecision::ProductsAndGram, Output::Multiplier) => SinglePrecision::Products,
            (single_precision, _) => single_precision,
        };
        let params = PassParams {
            basis: self.subspace.prepare_basis(output == Output::Multiplier)?,
            threshold: self.params.threshold,
            scale: self.problem.scale,
            update,
            output,
            single_precision,
            is_complex: self.problem.multiplicity > 1,
        };
        self.tiles.run_pass(&params, &mut || self.observer.is_interrupted())
    }

    /// Returns L in the units of M.
    fn finish_low_rank(&mut self) -> Result<Factors<'static>> {
        // A sketch of the last Z gives one more update of L without a data pass.
        if let Some(sums) = self.target_sums.take().filter(|_| self.subspace.stores_sketch()) {
            self.shrink_target(&sums)?;
        }
        let (change_of_basis, right) = self.subspace.get_factors();
        let left = self.tiles.take_left_factor(change_of_basis)?;
        Ok(Factors { left: left.into(), right: (&right * self.problem.scale).into() })
    }

    /// Returns an upper bound of the solver's error in one entry of L.
    fn estimate_zero_tolerance(&self, termination_reason: TerminationReason) -> f64 {
        let (problem, values) = (&self.problem, self.singular_values.view());
        let tol = problem.residual_tol.map_or(problem.tol, |tol| tol.min(problem.tol));
        let max_error = match termination_reason {
            TerminationReason::Converged => {
                ERROR_TO_TOL_RATIO * tol * problem.compute_reference_norm(values)
            }
            _ => 0.0,
        };
        let rounding_error = problem.epsilon * compute_norm(values);
        let error = (MAX_TO_RMS_ERROR_RATIO * self.residual_norm).min(max_error);
        error.max(MAX_TO_RMS_ERROR_RATIO * rounding_error) / problem.get_entry_count().sqrt()
    }
}

fn compute_norm(values: ArrayView1<f64>) -> f64 {
    values.dot(&values).sqrt()
}
