"""`fastrpca decompose` reads each file format, and writes its results in that format."""

import csv
import datetime
import json
import re
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray
import xlsxwriter
import zarr
from python_calamine import CalamineWorkbook
from scipy import sparse
from scipy.io import matlab

from fastrpca._io.array_files.matlab import HDF5_HEADER
from fastrpca._utils import memory
from fastrpca.cli import main
from tests.helpers import run_python

LOW_RANK = np.outer(np.arange(40) % 7 + 2.5, [1.0, -2, 3.5, 4, 9, 6])
M = LOW_RANK.copy()
M[3, 1] += 50
M[20, 4] -= 70
TIMES = pd.date_range("2026-03-01 00:30", periods=40, freq="h", name="when")
FRAME = pd.DataFrame(M, TIMES, [*"abcdef"]).assign(site="=A1")


@pytest.fixture
def run_decompose(tmp_path, monkeypatch, capsys):
    """Return the report, or the error message."""
    monkeypatch.chdir(tmp_path)

    def run_decompose(*arguments):
        status = main(["decompose", *arguments, "-o", "out", "--overwrite", "--json"])
        out, err = capsys.readouterr()
        return err if status else json.loads(out)

    return run_decompose


@pytest.fixture(params=["in memory", "on disk"])
def limit_memory(request, monkeypatch):
    if request.param == "on disk":
        monkeypatch.setattr(memory, "get_memory_limit", lambda: 5000)


def read_outliers(*titles):
    with Path("out/outliers.csv").open(encoding="utf-8", newline="") as file:
        return [[line[title] for title in titles] for line in csv.DictReader(file)]


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zip"])
def test_compressed_csv_keeps_compression(run_decompose, suffix):
    FRAME.to_csv(f"t.csv{suffix}")
    assert run_decompose(f"t.csv{suffix}")["labels"] == ["when", "site"]
    np.testing.assert_allclose(
        pd.read_csv(f"out/low_rank.csv{suffix}").iloc[:, 1:7], LOW_RANK, 1e-5
    )
    Path(f"cut.csv{suffix}").write_bytes(Path(f"t.csv{suffix}").read_bytes()[:-30])
    assert "damaged" in run_decompose(f"cut.csv{suffix}")


def test_zstandard_csv_keeps_compression(run_decompose):
    from compression import zstd

    Path("t.csv.zst").write_bytes(zstd.compress(FRAME.to_csv().encode()))
    assert run_decompose("t.csv.zst")["outliers"] == 2
    assert zstd.decompress(Path("out/sparse.csv.zst").read_bytes()).startswith(b"when,a,b")


def test_zip_with_several_files_is_rejected(run_decompose):
    with zipfile.ZipFile("t.zip", "w") as archive:
        for name in "a.csv", "__MACOSX/._a.csv", "b.csv":
            archive.writestr(name, FRAME.to_csv())
    assert "holds ['a.csv', 'b.csv']" in run_decompose("t.zip")


def test_parquet_keeps_index_and_label_types(run_decompose):
    frame = FRAME.astype({"d": "Int64"}).set_index(pd.Index(np.arange(40) ** 2), append=True)
    frame.iloc[5, 3] = pd.NA
    frame.assign(tags=[[1, 2]] * 40).to_parquet("t[1].parquet")
    assert run_decompose("t[1].parquet")["shape"] == [40, 6]
    written = pd.read_parquet("out/low_rank.parquet")
    assert (written.when == TIMES).all()
    assert [*written.columns[:8], written.site[0]] == [*"abcdef", "site", "tags", "=A1"]
    np.testing.assert_allclose(written.iloc[:, :6], LOW_RANK, 1e-5)
    assert read_outliers("row", "site", "tags", "column")[0] == ["4", "'=A1", "[1, 2]", "b"]


def test_feather_keeps_float32(run_decompose):
    pd.DataFrame(M.astype("f4")).add_prefix("s").to_feather("t.feather")
    assert run_decompose("t.feather", "--labels", "s0", "--missing", "39")["outliers"] == 1
    assert {*pd.read_feather("out/sparse.feather").dtypes} == {np.dtype("f4")}


