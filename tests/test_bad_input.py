"""Every entry point succeeds on valid input, and fails only with its own errors."""

import contextlib
import gzip
import io
import json
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest

import fastrpca
from fastrpca import compat, datasets, operators, reference
from fastrpca._io.images import write_png
from fastrpca.cli import build_parser, main
from fastrpca.metrics import background_scores

pytest.importorskip("hypothesis")
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.fuzzing import Fuzzer, check_call
from tests.helpers import METHODS
from tests.media import write_tiff, write_video

# Multiplies the number of examples. Raise it for a longer search.
EXAMPLE_FACTOR = float(os.environ.get("FASTRPCA_TEST_EFFORT", 1))
SOLVER_OPTIONS = {"tol": [None, None, 1e-3], "max_iter": [1, 30], "threads": [None, 1]}
FRAME_OPTIONS = {"start": [0, 0, 1], "stop": [None, 4], "stride": [1, 1, 2], "scale": [1, 1, 0.5]}
FRAME_OPTIONS |= {"threads": [None], "progress": [None], "channel": [None, None, 0]}


def fuzz(count):
    """Run a test on ``count`` examples of arbitrary input, and as many of valid input."""
    limits = settings(
        max_examples=int(count * EXAMPLE_FACTOR),
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )
    modes = pytest.mark.parametrize("is_valid", [False, True], ids=["arbitrary", "valid"])
    return lambda test: modes(limits(given(data=st.data())(test)))


def get_outputs(result):
    names = "low_rank", "sparse", "outliers", "noise", "U", "s", "Vt"
    return [getattr(result, name) for name in names]


def draw_video(fuzzer):
    channels = fuzzer.choose([(), (), (1,), (3,), (4,)], [(2,), (5,)])
    return fuzzer.draw_array_like(fuzzer.choose([4, 5], [1, 2, 3]), None, None, *channels)


def test_check_call_distinguishes_rejections_from_faults():
    assert check_call(lambda: fastrpca.decompose("text")) is None
    with pytest.raises(TypeError, match="real numbers"):
        check_call(lambda: fastrpca.decompose("text"), may_raise=False)
    with pytest.raises(AssertionError, match="NaN"):
        check_call(lambda: [np.nan])
    with pytest.raises(ValueError, match="reshape"):
        check_call(lambda: np.ones(3).reshape(2))


@pytest.mark.parametrize("module", [fastrpca, reference])
@fuzz(60)
def test_decompose_rejects_only_invalid_input(module, is_valid, data):
    fuzzer = Fuzzer(data, is_valid)
    M, method = fuzzer.draw_array_like(None, None), fuzzer.choose(["adaptive", *METHODS])
    ranks = [None] if is_valid and method in ("pcp", "wnnm") else [None, None, 1, 2]
    unset = {name: [None] for name in ("lam", "observed", "progress", "callback")}
    options = fuzzer.draw_options(method=[method], rank=ranks, **unset, **SOLVER_OPTIONS)
    fuzzer.check(lambda: get_outputs(module.decompose(M, **options)))


@fuzz(30)
def test_estimate_rank_rejects_only_invalid_input(is_valid, data):
    fuzzer = Fuzzer(data, is_valid)
    M = fuzzer.draw_array_like(None, None)
    options = fuzzer.draw_options(observed=[None], threads=[None])
    fuzzer.check(lambda: [fastrpca.estimate_rank(M, **options)])


@fuzz(20)
def test_out_of_core_decompose_rejects_only_invalid_input(is_valid, data):
    da, zarr = pytest.importorskip("dask.array"), pytest.importorskip("zarr")
    fuzzer = Fuzzer(data, is_valid)
    M = fuzzer.draw_ndarray(None, None)
    options = fuzzer.draw_options(rank=[None, 1], observed=[None], **SOLVER_OPTIONS)
    uses_zarr = M.dtype.char != "g" and fuzzer.choose([True, False])
    stored = zarr.array(M) if uses_zarr else da.from_array(M, chunks=16)
    fuzzer.check(lambda: get_outputs(fastrpca.decompose(stored, **options)))


