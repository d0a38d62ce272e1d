import pickle

import numpy as np
import pytest

import fastrpca
from fastrpca.datasets import make_matrix
from tests.helpers import compute_relative_error

pytest.importorskip("sklearn")
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from fastrpca import RobustPCA


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("options", [{}, {"n_components": 1}, {"center": False}])
def test_robust_pca_passes_estimator_checks(options):
    check_estimator(RobustPCA(**options))


@pytest.mark.parametrize(("dtype", "bound"), [("f8", 1e-7), ("f4", 1e-5)])
@pytest.mark.parametrize(
    "options", [{}, {"magnitude": 1e20}, {"magnitude": 1e-2}, {"missing": 0.3}]
)
def test_transform_recovers_new_rows(dtype, bound, options):
    X, clean, sparse = make_matrix(2500, 100, rank=5, outliers=0.1, **options)
    model = RobustPCA().fit(X[:500].astype(dtype))
    new = X[500:].astype(dtype)
    assert model.n_components_ == 5
    assert (
        compute_relative_error(model.inverse_transform(model.transform(new)), clean[500:]) < bound
    )
    result = model.decompose(new)
    assert compute_relative_error(result.low_rank, clean[500:]) < bound
    assert (result.outliers == (sparse[500:] != 0)).mean() > 0.999


def test_decompose_handles_larger_and_noisier_rows():
    X, clean, _ = make_matrix(900, 60, rank=3, outliers=0.1)
    model = RobustPCA().fit(X[:400])
    assert compute_relative_error(model.decompose(1e6 * X[400:]).low_rank, 1e6 * clean[400:]) < 1e-6
    noise = 0.1 * np.random.default_rng(0).standard_normal(clean[400:].shape)
    oracle = compute_relative_error(
        (clean[400:] + noise) @ model.components_.T @ model.components_, clean[400:]
    )
    assert (
        compute_relative_error(model.decompose(X[400:] + noise).low_rank, clean[400:])
        < 1.3 * oracle
    )


def test_fitted_attributes_match_decompose(noisy_problem):
    model, result = (
        RobustPCA(center=False).fit(noisy_problem.M),
        fastrpca.decompose(noisy_problem.M),
    )
    assert np.array_equal(model.low_rank_, result.low_rank)
    assert np.array_equal(model.sparse_, result.sparse)
    assert np.array_equal(model.components_, result.Vt)
    assert np.array_equal(model.singular_values_, result.s)
    assert model.n_iter_ == result.n_iter
    scores = RobustPCA(center=False).fit_transform(noisy_problem.M)
    assert np.array_equal(scores, model.transform(noisy_problem.M))
    assert compute_relative_error(scores, result.U * result.s) < 0.3 * compute_relative_error(
        result.low_rank, noisy_problem.low_rank
    )


def test_fit_keeps_one_component_without_structure():
    for X in np.random.default_rng(0).standard_normal((200, 20)), np.zeros((9, 4)):
        model = RobustPCA().fit(X)
        assert model.transform(X).shape == (len(X), 1)
        assert np.isfinite(model.score_samples(X)).all()


def test_score_samples_detects_anomalies_without_scaling():
    random = np.random.default_rng(0)
    scales = 10 ** random.uniform(-3, 3, 20)
    X = make_matrix(2000, 20, rank=2, outliers=0, noise=0.05).M + random.uniform(-50, 50, 20)
    abnormal = np.arange(2000) % 20 == 0
    X[abnormal, random.integers(20, size=100)] += 1
    model = RobustPCA().fit(X[:1000] * scales)
    scores = model.score_samples(X[1000:] * scales)
    assert roc_auc_score(abnormal[1000:], -scores) > 0.98
    assert np.median(scores) == pytest.approx(-1, abs=0.2)


def test_transform_returns_nan_for_empty_row(problem):
    model = RobustPCA().fit(problem.M)
    problem.M[2] = np.nan
    assert np.isnan(model.transform(problem.M)).any(1).nonzero()[0].tolist() == [2]
    assert np.isnan(model.score_samples(problem.M)).nonzero()[0].tolist() == [2]
    with pytest.warns(fastrpca.MissingDataWarning, match="row 2"):
        assert np.isnan(model.decompose(problem.M).low_rank[2]).all()


def test_grid_search_selects_true_rank():
    X, clean, _ = make_matrix(300, 40, rank=3)
    pipeline = make_pipeline(RobustPCA(), LinearRegression())
    search = GridSearchCV(pipeline, {"robustpca__n_components": [1, 2, 3]}, cv=3).fit(
        X, clean[:, 0]
    )
    assert search.best_params_ == {"robustpca__n_components": 3}
    assert pickle.loads(pickle.dumps(search)).score(X, clean[:, 0]) > 1 - 1e-9


def test_robust_pca_keeps_dataframe_labels(problem):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(problem.M, index=np.arange(120) * 2).add_prefix("sensor")
    model = RobustPCA().set_output(transform="pandas").fit(frame)
    assert model.feature_names_in_.tolist() == frame.columns.tolist()
    scores = model.transform(frame)
    assert scores.columns.tolist() == ["robustpca0", "robustpca1", "robustpca2"]
    assert all(
        output.index.equals(frame.index)
        for output in (scores, model.low_rank_, model.decompose(frame).outliers)
    )
    with pytest.raises(TypeError, match="column 'site' of X"):
        model.fit(frame.assign(site="north"))