def write_workbook(path, *sheet_names):
    with xlsxwriter.Workbook(path, {"default_date_format": "d.m.yy h:mm"}) as workbook:
        workbook.add_worksheet("Notes").write(0, 0, "Exported by the plant historian")
        for sheet in map(workbook.add_worksheet, sheet_names):
            sheet.write(1, 1, "Week 9")
            sheet.write_row(3, 1, ["when", "site", *"abcdef"])
            for row, (time, values) in enumerate(zip(TIMES, M, strict=True), 4):
                sheet.write_row(row, 1, [time, "", *values])
                sheet.write_string(row, 2, "=A1")
            sheet.write_row(45, 1, ["Average", "", *M.mean(axis=0)])


def test_workbook_keeps_dates_and_text(run_decompose):
    write_workbook("t.xlsx", "Data")
    report = run_decompose("t.xlsx")
    assert [warning[:16] for warning in report["warnings"]] == [
        "left out line 2 ",
        "left out line 46",
    ]
    header, *rows = (
        CalamineWorkbook.from_path("out/low_rank.xlsx")
        .get_sheet_by_name("Data", load_merged_cells=False)
        .to_python()
    )
    assert header == ["when", "site", *"abcdef"]
    assert rows[1][:2] == [datetime.datetime(2026, 3, 1, 1, 30), "=A1"]
    np.testing.assert_allclose([row[2:] for row in rows], LOW_RANK, 1e-5)
    assert read_outliers("row", "when", "column")[0] == ["4", "2026-03-01 03:30:00", "b"]


def test_workbook_with_several_tables_requires_key(run_decompose):
    write_workbook("t.xlsx", "North", "South")
    assert "--key: ['North', 'South']" in run_decompose("t.xlsx")
    assert "no sheet named 'West'" in run_decompose("t.xlsx", "--key", "West")
    assert run_decompose("t.xlsx", "--key", "South")["shape"] == [40, 6]