@pytest.mark.parametrize("module", [fastrpca, reference])
@fuzz(50)
def test_sold_rejects_only_invalid_input(module, is_valid, data):
    fuzzer = Fuzzer(data, is_valid)
    X = fuzzer.draw_array_like(None, 12)
    factors = fuzzer.draw_array_like(12, 2), fuzzer.draw_array_like(2, 12)
    prior = fuzzer.choose([None, None, fuzzer.draw_array_like(12, 12), factors])
    weights = {"lam": [None, 0.1], "beta": [None, 1], "gamma": [None]}
    options = fuzzer.draw_options(rank=[1, 1, 3], **weights, **SOLVER_OPTIONS)

    def call_sold():
        fit = module.sold(X, prior=prior, **options)
        # The objective is a sum of squares, so it may overflow float64.
        return fit.A, fit.B, fit.E, np.sign(fit.objective)

    fuzzer.check(call_sold)


@fuzz(80)
def test_robust_pca_rejects_only_invalid_input(is_valid, data):
    pytest.importorskip("sklearn")
    fuzzer = Fuzzer(data, is_valid)
    choices = {"n_components": [None, None, 2], "half_life": [None, 10], **SOLVER_OPTIONS}
    model = fastrpca.RobustPCA(**fuzzer.draw_options(**choices))
    for _ in range(fuzzer.choose([1, 2, 3])):
        method = getattr(model, fuzzer.choose(["fit", "partial_fit", "partial_fit"]))
        X = fuzzer.draw_array_like(fuzzer.choose([None, 70]), 5)
        fuzzer.check(lambda: [method(X) is model])  # noqa: B023
    if hasattr(model, "components_"):
        fuzzer.check(lambda: [model.components_, model.singular_values_, model.noise_])
    new_rows = fuzzer.draw_array_like(3, 5)
    # An empty row gives NaN, for which `decompose` emits the warning.
    fuzzer.check(
        lambda: [
            *get_outputs(model.decompose(new_rows)),
            model.score_samples(new_rows),
            model.inverse_transform(model.transform(new_rows)),
        ]
    )


@fuzz(30)
def test_subspace_clustering_rejects_only_invalid_input(is_valid, data):
    pytest.importorskip("sklearn")
    fuzzer = Fuzzer(data, is_valid)
    X = fuzzer.draw_array_like(None, None)
    options = fuzzer.draw_options(
        n_clusters=[1, 2, 3], subspace_dim=[None, 2], random_state=[0], threads=[None]
    )
    if outputs := fuzzer.check(lambda: [fastrpca.SubspaceClustering(**options).fit_predict(X)]):
        assert outputs[0].shape == (len(X),)
        assert 0 <= outputs[0].min() <= outputs[0].max() < options["n_clusters"]


OPERATOR_PARAMETERS = {
    "gerschgorin_radii": [],
    "gerschgorin_rank": [],
    "weighted_svt": ["rank"],
    "soft_threshold": ["threshold"],
    "sparse_weights": ["mu", "lam", "eps"],
}


@pytest.mark.parametrize("module", [operators, reference])
@fuzz(100)
def test_operators_reject_only_invalid_input(module, is_valid, data):
    fuzzer = Fuzzer(data, is_valid)
    M, name = fuzzer.draw_array_like(None, None), fuzzer.choose(OPERATOR_PARAMETERS)
    options = fuzzer.draw_options(rank=[0, 1, 2], threshold=[0, 1], mu=[1], lam=[1], eps=[1e-7])
    fuzzer.check(lambda: [getattr(module, name)(M, *map(options.get, OPERATOR_PARAMETERS[name]))])


