"""`video.BackgroundSubtractor` on generated videos."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastrpca.datasets import make_clip
from fastrpca.video import BackgroundSubtractor
from tests.video.scenes import add_figure, add_noise, compute_age, compute_f_measure


def compute_masks(frames, **options):
    subtractor = BackgroundSubtractor(**options)
    return np.stack([subtractor.apply(frame) for frame in frames]) > 0


@pytest.fixture(scope="module")
def scene():
    return make_clip(150, 72, 96)


def test_apply_returns_uint8_masks_and_learns_background(scene):
    subtractor = BackgroundSubtractor()
    masks = np.stack([subtractor.apply(frame) for frame in scene.frames])
    assert masks.dtype == np.uint8
    assert np.unique(masks).tolist() == [0, 255]
    assert compute_f_measure(masks[40:] > 0, scene.masks[40:]) > 0.95
    assert compute_age(subtractor.background, scene.background) < 1


@pytest.mark.parametrize(
    ("dtype", "scale"), [("u2", 257), ("f4", 1 / 255), ("f8", 1e20), ("f4", 1e-20)]
)
def test_masks_are_independent_of_dtype_and_scale(scene, dtype, scale):
    frames = (scene.frames.astype(float) * scale).astype(dtype)
    assert compute_f_measure(compute_masks(frames), compute_masks(scene.frames)) > 0.99


def test_masks_are_independent_of_threads():
    frames = make_clip(12, 400, 500).frames
    np.testing.assert_array_equal(
        compute_masks(frames, threads=1), compute_masks(frames, threads=3)
    )


def test_gain_follows_flicker(scene):
    gains = np.random.default_rng(0).uniform(0.6, 1, len(scene.frames))[:, None, None, None]
    masks = compute_masks(add_noise(scene.frames * gains))
    assert compute_f_measure(masks[40:], scene.masks[40:]) > 0.95


def test_lamp_enters_background_within_a_second():
    masks = compute_masks(make_clip(200, 72, 96, objects=0, lighting=0.25).frames)
    assert masks[125:].mean() < 0.002


def test_black_first_frames_are_forgotten(scene):
    masks = compute_masks([*np.zeros_like(scene.frames[:10]), *scene.frames])
    assert compute_f_measure(masks[70:], scene.masks[60:]) > 0.95


@pytest.mark.parametrize(("history", "expected"), [(500, True), (30, False)])
def test_history_limits_how_long_standing_figure_is_foreground(history, expected):
    frames = add_figure(make_clip(250, 72, 96, noise=0, objects=0).frames, range(150, 250), 0)
    masks = compute_masks(frames, history=history)[:, 28:57, 43:53]
    assert masks[160].all()
    assert (masks[-1] == expected).all()


def test_options_restrict_masks(scene):
    masks = compute_masks(scene.frames, roi=(0, 0, 48, 72))
    assert not masks[..., 48:].any()
    assert compute_f_measure(masks[40:, :, :48], scene.masks[40:, :, :48]) > 0.93
    assert not compute_masks(scene.frames, threshold=1e3).any()
    assert not compute_masks(scene.frames, min_area=2000).any()


def test_state_has_constant_size_and_survives_pickling(scene):
    subtractor, sizes = BackgroundSubtractor(), []
    for frame in scene.frames[:-1]:
        subtractor.apply(frame)
        sizes.append(len(pickle.dumps(subtractor)))
    assert max(sizes) < 1.01 * min(sizes)
    restored = pickle.loads(pickle.dumps(subtractor))
    np.testing.assert_array_equal(
        restored.apply(scene.frames[-1]), subtractor.apply(scene.frames[-1])
    )


@given(
    shape=st.tuples(st.integers(1, 20), st.integers(1, 20), st.integers(1, 20)),
    channels=st.sampled_from([(), (1,), (3,), (4,)]),
    dtype=st.sampled_from(["u1", "u2", "f4", "i2", "?"]),
    upper_bound=st.sampled_from([1, 2, 100]),
)
def test_apply_accepts_small_frames(shape, channels, dtype, upper_bound):
    frames = np.random.default_rng(0).integers(0, upper_bound, shape + channels).astype(dtype)
    assert compute_masks(frames).shape == shape
    assert not compute_masks(frames[[0] * len(frames)]).any()


@pytest.mark.parametrize(
    ("frame", "error", "message"),
    [
        (None, TypeError, "got None"),
        (np.zeros((8, 9), np.float32), ValueError, r"\(8, 9\).*first frame had \(8, 8\)"),
        (np.zeros((8, 8), np.uint8), ValueError, "uint8"),
        (np.zeros((2, 8, 8, 3)), ValueError, r"shape \(H, W\)"),
        (np.full((8, 8), np.nan), ValueError, "NaN"),
    ],
)
def test_apply_rejects_invalid_frame_and_continues(frame, error, message):
    subtractor = BackgroundSubtractor()
    subtractor.apply(np.ones((8, 8)))
    with pytest.raises(error, match=message):
        subtractor.apply(frame)
    assert not subtractor.apply(np.ones((8, 8))).any()
