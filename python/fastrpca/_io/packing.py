"""The CF conventions for packed and missing values, which h5py and Zarr do not apply."""

import base64
from typing import Any

import numpy as np

from .._utils.arrays import StoredArray, get_result_dtype, is_store
from .._utils.types import Array


def unpack_store(store: Any) -> Any:
    """Return ``store``, or an `UnpackedArray` if its attributes change what its values mean."""
    if not is_store(store) or isinstance(store, StoredArray) or store.dtype.kind not in "iuf":
        return store
    scale, offset = (_read_numbers(store, name)[:1] for name in ("scale_factor", "add_offset"))
    markers = [*_read_numbers(store, "_FillValue"), *_read_numbers(store, "missing_value")]
    # In Zarr format 2, xarray stores _FillValue as the array's own fill value.
    if "_ARRAY_DIMENSIONS" in store.attrs and getattr(store, "fill_value", None) is not None:
        markers.append(store.fill_value)
    markers = [marker for marker in markers if not np.isnan(marker)]
    is_unsigned = store.dtype.kind == "i" and store.attrs.get("_Unsigned") in ("true", b"true")
    if not (scale.size or offset.size or markers or is_unsigned):
        return store
    return UnpackedArray(store, scale, offset, markers, is_unsigned)


def _read_numbers(store: Any, name: str) -> Array:
    value = store.attrs.get(name, np.empty(0, np.float32))
    try:
        # In Zarr format 3, xarray stores the _FillValue of floats as the bytes of a float64.
        if name == "_FillValue" and isinstance(value, str) and value.endswith("="):
            return np.frombuffer(base64.b64decode(value), "<f8")
        numbers = np.ravel(value)
        numbers = numbers if numbers.dtype.kind in "iuf" else numbers.astype(float)
    except TypeError, ValueError:
        raise ValueError(f"the attribute {name} must be a number, got {value!r:.60}") from None
    if name in ("scale_factor", "add_offset") and len(np.unique(numbers)) > 1:
        raise ValueError(f"the attribute {name} must be a single number, got {value!r:.60}")
    return numbers


class UnpackedArray(StoredArray):
    """``store * scale + offset``, with NaN at ``markers``. Either number may be an empty array."""

    def __init__(
        self, store: Any, scale: Array, offset: Array, markers: list[Any], is_unsigned: bool
    ) -> None:
        dtypes = (get_result_dtype(array.dtype) for array in (store, scale, offset))
        super().__init__(store.shape, np.result_type(*dtypes), store.chunks)
        self.store, self._scale, self._offset = store, scale, offset
        self._is_unsigned = is_unsigned
        # A marker of another precision matches after rounding to that of the data.
        with np.errstate(over="ignore"):
            self._markers = np.array(markers, store.dtype if store.dtype.kind == "f" else None)

    def __getitem__(self, key: Any) -> Array:
        packed: Array = self.store[key]
        is_missing = np.isin(packed, self._markers)
        if self._is_unsigned:
            packed = packed.view(packed.dtype.str.replace("i", "u"))
            is_missing |= np.isin(packed, self._markers)
        values = packed.astype(self.dtype)
        values[is_missing] = np.nan
        if self._scale.size:
            values *= self._scale[0]
        if self._offset.size:
            values += self._offset[0]
        return values
