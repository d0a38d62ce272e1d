""".npy and .npz files."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from ..._utils.arrays import to_numeric_array
from ..._utils.errors import translate_decoder_errors
from ..store_writer import NpyWriter
from ..stores import Window, open_npy_memmap
from .common import (
    NUMERIC_KINDS,
    MatrixFile,
    check_matrix,
    copy_windows,
    is_solved_in_memory,
    require_solve_memory,
    select_key,
)

# Version 3 differs only for the field names of structured arrays, which are not matrices.
HEADER_READERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}


@contextmanager
def open_npy(path: Path, _: str | None) -> Iterator[MatrixFile]:
    values = open_npy_memmap(path)
    check_matrix(path, values.shape)
    if is_solved_in_memory(values.shape, values.dtype):
        values = to_numeric_array(np.array(values), str(path))
    yield MatrixFile(values, _write_npy)


@contextmanager
def open_npy_series(path: Path, _: str | None) -> Iterator[MatrixFile]:
    """A 1-D array becomes a column, and its outputs are 1-D again."""
    array = open_npy_memmap(path)
    values = array[:, None] if array.ndim == 1 else array
    check_matrix(path, values.shape)
    yield MatrixFile(values, lambda target, output, _: np.save(target, output.reshape(array.shape)))


@contextmanager
def open_npz(path: Path, key: str | None) -> Iterator[MatrixFile]:
    """Only the headers of the other arrays are read, so they may hold any objects."""
    with path.open("rb") as file:
        with translate_decoder_errors(path):
            archive = zipfile.ZipFile(file)
            names = [
                name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")
            ]
            headers = {name: header for name in names if (header := _read_header(archive, name))}
        key = select_key(path, {name: shape for name, (shape, _) in headers.items()}, key)
        require_solve_memory(path, *headers[key])
        with translate_decoder_errors(path), archive.open(f"{key}.npy") as member:
            values = npy.read_array(member)
    yield MatrixFile(to_numeric_array(values, str(path)), _write_npy)


def _read_header(archive: zipfile.ZipFile, name: str) -> tuple[tuple[int, ...], Any] | None:
    """Return the shape and dtype of a numeric array."""
    with archive.open(f"{name}.npy") as member:
        if (read_header := HEADER_READERS.get(npy.read_magic(member))) is None:
            return None
        shape, _, dtype = read_header(member)
    return (shape, dtype) if dtype.kind in NUMERIC_KINDS else None


def _write_npy(path: Path, output: Any, windows: Sequence[Window]) -> None:
    with path.open("wb") as file:
        axis = int(windows[0][0] == slice(None))
        copy_windows(output, NpyWriter(file, output.shape, output.dtype, axis), windows)
