import numpy as np
import pytest

from fastrpca.datasets import make_matrix

pytest.importorskip("sklearn")
from fastrpca import RobustPCA


def make_rows(row_count, column_count, rank, noise=0.1, seed=0):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(row_count, rank)) @ random.normal(size=(rank, column_count))
    return rows + random.normal(0, noise, rows.shape) + random.normal(0, 10, column_count)


@pytest.mark.parametrize(
    ("row_count", "column_count", "rank", "options"),
    [
        (1000, 30, 3, {}),
        (1000, 5, 1, {}),
        (1000, 8, 3, {}),
        (200, 6, 2, {}),
        (1000, 10, 0, {}),
        (100, 20, 3, {}),
        (40, 200, 3, {}),
        (2000, 100, 20, {}),
        (1000, 30, 6, {"n_components": 2}),
        (1000, 30, 3, {"center": False}),
    ],
)
@pytest.mark.parametrize("missing", [0, 0.3])
def test_predict_flags_few_clean_rows(row_count, column_count, rank, options, missing):
    X = make_rows(row_count + 2000, column_count, rank)
    X[row_count:][np.random.default_rng(1).random((2000, column_count)) < missing] = np.nan
    model = RobustPCA(**options).fit(X[:row_count])
    assert (model.predict(X[:row_count]) == -1).mean() <= 0.01
    assert (model.predict(X[row_count:]) == -1).mean() < 0.01


@pytest.mark.parametrize("fraction", [0.02, 0.1, 0.24])
@pytest.mark.parametrize("shift", ["off the subspace", "within it", "one column", "one point"])
@pytest.mark.parametrize(("column_count", "rank"), [(12, 2), (60, 10)])
def test_predict_flags_similar_outliers(column_count, rank, shift, fraction):
    X, random = make_rows(1500, column_count, rank), np.random.default_rng(2)
    count, axis = int(fraction * len(X)), np.linalg.svd(X - X.mean(0), full_matrices=False)[2][0]
    if shift == "off the subspace":
        X[:count] += random.normal(0, 0.5, column_count)
    elif shift == "within it":
        X[:count] += 10 * np.std(X @ axis) * axis
    elif shift == "one column":
        X[:count, 0] += 4
    else:
        X[:count] = (
            X[0] + random.normal(0, 1, column_count) + random.normal(0, 0.05, X[:count].shape)
        )
    labels = RobustPCA().fit_predict(X)
    assert (labels[:count] == -1).mean() > 0.95
    assert (labels[count:] == -1).mean() < 0.015


@pytest.mark.parametrize("noise", [0, 0.05])
def test_predict_tolerates_outlying_entries_in_every_row(noise):
    X = make_matrix(1000, 100, rank=3, outliers=0.1, noise=noise).M
    X[:10] = np.random.default_rng(0).normal(0, 2, (10, 100))
    labels = RobustPCA().fit_predict(X)
    assert (labels[:10] == -1).all()
    assert (labels[10:] == -1).mean() < 0.01


def test_predict_detects_small_errors_in_exact_data():
    X = make_rows(600, 20, 3, noise=0)
    model = RobustPCA().fit(X[:500])
    X[500:505, 4] += 0.01
    assert np.flatnonzero(model.compute_distances(X)[1] > model.distance_cutoffs_[1]).tolist() == [
        *range(500, 505)
    ]


def test_distances_separate_kinds_of_outlier():
    X = make_rows(300, 30, 3)
    X[0] += 20 * np.subtract(*make_rows(300, 30, 3, noise=0)[5:7])
    X[1] += np.random.default_rng(0).normal(0, 3, 30)
    X[2] = np.nan
    with pytest.warns(UserWarning, match="row 2"):
        model = RobustPCA().fit(X)
    distances, decisions = np.array(model.compute_distances(X)), model.decision_function(X)
    assert np.nanargmax(distances, 1).tolist() == [0, 1]
    assert np.isnan(distances[:, 2]).all()
    is_outlier = (model.distance_cutoffs_ < distances.T).any(1)
    assert np.array_equal(decisions < 0, is_outlier)
    assert np.array_equal(model.predict(X), np.where(is_outlier, -1, 1))
    assert np.allclose(decisions, model.score_samples(X) - model.offset_, equal_nan=True)


def test_plot_of_new_rows_has_no_convergence_panel():
    pyplot, X = pytest.importorskip("matplotlib.pyplot"), make_rows(300, 30, 3)
    figure = RobustPCA().fit(X).decompose(X[:50]).plot()
    figure.canvas.draw()
    pyplot.close(figure)
    assert {axes.get_title() for axes in figure.axes} & {"S", "Convergence"} == {"S"}


def test_plot_outlier_map_labels_furthest_rows():
    pyplot, pd = pytest.importorskip("matplotlib.pyplot"), pytest.importorskip("pandas")
    X = pd.DataFrame(make_rows(300, 30, 3), index=[f"${index}^$" for index in range(300)])
    X.iloc[7] += np.random.default_rng(0).normal(0, 3, 30)
    figure = RobustPCA().fit(X).plot_outlier_map(X)
    figure.canvas.draw()
    pyplot.close(figure)
    assert figure.axes[0].texts[0].get_text() == "$7^$"
    assert sum(len(line.get_xdata()) for line in figure.axes[0].lines[:4]) == 300


def test_few_components_find_a_cluster_among_many_weak_ones():
    random = np.random.default_rng(0)
    scores = random.standard_normal((200, 14)) * np.r_[10, 8, 6, np.geomspace(1, 0.3, 11)]
    scores[:45, 0] = 70 + random.standard_normal(45)
    X = scores @ random.standard_normal((14, 120)) + 0.05 * random.standard_normal((200, 120))
    is_flagged = RobustPCA(3).fit_predict(X) == -1
    assert is_flagged[:45].all()
    assert is_flagged[45:].mean() < 0.03
