"""The memory that is available, under cgroups and resource limits."""

import sys

import numpy as np
import pytest

import fastrpca
from fastrpca._utils import memory
from tests.helpers import run_python

MB = 1 << 20
# Each has 100 MB left under the limit of a parent of the process's cgroup, counting the page cache.
CGROUP_FILES = {
    "v2": {
        "proc/self/cgroup": "0::/slurm/job_7/step_0",
        "cgroup/slurm/job_7/step_0/memory.max": "max",
        "cgroup/slurm/job_7/memory.max": 400 * MB,
        "cgroup/slurm/job_7/memory.current": 350 * MB,
        "cgroup/slurm/job_7/memory.stat": f"active_file {20 * MB}\ninactive_file {30 * MB}",
        "cgroup/slurm/memory.max": 9000 * MB,
    },
    "v1": {
        "proc/self/cgroup": "5:cpu,cpuacct:/other\n4:memory:/slurm/job_7\n0::/",
        "cgroup/memory/slurm/memory.limit_in_bytes": 400 * MB,
        "cgroup/memory/slurm/memory.usage_in_bytes": 350 * MB,
        "cgroup/memory/slurm/memory.stat": f"inactive_file 0\ntotal_inactive_file {50 * MB}",
    },
    "container": {
        "proc/self/cgroup": "4:memory:/docker/abc",
        "cgroup/memory/memory.limit_in_bytes": 100 * MB,
    },
    "none": {"proc/meminfo": "MemTotal: 9000000 kB\nMemAvailable:   102400 kB"},
}


@pytest.fixture(params=CGROUP_FILES)
def limit_memory(request, tmp_path, monkeypatch):
    for name, content in CGROUP_FILES[request.param].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "PROC_DIRECTORY", tmp_path / "proc")
    monkeypatch.setattr(memory, "CGROUP_DIRECTORY", tmp_path / "cgroup")


def test_memory_limit_counts_own_cgroup_and_usage(limit_memory):
    assert memory.get_memory_limit() == 100 * MB


def test_result_beyond_limit_is_refused_before_solve(limit_memory):
    with pytest.raises(MemoryError, match=r"needs 0\.13 GB of memory, but 0\.10 GB"):
        fastrpca.decompose(np.broadcast_to(1.0, (4000, 4000)), callback=pytest.fail)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_limit_subtracts_used_address_space():
    code = """
        import resource
        from fastrpca._utils.memory import get_memory_limit
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (50 << 20),) * 2)
        print(get_memory_limit() >> 20)
    """
    assert 45 <= int(run_python(code)) <= 50
