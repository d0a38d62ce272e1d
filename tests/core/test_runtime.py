"""Threads, forks, signals and CPUs."""

import os
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastrpca
from fastrpca.datasets import make_matrix
from tests.helpers import METHODS, compute_relative_error, run_python

only_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's interfaces")
PRELUDE = "import os, sys, numpy as np, fastrpca\nfrom fastrpca.datasets import make_matrix\n"


def run_script(code, **variables):
    return run_python(PRELUDE + textwrap.dedent(code), {**os.environ, **variables})


def test_decompose_is_thread_safe():
    M = make_matrix(1500, 100).M
    methods = ["adaptive", "pcp", "wnnm"] * 8
    expected = {method: fastrpca.decompose(M, method=method).low_rank for method in set(methods)}
    with ThreadPoolExecutor(12) as pool:
        results = pool.map(lambda method: fastrpca.decompose(M, method=method).low_rank, methods)
    assert all(
        np.array_equal(L, expected[method]) for method, L in zip(methods, results, strict=True)
    )


def test_solver_releases_gil():
    """With a 100 s switch interval, this thread runs only while the solver has released the GIL."""
    M, ticks = make_matrix(4000, 300).M, 0
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        worker = threading.Thread(target=fastrpca.estimate_rank, args=[M])
        worker.start()
        while worker.is_alive():
            ticks += 1
            time.sleep(1e-4)
    finally:
        sys.setswitchinterval(interval)
    assert ticks > 5


def test_sigint_interrupts_long_solve():
    code = """
        import signal, threading
        M = np.random.default_rng(0).standard_normal((20_000, 300))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            fastrpca.decompose(M, method="pcp", tol=1e-15)
        except KeyboardInterrupt:
            print("interrupted, then rank", fastrpca.estimate_rank(make_matrix().M))
    """
    assert run_script(code) == "interrupted, then rank 5"


def test_forked_child_solves_after_parent():
    code = """
        M = make_matrix(3000, 100).M
        expected = fastrpca.decompose(M, method="pcp", threads=2).low_rank
        if os.fork() == 0:
            same = np.array_equal(fastrpca.decompose(M, method="pcp", threads=2).low_rank, expected)
            os._exit(0 if same else 1)
        print(os.wait()[1])
    """
    assert run_script(code) == "0"


def test_decompose_runs_in_joblib_workers():
    joblib = pytest.importorskip("joblib")
    problems = [make_matrix(2000, 100, seed=seed) for seed in range(3)]
    results = joblib.Parallel(2)(joblib.delayed(fastrpca.decompose)(p.M) for p in problems)
    assert all(
        compute_relative_error(r.low_rank, p.low_rank) < 1e-6
        for r, p in zip(results, problems, strict=True)
    )


@only_linux
@pytest.mark.parametrize(
    ("setup", "arguments", "variables", "worker_count"),
    [
        ("", "make_matrix(9000, 100, noise=0.1).M, threads=3", {}, 2),
        ("", "make_matrix(9000, 100, noise=0.1).M, threads=1", {}, 0),
        ("", "make_matrix(200, 100).M, threads=3", {}, 0),
        ("", "make_matrix(9000, 100, noise=0.1).M", {"OMP_NUM_THREADS": "1"}, 0),
        (
            "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])",
            "make_matrix(9000, 100, noise=0.1).M",
            {},
            0,
        ),
    ],
)
def test_worker_thread_count_follows_limits(setup, arguments, variables, worker_count):
    code = f"""
        {setup}
        count = lambda: len(os.listdir("/proc/self/task"))
        before, during = count(), []
        fastrpca.decompose({arguments}, callback=lambda _: during.append(count()))
        print(max(during) - before)
    """
    assert run_script(code, **variables) == str(worker_count)


