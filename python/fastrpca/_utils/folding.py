"""The map between an array that is not 2-D and the matrix that is solved in its place."""

import math
from typing import Any, NamedTuple

import numpy as np

from .arrays import StoredArray
from .lazy_array import LazyArray
from .types import Array, Selection


class Folding(NamedTuple):
    """A series has a row per period, and any other array a row per index of its first axis."""

    shape: tuple[int, ...]
    # What was subtracted from a series before it was folded.
    trend: Array | None = None

    def unfold(self, matrix: Any) -> Any:
        """Return ``matrix``, which may be lazy, in ``shape``. An axis of length 1 broadcasts."""
        if len(self.shape) == 1:
            return matrix.reshape(-1)[: self.shape[0]]
        if isinstance(matrix, LazyArray):
            return matrix.rebuild(self.shape, lambda *key: self._select_entries(matrix, *key))
        trailing_shape = self.shape[1:] if matrix.shape[1] > 1 else (1,) * (len(self.shape) - 1)
        return matrix.reshape(matrix.shape[0], *trailing_shape)

    def _select_entries(self, matrix: LazyArray, rows: Selection, *selections: Selection) -> Array:
        trailing_shape = self.shape[1:]
        indices = [np.arange(n)[key] for n, key in zip(trailing_shape, selections, strict=True)]
        shape = [len(axis_indices) for axis_indices in indices]
        columns: Selection = slice(None)
        if tuple(shape) != trailing_shape:
            columns = np.ravel_multi_index(np.ix_(*indices), trailing_shape).ravel()
        block = matrix.build_block(rows, columns)
        return block.reshape(len(block), *shape)


class FlattenedArray(StoredArray):
    """A stored array of three or more axes, as a matrix with a row per index of the first."""

    def __init__(self, store: Any, chunks: tuple[int, ...]) -> None:
        self._store, self._stride = store, math.prod(store.shape[2:])
        shape = store.shape[0], store.shape[1] * self._stride
        super().__init__(shape, store.dtype, (chunks[0], chunks[1] * self._stride))

    def __getitem__(self, key: Any) -> Array:
        rows, columns = key
        start, stop, step = columns.indices(self.shape[1])
        first = start // self._stride
        block = self._store[rows, first : -(-stop // self._stride)]
        block = block.reshape(len(block), math.prod(block.shape[1:]))
        values: Array = block[:, start - first * self._stride : stop - first * self._stride : step]
        return values
