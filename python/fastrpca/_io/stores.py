"""A matrix that is read a block at a time."""

import math
import operator
from pathlib import Path
from typing import Any

import numpy as np

from .._utils.arrays import (
    get_result_dtype,
    is_dask_array,
    is_out_of_core,
    mask_with_nan,
    to_numeric_array,
)
from .._utils.errors import translate_decoder_errors
from .._utils.inputs import to_input_matrix, to_mask
from .._utils.memory import get_memory_limit
from .._utils.types import Array, Selection
from .._utils.validation import check_mask_shape, check_matrix_shape
from .checksums import HINT, RowChecksums, get_mapped_file_size
from .packing import unpack_store

type Window = tuple[slice, slice]
# A block of this size amortises the cost of a read, and its copies stay small.
BLOCK_BYTES = 32 << 20
# A block may take this fraction of the memory limit to avoid splitting chunks.
MAX_BLOCK_MEMORY_FRACTION = 1 / 8
# Selected indices within this distance, or in one chunk, are read as one range.
MAX_MERGED_DISTANCE = 16
# A read of partial rows is verified by reading one or more of them whole, up to this size.
VERIFIED_BYTES = 1 << 20


def open_npy_memmap(path: Path) -> Array:
    # A file that cannot be opened keeps the system's own message.
    path.open("rb").close()
    with translate_decoder_errors(path):
        values: Array = np.lib.format.open_memmap(path, "r")
    return values


def get_store_shape(store: Any, name: str) -> tuple[int, ...]:
    shape = tuple(store.shape or ())
    if any(map(math.isnan, shape)):
        raise ValueError(
            f"{name} has chunks of unknown size; call {name}.compute_chunk_sizes() first"
        )
    return shape


def get_chunk_shape(store: Any) -> tuple[int, ...]:
    """Return Dask's ``chunksize`` or a store's ``chunks``. An unchunked file has chunks of 1."""
    return getattr(store, "chunksize", getattr(store, "chunks", None)) or (1,) * len(store.shape)


def to_nan_masked_block(values: Any, observed: Any) -> Array:
    """Return a block in a dtype that the core reads, with NaN at missing entries."""
    block = to_input_matrix(values, observed)
    return block.values if block.observed is None else mask_with_nan(block.values, block.observed)