@fuzz(60)
def test_compat_rejects_only_invalid_input(is_valid, data):
    pytest.importorskip("sklearn")
    fuzzer = Fuzzer(data, is_valid)
    M = fuzzer.draw_array_like(None, None)
    options = fuzzer.draw_options(lam=[0.3], mu=[None, 1], tol=[1e-5], max_iter=[20])
    lam, mu, tol, max_iter = options.values()
    calls = (
        lambda: compat.rpca_pcp_ialm(M, lam, max_iter, mu, tol=tol, verbose=False),
        lambda: compat.R_pca(M, mu, lam).fit(tol, max_iter),
        lambda: compat.pcp(M, tol, mu, max_iter)[:2],
        lambda: compat.robust_pca(M, None, tol, lam, n_iter_max=max_iter, verbose=0),
        lambda: [compat.PCP(lam, mu, max_iter, tol).fit_transform(M)],
    )
    fuzzer.check(fuzzer.choose(calls))


@fuzz(50)
def test_background_scores_rejects_only_invalid_input(is_valid, data):
    fuzzer = Fuzzer(data, is_valid)
    shape = fuzzer.choose([(1, 1), (5, 3), (12, 30, 3)], [(4, 4, 2)])
    images = [fuzzer.draw_array_like(*shape) for _ in range(2)]
    # The PSNR of equal images is infinite.
    fuzzer.check(lambda: np.minimum(list(background_scores(*images).values()), 1000))


FRACTIONS = [0, 0.1, 1]
DATASET_OPTIONS = {
    "make_matrix": {
        "rows": [1, 9], "columns": [1, 9], "rank": [1], "outliers": FRACTIONS, "magnitude": [5],
        "missing": [0], "condition": [1, 1e9],
    },
    "make_subspaces": {
        "samples": [1, 9], "features": [1, 9], "subspaces": [1, 12], "dimension": [1, 12],
        "outliers": FRACTIONS,
    },
    "make_clip": {
        "frames": [1, 3], "height": [1, 9], "width": [1, 9], "colour": [True, False],
        "objects": [0, 2], "lighting": FRACTIONS,
    },
}  # fmt: skip


@pytest.mark.parametrize("name", DATASET_OPTIONS)
@fuzz(50)
def test_datasets_reject_only_invalid_input(name, is_valid, data):
    fuzzer = Fuzzer(data, is_valid)
    options = fuzzer.draw_options(**DATASET_OPTIONS[name], noise=FRACTIONS, seed=[0])
    fuzzer.check(lambda: getattr(datasets, name)(**options))


@fuzz(60)
def test_separate_rejects_only_invalid_input(is_valid, data):
    fuzzer = Fuzzer(data, is_valid)
    frames, options = draw_video(fuzzer), fuzzer.draw_options(**FRAME_OPTIONS)
    options |= fuzzer.draw_options(
        threshold=[3], min_area=[1, 5], roi=[(0, 0, 1, 1)], stabilize=[False, "auto"]
    )

    def call_separate():
        result = fastrpca.video.separate(frames, **options)
        return result.background, result.backgrounds, result.masks, result.noise, result.z_scores

    fuzzer.check(call_separate)


