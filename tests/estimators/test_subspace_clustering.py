import tracemalloc

import numpy as np
import pytest

from fastrpca.datasets import make_subspaces

pytest.importorskip("sklearn")
pytest.importorskip("hypothesis")
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

from fastrpca import SubspaceClustering
from fastrpca._estimators.angular_mixture import (
    RIDGE_FRACTION,
    compute_log_densities,
    refine_labels,
)
from fastrpca._estimators.embedding import normalise_rows


def make_motions(sizes, dimensions, seed):
    """Return tracks on affine subspaces that share two directions, as under one camera."""
    rng = np.random.default_rng(seed)
    shared, tracks = rng.normal(size=(4, 40)), []
    for size, dimension in zip(sizes, dimensions, strict=True):
        basis = shared.copy()
        basis[:2] += 0.05 * rng.normal(size=(2, 40))
        scores = np.column_stack([np.ones(size), rng.uniform(-1, 1, (size, dimension - 1))])
        tracks.append(scores @ basis[:dimension] + 0.004 * rng.normal(size=(size, 40)))
    return np.vstack(tracks), np.repeat(np.arange(len(sizes)), sizes)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("dimension", [None, 2])
def test_clustering_passes_estimator_checks(dimension):
    check_estimator(SubspaceClustering(3, dimension))


@pytest.mark.parametrize("dimension", [4, 6, None])
@pytest.mark.parametrize("options", [{}, {"noise": 0.3}, {"outliers": 0.1}])
def test_clustering_recovers_subspaces(options, dimension):
    X, ground_truth = make_subspaces(240, 50, 4, 4, **options)
    assert adjusted_rand_score(ground_truth, SubspaceClustering(4, dimension).fit_predict(X)) > 0.97


@pytest.mark.parametrize("dimension", [4, None])
@pytest.mark.parametrize(
    ("sizes", "dimensions"),
    [
        ((14, 12, 16), (4, 4, 4)),
        ((300, 15), (4, 4)),
        ((700, 30, 20), (4, 4, 3)),
        ((150, 30, 30), (3, 2, 2)),
    ],
)
def test_clustering_recovers_small_and_degenerate_motions(sizes, dimensions, dimension):
    for seed in range(3):
        X, expected = make_motions(sizes, dimensions, seed)
        labels = SubspaceClustering(len(sizes), dimension).fit_predict(X)
        assert adjusted_rand_score(expected, labels) > 0.95


def test_clustering_recovers_intersecting_subspaces():
    X, expected = make_subspaces(300, 10, 5, 4, noise=0.1)
    assert adjusted_rand_score(expected, SubspaceClustering(5, 4).fit_predict(X)) > 0.98


def test_log_densities_match_refit_without_each_point():
    points = normalise_rows(np.random.default_rng(0).normal(size=(12, 3)))
    labels = np.repeat([0, 1, 2], [7, 4, 1])
    for (cluster, index), value in np.ndenumerate(compute_log_densities(points, labels)):
        members = points[(labels == cluster) & (np.arange(12) != index)]
        scatter = members.T @ members + RIDGE_FRACTION * 4 * np.eye(3)
        distance = points[index] @ np.linalg.solve(scatter, points[index])
        expected = (len(members) + 1) * np.linalg.det(scatter) ** -0.5 * distance**-1.5
        assert value == pytest.approx(np.log(expected))


def test_refinement_corrects_labels_and_ranks_partitions():
    X, expected = make_subspaces(90, 9, 3, 3, noise=0.05)
    points, corrupted = normalise_rows(X), expected.copy()
    corrupted[::10] = (corrupted[::10] + 1) % 3
    labels, separation = refine_labels(points, corrupted, 3)
    assert np.array_equal(labels, expected)
    merged = np.where(expected == 0, np.arange(90) % 2, 2)
    assert refine_labels(points, merged, 3)[1] < separation


def test_clustering_estimates_high_subspace_dim():
    X, ground_truth = make_subspaces(240, 100, 3, 9, noise=0.3)
    model = SubspaceClustering(3).fit(X)
    assert model.subspace_dim_ in (9, 13)
    assert adjusted_rand_score(ground_truth, model.labels_) == 1


@settings(max_examples=10)
@given(st.integers(0, 999), st.sampled_from([("f4", 30), ("f8", 200)]))
def test_labels_are_invariant_to_row_scale_and_sign(seed, kind):
    X, ground_truth = make_subspaces(90, 20, 3, 3, seed=seed)
    random = np.random.default_rng(seed)
    X *= random.choice([-1, 1], (90, 1)) * 10 ** random.uniform(-kind[1], kind[1], (90, 1))
    assert (
        adjusted_rand_score(ground_truth, SubspaceClustering(3, 3).fit_predict(X.astype(kind[0])))
        == 1
    )


def test_zero_rows_form_no_cluster():
    X, ground_truth = make_subspaces(120, 30, 3, 3, noise=0.2)
    X[:5] = 0
    assert adjusted_rand_score(ground_truth[5:], SubspaceClustering(3, 3).fit_predict(X)[5:]) > 0.97


def test_clustering_memory_is_linear_in_samples():
    X, ground_truth = make_subspaces(40_000, 30, 3, 3, noise=0.05)
    is_selected = (ground_truth > 0) | (np.arange(len(X)) % 10 == 0)
    tracemalloc.start()
    labels = SubspaceClustering(3, 3).fit_predict(X[is_selected])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert adjusted_rand_score(ground_truth[is_selected], labels) > 0.99
    assert peak < 200e6


@pytest.mark.parametrize("X", [np.zeros((6, 3)), np.ones((6, 3)), np.eye(6), np.ones((6, 1))])
@pytest.mark.parametrize("count", [1, 2, 5, 6])
def test_clustering_handles_degenerate_data(X, count):
    labels = SubspaceClustering(count).fit_predict(X)
    assert labels.shape == (6,)
    assert labels.max() + 1 == len(set(labels)) <= count


@pytest.mark.parametrize(
    ("arguments", "X", "message"),
    [
        ((5,), np.eye(4), "n_clusters=5 is more than n_samples=4"),
        ((2, 0), np.eye(4), "subspace_dim must be at least 1"),
        ((2,), np.array([[1, 2], [3, np.inf]]), "first in row 1"),
        ((2,), np.ma.masked_equal(np.eye(4), 0), "masked entries"),
    ],
)
def test_clustering_rejects_invalid_input(arguments, X, message):
    with pytest.raises(ValueError, match=message):
        SubspaceClustering(*arguments).fit(X)
