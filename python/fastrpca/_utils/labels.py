"""The labels of series, data frames and xarray arrays: attaching them, and aligning a mask."""

from typing import Any, NamedTuple

import numpy as np

from .data_frames import is_data_frame, is_pandas_like, is_series
from .lazy_array import LazyArray
from .optional import is_instance


class FrameLabels(NamedTuple):
    """``backend`` is the frame's library. Only those that follow pandas have an ``index``."""

    index: Any
    columns: Any
    backend: str = "pandas"

    def attach(self, values: Any) -> Any:
        import narwhals

        backend: Any = narwhals.Implementation.from_string(self.backend)
        if self.index is not None:
            # narwhals has no duplicate column names, which these libraries allow.
            library = backend.to_native_namespace()
            return library.DataFrame(values, index=self.index, columns=self.columns, copy=False)
        return narwhals.from_numpy(values, self.columns, backend=backend).to_native()

    def align_mask(self, observed: Any, name: str) -> Any:
        """Return ``observed`` with its rows and columns in the order of these labels."""
        if not isinstance(other := get_labels(observed), FrameLabels):
            return observed
        if self.index is not None and other.index is not None:
            rows = _find_positions(self.index, other.index, name)
            return observed.iloc[rows, _find_positions(self.columns, other.columns, name)]
        if {*self.columns}.isdisjoint(other.columns):
            # A frame that was made from an array has default names.
            return observed
        if {*self.columns} != {*other.columns}:
            raise _build_label_error(name)
        import narwhals

        return narwhals.from_native(observed)[[*self.columns]].to_native()

    def get_axis_labels(self) -> tuple[Any, Any]:
        """Return the labels of the rows and of the columns, or None."""
        return self.index, self.columns


class SeriesLabels(NamedTuple):
    """Those of the data frame that has the series as its only column."""

    index: Any
    name: Any
    backend: str

    def attach(self, values: Any) -> Any:
        import narwhals

        backend: Any = narwhals.Implementation.from_string(self.backend)
        if self.index is not None:
            return backend.to_native_namespace().Series(values, self.index, name=self.name)
        return narwhals.Series.from_numpy(self.name, values, backend=backend).to_native()

    def align_mask(self, observed: Any, name: str) -> Any:
        other = get_labels(observed)
        if self.index is None or not isinstance(other, SeriesLabels) or other.index is None:
            return observed
        return observed.iloc[_find_positions(self.index, other.index, name)]

    def get_axis_labels(self) -> tuple[Any, Any]:
        return self.index, None


class ArrayLabels(NamedTuple):
    """The dimensions and coordinates of an xarray DataArray."""

    dims: tuple[Any, ...]
    coords: Any
    name: Any

    def attach(self, values: Any) -> Any:
        import xarray

        if isinstance(values, LazyArray):
            from .xarray_backend import wrap_lazy_array

            values = wrap_lazy_array(values)
        return xarray.DataArray(xarray.Variable(self.dims, values), self.coords, name=self.name)

    def align_mask(self, observed: Any, name: str) -> Any:
        if not is_instance(observed, "xarray", "DataArray") or {*self.dims}.isdisjoint(
            observed.dims
        ):
            return observed
        if {*self.dims} != {*observed.dims}:
            raise ValueError(f"observed has dimensions {observed.dims}, but {name} has {self.dims}")
        positions = {
            dim: _find_positions(self.coords.indexes[dim], observed.indexes[dim], name)
            for dim in self.dims
            if dim in self.coords.indexes and dim in observed.indexes
        }
        return observed.isel(positions).transpose(*self.dims)

    def get_axis_labels(self) -> tuple[Any, Any]:
        rows, *others = (self.coords.indexes.get(dim) for dim in self.dims)
        return rows, others[0] if len(others) == 1 else None


type Labels = FrameLabels | SeriesLabels | ArrayLabels


def get_labels(data: Any) -> Labels | None:
    if is_instance(data, "xarray", "DataArray"):
        return ArrayLabels(data.dims, data.coords.copy(), data.name)
    if not (is_data_frame(data) or is_series(data)):
        return None
    import narwhals

    if is_series(data):
        series = narwhals.from_native(data, series_only=True)
        return SeriesLabels(
            narwhals.maybe_get_index(series), series.name, series.implementation.value
        )
    if is_pandas_like(data):
        backend = narwhals.from_native(data.iloc[:0, :0]).implementation
        return FrameLabels(data.index, data.columns, backend.value)
    frame = narwhals.from_native(data, eager_only=True)
    return FrameLabels(None, frame.columns, frame.implementation.value)


def restore_labels(fields: dict[str, Any]) -> Labels:
    """Invert ``_asdict``."""
    if "dims" in fields:
        return ArrayLabels(**fields)
    return FrameLabels(**fields) if "columns" in fields else SeriesLabels(**fields)


def _build_label_error(name: str) -> ValueError:
    return ValueError(f"observed has other labels than {name}; pass an array to ignore them")


def _find_positions(labels: Any, mask_labels: Any, name: str) -> Any:
    """Return where each of ``labels`` is in ``mask_labels``. Both are pandas indexes."""
    if labels.equals(mask_labels):
        return slice(None)
    if not mask_labels.is_unique or np.any((positions := mask_labels.get_indexer(labels)) < 0):
        raise _build_label_error(name)
    return positions
