"""MATLAB files: up to version 7 through SciPy, and version 7.3, which is HDF5, through h5py."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..._utils.arrays import is_scipy_sparse, to_numeric_array
from ..._utils.errors import translate_decoder_errors
from ..._utils.memory import spool_to_file
from ..._utils.optional import require_extra
from ..._utils.types import Array
from ..store_writer import compute_output_chunks
from ..stores import MatrixStore, Window
from .common import MatrixFile, is_solved_in_memory, require_solve_memory, select_key
from .stores import open_hdf5_file

NUMERIC_CLASSES = {"double": "f8", "single": "f4", "logical": "u1", "sparse": "f8"} | {
    name: name for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")
}
# The major version in the header of the files that MATLAB calls 7.3.
HDF5_VERSION = 2
# Version 7.3 starts with this, in an HDF5 user block: text, an offset, the version, the byte order.
HDF5_HEADER = b"MATLAB 7.3 MAT-file, HDF5 schema 1.00 .".ljust(116) + bytes(8) + b"\0\2IM"
USER_BLOCK_BYTES = 512


@contextmanager
def open_mat(path: Path, key: str | None) -> Iterator[MatrixFile]:
    with require_extra("mat"):
        from scipy.io import matlab

    with path.open("rb") as file, translate_decoder_errors(path):
        is_hdf5 = matlab.matfile_version(file)[0] == HDF5_VERSION
    read, write = (_read_hdf5, _write_hdf5) if is_hdf5 else (_read_classic, _write_classic)
    yield MatrixFile(read(path, key), write, first_index=1)


def _read_classic(path: Path, key: str | None) -> Array:
    from scipy.io import matlab

    with path.open("rb") as file:
        with translate_decoder_errors(path):
            variables = {name: (shape, kind) for name, shape, kind in matlab.whosmat(file)}
        shapes = {
            name: shape for name, (shape, kind) in variables.items() if kind in NUMERIC_CLASSES
        }
        key = select_key(path, shapes, key)
        shape, kind = variables[key]
        require_solve_memory(path, shape, np.dtype(NUMERIC_CLASSES[kind]))
        with translate_decoder_errors(path):
            array = matlab.loadmat(file, variable_names=[key], spmatrix=False)[key]
    values = to_numeric_array(array.toarray() if is_scipy_sparse(array) else array, str(path))
    # MATLAB stores integral doubles as small integers. `mat_dtype` would undo that, but would also
    # drop imaginary parts.
    return values.astype(float, copy=False) if kind == "double" else values


def _write_classic(path: Path, output: Any, _: Sequence[Window]) -> None:
    from scipy.io import matlab

    try:
        matlab.savemat(path, {path.stem: output})
    except matlab.MatWriteError, OverflowError:
        hint = "save M with save(..., '-v7.3')"
        raise ValueError(f"{path.stem} is too large for a version 7 file; {hint}") from None


def _get_hdf5_shape(variable: Any) -> tuple[int, ...] | None:
    """Return the shape of a numeric variable. HDF5 has MATLAB's axes in reverse order."""
    kind = np.asarray(variable.attrs.get("MATLAB_class", "")).astype(str).item()
    if kind not in NUMERIC_CLASSES or variable.attrs.get("MATLAB_empty"):
        return None
    if "MATLAB_sparse" in variable.attrs:
        return int(variable.attrs["MATLAB_sparse"]), len(variable["jc"]) - 1
    return tuple(variable.shape[::-1])


def _read_hdf5(path: Path, key: str | None) -> Array:
    with open_hdf5_file(path) as file:
        with translate_decoder_errors(path):
            shapes = {name: shape for name in file if (shape := _get_hdf5_shape(file[name]))}
        key = select_key(path, shapes, key)
        variable = file[key]
        is_sparse = "MATLAB_sparse" in variable.attrs
        if (variable.get("data", np.empty(0)) if is_sparse else variable).dtype.names:
            raise TypeError(f"{path} must hold real numbers, got complex numbers in {key}")
        if is_sparse:
            return _read_hdf5_sparse(path, variable, shapes[key])
        store = MatrixStore(variable, None)
        with translate_decoder_errors(path):
            if is_solved_in_memory(store.shape, store.read_dtype):
                return store.read(slice(None), slice(None)).T
            blocks = (store.read(*window) for window in store.split_into_windows(0))
            return spool_to_file(blocks, store.shape, store.read_dtype, "save M as .npy").T


def _read_hdf5_sparse(path: Path, group: Any, shape: tuple[int, ...]) -> Array:
    from scipy.sparse import csc_array

    require_solve_memory(path, shape, np.dtype(float))
    with translate_decoder_errors(path):
        # A matrix of zeros has neither data nor row indices.
        parts = (np.asarray(group.get(name, np.empty(0, int))) for name in ("data", "ir", "jc"))
        matrix = csc_array(tuple(parts), shape, float)
        matrix.check_format()
        return np.asarray(matrix.toarray())


def _write_hdf5(path: Path, output: Any, windows: Sequence[Window]) -> None:
    import h5py

    chunks = compute_output_chunks(output.shape, windows[0])[::-1]
    with h5py.File(path, "w-", userblock_size=USER_BLOCK_BYTES) as file:
        dataset = file.create_dataset(path.stem, output.shape[::-1], output.dtype, chunks=chunks)
        dataset.attrs["MATLAB_class"] = np.bytes_("single" if output.dtype == "f4" else "double")
        for window in windows:
            dataset[window[::-1]] = output[window].T
    with path.open("r+b") as raw_file:
        raw_file.write(HDF5_HEADER)
