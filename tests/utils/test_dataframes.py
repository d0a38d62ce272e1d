import pickle

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
import xarray

import fastrpca
from tests.helpers import compute_relative_error


@pytest.fixture
def frame(problem):
    return pd.DataFrame(problem.M, index=pd.date_range("2020", periods=120)).add_prefix("sensor")


def test_pandas_result_keeps_labels(frame, problem):
    result = fastrpca.decompose(frame)
    for output in result.low_rank, result.sparse, result.outliers:
        assert output.index.equals(frame.index)
        assert output.columns.equals(frame.columns)
    assert compute_relative_error(result.low_rank, problem.low_rank) < 1e-6


@pytest.mark.parametrize("dtype", ["Float64", "Float32", object])
def test_pandas_nullable_columns_are_accepted(frame, problem, dtype):
    frame = frame.astype(dtype)
    frame.iloc[3, 4] = pd.NA
    assert compute_relative_error(fastrpca.decompose(frame).low_rank, problem.low_rank) < 1e-5


def test_pandas_mixed_dtypes_are_accepted():
    steps = np.arange(40) % 2
    columns = {
        "int": steps * 7,
        "flag": steps > 0,
        "float": steps / 3,
        "nullable": pd.array(steps * 2, "Int64"),
    }
    frame = pd.DataFrame(columns)
    frame.loc[1, "nullable"] = pd.NA
    assert fastrpca.decompose(frame).low_rank.loc[1].tolist() == pytest.approx([7, 1, 1 / 3, 2])


@pytest.mark.parametrize("value", ["north", "12", pd.Timestamp("2020"), pd.Timedelta(1), 1j])
@pytest.mark.parametrize("dtype", [None, object, "category"])
def test_non_numeric_column_error_names_column(frame, value, dtype):
    frame["site"] = pd.Series(value, frame.index, dtype)
    with pytest.raises(TypeError, match="column 'site' of M has dtype"):
        fastrpca.decompose(frame)


@pytest.mark.parametrize(
    "dtype", [pd.SparseDtype(float, 0), pd.SparseDtype(float), "double[pyarrow]", "Float64"]
)
def test_pandas_extension_types_serve_as_matrix_and_mask(frame, problem, dtype):
    frame.iloc[3, 4], frame.iloc[5, 6] = np.nan, -9999
    frame = frame.astype(dtype)
    result = fastrpca.decompose(frame, observed=frame != -9999)
    assert compute_relative_error(result.low_rank, problem.low_rank) < 1e-5
    assert result.sparse.iloc[5, 6] == result.sparse.iloc[3, 4] == 0


def test_object_array_may_hold_pandas_na(frame, problem):
    values = frame.to_numpy(object, copy=True)
    values[3, 4] = pd.NA
    assert compute_relative_error(fastrpca.decompose(values).low_rank, problem.low_rank) < 1e-5


def test_pandas_columns_may_repeat(frame):
    frame.columns = ["a", "b"] * 40
    assert fastrpca.decompose(frame, observed=frame.notna()).sparse.columns.equals(frame.columns)


NAMES = [f"sensor{index}" for index in range(80)]
# For each library, how to label an array, to reorder the labels, and to change one.
LIBRARIES = {
    "pandas": (
        lambda values: pd.DataFrame(values, columns=NAMES),
        lambda frame: frame.iloc[::-1, ::-1],
        lambda frame: frame.rename(index={0: -1}),
    ),
    "polars": (
        lambda values: polars.DataFrame(values, NAMES, orient="row"),
        lambda frame: frame[:, ::-1],
        lambda frame: frame.rename({"sensor0": "other"}),
    ),
    "pyarrow": (
        lambda values: pyarrow.table([*values.T], NAMES),
        lambda table: table.select(NAMES[::-1]),
        lambda table: table.rename_columns({"sensor0": "other"}),
    ),
    "xarray": (
        lambda values: xarray.DataArray(values, {"sensor": NAMES}, ("time", "sensor"), "flow"),
        lambda array: array[:, ::-1].T,
        lambda array: array.assign_coords(sensor=["other", *NAMES[1:]]),
    ),
}


