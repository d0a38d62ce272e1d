"""The default method: the specification of ``crates/core/src/solvers/adaptive``.

It has the same steps, names and parameters, and fits all rows at once, without sampling.
Start at `sample_fit.iterate`. docs/algorithms/adaptive.md gives the equations.

- The model: `params`, `likelihood`, `model`, `standardization`.
- One iteration: `sample_fit`, over `rows`, `regression`, `noise` and `rotation`.
- The loop: `schedule`, with `rank_selection`.
- The solve of M: `stages`, with `offsets` and the row kernel in `row_solver`.
"""

from .stages import prefers_transpose, solve_adaptive

__all__ = ["prefers_transpose", "solve_adaptive"]
