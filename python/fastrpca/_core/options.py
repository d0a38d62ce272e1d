"""The options of `fastrpca.decompose`."""

from typing import Any, Literal, NamedTuple, get_args

from .._utils.validation import validate_integer, validate_optional, validate_real

type Method = Literal["adaptive", "xu2021", "pcp", "pssv", "wnnm"]

METHODS: tuple[str, ...] = get_args(Method.__value__)


class SolverOptions(NamedTuple):
    """Options of the correct types. The core reads the fields by name and checks their ranges."""

    method: str
    rank: int | None
    lam: float | None
    tol: float | None
    max_iter: int | None
    threads: int | None
    residual_tol: float | None = None
    is_complex: bool = False
    keeps_offsets: bool = False


def build_solver_options(
    method: Any = "adaptive",
    rank: Any = None,
    lam: Any = None,
    tol: Any = None,
    max_iter: Any = None,
    threads: Any = None,
) -> SolverOptions:
    if not isinstance(method, str):
        raise TypeError(f"method must be a string, got {method!r}")
    return SolverOptions(
        method,
        validate_optional(validate_integer, rank, "rank"),
        validate_optional(validate_real, lam, "lam"),
        validate_optional(validate_real, tol, "tol"),
        validate_optional(validate_integer, max_iter, "max_iter"),
        validate_optional(validate_integer, threads, "threads"),
    )
