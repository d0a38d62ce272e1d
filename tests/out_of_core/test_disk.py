"""Matrices on disk: memory maps, Zarr and HDF5."""

import errno
import pickle
import sys

import h5py
import joblib
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

import fastrpca
from fastrpca._io import stores
from fastrpca._out_of_core import disk
from fastrpca._out_of_core import result as lazy_result
from fastrpca.cli import main
from fastrpca.datasets import make_matrix
from tests.helpers import compute_relative_error, run_python

TALL = make_matrix(700, 90, rank=3, outliers=0.08, missing=0.05, seed=3)
KINDS = ["npy", "fortran", "zarr", "zarr by row", "hdf5", "hdf5 gzip"]
OUTPUT_NAMES = ["low_rank", "sparse", "outliers"]


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    monkeypatch.setattr(stores, "BLOCK_BYTES", 50_000)


@pytest.fixture(params=["copied", "streamed"])
def read_strategy(request, monkeypatch):
    monkeypatch.setattr(stores.MatrixStore, "splits_chunks", lambda *_: request.param == "copied")
    return request.param


@pytest.fixture
def store_array(tmp_path):
    files = []

    def write_store(values, kind, name="M"):
        path = tmp_path / name
        if kind in ("npy", "fortran"):
            np.save(path, np.asarray(values, order="F" if kind == "fortran" else "C"))
            return np.load(f"{path}.npy", mmap_mode="r")
        if kind.startswith("zarr"):
            chunks = (64, 50) if kind == "zarr" else (10, values.shape[1])
            options = {"shape": values.shape, "dtype": values.dtype, "chunks": chunks}
            zarr.open_array(str(path), mode="w", **options)[:] = values
            return zarr.open_array(str(path), mode="r")
        with h5py.File(path, "w") as file:
            file.create_dataset("M", data=values, compression="gzip" if "gzip" in kind else None)
        files.append(h5py.File(path))
        return files[-1]["M"]

    yield write_store
    for file in files:
        file.close()


def assert_results_match(result, expected, tolerance=1e-6):
    assert (result.rank, result.shape, result.dtype) == (3, expected.shape, expected.dtype)
    assert compute_relative_error(result.low_rank, expected.low_rank) < tolerance
    assert compute_relative_error(result.sparse, expected.sparse) < tolerance
    assert np.mean(np.asarray(result.outliers) != expected.outliers) < tolerance * 10


@pytest.mark.parametrize("orient", [np.asarray, np.transpose])
@pytest.mark.parametrize("kind", KINDS)
def test_stored_matrix_matches_in_memory_result(store_array, read_strategy, kind, orient):
    result = fastrpca.decompose(store_array(orient(TALL.M), kind))
    assert isinstance(result, fastrpca.LazyDecomposition)
    assert compute_relative_error(result.low_rank, orient(TALL.low_rank)) < 1e-6
    assert compute_relative_error(result.U * result.s @ result.Vt, orient(TALL.low_rank)) < 1e-6
    assert_results_match(result, fastrpca.decompose(orient(TALL.M)))


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "u1", "i4"])
@pytest.mark.parametrize("kind", ["npy", "hdf5"])
def test_stored_matrix_accepts_any_dtype_and_stored_mask(store_array, read_strategy, kind, dtype):
    rng = np.random.default_rng(0)
    values = (rng.integers(0, 8, (400, 3)) @ rng.integers(0, 8, (3, 80))).astype(dtype)
    observed = rng.random(values.shape) > 0.1
    values[~observed], values[rng.random(values.shape) < 0.03] = 250, 255
    result = fastrpca.decompose(
        store_array(values, kind), observed=store_array(observed, kind, "mask")
    )
    assert_results_match(result, fastrpca.decompose(values, observed=observed), 1e-4)


def test_streaming_creates_no_temporary_file(store_array, monkeypatch):
    monkeypatch.delattr(disk, "spool_to_file")
    assert fastrpca.estimate_rank(store_array(TALL.M, "zarr")) == 3


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("orient", [np.asarray, np.transpose])
def test_stored_matrix_is_read_at_most_three_times(store_array, monkeypatch, orient, noise):
    M = orient(make_matrix(20_000, 40, rank=3, outliers=0.05, noise=noise).M)
    read_sizes, load_block = [], stores.load_block
    monkeypatch.setattr(stores, "load_block", lambda x: read_sizes.append(x.size) or load_block(x))
    result = fastrpca.decompose(store_array(M, "hdf5"))
    assert M.size <= sum(read_sizes) <= 3 * M.size
    assert_results_match(result, fastrpca.decompose(M), 1e-4)


