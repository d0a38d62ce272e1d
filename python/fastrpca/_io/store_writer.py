"""Creates output arrays in Zarr, HDF5 or .npy files, to be written one block at a time."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from .._utils.optional import require_extra
from .._utils.types import Array
from .stores import Window

# Chunks of a few megabytes suit both Zarr and Dask.
CHUNK_ENTRIES = 1 << 20


class NpyWriter:
    """Appends blocks along ``axis`` in order. With a memory map, a full disk would raise SIGBUS."""

    def __init__(self, file: Any, shape: tuple[int, ...], dtype: np.dtype[Any], axis: int) -> None:
        header = {"descr": dtype.str, "fortran_order": axis == 1, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        self._file, self._axis = file, axis

    def __setitem__(self, _: Window, block: Array) -> None:
        self._file.write(np.ascontiguousarray(block.swapaxes(0, self._axis)).data)


def compute_output_chunks(shape: tuple[int, ...], first_window: Window) -> tuple[int, ...]:
    """No chunk spans two windows, so none is written twice."""
    axis = int(first_window[0] == slice(None))
    length = first_window[axis].stop
    if len(shape) > 2:
        height = CHUNK_ENTRIES // (length * math.prod(shape[2:]))
        return length, min(shape[1], max(1, height)), *shape[2:]
    width = min(shape[1 - axis], max(1, CHUNK_ENTRIES // length))
    return (width, length) if axis else (length, width)


@contextmanager
def create_output_arrays(
    path: Path,
    shape: tuple[int, ...],
    axis: int,
    first_window: Window,
    dtypes: Mapping[str, np.dtype[Any]],
) -> Iterator[dict[str, Any]]:
    """Yield an array for each name in ``dtypes``, to be written in windows along ``axis``."""
    with ExitStack() as files:
        create_array = _open_container(shape, axis, first_window, path, files)
        yield {name: create_array(name, dtype) for name, dtype in dtypes.items()}


def _open_container(
    shape: tuple[int, ...], axis: int, first_window: Window, path: Path, files: ExitStack
) -> Callable[[str, np.dtype[Any]], Any]:
    suffix = path.suffix.lower()
    chunks = compute_output_chunks(shape, first_window)
    if suffix == ".zarr":
        with require_extra("stores"):
            import zarr

        zarr.open_group(str(path), mode="w-")
        return lambda name, dtype: zarr.open_array(
            str(path), path=name, mode="w-", shape=shape, chunks=chunks, dtype=dtype
        )
    if suffix in (".h5", ".hdf5"):
        with require_extra("stores"):
            import h5py

        file = files.enter_context(h5py.File(path, "w-"))
        layout = chunks if axis else None
        return lambda name, dtype: file.create_dataset(name, shape, dtype, chunks=layout)
    path.mkdir(exist_ok=True)
    return lambda name, dtype: NpyWriter(
        files.enter_context((path / f"{name}.npy").open("wb")), shape, dtype, axis
    )
