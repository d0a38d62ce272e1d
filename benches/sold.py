"""SOLD's speed and memory, and the accuracy of subspace clustering. See docs/sold.md."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.metrics.cluster import contingency_matrix
from threadpoolctl import threadpool_limits

import fastrpca
from fastrpca._utils.types import Array
from fastrpca.datasets import make_subspaces

from .measure import (
    Rows,
    build_parser,
    describe_hardware,
    format_duration,
    get_thread_counts,
    measure_best_time,
    measure_peak_memory,
    print_table,
    run_in_new_process,
)

type Problem = tuple[Array, Array]
RANK = 20
# The literal form takes a second for each iteration, so only this many are timed.
LITERAL_ITERATIONS = 3
SUBSET_SEED = 2015


def make_samples(n: int, d: int = 100) -> Array:
    return make_subspaces(n, d, 5, 4, noise=0.05, outliers=0.05).X.T


def solve_literal_form(X: Array, lam: float, beta: float, iterations: int) -> Array:
    """Run equations 4, 5, 12 and 13 as published, and return E."""
    n = X.shape[1]
    S1, E = X.T @ X + beta * np.eye(n), np.zeros_like(X)
    for _ in range(iterations):
        S2 = X.T @ (X - E)
        _, A = scipy.linalg.eigh(S2 @ S2.T, S1, subset_by_index=(n - RANK, n - 1))
        residual = X - (X @ A) @ (A.T @ S2)
        E = residual - np.clip(residual, -lam, lam)
    return E


def solve_reduced_form(X: Array, lam: float, beta: float, tol: float = 1e-8) -> Array:
    """The same through a d x d eigenproblem, with `sold`'s stopping test and its objective."""
    squares, U = np.linalg.eigh(X @ X.T)
    K = (U * np.sqrt(squares / (squares + beta))).T
    cleaned, objective = X, []
    while True:
        P = np.linalg.eigh(K @ (cleaned @ cleaned.T) @ K.T)[1][:, -RANK:]
        atoms = K.T @ P
        B = atoms.T @ cleaned
        fit = atoms @ B
        residual = X - fit
        clipped = np.clip(residual, -lam, lam)
        residual -= clipped
        fit += clipped
        ridge = beta * (P**2 / (squares + beta)[:, None]).sum(0) @ np.einsum("ij,ij->i", B, B)
        objective.append((np.vdot(clipped, clipped) + ridge) / 2 + lam * np.abs(residual).sum())
        change, cleaned = np.linalg.norm(fit - cleaned), fit
        if change <= tol * np.linalg.norm(cleaned):
            return residual


def benchmark_speed() -> Rows:
    X = np.ascontiguousarray(make_samples(2000))
    for threads in get_thread_counts():
        # In this order, so that BLAS's spinning threads do not slow the core.
        core_seconds, fit = measure_best_time(partial(fastrpca.sold, X, RANK, threads=threads))
        weights = fit.lam, fit.beta
        with threadpool_limits(threads):
            numpy_seconds, E = measure_best_time(partial(solve_reduced_form, X, *weights))
            literal_seconds, _ = measure_best_time(
                partial(solve_literal_form, X, *weights, LITERAL_ITERATIONS)
            )
        assert np.allclose(E, fit.E, atol=1e-5)
        literal_seconds *= fit.n_iter / LITERAL_ITERATIONS
        peers = [
            f"{format_duration(time)} ({time / core_seconds:.3g} x)"
            for time in (numpy_seconds, literal_seconds)
        ]
        yield [str(threads), str(fit.n_iter), format_duration(core_seconds), *peers]


def measure_solve(n: int, d: int, dtype: str, prior: str) -> list[str]:
    X, random = make_samples(n, d).astype(dtype), np.random.default_rng(0)
    priors: dict[str, Callable[[], Any]] = {
        "none": lambda: None,
        "rank 5": lambda: (random.standard_normal((n, 5)), random.standard_normal((5, n))),
        "sparse, 10 a row": lambda: scipy.sparse.random(n, n, 10 / n, random_state=random),
        "dense": lambda: random.standard_normal((n, n)),
    }
    Q = priors[prior]()
    memory = measure_peak_memory(lambda: fastrpca.sold(X, RANK, prior=Q))
    seconds, fit = measure_best_time(lambda: fastrpca.sold(X, RANK, prior=Q))
    cost = [str(fit.n_iter), format_duration(seconds), f"{memory / 1e6:.0f} MB"]
    return [f"{d:,} x {n:,} {dtype}", prior, *cost]


def benchmark_scaling() -> Rows:
    cases = [(n, 100, "float64", "none") for n in (1000, 10_000, 100_000)]
    cases += [(100_000, 100, "float32", "none"), (5000, 1000, "float64", "none")]
    cases += [(10_000, 100, "float64", prior) for prior in ("rank 5", "sparse, 10 a row")]
    for case in [*cases, (2000, 100, "float64", "dense")]:
        yield run_in_new_process(measure_solve, *case)


def compute_accuracy(ground_truth: Array, labels: Array) -> float:
    """Return the accuracy under the best matching of clusters to classes."""
    table = contingency_matrix(ground_truth, labels)
    return float(table[linear_sum_assignment(table, maximize=True)].sum() / len(ground_truth))


