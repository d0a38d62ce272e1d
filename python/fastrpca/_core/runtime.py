"""The version of the core, and the hardware that it uses."""

from .. import _native
from .._utils.pickling import set_module

VERSION = _native.VERSION


@set_module("fastrpca")
def instruction_set() -> str:
    """Return the vector instruction set in use: ``avx512``, ``avx2``, ``neon`` or ``portable``."""
    return _native.get_instruction_set()


def get_available_threads() -> int:
    """Return the default thread count, from CPU affinity, cgroups and ``OMP_NUM_THREADS``."""
    return _native.get_available_threads()
