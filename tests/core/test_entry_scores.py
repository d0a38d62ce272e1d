"""``z_scores``, ``outlier_threshold``, ``prediction_std`` and the cell map."""

import pickle
import weakref

import numpy as np
import pytest

from fastrpca import decompose
from fastrpca._core import sparse_buffer
from fastrpca.datasets import make_matrix


@pytest.mark.parametrize("method", ["adaptive", "pcp"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_outliers_are_z_scores_beyond_threshold(noisy_problem, method, order):
    M = np.asarray(noisy_problem.M, order=order)
    default, result = (decompose(M, method=method, **k) for k in ({}, {"outlier_threshold": 2}))
    assert np.allclose(result.z_scores, result.sparse / result.noise)
    assert np.array_equal(default.outliers, np.abs(default.z_scores) > 4.25)
    assert np.array_equal(result.outliers, np.abs(result.z_scores) > 2)
    assert np.array_equal(result.sparse, default.sparse)
    assert np.array_equal(pickle.loads(pickle.dumps(result)).outliers, result.outliers)


EDITS = {
    "zero": lambda S: S.fill(0),
    "negate": lambda S: np.negative(S, out=S),
    "sort": lambda S: S.sort(),
    "one entry": lambda S: S.put(5, 100),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("has_backup", [True, False])
def test_editing_sparse_keeps_entry_scores(noisy_problem, has_backup, edit, monkeypatch):
    if not has_backup:
        monkeypatch.setattr(sparse_buffer, "MAX_BACKUP_BYTES", 0)
    result, expected = decompose(noisy_problem.M), decompose(noisy_problem.M)
    EDITS[edit](result.sparse)
    for edited in pickle.loads(pickle.dumps(result)), result:
        assert np.array_equal(edited.sparse, result.sparse)
        for name in "z_scores", "prediction_std", "outliers":
            assert np.array_equal(getattr(edited, name), getattr(expected, name))


def test_large_result_reports_edits_of_both_input_and_sparse(noisy_problem, monkeypatch):
    monkeypatch.setattr(sparse_buffer, "MAX_BACKUP_BYTES", 0)
    M, expected = noisy_problem.M.copy(), decompose(noisy_problem.M)
    result = decompose(M)
    sparse, M[:] = result.sparse, np.inf
    assert np.array_equal(result.prediction_std, expected.prediction_std)
    sparse[:] = 0
    assert np.array_equal(result.outliers, expected.outliers)
    with pytest.raises(ValueError, match="sparse was edited"):
        _ = result.z_scores


def test_result_does_not_keep_input_in_memory(noisy_problem):
    M = noisy_problem.M.copy()
    result, reference = decompose(M), weakref.ref(M)
    _ = result.sparse
    del M
    assert reference() is None


def test_z_scores_of_exact_data_are_zero_or_infinite(problem):
    expected = np.where(problem.sparse == 0, 0, np.copysign(np.inf, problem.sparse))
    assert np.array_equal(decompose(problem.M).z_scores, expected)


@pytest.mark.parametrize("threshold", [0, -1, np.nan, np.inf])
def test_invalid_outlier_threshold_is_rejected(problem, threshold):
    with pytest.raises(ValueError, match="outlier_threshold must be positive and finite"):
        decompose(problem.M, outlier_threshold=threshold)


def make_hidden_entries(shape, rank, missing, outliers=0.0):
    random = np.random.default_rng(0)
    M = random.normal(size=(shape[0], rank)) @ random.normal(size=(rank, shape[1]))
    M += random.normal(size=shape) * random.uniform(0.05, 0.2, shape[1])
    is_hidden = random.random(shape) < missing
    is_hidden[:, 0] &= ~is_hidden.all(1)
    return M, np.where(is_hidden, np.nan, M + 10 * (random.random(shape) < outliers)), is_hidden


@pytest.mark.parametrize(
    ("shape", "rank", "missing", "outliers"),
    [
        ((3000, 8), 3, 0.2, 0),
        ((500, 40), 5, 0.5, 0),
        ((60, 400), 3, 0.3, 0.03),
        ((2000, 6), 1, 0.4, 0),
    ],
)
def test_prediction_intervals_cover_hidden_entries(shape, rank, missing, outliers):
    expected, M, is_hidden = make_hidden_entries(shape, rank, missing, outliers)
    result = decompose(M)
    is_covered = np.abs(result.low_rank - expected) < 1.96 * result.prediction_std
    assert 0.93 <= is_covered[is_hidden].mean() <= 0.97


def test_prediction_std_grows_in_row_with_few_entries():
    M = make_matrix(20_000, 30, rank=4, outliers=0, noise=0.05).M
    observed = np.ones(M.shape, bool)
    observed[12_345, 2:] = False
    deviations = pickle.loads(pickle.dumps(decompose(M, observed=observed))).prediction_std
    assert np.median(deviations) == pytest.approx(np.median(decompose(M).noise), rel=0.1)
    assert np.median(deviations[12_345]) > 5 * np.median(deviations)


def test_prediction_std_needs_default_method(problem):
    with pytest.raises(ValueError, match="method='adaptive'"):
        _ = decompose(problem.M, method="pcp").prediction_std


@pytest.mark.parametrize("shape", [(300, 20), (20, 300)])
@pytest.mark.parametrize("kind", ["dask", "zarr"])
def test_lazy_entry_scores_match_memory(kind, shape, tmp_path):
    M = make_hidden_entries(shape, 2, 0.2, 0.03)[1]
    if kind == "dask":
        stored = pytest.importorskip("dask.array").from_array(M, chunks=100)
    else:
        stored = pytest.importorskip("zarr").create_array(tmp_path / "M.zarr", data=M)
    result, expected = (decompose(values, outlier_threshold=2) for values in (stored, M))
    # The posterior covariance of a row keeps converging while other rows of its tile are active.
    for name, rtol in {"z_scores": 1e-5, "outliers": 0, "prediction_std": 1e-3}.items():
        actual = getattr(result, name)[3:9, 5:8]
        assert np.allclose(actual, getattr(expected, name)[3:9, 5:8], rtol=rtol)


def test_cell_map_shows_labels_of_worst_entries():
    pyplot, pd = pytest.importorskip("matplotlib.pyplot"), pytest.importorskip("pandas")
    M = pd.DataFrame(make_matrix(2000, 90, rank=2, outliers=0, noise=0.05).M)
    M = M.add_prefix("$_$ sensor ").add_prefix("day ", axis=0)
    M.iloc[1777, 81] += 9
    figure = decompose(M).plot()
    figure.canvas.draw()
    pyplot.close(figure)
    (axes,) = (axes for axes in figure.axes if axes.get_title().startswith("Cell map"))
    z_scores = axes.collections[0].get_array()
    row, column = np.unravel_index(z_scores.argmax(), z_scores.shape)
    assert axes.get_yticklabels()[row].get_text() == "day 1777"
    assert axes.get_xticklabels()[column].get_text() == "$_$ sensor 81"
