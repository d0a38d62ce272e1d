import subprocess
import sys
import textwrap

import numpy as np

PUBLIC_MODULES = ["fastrpca"] + [
    f"fastrpca.{name}"
    for name in ("compat", "datasets", "metrics", "operators", "reference", "video")
]
METHODS = ["adaptive", "xu2021", "pcp", "pssv", "wnnm"]
# xu2021 depends on the scale of M and is never exact.
SCALE_INVARIANT_METHODS = ["adaptive", "pcp", "pssv", "wnnm"]


def compute_relative_error(estimate, expected):
    dtype = complex if np.iscomplexobj(expected) else float
    expected = np.asarray(expected, dtype)
    scale = np.abs(expected).max()
    return np.linalg.norm((np.asarray(estimate, dtype) - expected) / scale) / np.linalg.norm(
        expected / scale
    )


def make_complex_matrix(rows=120, columns=60, rank=2, noise=0.0, seed=0):
    """Return M with 3% outliers of random phase, its L, and the mask of the outliers."""
    rng = np.random.default_rng(seed)
    left, right, errors, phases = (
        rng.normal(size=(*shape, 2)) @ [1, 1j] / 2**0.5
        for shape in [(rows, rank), (rank, columns), (rows, columns), (rows, columns)]
    )
    is_outlier = rng.random((rows, columns)) < 0.03
    low_rank = left @ right
    return low_rank + noise * errors + 8 * np.sign(phases) * is_outlier, low_rank, is_outlier


def run_python(code, env=None):
    """Run `code` in a new interpreter, and return its stdout."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    process = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()
