"""S, which the caller may edit, and the unedited values from which other outputs follow."""

import weakref
import zlib
from collections.abc import Callable

import numpy as np

from .._utils.inputs import InputMatrix
from .._utils.migrations import State
from .._utils.types import Array
from .factors import build_sparse
from .solution import Solution

# A copy of a larger S would raise the peak memory of ``L, S = decompose(M)`` by half.
MAX_BACKUP_BYTES = 1 << 24
# A prime, so that the checksum changes when the entries are reordered.
CHECKSUM_LENGTH = 4093


class SparseBuffer:
    """A small S is copied when it is shared. A large one that was edited is rebuilt from M."""

    def __init__(self, values: Array, rebuild: Callable[[], Array | None] | None = None) -> None:
        self.values, self._rebuild = values, rebuild
        self._backup: Array | None = None
        # That of the unedited values. None until they are shared.
        self._checksum: int | None = None

    @property
    def is_small(self) -> bool:
        return self.values.nbytes <= MAX_BACKUP_BYTES

    def share_values(self) -> Array:
        """Return ``values``, which may be edited from now on."""
        is_unedited = self._checksum is None or self._is_unedited(self.values)
        if self._checksum is None:
            self._checksum = _compute_checksum(self.values)
        if is_unedited and self.is_small:
            self._backup = self.values.copy("K")
        return self.values

    def find_unedited_values(self) -> Array | None:
        """Return None if ``values`` were edited, and M has changed or no longer exists."""
        if self._backup is not None:
            return self._backup
        if self._checksum is None or self._is_unedited(self.values):
            return self.values
        rebuilt = self._rebuild and self._rebuild()
        return rebuilt if rebuilt is not None and self._is_unedited(rebuilt) else None

    def export_state(self) -> State:
        is_edited = self._checksum is not None and not self._is_unedited(self.values)
        if not is_edited:
            return {"_sparse": self.values}
        backup = self.find_unedited_values()
        return {"_sparse": self.values, "_sparse_edit": (self._checksum, backup)}

    @classmethod
    def pop_state(cls, state: State) -> SparseBuffer:
        """Invert `export_state`, and remove its keys from ``state``."""
        buffer = cls(state.pop("_sparse"))
        buffer._checksum, buffer._backup = state.pop("_sparse_edit", (None, None))
        return buffer

    def _is_unedited(self, values: Array) -> bool:
        return _compute_checksum(values) == self._checksum


def bind_rebuild(
    source: InputMatrix, solution: Solution, threads: int | None
) -> Callable[[], Array | None]:
    """Return a function that computes S again while M exists. It does not keep M in memory."""
    values_reference = weakref.ref(source.values)
    mask_reference = None if source.observed is None else weakref.ref(source.observed)

    def rebuild_sparse() -> Array | None:
        if (values := values_reference()) is None:
            return None
        observed = None if mask_reference is None else mask_reference()
        try:
            return build_sparse(InputMatrix(values, observed, None), solution, threads)
        except ArithmeticError, ValueError:
            # M has changed, since it gave S before.
            return None

    return rebuild_sparse


def _compute_checksum(values: Array) -> int:
    """It runs at the speed of memory, which is ten times that of ``zlib.crc32``."""
    words = values.ravel("K").view(np.uint32)
    length = (len(words) - 1) // CHECKSUM_LENGTH * CHECKSUM_LENGTH
    sums = words[:length].reshape(-1, CHECKSUM_LENGTH).sum(0, dtype=np.uint32)
    return zlib.crc32(words[length:], zlib.crc32(sums))
