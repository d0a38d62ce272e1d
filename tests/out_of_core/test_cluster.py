"""Dask arrays, on the local scheduler and on a cluster of processes."""

import os
import signal

import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client, LocalCluster, get_task_stream
from hypothesis import given, settings
from hypothesis import strategies as st

import fastrpca
from fastrpca._core.distributed import solve_block
from fastrpca.datasets import make_matrix
from tests.helpers import compute_relative_error

TALL = make_matrix(2400, 80, rank=3, outliers=0.08, seed=4)
EXPECTED = fastrpca.decompose(TALL.M)


def assert_matches(result, orient=np.asarray):
    assert result.rank == 3
    for name in "low_rank", "sparse":
        assert isinstance(getattr(result, name), da.Array)
        assert (
            compute_relative_error(getattr(result, name).compute(), orient(getattr(EXPECTED, name)))
            < 1e-6
        )
    assert np.mean(result.outliers.compute() != orient(EXPECTED.outliers)) < 1e-5


def generate_chunks(length):
    cuts = st.lists(st.integers(0, length), max_size=5)
    return cuts.map(lambda inner: tuple(np.diff([0, *sorted(inner), length]).tolist()))


@settings(max_examples=10)
@given(st.tuples(generate_chunks(2400), generate_chunks(80)), st.booleans())
def test_dask_result_is_independent_of_chunking(chunks, is_wide):
    M = da.from_array(TALL.M, chunks)
    assert_matches(
        fastrpca.decompose(M.T if is_wide else M), np.transpose if is_wide else np.asarray
    )


@pytest.mark.parametrize("form", ["numpy", "dask", "masked"])
def test_dask_handles_missing_integers(form):
    rng = np.random.default_rng(0)
    clean = (rng.integers(0, 8, (900, 3)) @ rng.integers(0, 8, (3, 70))).astype(np.uint8)
    observed = rng.random(clean.shape) > 0.2
    M = da.from_array(np.where(observed, clean, np.uint8(255)), (200, 40))
    if form == "masked":
        result = fastrpca.decompose(da.ma.masked_equal(M, 255), threads=1)
    else:
        result = fastrpca.decompose(M, observed=observed if form == "numpy" else M != 255)
    assert result.low_rank.dtype == result.low_rank.compute().dtype == np.float32
    assert compute_relative_error(result.low_rank, clean) < 1e-4
    assert not result.sparse.compute()[~observed].any()


def test_dask_result_matches_noise_and_is_writable(tmp_path, noisy_problem):
    result = fastrpca.decompose(da.from_array(noisy_problem.M, 40))
    expected = fastrpca.decompose(noisy_problem.M)
    np.testing.assert_allclose(result.noise, expected.noise, 1e-3)
    result.write(tmp_path / "out")
    assert compute_relative_error(np.load(tmp_path / "out/sparse.npy"), expected.sparse) < 1e-4


def test_dask_rejects_invalid_input():
    M = da.from_array(TALL.M, 500)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        fastrpca.decompose(M[M[:, 0] > 0])
    with pytest.raises(ValueError, match="does not run on disk or in Dask"):
        fastrpca.decompose(M, method="wnnm")
    with pytest.raises(ValueError, match="the limit is"):
        fastrpca.decompose(da.zeros((1 << 30, 1 << 20), chunks=-1))
    with pytest.raises(TypeError, match="loaded whole"):
        fastrpca.sold(M, 3)
    M[2000, 3] = np.inf
    with pytest.raises(ValueError, match=r"M\[2000, 3\] is infinite"):
        fastrpca.decompose(M)


def test_dask_accepts_unaligned_blocks(monkeypatch):
    def misalign_block(values, *_):
        return np.frombuffer(b"\0" + values.tobytes(), values.dtype, offset=1).reshape(values.shape)

    monkeypatch.setattr("fastrpca._out_of_core.cluster._convert_block", misalign_block)
    assert_matches(fastrpca.decompose(da.from_array(TALL.M, (600, 80))))


def test_block_protocol_rejects_other_version():
    with pytest.raises(ValueError, match=r"from fastrpca 9.9.9, .*install one version everywhere"):
        solve_block(TALL.M, 0, b"\x059.9.9", 1)


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def test_cluster_uses_both_workers(client):
    with get_task_stream(client) as stream:
        result = fastrpca.decompose(da.from_array(TALL.M, (300, 50)))
    assert len({task["worker"] for task in stream.data if "solve_block" in str(task["key"])}) == 2
    assert_matches(result)
    with pytest.raises(ValueError, match="threads is not used on a cluster"):
        fastrpca.decompose(da.from_array(TALL.M), threads=1)


def test_cluster_rereads_rewritten_store(client, tmp_path):
    path, results = str(tmp_path / "M.zarr"), []
    store = zarr.open_array(path, mode="w", shape=(400, 60), chunks=(200, 60), dtype=float)
    for rank in 2, 4:
        store[:] = make_matrix(400, 60, rank).M
        results.append(fastrpca.decompose(da.from_zarr(path)))
    assert [result.rank for result in results] == [2, 4]


def test_cluster_recovers_from_worker_loss(client):
    before = client.run(os.getpid)

    def kill_busiest_worker(iteration):
        if iteration.number == 3:
            keys_by_worker = client.has_what()
            os.kill(
                before[max(keys_by_worker, key=lambda worker: len(keys_by_worker[worker]))],
                signal.SIGKILL,
            )

    assert_matches(fastrpca.decompose(da.from_array(TALL.M, 300), callback=kill_busiest_worker))
    assert client.run(os.getpid) != before