@fuzz(25)
def test_segment_rejects_only_invalid_input(is_valid, data):
    pytest.importorskip("skimage")
    fuzzer = Fuzzer(data, is_valid)
    frames = draw_video(fuzzer)
    options = fuzzer.draw_options(n_regions=[1, 3], prior=[True, False], **FRAME_OPTIONS)
    if outputs := fuzzer.check(lambda: [fastrpca.video.segment(frames, **options)]):
        assert outputs[0].max() < options["n_regions"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The bytes of a valid file of each kind."""
    savemat, directory = pytest.importorskip("scipy.io").savemat, tmp_path_factory.mktemp("valid")
    M, frames = datasets.make_matrix(12, 6, 1).M, datasets.make_clip(4, 16, 20).frames
    np.savetxt(directory / "M.csv", M, "%.3f", ",", header="a,b,c,d,e,f", comments="")
    (directory / "M.csv.gz").write_bytes(gzip.compress((directory / "M.csv").read_bytes(), mtime=0))
    pytest.importorskip("polars").DataFrame(M).write_parquet(directory / "M.parquet")
    np.save(directory / "M.npy", M)
    np.savez(directory / "M.npz", M=M)
    savemat(directory / "M.mat", {"M": M}, do_compression=True)
    np.save(directory / "video.npy", frames)
    write_video(directory / "video.avi", frames)
    write_video(directory / "video.mp4", frames, "libx264", "yuv420p")
    write_tiff(directory / "video.tif", frames)
    write_png(directory / "image.png", frames[0])
    return {path.name: path.read_bytes() for path in directory.iterdir()}


VIDEO_FILES = ["video.npy", "video.avi", "video.mp4", "video.tif"]
SOLVER_FLAGS = ["--rank", "--lam", "--tol", "--max-iter", "--key"]
TEXT_FLAGS = ["--encoding", "--delimiter", "--header", "--labels", "--missing", "--skip"]
VIDEO_FLAGS = ["--start", "--stop", "--stride", "--scale", "--channel", "--threads"]
# For each command, its input files and its options that take a value.
COMMANDS = {
    "decompose": (
        ["M.csv", "M.csv.gz", "M.parquet", "M.npy", "M.npz", "M.mat"],
        [*SOLVER_FLAGS, *TEXT_FLAGS],
    ),
    "background": (VIDEO_FILES, VIDEO_FLAGS),
    "segment": (VIDEO_FILES, [*VIDEO_FLAGS, "--n-regions"]),
    "score": (["image.png"], ["--json"]),
}
FLAG_VALUES = [
    "",
    "0",
    "1",
    "2",
    "0.5",
    "nan",
    "inf",
    "1e-320",
    "9" * 30,
    "a",
    "é",
    "utf-16",
    "hex",
]


def corrupt_bytes(content, fuzzer):
    start, stop = (fuzzer.draw(st.integers(0, len(content) - 1)) for _ in range(2))
    byte = bytes([fuzzer.draw(st.integers(0, 255))])
    changed = [content[:index] + byte + content[index + 1 :] for index in (start, start % 128)]
    return fuzzer.choose([content, *changed, content[:start], content[:start] + content[stop:]])


@pytest.mark.parametrize("command", COMMANDS)
@fuzz(30)
def test_commands_reject_only_invalid_input(files, command, is_valid, data):
    fuzzer, (names, flags) = Fuzzer(data, is_valid), COMMANDS[command]
    name = fuzzer.choose(names)
    with tempfile.TemporaryDirectory() as directory:
        source, output = Path(directory, name), Path(directory, "out")
        content = files[name if is_valid else fuzzer.choose([name] * 40 + sorted(files))]
        source.write_bytes(content if is_valid else corrupt_bytes(content, fuzzer))
        if name.endswith(".npy") and fuzzer.choose([False, True]):
            np.save(source, fuzzer.draw_ndarray(*[None] * (2 if name == "M.npy" else 3)))
        arguments = [command, str(source)]
        arguments += [str(source)] if command == "score" else ["-o", str(output)]
        if fuzzer.choose([False, False], [True]):
            arguments.append(f"{fuzzer.choose(flags)}={fuzzer.choose(FLAG_VALUES)}")

        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            try:
                status = main([*arguments, "--json"])
            except SystemExit as exit_request:
                status = exit_request.code
        if status == 0:
            json.loads(out.getvalue(), parse_constant=pytest.fail)
            return
        assert not is_valid, err.getvalue()
        assert err.getvalue().startswith("fastrpca: error: ")
        assert err.getvalue().count("\n") == 1
        assert list(Path(directory).iterdir()) == [source]
        if status == 1:
            # `main` also prints other libraries' errors, so check where this one was raised.
            options = build_parser().parse_args(arguments)
            assert check_call(lambda: [options.run_command(options)]) is None


def test_demo_reports_unwritable_output(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert main(["demo", "-o", str(tmp_path / "file" / "directory")]) == 1
    assert "file" in capsys.readouterr().err