def test_workbook_error_cell_is_named(run_decompose):
    with xlsxwriter.Workbook("t.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for row, values in enumerate([[*"abcdef"], *M]):
            sheet.write_row(row, 0, values)
        sheet.write_formula(5, 2, "=1/0", value="#DIV/0!")
    assert "line 6 has '#DIV/0!' in column 'c'" in run_decompose("t.xlsx")


def test_files_of_arrays_may_hold_labels(run_decompose):
    names = np.array([*"abcdef"], object)
    np.savez("m.npz", M=M, names=names, grid=np.full((40, 6), "x"), info={"unit": "V"})
    matlab.savemat("m.mat", {"M": M, "names": names.reshape(2, 3), "info": {"unit": "V"}})
    assert run_decompose("m.npz")["outliers"] == run_decompose("m.mat")["outliers"] == 2


@pytest.mark.parametrize(
    ("shape", "message"), [((4000, 4000), "GB of memory"), ((400, 200, 200), "no matrix")]
)
def test_npz_is_rejected_before_it_is_decompressed(run_decompose, monkeypatch, shape, message):
    with zipfile.ZipFile("m.npz", "w") as archive, archive.open("M.npy", "w") as member:
        header = {"descr": "<f8", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(member, header)
    monkeypatch.setattr(memory, "get_memory_limit", lambda **_: 200_000_000)
    tracemalloc.start()
    error, (_, peak) = run_decompose("m.npz"), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert message in error
    assert peak < 20_000_000


def write_mat73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["X"], file["name"] = M.T, np.ones((5, 2), "u2")
        columns = sparse.csc_array(M)
        file["S/data"], file["S/ir"], file["S/jc"] = columns.data, columns.indices, columns.indptr
        file["S"].attrs["MATLAB_sparse"] = np.uint64(len(M))
        file.create_group("#refs#")
        for name, kind in ("X", "double"), ("S", "double"), ("name", "char"):
            file[name].attrs["MATLAB_class"] = np.bytes_(kind)
    with Path(path).open("r+b") as file:
        file.write(HDF5_HEADER)


@pytest.mark.parametrize("key", ["X", "S"])
def test_mat73_is_transposed(run_decompose, limit_memory, key):
    write_mat73("m.mat")
    assert "its arrays of numbers: S (40, 6), X (40, 6)\n" in run_decompose("m.mat")
    assert run_decompose("m.mat", "--key", key)["shape"] == [40, 6]
    assert matlab.matfile_version("out/low_rank.mat") == (2, 0)
    with h5py.File("out/low_rank.mat") as file:
        assert file["low_rank"].attrs["MATLAB_class"] == b"double"
        np.testing.assert_allclose(file["low_rank"][:].T, LOW_RANK, 1e-5)
    assert read_outliers("row", "column") == [["4", "2"], ["21", "5"]]


@pytest.mark.parametrize(("suffix", "open_root"), [(".h5", h5py.File), (".zarr", zarr.open_group)])
def test_stores_are_unpacked(run_decompose, limit_memory, suffix, open_root):
    root = open_root(f"m{suffix}", mode="w")
    root["run/M"], root["times"] = (4 * M).astype("i2"), np.arange(40)
    root["run/M"].attrs["scale_factor"] = 0.25
    getattr(root, "close", list)()
    assert run_decompose(f"m{suffix}")["outliers"] == 2
    assert read_outliers("row", "column", "value") == [["3", "1", "39"], ["20", "4", "6.5"]]
    if suffix == ".zarr":
        np.testing.assert_allclose(zarr.open_array("out/low_rank.zarr")[:], LOW_RANK, 1e-5)
        return
    with h5py.File("out/low_rank.h5") as file:
        np.testing.assert_allclose(file["low_rank"], LOW_RANK, 1e-5)


@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_64BIT"])
def test_netcdf_keeps_dimensions_and_coordinates(run_decompose, limit_memory, file_format):
    coordinates = {"when": TIMES, "lat": [10.5, 11.5], "depth": (("lat", "x"), np.ones((2, 3)))}
    array = xarray.DataArray(M.reshape(40, 2, 3).copy(), coordinates, ("when", "lat", "x"))
    array[7, 0, 0], array.attrs["units"] = np.nan, "K"
    encoding = {"sst": {"dtype": "i2", "scale_factor": 0.25, "_FillValue": -32767}}
    array.to_dataset(name="sst").to_netcdf("m.nc", format=file_format, encoding=encoding)
    assert run_decompose("m.nc")["shape"] == [40, 6]
    written = xarray.load_dataset("out/low_rank.nc").low_rank
    xarray.testing.assert_allclose(written, array.copy(data=LOW_RANK.reshape(40, 2, 3)), 1e-5)
    assert written.units == "K"
    assert read_outliers("row", "when", "column")[1] == ["20", "2026-03-01 20:30:00", "11.5 1"]
    Path("cut.nc").write_bytes(Path("m.nc").read_bytes()[:-700])
    assert re.search("truncated|damaged", run_decompose("cut.nc"))


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet", ".feather", ".h5", ".nc", ".zarr", ".gz"])
def test_text_with_binary_suffix_is_rejected(run_decompose, suffix):
    FRAME.to_csv(f"t{suffix}", compression=None)
    assert f"t{suffix} is damaged or is not a {suffix} file" in run_decompose(f"t{suffix}")


def test_only_tables_require_tables_extra(run_decompose):
    np.save("m.npy", M)
    FRAME.to_csv("t.csv")
    code = """
        import sys
        sys.modules["polars"], sys.stderr = None, sys.stdout
        from fastrpca.cli import main
        main(["decompose", "m.npy", "-o", "out"]), main(["decompose", "t.csv", "-o", "table"])
    """
    report, _, error = run_python(code).splitlines()
    assert (report, "'tables' extra" in error) == ("40 x 6: rank 1, outliers 2", True)