@pytest.mark.parametrize("orient", [np.asarray, np.transpose])
def test_square_stored_matrix_matches_in_memory_result(store_array, orient):
    M = orient(make_matrix(150, 150, rank=3, outliers=0.05, noise=0.1).M)
    assert_results_match(fastrpca.decompose(store_array(M, "zarr")), fastrpca.decompose(M))


def test_streaming_supports_options_missing_entries_and_noise(store_array, read_strategy):
    rng = np.random.default_rng(1)
    M = TALL.M + 0.01 * rng.normal(size=TALL.M.shape) * np.geomspace(0.1, 10, 90)
    M[::50] += rng.normal(size=(14, 90))
    M[333], M[:, 7] = np.nan, np.nan
    with pytest.warns(fastrpca.MissingDataWarning):
        result, expected = (
            fastrpca.decompose(value, rank=4) for value in (store_array(M, "zarr"), M)
        )
    assert result.rank == 4
    for output in "low_rank", "noise":
        np.testing.assert_allclose(getattr(result, output), getattr(expected, output), 0.01, 0.01)
    assert np.isnan(result.low_rank[330:340:3, [7, 9]]).tolist() == [
        [True, row == 333] for row in range(330, 340, 3)
    ]
    stopped = fastrpca.decompose(
        store_array(TALL.M, "hdf5", "other"), callback=lambda value: value.number == 3
    )
    assert (stopped.n_iter, stopped.converged) == (3, False)


@pytest.mark.parametrize("kind", ["npy", "zarr", "hdf5"])
def test_lazy_indexing_matches_full_array(store_array, kind):
    result = fastrpca.decompose(store_array(TALL.M[:200], kind))
    full_arrays = {output: np.asarray(getattr(result, output)) for output in OUTPUT_NAMES}
    index_arrays = st.lists(st.integers(-90, 89), max_size=4).map(
        lambda value: np.array(value, int)
    )

    @settings(max_examples=30)
    @given(
        basic_indices((200, 90))
        | st.tuples(index_arrays, st.slices(90))
        | st.tuples(st.just(5), index_arrays)
    )
    def check_key(key):
        for output in OUTPUT_NAMES:
            actual, expected = getattr(result, output)[key], full_arrays[output][key]
            np.testing.assert_allclose(actual, expected, atol=1e-12, strict=True)

    check_key()


