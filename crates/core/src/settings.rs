//! The options of a solve, and their validation.

use std::fmt;

use crate::error::{Result, require};
use crate::matrix::validate_shape;

const DEFAULT_MAX_ITER: usize = 500;

/// The model and the algorithm. Parse one from its name, as in `"pcp".parse()`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Method {
    /// `"adaptive"`, which estimates the rank and the noise.
    #[default]
    Adaptive,
    /// `"xu2021"`, `"pcp"`, `"pssv"` or `"wnnm"`.
    Admm(AdmmMethod),
}

/// The name, the options and the defaults of a method that runs on the ADMM loop.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct AdmmMethod {
    pub(crate) name: &'static str,
    /// Which of `rank`, `lam`, `residual_tol` and `is_complex` the method uses.
    pub(crate) options: &'static [&'static str],
    /// Whether the default method estimates `rank` if the caller gives none.
    pub(crate) requires_rank: bool,
    pub(crate) default_tol: f64,
    pub(crate) default_max_iter: usize,
}

impl AdmmMethod {
    pub(crate) const fn new(name: &'static str) -> Self {
        Self {
            name,
            options: &[],
            requires_rank: false,
            default_tol: 1e-7,
            default_max_iter: DEFAULT_MAX_ITER,
        }
    }
}

impl Method {
    /// Returns the name that the method is parsed from.
    pub fn get_name(self) -> &'static str {
        match self {
            Self::Adaptive => "adaptive",
            Self::Admm(method) => method.name,
        }
    }

    fn uses_option(self, name: &str) -> bool {
        match self {
            Self::Adaptive => name == "rank",
            Self::Admm(method) => method.options.contains(&name),
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "'{}'", self.get_name())
    }
}

/// The options of [`decompose`](crate::decompose()). `None` lets the solver choose.
///
/// An option that the method does not use is an error.
#[derive(Debug, Clone, Copy, Default)]
pub struct Settings {
    /// The model and the algorithm.
    pub method: Method,
    /// The rank of L, for `adaptive` and `xu2021`; for `pssv`, the number of singular values that do not shrink.
    pub rank: Option<usize>,
    /// The weight of the sparse term, for `xu2021`, `pcp` and `pssv`: `1 / sqrt(max(m, n))`.
    pub lam: Option<f64>,
    /// The relative accuracy at which the method stops.
    pub tol: Option<f64>,
    /// Makes `pcp` stop as other packages do: once within `tol`, without a certificate, it
    /// raises the penalty until ‖M - L - S‖ is at most this fraction of ‖L‖.
    pub residual_tol: Option<f64>,
    /// Tells `pcp` that the matrix has the block `[[a, -b], [b, a]]` for each entry a + ib of a
    /// complex matrix. It then penalises the moduli of S, and L has the same form.
    pub is_complex: bool,
    /// The maximum number of iterations.
    pub max_iter: Option<usize>,
    /// The maximum number of threads: [`get_available_threads`](crate::get_available_threads).
    pub threads: Option<usize>,
    /// Makes the offsets of `adaptive` a last component of L, which `rank` does not count. The
    /// factors are then the model's own.
    pub keeps_offsets: bool,
}

impl Settings {
    /// Checks the options against a matrix of this shape.
    pub fn validate(&self, (rows, columns): (usize, usize)) -> Result<()> {
        validate_shape((rows, columns))?;
        let method = self.method;
        if let Some(rank) = self.rank {
            let max_rank = rows.min(columns);
            require!(
                method.uses_option("rank"),
                "method {method} does not use rank, got rank={rank}"
            );
            require!(
                (1..=max_rank).contains(&rank),
                "rank must be between 1 and {max_rank} for a matrix of shape ({rows}, {columns}), got {rank}"
            );
        }
        if let Some(lam) = self.lam {
            require!(method.uses_option("lam"), "method {method} does not use lam, got lam={lam}");
            require!(lam > 0.0 && lam.is_finite(), "lam must be positive and finite, got {lam}");
        }
        if let Some(tol) = self.tol {
            require!(tol > 0.0 && tol < 1.0, "tol must be between 0 and 1, got {tol}");
        }
        if let Some(tol) = self.residual_tol {
            require!(
                method.uses_option("residual_tol"),
                "method {method} does not use residual_tol, got residual_tol={tol}"
            );
            require!(tol >= 0.0, "residual_tol (tol in compat) must not be negative, got {tol}");
        }
        require!(
            !self.is_complex || method.uses_option("is_complex") && rows % 2 + columns % 2 == 0,
            "is_complex requires method 'pcp' and even dimensions, got {method} and ({rows}, {columns})"
        );
        require!(self.max_iter != Some(0), "max_iter must be at least 1, got 0");
        require!(self.threads != Some(0), "threads must be at least 1, got 0");
        Ok(())
    }

    pub(crate) fn get_max_iter(&self) -> usize {
        self.max_iter.unwrap_or(match self.method {
            Method::Adaptive => DEFAULT_MAX_ITER,
            Method::Admm(method) => method.default_max_iter,
        })
    }
}
