"""netCDF files, through xarray. A variable's first dimension gives the rows of its matrix."""

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from ..._utils.arrays import to_numeric_array
from ..._utils.errors import translate_decoder_errors
from ..._utils.memory import spool_to_file
from ..._utils.optional import require_extra
from ..._utils.types import Array
from ..stores import BLOCK_BYTES, Window
from .common import NUMERIC_KINDS, MatrixFile, is_solved_in_memory, select_key


@contextmanager
def open_netcdf(path: Path, key: str | None) -> Iterator[MatrixFile]:
    with require_extra("netcdf"):
        import netCDF4  # noqa: F401
        import xarray

    path.open("rb").close()
    with translate_decoder_errors(path):
        # Times stay encoded, so that they are copied exactly, whatever their calendar.
        dataset = xarray.open_dataset(
            path.absolute(), engine="netcdf4", decode_times=False, decode_coords="all", cache=False
        )
    with dataset:
        _check_complete(path, dataset)
        shapes = {
            str(name): (len(array), math.prod(array.shape[1:])) if array.ndim > 2 else array.shape
            for name, array in dataset.data_vars.items()
            if array.dtype.kind in NUMERIC_KINDS
        }
        array = dataset[select_key(path, shapes, key)]
        with translate_decoder_errors(path):
            values = _read_matrix(array)
            rows, *columns = (_format_coordinate(array, name) for name in array.dims)
        row_labels = [(str(array.dims[0]), rows)] if array.dims[0] in array.coords else []
        column_names = [*map(" ".join, product(*columns))]
        yield MatrixFile(values, partial(_write_netcdf, array), 0, row_labels, column_names)


def _check_complete(path: Path, dataset: Any) -> None:
    """The netCDF library reads zeros beyond the end of a file in the classic format."""
    with path.open("rb") as file:
        is_classic = file.read(3) == b"CDF"
    variables = dataset.variables.values()
    data_size = sum(v.size * np.dtype(v.encoding.get("dtype", "u1")).itemsize for v in variables)
    if is_classic and (size := path.stat().st_size) < data_size:
        raise ValueError(f"{path} is truncated: it has {size:,} bytes, but {data_size:,} of data")


def _split_rows(array: Any) -> list[slice]:
    chunk = (array.encoding.get("chunksizes") or (1,))[0]
    step = max(1, BLOCK_BYTES * len(array) // array.nbytes // chunk) * chunk
    return [slice(start, start + step) for start in range(0, len(array), step)]


def _read_matrix(array: Any) -> Array:
    shape = len(array), array.size // len(array)
    if is_solved_in_memory(shape, array.dtype):
        return to_numeric_array(array.to_numpy().reshape(shape), str(array.name))
    blocks = (array.variable[rows].to_numpy() for rows in _split_rows(array))
    return spool_to_file(blocks, shape, array.dtype.newbyteorder("="), "save M as Zarr")


def _format_coordinate(array: Any, name: Hashable) -> list[str]:
    """A dimension without a coordinate counts from 0."""
    import netCDF4

    coordinate = array[name]
    units, calendar = coordinate.attrs.get("units"), coordinate.attrs.get("calendar", "standard")
    values = coordinate.to_numpy()
    # A unit such as "months since" has no fixed length, and stays a number.
    with suppress(ValueError):
        values = netCDF4.num2date(values, units, calendar) if " since " in str(units) else values
    return [
        value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        for value in values
    ]


def _write_netcdf(array: Any, path: Path, output: Any, _: Sequence[Window]) -> None:
    """Write ``output`` with the dimensions, coordinates and units of ``array``."""
    import netCDF4

    coordinates = array.coords.to_dataset().copy()
    for coordinate in coordinates.variables.values():
        # The variable with the cell bounds is not copied.
        coordinate.encoding.pop("bounds", None)
    coordinates.drop_attrs(deep=False).reset_coords().to_netcdf(path, engine="netcdf4")
    with netCDF4.Dataset(path, "a") as file:
        for name in array.sizes.keys() - file.dimensions.keys():
            file.createDimension(name, array.sizes[name])
        variable = file.createVariable(path.stem, output.dtype, array.dims, fill_value=np.nan)
        attributes = {
            "units": array.attrs.get("units"),
            "coordinates": " ".join(name for name in array.coords if name not in array.dims),
        }
        variable.setncatts({name: value for name, value in attributes.items() if value})
        for rows in _split_rows(array):
            variable[rows] = output[rows].reshape(-1, *array.shape[1:])
