"""Reads a matrix from a file of arrays, and writes results in the same format."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from .common import MatrixFile
from .matlab import open_mat
from .netcdf import open_netcdf
from .numpy_files import open_npy, open_npz
from .stores import open_hdf5, open_zarr


class ArrayFormat(NamedTuple):
    """``open_matrix`` takes the path and the value of ``--key``."""

    open_matrix: Callable[[Path, str | None], AbstractContextManager[MatrixFile]]
    output_suffix: str


ARRAY_FORMATS = {
    ".npy": ArrayFormat(open_npy, ".npy"),
    ".npz": ArrayFormat(open_npz, ".npy"),
    ".mat": ArrayFormat(open_mat, ".mat"),
    ".zarr": ArrayFormat(open_zarr, ".zarr"),
    **{suffix: ArrayFormat(open_hdf5, suffix) for suffix in (".h5", ".hdf5")},
    **{suffix: ArrayFormat(open_netcdf, suffix) for suffix in (".cdf", ".nc", ".nc4")},
}
