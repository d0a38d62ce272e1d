//! Callbacks for progress and cancellation.

use std::ops::ControlFlow;

/// The convergence statistics of one iteration.
///
/// The three norms are equations 27 to 29 of Xu et al. (2021). Above a few thousand entries they
/// are estimated from a fixed sample of rows or columns.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct IterationStats {
    /// E_L: the Frobenius norm of the change in L.
    pub low_rank_change: f64,
    /// E_S: the Frobenius norm of the change in S.
    pub sparse_change: f64,
    /// E_M: the Frobenius norm of M - L - S, with the iteration's own S.
    pub residual: f64,
    /// The rank of L.
    pub rank: usize,
}

/// Receives callbacks on the thread that started the solve. `()` ignores them.
pub trait Observer {
    /// Called after each iteration. `Break` ends the solve with the current iterate.
    fn on_iteration(&mut self, _stats: &IterationStats) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }

    /// Called every few milliseconds. `true` aborts the solve with
    /// [`Error::Interrupted`](crate::Error::Interrupted).
    fn is_interrupted(&mut self) -> bool {
        false
    }
}

impl Observer for () {}
