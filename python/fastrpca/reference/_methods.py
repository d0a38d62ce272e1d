"""The table of methods. To add one, write its module and add a line here."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from .._core.solution import Solution
from .._utils.progress import IterationHook
from .._utils.types import Array
from ._adaptive import solve_adaptive
from ._admm import pcp, pssv, wnnm, xu2021
from ._admm.solve import solve_admm
from ._iterate import Params


class ReferenceMethod(NamedTuple):
    """``solve`` takes a tall M with NaN for missing entries. The numbers are defaults."""

    solve: Callable[[Array, Params, IterationHook], Solution]
    used_options: tuple[str, ...]
    tol: float = 1e-7
    max_iter: int = 500


METHODS = {
    "adaptive": ReferenceMethod(solve_adaptive, ("rank",), tol=1e-6),
    "xu2021": ReferenceMethod(partial(solve_admm, xu2021.iterate_xu2021), ("rank", "lam")),
    "pcp": ReferenceMethod(partial(solve_admm, pcp.iterate_pcp), ("lam",), tol=1e-5, max_iter=5000),
    "pssv": ReferenceMethod(partial(solve_admm, pssv.iterate_pssv), ("rank", "lam")),
    "wnnm": ReferenceMethod(partial(solve_admm, wnnm.iterate_wnnm), ()),
}