@only_linux
def test_repeated_solves_leak_no_memory_or_threads():
    code = """
        pages = lambda: int(open("/proc/self/statm").read().split()[1])
        M = make_matrix(1500, 64, rank=2).M
        for solve in range(1200):
            before = pages() if solve == 200 else solve > 200 and before
            tuple(fastrpca.decompose(M, threads=2, callback=lambda _: False))
        print((pages() - before) * os.sysconf("SC_PAGESIZE"), len(os.listdir("/proc/self/task")))
    """
    leaked_bytes, threads = map(int, run_script(code, OMP_NUM_THREADS="1").split())
    assert leaked_bytes < 2e6
    assert threads < 10


@pytest.mark.parametrize("instructions", ["portable", "avx2", "widest"])
def test_simd_variants_recover_low_rank(instructions):
    code = f"""
        for method in {METHODS}:
            for dtype, order in ("f8", "C"), ("f8", "F"), ("f4", "C"), ("f4", "F"):
                problem = make_matrix(203, 101, rank=3, outliers=0.03, missing=0.05)
                M = np.asarray(1e3 * problem.M, dtype, order)
                L = fastrpca.decompose(M, method=method).low_rank
                bound = 2e-2 if method == "xu2021" else {{"f8": 1e-5, "f4": 2e-3}}[dtype]
                assert np.abs(L / 1e3 - problem.low_rank).max() < bound, (method, dtype, order)
        print(fastrpca.instruction_set())
    """
    default_set = fastrpca.instruction_set()
    is_supported = instructions == "portable" or (
        instructions == "avx2" and default_set.startswith("avx")
    )
    assert run_script(code, FASTRPCA_SIMD=instructions) == (
        instructions if is_supported else default_set
    )


def test_import_loads_no_optional_dependency():
    modules = run_python("import sys, fastrpca; print(*sys.modules)").split()
    assert not {"scipy", "sklearn", "pandas", "matplotlib", "tqdm", "dask", "av"} & set(modules)


@only_linux
def test_exhausted_address_space_raises_memory_error():
    code = """
        import resource
        M, decompose = make_matrix(3000, 100).M, fastrpca.decompose
        # glibc may reserve 64 MB for each thread, so only the last limit is certain to suffice.
        for megabytes in 4, 16, 30, 45, 60, 75, 120, 600:
            if (pid := os.fork()) == 0:
                used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
                resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20),) * 2)
                try:
                    os._exit(decompose(M, method="pcp", tol=0.1, threads=4).converged + 10)
                except MemoryError:
                    os._exit(12)
            print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    """
    statuses = run_script(code, OPENBLAS_NUM_THREADS="1").split()
    assert (statuses[0], statuses[-1], {*statuses}) == ("12", "11", {"11", "12"})


@only_linux
def test_blas_returns_to_one_thread_after_threadpoolctl():
    code = """
        import threadpoolctl
        M = make_matrix(600, 300).M
        expected = fastrpca.decompose(M, method="wnnm", threads=1).low_rank
        with threadpoolctl.threadpool_limits(2):
            result = fastrpca.decompose(M, method="wnnm", threads=1)
            libraries = threadpoolctl.threadpool_info()
        counts = [info["num_threads"] for info in libraries if "numpy.libs" not in info["filepath"]]
        print(counts, np.array_equal(result.low_rank, expected))
    """
    assert run_script(code) == "[1] True"


def test_daemon_thread_with_callback_survives_shutdown():
    code = """
        import threading, time
        os.dup2(1, 2)

        class DelayShutdown:
            def __del__(self, sleep=time.sleep):
                sleep(1)

        M = np.random.default_rng(0).random((40_000, 300))
        fastrpca.decompose(np.eye(3), method="pcp")
        options = {"method": "pcp", "callback": bool}
        threading.Thread(target=fastrpca.decompose, args=[M], kwargs=options, daemon=True).start()
        # The shutdown starts during the first iteration.
        time.sleep(0.02)
        sys.modules["delay"] = DelayShutdown()
    """
    assert run_script(code) == ""
