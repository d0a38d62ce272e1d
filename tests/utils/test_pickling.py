"""The pickles of every release load whole, and new pickles name no private module."""

import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastrpca
from fastrpca._utils.migrations import VERSION_KEY
from tests.helpers import compute_relative_error, run_python

# scripts/make_pickle_fixtures.py writes a directory per release.
RELEASES = sorted((Path(__file__).parents[1] / "fixtures/pickles").iterdir())
PICKLE_PATHS = sorted(path for release in RELEASES for path in release.glob("*.pickle"))
for_each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
for_each_pickle = pytest.mark.parametrize(
    "path", PICKLE_PATHS, ids=lambda path: f"{path.parent.name}-{path.stem}"
)


class PublicUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        assert not (module.startswith("fastrpca") and "._" in module), f"{module}.{name}"
        return super().find_class(module, name)


def load_pickle(release, name):
    return pickle.loads((release / f"{name}.pickle").read_bytes())


def load_expected(release):
    with np.load(release / "expected.npz") as archive:
        return dict(archive)


def assert_attributes_match(value, path, skipped_keys=()):
    for key, expected in load_expected(path.parent).items():
        name, _, attribute = key.partition(".")
        if name != path.stem or not attribute or key in skipped_keys:
            continue
        actual = np.asarray(getattr(value, attribute))
        if expected.dtype.kind == "f":
            # Lazy attributes are recomputed, with the rounding of this machine.
            tolerance = 1000 * np.finfo(expected.dtype).eps * np.abs(expected).max()
            np.testing.assert_allclose(actual, expected, 0, tolerance, err_msg=key, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, key, strict=True)


@for_each_pickle
def test_released_pickle_keeps_its_attributes(path):
    assert_attributes_match(pickle.loads(path.read_bytes()), path)


@for_each_pickle
def test_new_pickle_names_only_public_modules(path):
    data = pickle.dumps(pickle.loads(path.read_bytes()))
    training_rows = "robust_pca.low_rank_", "robust_pca.sparse_"
    assert_attributes_match(PublicUnpickler(io.BytesIO(data)).load(), path, training_rows)


@for_each_release
def test_released_pickle_loads_before_package_is_imported(release):
    path = release / "robust_pca_stream.pickle"
    code = f"import pickle; print(pickle.load(open({str(path)!r}, 'rb')).n_components_)"
    assert run_python(code) == "2"


@for_each_release
def test_released_result_keeps_dataframe_labels(release):
    result = load_pickle(release, "decomposition_dataframe")
    for frame in result.low_rank, result.sparse, result.outliers:
        assert (frame.index[-1], frame.columns[-1]) == (118, "sensor 15")


@for_each_release
def test_released_estimators_transform_new_rows(release):
    """The rows are noisy, so the scores depend slightly on the robust loss."""
    expected, model = load_expected(release), load_pickle(release, "robust_pca")
    scores = model.transform(pd.DataFrame(expected["new_rows"], columns=model.feature_names_in_))
    assert compute_relative_error(scores, expected["robust_pca_scores"]) < 0.005
    scores = load_pickle(release, "robust_pca_stream").transform(expected["new_rows"])
    assert compute_relative_error(scores, expected["robust_pca_stream_scores"]) < 0.005


@for_each_release
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("name", ["robust_pca", "robust_pca_stream"])
def test_released_estimator_gains_decisions_without_centring(release, name):
    rows, model = load_expected(release)["new_rows_clean"], load_pickle(release, name)
    rows = rows + np.random.default_rng(0).normal(0, 0.02, rows.shape)
    rows[:3] = rows[:3, ::-1]
    assert (model.center, model.mean_.any()) == (False, False)
    assert np.flatnonzero(model.predict(rows) == -1)[:3].tolist() == [0, 1, 2]
    assert (model.predict(rows) == -1).sum() < 8
    assert model.partial_fit(rows).n_components_ == 2


@for_each_release
def test_released_stream_continues(release):
    expected, model = load_expected(release), load_pickle(release, "robust_pca_stream")
    model.partial_fit(expected["new_rows"])
    assert not np.array_equal(model.components_, expected["robust_pca_stream.components_"])
    restored = model.inverse_transform(model.transform(expected["new_rows"]))
    assert compute_relative_error(restored, expected["new_rows_clean"]) < 0.02


@for_each_release
def test_released_lazy_masks_keep_their_values(release):
    masks = load_pickle(release, "separation_masks")
    np.testing.assert_array_equal(masks[:], load_expected(release)["separation.masks"])


@for_each_release
def test_released_function_references_resolve(release):
    reference, video = fastrpca.reference, fastrpca.video
    expected = [fastrpca.decompose, fastrpca.sold, reference.sold, video.separate, video.segment]
    assert load_pickle(release, "functions") == expected


@for_each_release
def test_released_r_pca_has_every_attribute(release):
    model = load_pickle(release, "compat_r_pca")
    assert (model.mu_inv, model.Y.shape) == (1 / model.mu, model.S.shape)


def test_newer_state_version_is_rejected():
    state = fastrpca.RobustPCA().__getstate__() | {VERSION_KEY: 99}
    with pytest.raises(pickle.UnpicklingError, match=r"state version 99.*upgrade fastrpca"):
        fastrpca.RobustPCA().__setstate__(state)