class MatrixStore:
    """``values`` and ``observed`` have a shape and a dtype, and take a pair of slices."""

    def __init__(self, values: Any, observed: Any) -> None:
        values = unpack_store(values)
        self.shape = get_store_shape(values, "M")
        check_matrix_shape(self.shape, "M")
        if observed is not None:
            observed = observed if is_out_of_core(observed) else to_mask(observed, self.shape, "M")
            check_mask_shape(tuple(observed.shape), self.shape, "M")
        self.values, self.observed = values, observed
        numeric_dtype = to_numeric_array(np.empty(0, values.dtype), "M").dtype
        self.dtype = get_result_dtype(numeric_dtype)
        self.read_dtype = numeric_dtype if observed is None else self.dtype
        self.nbytes = math.prod(self.shape) * self.read_dtype.itemsize
        self._chunk = get_chunk_shape(values)
        # Read once, because every pass must have the same blocks.
        self._max_block_bytes = int(MAX_BLOCK_MEMORY_FRACTION * get_memory_limit())
        # A Dask result is built from its own graph, and an array in memory is not read lazily.
        self._records_checksums = is_out_of_core(values) and not is_dask_array(values)
        self._checksums = RowChecksums(*self.shape[:: 1 - 2 * self.contiguous_axis])
        # The sizes of any mapped files, once `start_verifying` has been called.
        self._file_sizes: list[int] | None = None

    @property
    def contiguous_axis(self) -> int:
        """The axis to partition so that each block is contiguous in the file."""
        if self._chunk == (1, 1):
            row_stride, column_stride = getattr(self.values, "strides", (1, 0))
            return int(abs(row_stride) < abs(column_stride))
        return int(self._chunk[1] * self.shape[0] < self._chunk[0] * self.shape[1])

    def splits_chunks(self, axis: int) -> bool:
        """Whether several blocks along ``axis`` would decode the same chunk."""
        return bool(self._compute_block_length(axis) < min(self._chunk[axis], self.shape[axis]))

    def split_into_windows(self, axis: int) -> list[Window]:
        """Partition the matrix into blocks of whole rows (axis 0) or whole columns (axis 1)."""
        step, length, full_range = self._compute_block_length(axis), self.shape[axis], slice(None)
        ranges = (slice(start, min(start + step, length)) for start in range(0, length, step))
        return [(full_range, run) if axis else (run, full_range) for run in ranges]

    def _compute_block_length(self, axis: int) -> int:
        slice_bytes, chunk = self.shape[1 - axis] * self.dtype.itemsize, int(self._chunk[axis])
        target_length = max(1, BLOCK_BYTES // slice_bytes // chunk) * chunk
        return max(1, min(target_length, self._max_block_bytes // slice_bytes))

    def read(self, rows: Selection, columns: Selection) -> Array:
        if not isinstance(rows, slice):
            ranges = _group_into_ranges(rows, self._chunk[0])
            return np.vstack([self.read(span, columns)[offsets] for span, offsets in ranges])
        if not isinstance(columns, slice):
            ranges = _group_into_ranges(columns, self._chunk[1])
            return np.hstack([self.read(rows, span)[:, offsets] for span, offsets in ranges])
        axis, window = self.contiguous_axis, (rows, columns)
        is_whole = range(self.shape[1 - axis])[window[1 - axis]] == range(self.shape[1 - axis])
        if self._file_sizes is not None:
            return self._read_verified(window, is_whole)
        block = self._read_window(window)
        if is_whole and self._records_checksums:
            self._checksums.record_rows(window[axis], block.swapaxes(0, axis))
        return block

    def start_verifying(self) -> None:
        """Make every later read raise ValueError if it finds that the matrix has changed."""
        if not self._records_checksums:
            return
        for window in self.split_into_windows(self.contiguous_axis):
            if not self._checksums.is_recorded[window[self.contiguous_axis]].all():
                self.read(*window)
        self._file_sizes = [*map(get_mapped_file_size, (self.values, self.observed))]

    def _read_window(self, window: Window) -> Array:
        values, observed = (
            None if array is None else load_block(array[window])
            for array in (self.values, self.observed)
        )
        return to_nan_masked_block(values, observed)

    def _read_verified(self, window: Window, is_whole: bool) -> Array:
        # Reading a map that is closed or truncated would crash the process.
        sizes = map(get_mapped_file_size, (self.values, self.observed))
        if any(map(operator.lt, sizes, self._file_sizes or (), strict=True)):
            raise ValueError(f"M was closed or truncated after it was solved; {HINT}")
        axis = self.contiguous_axis
        verified = window[axis]
        if not is_whole:
            count = max(1, VERIFIED_BYTES // (self.nbytes // self.shape[axis]))
            span = range(self.shape[axis])[verified][:count]
            verified = slice(span.start, span.stop, span.step)
        try:
            whole = self._read_window((slice(None), verified) if axis else (verified, slice(None)))
        except MemoryError:
            raise
        except Exception as error:
            message = f"M cannot be read, as if it was closed or deleted ({error}); {HINT}"
            raise ValueError(message) from error
        self._checksums.verify_rows(verified, whole.swapaxes(0, axis))
        return whole if is_whole else self._read_window(window)


def load_block(block: Any) -> Any:
    """``np.asarray`` would drop the mask of a Dask array's masked chunks."""
    return block.compute() if hasattr(block, "compute") else block


def _group_into_ranges(indices: Array, chunk: int) -> list[tuple[slice, Array]]:
    """Return slices that cover the increasing ``indices``, each with the offsets into it."""
    starts_range = (np.diff(indices) > MAX_MERGED_DISTANCE) & (np.diff(indices // chunk) > 0)
    ranges = np.split(indices, np.flatnonzero(starts_range) + 1)
    return [(slice(int(run[0]), int(run[-1]) + 1), run - run[0]) for run in ranges]
