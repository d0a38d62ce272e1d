"""Series, and arrays with more than two axes."""

import pickle

import numpy as np
import pytest

import fastrpca
from fastrpca import decompose
from fastrpca.datasets import make_matrix
from tests.helpers import compute_relative_error

OUTPUT_NAMES = "low_rank", "sparse", "outliers", "z_scores", "prediction_std"


def make_series(period, length, shape="sine", seed=0):
    """Return the series without and with noise."""
    random, times = np.random.default_rng(seed), np.arange(length)
    phases = times % period / period
    clean = {
        "sine": 3 * np.sin(2 * np.pi * phases + 1),
        "harmonic": np.sin(2 * np.pi * phases) + 2 * np.sin(4 * np.pi * phases),
        "sawtooth": 4 * phases,
        "pulse": 5.0 * (times % period == 1),
        "arbitrary": 2 * random.normal(size=period)[times % period],
    }[shape]
    return clean + 10, clean + 10 + random.normal(0, 0.2, length)


@pytest.mark.parametrize("shape", ["sine", "harmonic", "sawtooth", "pulse", "arbitrary"])
@pytest.mark.parametrize(("period", "length"), [(7, 227), (12, 100), (24, 1000), (96, 2500)])
def test_period_is_estimated(period, length, shape):
    assert decompose(make_series(period, length, shape)[1]).period == period


@pytest.mark.parametrize("period", [None, 24])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_series_may_have_trend_gaps_and_partial_period(dtype, period):
    clean, series = make_series(24, 1013)
    trend = 30 * np.linspace(0, 1, 1013) ** 2
    series = (series + trend).astype(dtype)
    series[[0, 40, 700, 1012]] += 6
    series[300:370] = series[5::17] = np.nan
    result = decompose(series, period=period)
    assert np.flatnonzero(result.outliers).tolist() == [0, 40, 700, 1012]
    assert np.abs(result.low_rank - clean - trend).max() < 0.4
    assert np.allclose((result.low_rank + result.sparse)[:5], series[:5])
    assert np.median(result.prediction_std) == pytest.approx(0.2, rel=0.2)
    for name in "low_rank", "sparse", "z_scores", "prediction_std", "noise":
        assert (getattr(result, name).shape, getattr(result, name).dtype) == ((1013,), dtype)
    assert np.array_equal(pickle.loads(pickle.dumps(result)).low_rank, result.low_rank)
    assert "1013 float" in repr(result)


def test_series_of_few_long_periods_is_filled():
    clean, series = make_series(200, 1500)
    series[597:803] = series[50::200] = np.nan
    result = decompose(series, period=200)
    assert np.abs(result.low_rank - clean).max() < 0.6
    assert 0.1 < result.prediction_std.min() <= result.prediction_std.max() < 5


@pytest.mark.parametrize("length", [5, 100, 3000])
@pytest.mark.parametrize("kind", ["noise", "walk", "line", "growth", "step", "spikes", "constant"])
def test_series_without_period_is_rejected(kind, length):
    noise, times = np.random.default_rng(1).normal(size=length), np.linspace(0, 1, length)
    series = {
        "noise": noise,
        "walk": noise.cumsum(),
        "line": 3 + times,
        "growth": np.exp(5 * times),
        "step": noise + 10 * (times > 0.4),
        "spikes": 1.0 * (noise > 2),
        "constant": np.full(length, 7),
    }[kind]
    with pytest.raises(ValueError, match=r"has no period.*Pass period="):
        decompose(series)


@pytest.mark.parametrize(
    ("M", "period", "kind", "message"),
    [
        (np.ones(20), 10, ValueError, "period=10 needs a series of over 20 samples, got 20"),
        (np.ones(20), 1, ValueError, "period must be at least 2"),
        (np.ones(20), 2.5, TypeError, "period must be an integer"),
        (np.ones((20, 3)), 4, ValueError, "period applies only to a 1-D series"),
        (np.r_[np.ones(20), np.inf], 4, ValueError, r"M\[20\] is infinite"),
        (np.full(20, np.nan), 4, ValueError, "no observed entry"),
        (np.ones((4, 0, 3)), None, ValueError, "is empty"),
    ],
)
def test_invalid_shape_is_rejected(M, period, kind, message):
    with pytest.raises(kind, match=message):
        decompose(M, period=period)