@pytest.mark.parametrize("library", LIBRARIES)
def test_result_has_kind_and_labels_of_input(problem, library):
    attach_labels = LIBRARIES[library][0]
    result, expected = fastrpca.decompose(attach_labels(problem.M)), fastrpca.decompose(problem.M)
    for restored in result, pickle.loads(pickle.dumps(result)):
        for name in "low_rank", "sparse", "outliers":
            output = getattr(restored, name)
            assert output.equals(attach_labels(np.asarray(output)))
            np.testing.assert_allclose(np.asarray(output), getattr(expected, name), atol=1e-6)


@pytest.mark.parametrize("library", LIBRARIES)
def test_mask_is_aligned_by_label(problem, library):
    attach_labels, reorder_labels, change_label = LIBRARIES[library]
    mask = np.random.default_rng(0).random(problem.M.shape) > 0.2
    M, observed = attach_labels(np.where(mask, problem.low_rank, 3)), attach_labels(mask)
    assert not np.asarray(fastrpca.decompose(M, observed=reorder_labels(observed)).outliers).any()
    with pytest.raises(ValueError, match="observed has other labels"):
        fastrpca.decompose(M, observed=change_label(observed))


@pytest.mark.parametrize("chunks", [None, {"time": 50}], ids=["file", "dask"])
def test_lazy_xarray_stays_lazy(problem, tmp_path, chunks):
    mask = np.random.default_rng(0).random(problem.M.shape) > 0.2
    attach_labels, reorder_labels, _ = LIBRARIES["xarray"]
    attach_labels(np.where(mask, problem.M, 3)).to_netcdf(tmp_path / "m.nc")
    with xarray.open_dataarray(tmp_path / "m.nc", chunks=chunks) as M:
        result = fastrpca.decompose(M, observed=reorder_labels(attach_labels(mask)))
        assert not any(array.variable._in_memory for array in (M, *result, result.outliers))
        selection = {"time": [7, 2], "sensor": [5, 1, 3]}
        expected = attach_labels(mask * (problem.M - problem.low_rank))
        xarray.testing.assert_allclose(result.sparse[selection], expected[selection], atol=1e-4)
        xarray.testing.assert_allclose(result.low_rank, attach_labels(problem.low_rank), atol=1e-4)


def test_polars_frame_is_accepted(problem):
    frame = polars.DataFrame(problem.M)
    frame[3, 4] = None
    assert compute_relative_error(fastrpca.decompose(frame).low_rank, problem.low_rank) < 1e-6
    with pytest.raises(TypeError, match="column 'site' of M has dtype String"):
        fastrpca.decompose(frame.with_columns(site=polars.lit("north")))
    with pytest.raises(TypeError, match=r"pass M\.collect"):
        fastrpca.decompose(frame.lazy())


def test_polars_booleans_and_decimals_may_be_null():
    frame = polars.DataFrame({"flag": [True, False] * 20, "count": [7, 0] * 20, "x": [2.0, 0] * 20})
    frame = frame.cast({"count": polars.Decimal(5, 1)})
    frame[0, "flag"] = frame[2, "count"] = None
    low_rank = fastrpca.decompose(frame, observed=frame.select(polars.all() != 9)).low_rank
    np.testing.assert_allclose(low_rank[:3:2].to_numpy(), [[1, 7, 2]] * 2, 1e-5)


def test_array_protocol_is_accepted(problem):
    class Tensor:
        def __array__(self, dtype=None, copy=None):
            return problem.M

    assert compute_relative_error(fastrpca.decompose(Tensor()).low_rank, problem.low_rank) < 1e-6


def test_array_protocol_preserves_mask(problem):
    class Variable:
        def __array__(self, dtype=None, copy=None):
            is_missing = np.random.default_rng(0).random(problem.M.shape) < 0.4
            return np.ma.array(np.where(is_missing, 9.97e36, problem.M), mask=is_missing)

    result = fastrpca.decompose(Variable())
    assert compute_relative_error(result.low_rank, problem.low_rank) < 1e-6
    assert np.abs(result.sparse).max() < 1e3
