import copy
import pickle

import numpy as np
import pytest

from fastrpca.datasets import make_matrix
from tests.helpers import compute_relative_error

pytest.importorskip("sklearn")
from sklearn.decomposition import PCA

from fastrpca import RobustPCA


def make_offset_rows(row_count=2000, column_count=20, deviations=(5, 3, 1.5), noise=0.2, seed=0):
    random = np.random.default_rng(seed)
    axes = np.linalg.qr(random.normal(size=(column_count, len(deviations))))[0].T
    rows = random.normal(size=(row_count, len(deviations))) * deviations @ axes
    return rows + random.uniform(100, 150, column_count) + random.normal(0, noise, rows.shape)


@pytest.mark.parametrize("n_components", [1, 2, 3, 0.8])
@pytest.mark.parametrize("shape", [(2000, 20), (60, 300), (30_000, 8)])
def test_components_match_pca_on_clean_data(shape, n_components):
    X = make_offset_rows(*shape, noise=0.05)
    model, expected = RobustPCA(n_components).fit(X), PCA(n_components, svd_solver="full").fit(X)
    assert model.n_components_ == expected.n_components_
    assert model.mean_ == pytest.approx(expected.mean_, abs=0.02)
    assert ((model.components_ * expected.components_).sum(1) > 0.999).all()
    for name in "explained_variance_", "explained_variance_ratio_", "singular_values_":
        assert getattr(model, name) == pytest.approx(getattr(expected, name), rel=0.02)
    assert compute_relative_error(model.transform(X), expected.transform(X)) < 0.03
    restored = model.inverse_transform(model.transform(X))
    assert np.abs(restored - model.low_rank_).max() < 0.1
    assert np.allclose(restored, model.decompose(X).low_rank)


def test_components_ignore_outlying_rows_and_entries():
    X, random = make_offset_rows(), np.random.default_rng(1)
    expected = PCA(3).fit(X[400:])
    X[:400] += 10 * random.normal(size=20)
    X[random.random(X.shape) < 0.03] = -9999
    model = RobustPCA(3).fit(X)
    assert model.mean_ == pytest.approx(expected.mean_, abs=0.15)
    assert ((model.components_ * expected.components_).sum(1) > 0.99).all()
    assert model.explained_variance_ == pytest.approx(expected.explained_variance_, rel=0.1)


def test_center_false_spends_component_on_mean():
    X = make_offset_rows()
    model = RobustPCA(center=False).fit(X)
    assert (model.n_components_, RobustPCA().fit(X).n_components_) == (4, 3)
    assert not model.mean_.any()
    assert compute_relative_error(model.decompose(2 * X).low_rank, 2 * X) < 0.003


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("noise", [0, 0.1])
def test_components_beyond_rank_are_orthonormal(center, noise):
    X = make_matrix(200, 6, rank=1, outliers=0, noise=noise).M
    model = RobustPCA(6, center=center).fit(X)
    assert np.allclose(model.components_ @ model.components_.T, np.eye(6))
    assert (model.predict(X) == -1).mean() < 0.02


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_results_are_independent_of_scale(scale):
    X = make_offset_rows(300)
    model, expected = RobustPCA().fit(scale * X), RobustPCA().fit(X)
    assert np.allclose(model.explained_variance_ratio_, expected.explained_variance_ratio_)
    assert np.allclose(model.score_samples(scale * X), expected.score_samples(X), atol=1e-3)


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"n_components": 1.0}, ValueError, "a fraction between 0 and 1, got 1.0"),
        ({"n_components": float("nan")}, ValueError, "a fraction between 0 and 1"),
        ({"n_components": "mle"}, TypeError, "n_components must be an integer"),
        ({"center": "no"}, TypeError, "center must be True or False"),
    ],
)
def test_fit_rejects_invalid_options(options, kind, message):
    with pytest.raises(kind, match=message):
        RobustPCA(**options).fit(make_offset_rows(50))


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_failed_fit_changes_nothing(method):
    X, bad = make_offset_rows(300), make_offset_rows(300, 7)
    bad[200, 3] = np.inf
    for model in RobustPCA(), RobustPCA().fit(X), RobustPCA().partial_fit(X):
        state = pickle.dumps(model)
        with pytest.raises(ValueError, match=r"infinite|has 7 features"):
            getattr(model, method)(bad)
        assert pickle.dumps(model) == state


@pytest.mark.parametrize("center", [True, False])
def test_pickle_holds_no_training_rows(center):
    X = make_offset_rows(6000, 30, noise=0)
    model = RobustPCA(center=center).fit(X)
    data = pickle.dumps(model)
    assert len(data) < 0.03 * X.nbytes
    loaded = pickle.loads(data)
    summary = loaded._summary
    synthetic = summary.mean + summary.sample @ summary.rows
    distances = np.linalg.norm(synthetic[:50, None] - X, axis=2).min(1)
    assert np.median(distances) > 0.05
    assert np.array_equal(loaded.score_samples(X[:9]), model.score_samples(X[:9]))
    with pytest.raises(AttributeError, match=r"call decompose\(X\)"):
        _ = loaded.low_rank_
    assert np.array_equal(copy.copy(model).sparse_, model.sparse_)
    assert np.array_equal(loaded.partial_fit(X).components_, model.partial_fit(X).components_)


def open_stored(kind, X, directory):
    if kind == "dask":
        return pytest.importorskip("dask.array").from_array(X, chunks=(len(X) // 3, 7))
    if kind == "zarr":
        return pytest.importorskip("zarr").create_array(directory / "X.zarr", data=X)
    np.save(directory / "X.npy", X)
    return np.load(directory / "X.npy", mmap_mode="r")


@pytest.mark.parametrize("shape", [(900, 20), (40, 100)])
@pytest.mark.parametrize("kind", ["dask", "zarr", "npy"])
def test_estimator_reads_stored_rows(kind, shape, tmp_path):
    X = make_offset_rows(*shape)
    stored, expected = open_stored(kind, X, tmp_path), RobustPCA(2).fit(X)
    model = RobustPCA(2).fit(stored)
    assert not isinstance(model.sparse_, np.ndarray)
    assert np.allclose(model.sparse_, expected.sparse_, atol=1e-3)
    assert np.allclose(model.transform(stored), expected.transform(X), atol=1e-3)
    assert np.allclose(model.score_samples(stored), expected.score_samples(X), atol=1e-3)
    assert np.allclose(model.decompose(stored).z_scores, expected.decompose(X).z_scores, atol=0.01)
    assert RobustPCA().partial_fit(stored).n_components_ == 3
    assert pickle.loads(pickle.dumps(model)).n_features_in_ == shape[1]


def test_estimator_flattens_images():
    X = make_offset_rows(200)
    model = RobustPCA().fit(X.reshape(200, 4, 5))
    assert model.low_rank_.shape == (200, 4, 5)
    assert np.array_equal(model.transform(X.reshape(200, 4, 5)), RobustPCA().fit_transform(X))


def test_plot_scree_shows_kept_and_omitted_components():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    model = RobustPCA(2).fit(make_offset_rows())
    figure = model.plot_scree()
    heights = [bar.get_height() for bar in figure.axes[0].patches]
    pyplot.close(figure)
    assert heights == pytest.approx([*model.explained_variance_ratio_, 0.06], abs=0.01)
