import pickle

import numpy as np
import pytest

import fastrpca
from fastrpca.datasets import make_matrix

pytest.importorskip("sklearn")
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from fastrpca import RobustImputer


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_imputer_passes_estimator_checks():
    check_estimator(RobustImputer())


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_imputer_fills_new_rows_and_keeps_observed_values(dtype):
    X, clean, _ = make_matrix(900, 40, rank=3, outliers=0.05, noise=0.02, missing=0.2)
    X, is_missing = (X + 7).astype(dtype), np.isnan(X[600:])
    imputer = pickle.loads(pickle.dumps(RobustImputer().fit(X[:600])))
    filled = imputer.transform(X[600:])
    assert filled.dtype == dtype
    assert np.array_equal(filled[~is_missing], X[600:][~is_missing])
    assert np.abs(filled - clean[600:] - 7)[is_missing].max() < 0.1
    assert np.array_equal(np.isnan(X[600:]), is_missing)
    masked = np.ma.masked_array(np.where(is_missing, np.inf, X[600:]), is_missing)
    assert np.array_equal(imputer.transform(masked), filled)


def test_imputer_fills_empty_rows_and_columns():
    X = make_matrix(500, 20, rank=2, outliers=0, noise=0.05).M + 100
    X[3], X[:, 5] = np.nan, np.nan
    with pytest.warns(fastrpca.MissingDataWarning, match="column 5; it is filled with 0"):
        filled = RobustImputer().fit_transform(X)
    assert not filled[:, 5].any()
    assert np.delete(filled[3], 5) == pytest.approx(np.full(19, 100), abs=0.3)


def test_imputer_works_in_pipeline_with_labels():
    pd = pytest.importorskip("pandas")
    X, clean, _ = make_matrix(300, 20, rank=2, outliers=0, missing=0.2)
    frame = pd.DataFrame(X, index=np.arange(300) * 2).add_prefix("sensor")
    pipeline = make_pipeline(RobustImputer(), LinearRegression()).set_output(transform="pandas")
    assert pipeline.fit(frame, clean[:, 0]).score(frame, clean[:, 0]) > 0.999
    filled = pipeline[0].transform(frame)
    assert filled.index.equals(frame.index)
    assert filled.columns.equals(frame.columns)


def test_imputer_reads_dask_array():
    X = make_matrix(300, 20, rank=2, noise=0.02, missing=0.2).M
    stored = pytest.importorskip("dask.array").from_array(X, chunks=100)
    assert np.allclose(RobustImputer().fit_transform(stored), RobustImputer().fit_transform(X))


def test_failed_fit_changes_nothing():
    X = make_matrix(300, 20, rank=2).M
    imputer = RobustImputer().fit(X)
    state = pickle.dumps(imputer)
    X[250, 3] = np.inf
    for call, values in (imputer.fit, X[:, :7]), (imputer.transform, X):
        with pytest.raises(ValueError, match=r"\[250, 3\] is infinite"):
            call(values)
    assert pickle.dumps(imputer) == state