@pytest.mark.parametrize("orient", [np.asarray, np.transpose])
@pytest.mark.parametrize("kind", ["npy", "fortran", "zarr"])
@pytest.mark.parametrize("name", ["out", "out.zarr", "out.h5"])
def test_write_saves_all_outputs(store_array, tmp_path, name, kind, orient):
    result, path = fastrpca.decompose(store_array(orient(TALL.M), kind)), tmp_path / "new" / name
    result.write(path)
    for output in OUTPUT_NAMES:
        if name == "out.h5":
            with h5py.File(path) as file:
                saved = file[output][:]
        else:
            saved = np.load(path / f"{output}.npy") if name == "out" else zarr.open(path)[output][:]
        np.testing.assert_allclose(saved, getattr(result, output)[:], atol=1e-12, strict=True)


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()])
@pytest.mark.parametrize("name", ["out", "out.zarr", "out.h5"])
def test_failed_write_leaves_no_output(store_array, tmp_path, monkeypatch, name, failure):
    def fail_after_two_blocks(windows, *_):
        yield from windows[:2]
        raise failure

    result = fastrpca.decompose(store_array(TALL.M, "npy"))
    monkeypatch.setattr(lazy_result, "track_progress", fail_after_two_blocks)
    with pytest.raises(type(failure)):
        result.write(tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["M.npy"]


def test_write_rejects_existing_path_and_invalid_arguments(store_array, tmp_path):
    store_array(TALL.M, "npy")
    result = fastrpca.decompose(np.load(tmp_path / "M.npy", mmap_mode="r+"))
    with pytest.raises(FileExistsError, match="remove it"):
        result.write(tmp_path / "M.npy")
    with pytest.raises(ValueError, match="parts must be among"):
        result.write(tmp_path / "out", ["L"])
    with pytest.raises(ValueError, match=r"cannot write \.npy"):
        result.write(tmp_path / "L.npy")
    result.write(tmp_path / "out", "sparse")
    np.testing.assert_array_equal(np.load(tmp_path / "M.npy"), TALL.M)


@pytest.mark.parametrize("kind", ["npy", "zarr", "hdf5"])
def test_stored_matrix_rejects_unsupported_operations(store_array, kind):
    M = store_array(TALL.M, kind)
    with pytest.raises(ValueError, match=r"'pcp' keeps arrays as large as M.*np.asarray"):
        fastrpca.decompose(M, method="pcp")
    with pytest.raises(ValueError, match=r"observed has shape \(2, 2\)"):
        fastrpca.decompose(M, observed=np.ones((2, 2), bool))
    with pytest.raises(ValueError, match="rank must be between 1 and 90"):
        fastrpca.decompose(M, rank=91)
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(fastrpca.decompose(M))
    if kind != "npy":
        with pytest.raises(TypeError, match="loaded whole"):
            fastrpca.compat.pcp(M)


@pytest.mark.parametrize(
    ("values", "kind", "message"),
    [
        (np.ones((0, 3)), ValueError, "is empty"),
        (np.ones((3, 3), complex), TypeError, "complex numbers"),
        (np.full((3, 3), b"a"), TypeError, "text"),
    ],
)
def test_stored_non_matrix_is_rejected(store_array, values, kind, message):
    with pytest.raises(kind, match=message):
        fastrpca.decompose(store_array(values, "hdf5"))


@pytest.mark.parametrize(("orient", "position"), [(np.asarray, "600, 5"), (np.transpose, "5, 600")])
def test_infinity_error_reports_global_index(store_array, read_strategy, orient, position):
    M = TALL.M.copy()
    M[600, 5] = np.inf
    with pytest.raises(ValueError, match=rf"M\[{position}\] is infinite"):
        fastrpca.decompose(store_array(orient(M), "zarr"))


def test_read_error_during_solve_propagates(store_array):
    M = store_array(TALL.M, "hdf5")
    with pytest.raises(OSError, match="identifier"):
        fastrpca.decompose(M, callback=lambda _: M.file.close())


def test_lazy_objects_are_not_loaded_implicitly(store_array):
    M = store_array(TALL.M, "hdf5")
    with pytest.raises(TypeError, match="pass one of the arrays in it"):
        fastrpca.decompose(M.file)
    with pytest.raises(TypeError, match="loaded whole"):
        fastrpca.decompose(M.astype("f4"))
    with pytest.raises(TypeError, match="text or a path"):
        fastrpca.decompose(M.file.filename)
    with pytest.raises(AttributeError, match="take a slice first"):
        fastrpca.decompose(M).outliers.sum()


def test_joblib_memmap_is_solved_in_memory():
    solve = joblib.delayed(fastrpca.decompose)
    results = joblib.Parallel(2, max_nbytes=1)(solve(TALL.M, method="wnnm") for _ in range(2))
    assert type(results[0].low_rank) is np.ndarray


def test_lazy_plot_subsamples_rows(store_array):
    from matplotlib import pyplot

    figure = fastrpca.decompose(store_array(TALL.M, "hdf5")).plot()
    assert figure.axes[0].images[0].get_array().shape == (350, 90)
    pyplot.close(figure)


def test_command_output_is_identical_out_of_core(tmp_path, monkeypatch, capsys):
    np.save(tmp_path / "M.npy", TALL.M)
    command = ["decompose", str(tmp_path / "M.npy"), "-o"]
    assert main([*command, str(tmp_path / "whole")]) == 0
    monkeypatch.setattr("fastrpca._utils.memory.get_memory_limit", lambda: TALL.M.nbytes)
    assert main([*command, str(tmp_path / "mapped")]) == 0
    for name in "low_rank.npy", "sparse.npy", "outliers.csv":
        read = (
            np.load if name.endswith("npy") else lambda value: np.genfromtxt(value, delimiter=",")
        )
        np.testing.assert_allclose(
            read(tmp_path / "mapped" / name), read(tmp_path / "whole" / name)
        )
    assert main([*command, str(tmp_path / "pcp"), "--method", "pcp"]) != 0
    assert "too large for --method pcp" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA covers mmap on Linux alone")
def test_command_runs_under_memory_limit(tmp_path):
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(200_000, 2)), rng.normal(size=(2, 400))
    M = left.astype("f4") @ right.astype("f4")
    M[123_456, 78] += 100
    np.save(tmp_path / "M.npy", M)
    code = f"""
        import re, resource, fastrpca.cli
        used = 1024 * int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1])
        resource.setrlimit(resource.RLIMIT_DATA, (used + {M.nbytes * 3 // 4},) * 2)
        arguments = ["decompose", "{tmp_path}/M.npy", "-o", "{tmp_path}/out", "--threads", "1"]
        raise SystemExit(fastrpca.cli.main(arguments))
    """
    assert "rank 2, outliers 1\n" in run_python(code)
    assert np.load(tmp_path / "out/sparse.npy", "r")[123_456, 78] == pytest.approx(100, 1e-4)
