"""Packed values in stores, and sources that change under a lazy result."""

import shutil

import h5py
import numpy as np
import pytest
import xarray
import zarr

from fastrpca import decompose
from fastrpca._io.stores import MatrixStore
from fastrpca.datasets import make_matrix

M = make_matrix(60, 20, rank=2, outliers=0.05).M
ENCODINGS = [
    {"dtype": "i2", "scale_factor": 0.01, "add_offset": 1e6, "_FillValue": -32767},
    {"dtype": "i2", "scale_factor": np.float32(0.01), "missing_value": -999},
    {
        "dtype": "i1",
        "scale_factor": 0.5,
        "add_offset": -80.0,
        "_Unsigned": "true",
        "_FillValue": -1,
    },
    {"dtype": "f4", "_FillValue": 9.96921e36},
]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("file_format", ["hdf5", 2, 3])
def test_store_is_unpacked_as_xarray_does(tmp_path, encoding, file_format):
    values = M + max(0, encoding.get("add_offset", 0))
    values[3, 4] = np.nan
    dataset, path = xarray.Dataset({"M": (("x", "y"), values)}), tmp_path / "data"
    dataset.M.encoding = encoding
    if file_format == "hdf5":
        dataset.to_netcdf(path)
        expected = xarray.load_dataset(path, engine="netcdf4").M
        with h5py.File(path) as file:
            unpacked = MatrixStore(file["M"], None).read(slice(None), slice(None))
    else:
        dataset.to_zarr(path, zarr_format=file_format, consolidated=False)
        expected = xarray.load_dataset(path, engine="zarr", consolidated=False).M
        unpacked = MatrixStore(zarr.open_array(path / "M"), None).read(slice(None), slice(None))
    np.testing.assert_allclose(unpacked, values, atol=0.26)
    np.testing.assert_allclose(unpacked, expected, rtol=0, atol=1e-6)


def test_decompose_unpacks_store():
    attributes = {"scale_factor": 0.001, "add_offset": 0.0, "_FillValue": -32767}
    packed = np.rint(1000 * M).astype("i4")
    packed[::3, 5] = -32767
    result = decompose(zarr.create_array({}, data=packed, attributes=attributes))
    expected = decompose(np.where(packed == -32767, np.nan, 0.001 * packed))
    np.testing.assert_allclose(result.sparse, expected.sparse, atol=1e-9)


def assert_outputs_raise(result, message):
    for key in np.s_[:], np.s_[:, 3], np.s_[7, 2]:
        for output in result.sparse, result.outliers:
            with pytest.raises(ValueError, match=message):
                output[key]
    assert np.isfinite(result.low_rank).all()


def test_deleted_zarr_source_raises(tmp_path):
    result = decompose(zarr.create_array(tmp_path / "m.zarr", data=M))
    shutil.rmtree(tmp_path / "m.zarr")
    assert_outputs_raise(result, "replaced or deleted")


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("replacement", "message"),
    [(-M, "replaced"), (M[::-1, ::-1], "replaced"), (M[:5], "truncated")],
    ids=["negated", "reversed", "shorter"],
)
def test_replaced_npy_source_raises(tmp_path, order, replacement, message):
    np.save(path := tmp_path / "m.npy", np.asarray(M, order=order))
    result = decompose(np.load(path, "r"))
    np.save(path, np.asarray(replacement, order=order))
    assert_outputs_raise(result, message)


def test_closed_memmap_source_raises(tmp_path):
    np.save(tmp_path / "m.npy", M)
    result = decompose(values := np.load(tmp_path / "m.npy", "r"))
    values.base.close()
    assert_outputs_raise(result, "closed")


def test_hdf5_source_detects_only_changes_to_matrix(tmp_path):
    with h5py.File(tmp_path / "m.h5", "w") as file:
        result = decompose(file.create_dataset("M", data=M))
        file["S"] = result.sparse[:]
        file["M"][7, 11] += 1e-3
        np.testing.assert_array_equal(result.sparse[8:], file["S"][8:])
        assert_outputs_raise(result, "changed")
    assert_outputs_raise(result, "closed")
