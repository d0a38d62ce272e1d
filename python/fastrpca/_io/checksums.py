"""Detects that a matrix in a file has changed since it was solved."""

import mmap
from typing import Any

import numpy as np

from .._utils.types import Array

HINT = "sparse and outliers read M again, so keep it open and unchanged, or save them with write()"


class RowChecksums:
    """A checksum for each row, which depends on every entry and on its position."""

    def __init__(self, row_count: int, column_count: int) -> None:
        self._weights = np.random.default_rng(0).bit_generator.random_raw(column_count) | 1
        self._checksums = np.zeros(row_count, np.uint64)
        self.is_recorded = np.zeros(row_count, bool)

    def _compute_checksums(self, block: Array) -> Array:
        # With the bytes swapped, signs and exponents are low bits, which no overflow discards.
        bits = block.view(np.dtype(f"u{block.itemsize}").newbyteorder())
        return np.asarray(np.einsum("ij,j->i", bits, self._weights, dtype=np.uint64))

    def record_rows(self, rows: slice, block: Array) -> None:
        if not self.is_recorded[rows].all():
            self._checksums[rows], self.is_recorded[rows] = self._compute_checksums(block), True

    def verify_rows(self, rows: slice, block: Array) -> None:
        expected = self._checksums[rows]
        has_shape = block.shape == (len(expected), len(self._weights))
        if not (has_shape and np.array_equal(self._compute_checksums(block), expected)):
            raise ValueError(f"M was changed, replaced or deleted after it was solved; {HINT}")


def get_mapped_file_size(array: Any) -> int:
    """Return the size of the file behind a memory map, -1 if that is closed, and otherwise 0."""
    while isinstance(array, np.ndarray):
        array = array.base
    if not isinstance(array, mmap.mmap):
        return 0
    try:
        return -1 if array.closed else array.size()
    except OSError, ValueError:
        # The map is anonymous, or has no file descriptor.
        return 0