def test_series_keeps_labels_and_aligns_mask():
    pd, pl, xr = map(pytest.importorskip, ("pandas", "polars", "xarray"))
    values = make_series(7, 140)[1]
    observed = np.arange(140) != 9
    expected = decompose(values, observed=observed)
    series = pd.Series(values, pd.date_range("2024-01-01", periods=140), name="sales")
    result = decompose(series, observed=pd.Series(observed, series.index)[::-1])
    for name in OUTPUT_NAMES:
        output = getattr(pickle.loads(pickle.dumps(result)), name)
        pd.testing.assert_series_equal(
            output, pd.Series(getattr(expected, name), series.index, name="sales")
        )
    output = decompose(pl.Series("sales", values).scatter(9, None)).low_rank
    assert output.equals(pl.Series("sales", expected.low_rank), check_names=True)
    array = xr.DataArray(series.where(observed), dims="time").chunk(50)
    xr.testing.assert_identical(decompose(array).low_rank, array.copy(data=expected.low_rank))


def test_plot_of_series_marks_outliers():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    series = make_series(7, 227)[1]
    series[150] += 5
    figure = decompose(series).plot()
    pyplot.close(figure)
    assert figure.axes[0].lines[2].get_xydata().tolist() == [[150, pytest.approx(series[150])]]


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(40, 25, 30), (600, 2, 3, 5)])
def test_array_results_keep_shape(shape, order):
    M = make_matrix(shape[0], np.prod(shape[1:]), rank=2, noise=0.05).M
    observed = np.random.default_rng(0).random(M.shape) > 0.1
    array, expected = np.asarray(M.reshape(shape), order=order), decompose(M, observed=observed)
    result = decompose(array, observed=observed.reshape(shape))
    for name in OUTPUT_NAMES:
        assert np.array_equal(getattr(result, name), getattr(expected, name).reshape(shape))
    assert np.allclose(result.sparse / result.noise, result.z_scores)
    assert (result.shape, fastrpca.estimate_rank(array)) == (shape, 2)


@pytest.mark.parametrize("kind", ["npy", "fortran", "zarr", "dask", "netcdf", "xarray in dask"])
def test_stored_array_stays_lazy(kind, tmp_path):
    zarr, da, xr = map(pytest.importorskip, ("zarr", "dask.array", "xarray"))
    M, expected, _ = (part.reshape(40, 12, 10) for part in make_matrix(40, 120, rank=2))
    array = xr.DataArray(M, {"time": np.arange(40) * 2}, ("time", "y", "x"), "frames")
    if kind in ("npy", "fortran"):
        np.save(tmp_path / "M.npy", M if kind == "npy" else np.asfortranarray(M))
        stored = np.load(tmp_path / "M.npy", mmap_mode="r")
    elif kind == "zarr":
        stored = zarr.create_array(tmp_path / "M.zarr", data=M, chunks=(16, 5, 4))
    elif kind == "netcdf":
        array.to_netcdf(tmp_path / "M.nc")
        stored = xr.open_dataarray(tmp_path / "M.nc")
    else:
        stored = da.from_array(M, chunks=(16, 5, 4)) if kind == "dask" else array.chunk(16)
    result = decompose(stored)
    assert isinstance(result, fastrpca.LazyDecomposition)
    for key in np.s_[:], np.s_[3], np.s_[:, 4, 7], np.s_[::-3, [5, 1], 2:9:2]:
        assert compute_relative_error(np.asarray(result.low_rank[key]), expected[key]) < 1e-5
        assert np.allclose(result.sparse[key], (M - expected)[key], atol=1e-4)
    if isinstance(stored, xr.DataArray):
        assert result.z_scores.time.equals(array.time)
        assert not stored.variable._in_memory
        assert not result.sparse.variable._in_memory
        stored.close()
        return
    result.write(tmp_path / "out")
    result.write(tmp_path / "out.zarr")
    for output in (
        np.load(tmp_path / "out/low_rank.npy"),
        zarr.open(tmp_path / "out.zarr")["low_rank"],
    ):
        assert compute_relative_error(output[:], expected) < 1e-5
