"""Classifies array-like objects, and converts them to dtypes that the core reads."""

import numbers
import sys
from abc import ABC, abstractmethod
from os import PathLike
from typing import Any

import numpy as np

from .optional import is_instance
from .types import Array, Mask

NATIVE_FLOAT_DTYPES = (np.dtype(np.float64), np.dtype(np.float32))
STORE_PACKAGES = ("h5py", "netCDF4", "zarr")


class StoredArray(ABC):
    """A view of an array in a file. Indexing with slices reads and decodes the selection."""

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], chunks: tuple[int, ...] | None
    ) -> None:
        self.shape, self.dtype, self.chunks = shape, dtype, chunks

    @abstractmethod
    def __getitem__(self, key: Any) -> Array: ...


def get_result_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """float32 for floats of up to 32 bits and integers of up to 16, otherwise float64."""
    if dtype.kind == "c":
        return np.dtype(np.complex64 if dtype.itemsize <= 8 else np.complex128)
    is_single = dtype.itemsize <= (4 if dtype.kind == "f" else 2)
    return np.dtype(np.float32 if is_single else np.float64)


def mask_with_nan(values: Array, observed: Mask) -> Array:
    return np.where(observed, values.astype(get_result_dtype(values.dtype), copy=False), np.nan)


def normalize_booleans(values: Mask) -> Mask:
    """Return booleans whose bytes are 0 or 1, as Rust requires. Pillow stores True as 255."""
    raw = values.view(np.uint8)
    return values if raw.max(initial=0) <= 1 else np.asarray(raw != 0)


def stack_masked_rows(data: Any) -> Any:
    """Return a list of masked arrays as one. ``np.asarray`` would drop their masks."""
    if not (isinstance(data, list | tuple) and "numpy.ma" in sys.modules):
        return data
    has_masks = any(issubclass(kind, np.ma.MaskedArray) for kind in {*map(type, data)})
    return np.ma.stack(data) if has_masks and len({*map(np.shape, data)}) == 1 else data


def is_scipy_sparse(value: object) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(value))


def is_store(value: object) -> bool:
    is_native = is_instance(value, "zarr", "Array") or is_instance(value, "h5py", "Dataset")
    return is_native or isinstance(value, StoredArray)


def is_dask_array(value: object) -> bool:
    return is_instance(value, "dask.array", "Array")


def is_user_memmap(value: object) -> bool:
    """Whether ``value`` maps a file of the user's. joblib also maps plain arguments."""
    if not isinstance(value, np.memmap) or value.mode is None:
        return False
    return "joblib_memmapping_folder" not in str(value.filename)


class _XarrayStore(StoredArray):
    def __init__(self, array: Any) -> None:
        preferred = array.encoding.get("preferred_chunks", {})
        chunks = tuple(int(np.max(preferred.get(dim, 1))) for dim in array.dims)
        super().__init__(array.shape, array.dtype, chunks)
        self._variable = array.variable

    def __getitem__(self, key: Any) -> Array:
        return np.asarray(self._variable[key].to_numpy())


def unwrap_lazy_xarray(value: Any) -> Any:
    """Return the Dask array or the file behind a DataArray that is not loaded, else ``value``."""
    # xarray has no public test for a variable that is still in its file.
    if not is_instance(value, "xarray", "DataArray") or value.variable._in_memory:
        return value
    return _XarrayStore(value) if value.chunks is None else value.data


def is_out_of_core(value: object) -> bool:
    """Whether ``value`` is of a type that may be larger than memory."""
    return is_user_memmap(value) or is_store(value) or is_dask_array(value)


def reject_lazy_array(data: Any, name: str) -> None:
    """Raise TypeError for ``data`` that ``np.asarray`` would silently load into memory."""
    package = type(data).__module__.partition(".")[0]
    kind = f"{name} is a {package}.{type(data).__name__}"
    if package in (*STORE_PACKAGES, "xarray") and not hasattr(data, "shape"):
        raise TypeError(f"{kind}; pass one of the arrays in it")
    if is_instance(data, "polars", "LazyFrame"):
        raise TypeError(f"{kind}; pass {name}.collect()")
    is_deferred = "dask" in sys.modules and sys.modules["dask"].is_dask_collection(data)
    if package in STORE_PACKAGES or is_deferred:
        alternative = "it" if package == "xarray" else "a Zarr, HDF5 or Dask array"
        raise TypeError(
            f"{kind}, which would have to be loaded whole here. If it fits in memory, pass "
            f"np.asanyarray({name}); decompose can read {alternative} in blocks"
        )


def to_numeric_array(data: Any, name: str, *, allows_complex: bool = False) -> Array:
    """Return an aligned array of native-endian integers or floats, as a view if possible.

    Masked entries become NaN. With ``allows_complex``, it may be complex64 or complex128.
    """
    # Fast path: with single-row batches, the checks below would dominate the run time.
    if type(data) is np.ndarray and data.dtype in NATIVE_FLOAT_DTYPES and data.flags.aligned:
        return data
    if isinstance(data, str | PathLike):
        raise TypeError(f"{name} must hold real numbers, got text or a path: {data!r:.60}")
    if is_scipy_sparse(data):
        raise TypeError(
            f"{name} is a SciPy sparse matrix, and L is dense: pass {name}.toarray(), with "
            f"observed={name}.toarray() != 0 if the entries that it does not store are missing"
        )
    reject_lazy_array(data, name)
    if is_instance(data, "torch", "Tensor"):
        data = data.detach()
    try:
        array = np.asanyarray(stack_masked_rows(data))
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None
    if is_instance(array, "numpy.ma", "MaskedArray") and np.ma.is_masked(array):
        values = to_numeric_array(np.asarray(array), name, allows_complex=allows_complex)
        return mask_with_nan(values, ~np.ma.getmaskarray(array))
    values = np.asarray(array)
    kind, size = values.dtype.kind, values.dtype.itemsize
    if kind == "O":
        return convert_objects_to_floats(values, name)
    if kind == "c" and allows_complex:
        return values.astype(get_result_dtype(values.dtype), copy=False)
    if kind not in "biuf":
        descriptions = {"c": "complex numbers", "U": "text", "S": "text", "T": "text", "M": "dates"}
        description = descriptions.get(kind, "other values")
        raise TypeError(f"{name} must hold real numbers, got {description} (dtype {values.dtype})")
    if kind == "b":
        return normalize_booleans(values).view(np.uint8)
    native = f"={kind}{min(max(size, 4), 8) if kind == 'f' else size}"
    return values.astype(native, copy=not values.flags.aligned)


def convert_objects_to_floats(values: Array, name: str) -> Array:
    """None and NA become NaN. Strings are rejected: parsing them would hide a label column."""
    for value in {type(value): value for value in values.flat}.values():
        if "pandas" in sys.modules and value is sys.modules["pandas"].NA:
            values = np.where(sys.modules["pandas"].isna(values), np.nan, values)
            continue
        is_number = isinstance(value, numbers.Number | np.bool_ | None)
        if not is_number or isinstance(value, complex | np.complexfloating):
            raise TypeError(f"{name} must hold real numbers, got {value!r:.60}")
    try:
        return values.astype(np.float64)
    except OverflowError:
        raise ValueError(f"{name} holds a number too large for float64") from None
