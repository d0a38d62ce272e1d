"""The reference's own argument checks, so that it rejects what the core rejects."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, cast

import numpy as np

from .._core.options import SolverOptions
from .._core.sold import SoldOptions
from .._utils.errors import cast_finite, raise_on_overflow
from .._utils.pickling import set_module
from .._utils.types import Array
from .._utils.validation import validate_positive
from ._methods import METHODS


def add_validation[**P, R](
    operator: Callable[P, R], validate: Callable[..., tuple[Array, *tuple[Any, ...]]]
) -> Callable[P, R]:
    """Wrap ``operator`` to ``validate`` its arguments, compute in float64 and raise on overflow."""
    signature = inspect.signature(operator)

    @set_module("fastrpca.reference")
    @wraps(operator)
    def call_operator(*args: P.args, **kwargs: P.kwargs) -> R:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        values, *others = validate(*bound.args)
        with raise_on_overflow():
            result = cast(Callable[..., R], operator)(values.astype(float), *others)
        cast_finite(np.asarray(result), float)
        return result

    return call_operator


def check_solver_options(options: SolverOptions, shape: tuple[int, ...]) -> None:
    if options.method not in METHODS:
        names = ", ".join(map(repr, METHODS))
        raise ValueError(f"method must be one of {names}, got {options.method!r}")
    for name, value in ("rank", options.rank), ("lam", options.lam):
        if value is not None and name not in METHODS[options.method].used_options:
            raise ValueError(f"method {options.method!r} does not use {name}, got {name}={value}")
    if options.rank is not None:
        _check_rank(options.rank, min(shape), f"a matrix of shape {shape}")
    if options.lam is not None:
        validate_positive(options.lam, "lam")
    _check_tol(options.tol)


def check_sold_options(options: SoldOptions, shape: tuple[int, ...], has_prior: bool) -> None:
    _check_rank(options.rank, shape[1] if has_prior else min(shape), f"X of shape {shape}")
    if options.beta is not None:
        validate_positive(options.beta, "beta")
    for name, weight in ("lam", options.lam), ("gamma", options.gamma):
        if weight is not None and not 0 <= weight < np.inf:
            raise ValueError(f"{name} must be finite and not negative, got {weight}")
    if options.gamma and not has_prior:
        raise ValueError(f"gamma={options.gamma} is the weight of a prior, but none is given")
    _check_tol(options.tol)


def _check_rank(rank: int, max_rank: int, description: str) -> None:
    if rank > max_rank:
        raise ValueError(f"rank must be between 1 and {max_rank} for {description}, got {rank}")


def _check_tol(tol: float | None) -> None:
    if tol is not None and not 0 < tol < 1:
        raise ValueError(f"tol must be between 0 and 1, got {'NaN' if np.isnan(tol) else tol}")
