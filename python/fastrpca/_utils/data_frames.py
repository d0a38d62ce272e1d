"""Converts data frames into arrays. narwhals reads those of libraries other than pandas."""

from typing import Any

import numpy as np

from .arrays import convert_objects_to_floats, get_result_dtype
from .optional import is_instance
from .types import Array


def is_data_frame(data: object) -> bool:
    # Arrays and lists need no import.
    if not hasattr(type(data), "columns"):
        return False
    import narwhals

    return is_pandas_like(data) or isinstance(
        narwhals.from_native(data, eager_only=True, pass_through=True), narwhals.DataFrame
    )


def is_series(data: object) -> bool:
    if not hasattr(type(data), "to_frame"):
        return False
    from narwhals.dependencies import is_into_series

    return is_into_series(data)


def is_pandas_like(data: object) -> bool:
    from narwhals.dependencies import is_pandas_like_dataframe

    return is_pandas_like_dataframe(data)


def convert_data_frame(frame: Any, name: str) -> Array:
    """Nulls become NaN. The result is a view if the frame's layout allows it."""
    return (_convert_pandas_frame if is_pandas_like(frame) else _convert_other_frame)(frame, name)


def _build_column_error(name: str, column: object, dtype: object, has_index: bool) -> TypeError:
    hint = "drop it" + " or make it the index" * has_index
    return TypeError(f"column {column!r} of {name} has dtype {dtype}, not real numbers; {hint}")


def _get_storage_dtype(dtype: Any) -> Any:
    """Return the NumPy dtype behind a nullable, Arrow or sparse dtype."""
    if is_instance(dtype, "pandas", "SparseDtype"):
        return dtype.subtype
    return getattr(dtype, "numpy_dtype", dtype)


def _convert_pandas_frame(frame: Any, name: str) -> Array:
    dtypes = set(frame.dtypes)
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return np.asarray(frame.to_numpy(dtype=np.result_type(*dtypes or [float])))
    for column, series in frame.items():
        dtype = _get_storage_dtype(series.dtype)
        if isinstance(dtype, np.dtype) and dtype.kind == "O":
            try:
                convert_objects_to_floats(series.dropna().to_numpy(object), name)
            except TypeError:
                raise _build_column_error(name, column, series.dtype, True) from None
        elif dtype.kind not in "biuf":
            raise _build_column_error(name, column, series.dtype, True)
    dtype = get_result_dtype(np.result_type(*map(_get_storage_dtype, dtypes)))
    return np.stack([series.to_numpy(dtype, na_value=np.nan) for _, series in frame.items()]).T


def _convert_other_frame(native_frame: Any, name: str) -> Array:
    import narwhals

    frame = narwhals.from_native(native_frame, eager_only=True)
    # The types that NumPy lacks, or that have no NaN for their nulls.
    casts: dict[Any, Any] = {narwhals.Boolean: narwhals.Float32, narwhals.Decimal: narwhals.Float64}
    casts |= {narwhals.Int128: narwhals.Float64, narwhals.UInt128: narwhals.Float64}
    expressions = []
    for index, (column, dtype) in enumerate(frame.schema.items()):
        if (target := casts.get(dtype.base_type())) is not None:
            expressions.append(narwhals.nth(index).cast(target))
        elif not dtype.is_numeric():
            raise _build_column_error(name, column, dtype, False)
    return np.asarray((frame.with_columns(expressions) if expressions else frame).to_numpy())
