"""What the formats of arrays share: the choice of a matrix, and where it is held."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..._utils.arrays import get_result_dtype
from ..._utils.memory import fits_in_memory, require_memory
from ..stores import Window

NUMERIC_KINDS = "biufc"


class MatrixFile(NamedTuple):
    """``values`` is in memory if the results fit there too, and on disk otherwise.

    ``write_output`` takes a path, an array that may be lazy, and the windows in which to copy it.
    The output is named after its file. ``first_index`` numbers the first row and column.
    """

    values: Any
    write_output: Callable[[Path, Any, Sequence[Window]], None]
    first_index: int = 0
    row_labels: Sequence[tuple[str, Sequence[str]]] = ()
    column_names: Sequence[str] | None = None


def select_key(path: Path, shapes: Mapping[str, tuple[int, ...]], key: str | None) -> str:
    """Return ``key``, or else the name of the only matrix among the numeric arrays."""
    matrices = [name for name, shape in shapes.items() if len(shape) == 2 and min(shape) > 1]
    if key is not None and key in shapes:
        check_matrix(path, shapes[key])
        return key
    if key is None and len(matrices) == 1:
        return matrices[0]
    listing = ", ".join(f"{name} {shape}" for name, shape in shapes.items()) or "none"
    if key is not None:
        raise ValueError(f"{path} has no array of numbers named {key!r}; it has {listing:.300}")
    problem = "several matrices, so choose one with --key" if matrices else "no matrix"
    raise ValueError(f"{path} holds {problem}; its arrays of numbers: {listing:.300}")


def check_matrix(path: Path, shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or 0 in shape:
        raise ValueError(f"{path} must hold a matrix, but its array has shape {shape}")


def _compute_solve_bytes(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    """Return the bytes of M, L, S and the outlier mask together."""
    return math.prod(shape) * (dtype.itemsize + 2 * get_result_dtype(dtype).itemsize + 1)


def is_solved_in_memory(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    return fits_in_memory(_compute_solve_bytes(shape, dtype))


def require_solve_memory(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    """For a format that cannot be read in blocks."""
    description = f"the matrix of shape {shape} in {path}, unless it is saved as .npy,"
    require_memory(_compute_solve_bytes(shape, dtype), description)


def copy_windows(source: Any, target: Any, windows: Sequence[Window]) -> None:
    for window in windows:
        target[window] = source[window]
