"""Memory limits, and temporary files for arrays that exceed them."""

import math
import os
import re
import resource
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .types import Array

PROC_DIRECTORY, CGROUP_DIRECTORY = Path("/proc"), Path("/sys/fs/cgroup")
# By the controller named in /proc/self/cgroup, which is empty in v2: the files with the limit and
# the usage, and the prefix of the counters in memory.stat that include descendants.
CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
# Each resource limit, and the counter in /proc/self/status to which it applies.
RESOURCE_COUNTERS = {resource.RLIMIT_AS: "VmSize", resource.RLIMIT_DATA: "VmData"}
# Reading the limits takes about a millisecond, so smaller allocations are not checked.
MIN_CHECKED_BYTES = 64 << 20


def _read_text(path: Path) -> str:
    """Return "" for a file that this system or cgroup does not have."""
    try:
        return path.read_text(errors="surrogateescape").strip()
    except OSError:
        return ""


def _read_counters(path: Path) -> dict[str, int]:
    """Return the byte counts in a file of lines such as ``name 12`` or ``name: 12 kB``."""
    lines = re.findall(r"^(\w+):?\s+(\d+)( kB)?$", _read_text(path), re.MULTILINE)
    return {name: int(count) * (1024 if unit else 1) for name, count, unit in lines}


def _iterate_cgroup_headroom() -> Iterator[int]:
    """Yield the unused bytes of this process's cgroup and of each ancestor that has a limit."""
    for line in _read_text(PROC_DIRECTORY / "self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        for controller in CGROUP_FILES.keys() & controllers.split(","):
            limit_file, usage_file, prefix = CGROUP_FILES[controller]
            for group in (path := Path(name.lstrip("/"))), *path.parents:
                directory = CGROUP_DIRECTORY / controllers / group
                if (limit := _read_text(directory / limit_file)).isdigit():
                    # The usage includes the page cache, which the kernel reclaims on demand.
                    stats = _read_counters(directory / "memory.stat")
                    cache = sum(stats.get(f"{prefix}{k}_file", 0) for k in ("active", "inactive"))
                    yield int(limit) - int(_read_text(directory / usage_file) or 0) + cache


def _get_resource_headroom(kind: int) -> float:
    if (limit := resource.getrlimit(kind)[0]) == resource.RLIM_INFINITY:
        return math.inf
    return limit - _read_counters(PROC_DIRECTORY / "self/status").get(RESOURCE_COUNTERS[kind], 0)


def get_physical_memory(includes_swap: bool = False) -> int:
    """Return the unused bytes of the machine or cgroup, which also bound the page cache."""
    counters = _read_counters(PROC_DIRECTORY / "meminfo")
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    unused = counters.get("MemAvailable", total) + includes_swap * counters.get("SwapFree", 0)
    return min([unused, *_iterate_cgroup_headroom()])


def get_memory_limit(includes_swap: bool = False) -> int:
    """Return the number of bytes that this process may still allocate."""
    limits = get_physical_memory(includes_swap), *map(_get_resource_headroom, RESOURCE_COUNTERS)
    return max(0, int(min(limits)))


def fits_in_memory(size: int) -> bool:
    """Whether ``size`` bytes take at most half of the memory that is available."""
    return 2 * size <= get_memory_limit()


def require_memory(size: int, description: str) -> None:
    """Raise MemoryError unless ``size`` bytes are available.

    Under overcommit or a cgroup the allocation would succeed, and the kernel kill the process.
    """
    if size >= MIN_CHECKED_BYTES and size > (limit := get_memory_limit(includes_swap=True)):
        raise MemoryError(
            f"{description} needs {size / 1e9:.2f} GB of memory, "
            f"but {limit / 1e9:.2f} GB is available"
        )


def release_freed_memory() -> None:
    """Return freed small allocations to the system, which glibc does only on request."""
    import ctypes

    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(ctypes.c_size_t(0))


def spool_to_file(
    blocks: Iterable[Array], shape: tuple[int, ...], dtype: np.dtype[Any], hint: str
) -> Array:
    """Concatenate ``blocks`` in an unlinked temporary file, and return a memory map of it.

    They may hold fewer rows than ``shape``. ``hint`` ends the error if the disk is too small.
    """
    size, directory = math.prod(shape) * dtype.itemsize, tempfile.gettempdir()
    if size > (free := shutil.disk_usage(directory).free):
        raise MemoryError(
            f"this needs {size / 1e9:.1f} GB, which fits neither in memory nor in the "
            f"{free / 1e9:.1f} GB free in {directory}; set TMPDIR to a larger disk, or {hint}"
        )
    with tempfile.TemporaryFile() as file:
        for block in blocks:
            file.write(np.ascontiguousarray(block, dtype).data)
        file.flush()
        return np.memmap(file, dtype, "r").reshape(-1, *shape[1:])
