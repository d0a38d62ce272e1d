"""A read-only array that computes only the entries that are indexed."""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .types import Array, Selection

# Iteration builds about this many entries per call, which is enough to use all threads.
BATCH_ENTRIES = 1 << 22


class LazyArray(np.lib.mixins.NDArrayOperatorsMixin):
    """A read-only array. Indexing builds only the selected entries; ``np.asarray`` builds all.

    Attributes
    ----------
    shape : tuple of int
    dtype : numpy.dtype
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: Any,
        build: Callable[..., Array],
        lazy_axes: int,
        origin: tuple[object, str],
    ) -> None:
        """``build`` takes a selection for each of the first ``lazy_axes`` axes.

        ``origin`` is the object and attribute name that yield this array, and is what gets pickled.
        """
        self.shape, self.dtype = shape, np.dtype(dtype)
        self.ndim, self.size = len(shape), math.prod(shape)
        self._build, self._lazy_axes, self._origin = build, lazy_axes, origin

    def build_block(self, *selections: Selection) -> Array:
        """Return the outer product of one increasing selection per lazy axis."""
        return self._build(*selections)

    def rebuild(self, shape: tuple[int, ...], build: Callable[..., Array]) -> LazyArray:
        """Return an array of the same origin, whose ``build`` takes a selection for every axis."""
        return LazyArray(shape, self.dtype, build, len(shape), self._origin)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, self._origin

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {' x '.join(map(str, self.shape))} {self.dtype}>"

    def __getattr__(self, name: str) -> Any:
        is_numpy = not name.startswith("_") and hasattr(np.ndarray, name)
        hint = "; take a slice first, or build it all with np.asarray" if is_numpy else ""
        raise AttributeError(f"a lazy array has no attribute {name!r}{hint}")

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        step = max(1, BATCH_ENTRIES * len(self) // self.size)
        for start in range(0, len(self), step):
            yield from self[start : start + step]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a lazy array has no values in memory to share")
        return np.asarray(self[:], dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(target, LazyArray) for target in options.get("out", ())):
            raise TypeError("a lazy array is read-only; np.asarray gives a copy")
        values = (np.asarray(value) if isinstance(value, LazyArray) else value for value in inputs)
        return getattr(ufunc, method)(*values, **options)

    def __getitem__(self, key: Any) -> Any:
        selections: list[Selection] = []
        block_key = []
        for index in _expand_key(key, self.ndim):
            if index is not None and len(selections) < self._lazy_axes:
                selection, index = _split_index(index, self.shape[len(selections)])
                selections.append(selection)
            block_key.append(index)
        return self._build(*selections)[tuple(block_key)]


def _expand_key(key: Any, ndim: int) -> list[Any]:
    """Return one index per axis, with any new axes between them."""
    indices: list[Any] = []
    for index in key if isinstance(key, tuple) else (key,):
        is_basic = index is None or index is ... or isinstance(index, slice)
        if not is_basic and np.ndim(index) != 1 and np.asarray(index).dtype == bool:
            raise IndexError("a lazy array takes a mask along one axis; for more, use np.asarray")
        indices.append(index)
    omitted_axes = ndim - sum(index is not None and index is not ... for index in indices)
    if omitted_axes < 0:
        raise IndexError(f"too many indices for an array of {ndim} dimensions")
    position = next(
        (position for position, index in enumerate(indices) if index is ...), len(indices)
    )
    return [*indices[:position], *[slice(None)] * omitted_axes, *indices[position + 1 :]]


def _split_index(index: Any, length: int) -> tuple[Selection, Any]:
    """Split ``index`` into the selection to build and an index into the built block."""
    if isinstance(index, slice):
        span = range(length)[index]
        step = 1 if span.step > 0 else -1
        span = span[::step] or range(0)
        return slice(span.start, span.stop, span.step), slice(None, None, step)
    if np.ndim(index) == 0:
        if not -length <= (position := operator.index(index)) < length:
            raise IndexError(f"index {position} is out of bounds for an axis of length {length}")
        return slice(position % length, position % length + 1), 0
    positions = np.arange(length)[index]
    distinct, inverse = np.unique(positions, return_inverse=True)
    return distinct, inverse.reshape(positions.shape)
