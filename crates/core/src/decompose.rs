//! From a method to its solver.

use std::str::FromStr;

use crate::error::{Error, Result};
use crate::matrix::Matrix;
use crate::observer::Observer;
use crate::settings::{Method, Settings};
use crate::simd::Real;
use crate::solution::Solution;
use crate::solvers::{adaptive, admm};

/// Splits `matrix` into a low-rank and a sparse matrix. Pass `&mut ()` for no observer.
pub fn decompose<T: Real>(
    matrix: &Matrix<T>,
    settings: Settings,
    observer: &mut dyn Observer,
) -> Result<Solution> {
    settings.validate(matrix.get_shape())?;
    fastrpca_lapack::use_one_thread();
    let Method::Admm(method) = settings.method else {
        return adaptive::solve(matrix, settings, observer);
    };
    let rank = match settings.rank {
        None if method.requires_rank => {
            let observer = &mut InterruptObserver(observer);
            Some(adaptive::estimate_rank(matrix, settings.threads, observer)?.rank)
        }
        rank => rank,
    };
    let solution = admm::solve(matrix, method, Settings { rank, ..settings }, observer)?;
    Ok(solution.into_input_orientation(matrix.is_transposed(), settings.rank.unwrap_or(0)))
}

/// Forwards interrupts, but not iterations.
struct InterruptObserver<'a>(&'a mut dyn Observer);

impl Observer for InterruptObserver<'_> {
    fn is_interrupted(&mut self) -> bool {
        self.0.is_interrupted()
    }
}

impl FromStr for Method {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let mut methods = vec![Self::Adaptive];
        methods.extend(admm::METHODS.iter().copied().map(Self::Admm));
        methods.iter().copied().find(|method| method.get_name() == name).ok_or_else(|| {
            let names = Vec::from_iter(methods.iter().map(Self::to_string)).join(", ");
            Error::InvalidArgument(format!("method must be one of {names}, got '{name}'"))
        })
    }
}