def load_problem(path: Path, label_key: str) -> Problem:
    with np.load(path) as arrays:
        return arrays["X"].astype(float), arrays[label_key]


def select_few_points(X: Array, labels: Array, rng: np.random.Generator) -> list[Array]:
    """Keep 12 to 29 random points of each motion."""
    return [rng.permutation(indices)[: rng.integers(12, 30)] for indices in split_indices(labels)]


def select_unequal_clusters(X: Array, labels: Array, rng: np.random.Generator) -> list[Array]:
    """Keep the largest motion, and 10 to 39 random points of each other one."""
    largest, *others = split_indices(labels)
    return [largest, *(rng.permutation(indices)[: rng.integers(10, 40)] for indices in others)]


def select_compact_patches(X: Array, labels: Array, rng: np.random.Generator) -> list[Array]:
    """Keep the largest motion, and of each other one a compact third, which is nearly planar."""
    largest, *others = split_indices(labels)
    selected = [largest]
    for indices in others:
        distances = np.linalg.norm(X[indices] - X[rng.choice(indices)], axis=1)
        selected.append(indices[np.argsort(distances)[: max(15, len(indices) // 3)]])
    return selected


def split_indices(labels: Array) -> list[Array]:
    """Return the indices of each class, largest class first."""
    return sorted((np.flatnonzero(labels == label) for label in np.unique(labels)), key=len)[::-1]


def load_hopkins_sets(directory: Path) -> Iterator[tuple[str, list[Problem]]]:
    sequences = [load_problem(path, "motion") for path in sorted(directory.glob("*.npz"))]
    yield f"Hopkins, {len(sequences)} sequences", sequences
    rng = np.random.default_rng(SUBSET_SEED)
    for name, select in (
        ("few points", select_few_points),
        ("unequal clusters", select_unequal_clusters),
        ("compact patches", select_compact_patches),
    ):
        subsets = [np.sort(np.concatenate(select(*sequence, rng))) for sequence in sequences]
        pairs = zip(sequences, subsets, strict=True)
        yield f"Hopkins, {name}", [(X[subset], labels[subset]) for (X, labels), subset in pairs]


def load_problem_sets(data: Path | None) -> Iterator[tuple[str, int, list[Problem]]]:
    """Yield a name, the dimension of the subspaces, and the problems."""
    if data is not None:
        yield from ((name, 4, problems) for name, problems in load_hopkins_sets(data / "hopkins"))
        yield "Yale B, 10 people", 9, [load_problem(data / "yaleb10.npz", "subject")]
    for name, options in ("noise 0.5", {"noise": 0.5}), ("20% outliers", {"outliers": 0.2}):
        problems = [make_subspaces(500, 50, 5, 4, seed=seed, **options) for seed in range(10)]
        yield f"Generated, {name}", 4, list(problems)


def benchmark_clustering(data: Path | None) -> Rows:
    for name, dimension, problems in load_problem_sets(data):
        scores = []
        for X, ground_truth in problems:
            count = len(np.unique(ground_truth))
            models = (
                fastrpca.SubspaceClustering(count, dimension),
                fastrpca.SubspaceClustering(count),
                KMeans(count, n_init=10, random_state=0),
                SpectralClustering(count, affinity="nearest_neighbors", random_state=0),
            )
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Graph is not fully connected")
                scores.append(
                    [compute_accuracy(ground_truth, model.fit_predict(X)) for model in models]
                )
        yield [name, *(f"{mean:.1%}" for mean in np.mean(scores, 0))]


def measure_clustering(n: int) -> list[str]:
    X, ground_truth = make_subspaces(n, 100, 5, 4, noise=0.2, outliers=0.05)
    model = fastrpca.SubspaceClustering(5, 4)
    memory = measure_peak_memory(lambda: model.fit(X))
    seconds, labels = measure_best_time(lambda: model.fit_predict(X))
    cost = [format_duration(seconds), f"{memory / 1e6:.0f} MB"]
    return [f"{n:,}", f"{compute_accuracy(ground_truth, labels):.1%}", *cost]


def main() -> None:
    parser = build_parser(__doc__)
    names = ["speed", "scaling", "clustering", "samples"]
    parser.add_argument("--only", choices=names, help="print one table")
    options = parser.parse_args()
    costs = (run_in_new_process(measure_clustering, n) for n in (500, 5000, 50_000))
    tables = (
        (["Threads", "Iterations", "sold", "Reduced, NumPy", "Literal, SciPy"], benchmark_speed()),
        (["X", "Prior", "Iterations", "Time", "Memory"], benchmark_scaling()),
        (
            ["Data", "SubspaceClustering", "Without subspace_dim", "KMeans", "SpectralClustering"],
            benchmark_clustering(options.data),
        ),
        (["Samples", "Accuracy", "Time", "Memory"], costs),
    )
    print(describe_hardware(), end="\n\n")
    for name, table in zip(names, tables, strict=True):
        if options.only in (None, name):
            print_table(*table)


if __name__ == "__main__":
    main()
