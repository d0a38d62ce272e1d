"""Checks of scalar arguments and shapes. ``name`` is the parameter that an error names."""

import math
import numbers
import sys
from collections.abc import Callable
from typing import Any


def validate_integer(value: Any, name: str, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if int(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {value}")
    if int(value) > sys.maxsize:
        raise ValueError(f"{name} is too large, got {value}")
    return int(value)


def validate_iteration_limit(value: Any, name: str) -> int:
    """As `validate_integer`, but a float is rounded up and infinity means no limit."""
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        if not (limit := float(value)) > 0:
            raise ValueError(f"{name} must be at least 1, got {value}")
        return sys.maxsize if limit >= sys.maxsize else math.ceil(limit)
    return validate_integer(value, name)


def validate_real(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        raise ValueError(f"{name} is too large for float64")
    return float(value)


def validate_positive(value: Any, name: str) -> float:
    if not 0 < (number := validate_real(value, name)) < float("inf"):
        raise ValueError(f"{name} must be positive and finite, got {number:g}")
    return number


def validate_optional[T](validate: Callable[[Any, str], T], value: Any, name: str) -> T | None:
    return None if value is None else validate(value, name)


def check_matrix_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2:
        raise ValueError(f"{name} must be 2-D, got shape {shape}{_get_reshape_hint(len(shape))}")
    if 0 in shape:
        raise ValueError(f"{name} is empty: its shape is {shape}")


def check_mask_shape(mask_shape: tuple[int, ...], shape: tuple[int, ...], name: str) -> None:
    if mask_shape != shape:
        raise ValueError(f"observed has shape {mask_shape}, but {name} has shape {shape}")


def _get_reshape_hint(ndim: int) -> str:
    if ndim > 2:
        return "; to make each image or frame a row, pass M.reshape(len(M), -1)"
    return "; to make it one column, pass M.reshape(-1, 1)" if ndim == 1 else ""
