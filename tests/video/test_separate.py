"""`video.separate` on generated videos with a known background and masks."""

import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastrpca._core.video import compute_median_image
from fastrpca.datasets import make_clip
from fastrpca.video import separate
from fastrpca.video._background.cells import build_frame_matrix
from tests.video.scenes import add_figure, add_noise, compute_age, compute_f_measure


@pytest.fixture(scope="module")
def scene():
    return make_clip(60, 72, 96)


@pytest.mark.parametrize(
    "options", [{}, {"noise": 0}, {"noise": 8}, {"objects": 25}, {"frames": 8}, {"width": 97}]
)
def test_separate_finds_rank_one_in_constant_lighting(options):
    scene = make_clip(**{"frames": 60, "height": 72, "width": 96, **options})
    separation = separate(scene.frames)
    assert separation.rank == 1
    assert (
        compute_age(separation.background, scene.background) < 0.4 * options.get("noise", 2) + 0.1
    )
    assert compute_f_measure(separation.masks, scene.masks) > 0.95
    # The luma and the chroma are each at least about one grey level.
    expected_noise = max(options.get("noise", 2), 2**0.5)
    assert np.median(separation.noise) == pytest.approx(expected_noise, rel=0.2)


def test_lighting_change_increases_rank_without_false_masks():
    scene = make_clip(80, 90, 120, lighting=0.25)
    empty = make_clip(80, 90, 120, lighting=0.25, noise=0, objects=0).frames
    separation = separate(scene.frames)
    assert separation.rank == 2
    assert compute_age(np.asarray(separation.backgrounds), empty) < 0.7
    assert compute_f_measure(separation.masks, scene.masks) > 0.95


def test_separate_tracks_exposure_drift(scene):
    gains = np.linspace(0.6, 1.1, len(scene.frames))[:, None, None, None]
    separation = separate(add_noise(scene.frames * gains))
    assert compute_age(np.asarray(separation.backgrounds), scene.background * gains) < 1
    assert compute_f_measure(separation.masks, scene.masks) > 0.95


@pytest.mark.parametrize(("present", "jitter"), [(range(75), 0.5), (range(70, 100), 0)])
def test_background_excludes_stationary_foreground(present, jitter):
    scene = make_clip(100, 72, 96, noise=0, objects=0)
    separation = separate(add_figure(scene.frames, present, jitter))
    assert np.abs(separation.background.astype(int) - scene.background).max() < 8
    assert separation.masks[present[10], 28:57, 43:53].all()


def test_separate_handles_repeated_frames_and_title_card(scene):
    frames = np.concatenate([np.zeros_like(scene.frames[:25]), scene.frames.repeat(2, axis=0)])
    frames[:25, 30:40, 10:80:2] = 255
    separation = separate(frames)
    assert compute_age(separation.background, scene.background) < 1
    assert compute_f_measure(separation.masks[25::2], scene.masks) > 0.95


@pytest.mark.parametrize("seed", range(2))
def test_separate_handles_frames_that_are_each_stored_many_times(seed):
    scene = make_clip(20, 72, 128, lighting=0.2, seed=seed)
    separation = separate(scene.frames.repeat(50, axis=0))
    assert separation.rank == 2
    assert compute_f_measure(separation.masks[25::50], scene.masks) > 0.95


def add_shadow(frames, final_exposure=1.0):
    """Move a sharp shadow edge across ``frames``, while the exposure falls."""
    length, _, width = frames.shape[:3]
    is_shadowed = np.arange(width) < np.linspace(0, width, length)[:, None]
    gains = np.where(is_shadowed, 0.6, 1.0) * np.linspace(1, final_exposure, length)[:, None]
    gains = gains.astype(np.float32).reshape(length, 1, width, *[1] * (frames.ndim - 3))
    return frames * gains


@pytest.mark.parametrize("final_exposure", [1.0, 0.5])
def test_background_follows_moving_shadow_edge(final_exposure):
    scene = make_clip(400, 72, 96, noise=0, seed=1)
    empty = make_clip(400, 72, 96, noise=0, objects=0, seed=1).frames
    separation = separate(add_noise(add_shadow(scene.frames, final_exposure)))
    assert compute_f_measure(separation.masks, scene.masks) > 0.9
    assert compute_age(separation.backgrounds[:], add_shadow(empty, final_exposure)) < 2


def test_standing_figure_stays_foreground_under_moving_shadow():
    scene = make_clip(400, 72, 96, noise=0, objects=0)
    frames = add_figure(scene.frames, range(240, 340), 0.5)
    masks = separate(add_noise(add_shadow(frames), 1)).masks[:]
    assert masks[240:340, 28:57, 43:53].mean() > 0.95
    assert masks[:230].mean() < 0.005


def test_dominant_foreground_stays_out_of_background_under_exposure_drift():
    scene = make_clip(120, 72, 96, noise=0, objects=0)
    frames, expected = scene.frames.copy(), np.zeros(scene.masks.shape, bool)
    random = np.random.default_rng(0)
    for frame, mask in zip(frames, expected, strict=True):
        mask[:, (np.arange(60) + random.integers(96)) % 96] = True
        texture = random.uniform(-25, 25, (18, 24, 1)).repeat(4, axis=0).repeat(4, axis=1)
        frame[mask] = (texture + np.array([40, 90, 30]))[mask]
    gains = np.linspace(1, 0.5, len(frames))[:, None, None, None]
    separation = separate(add_noise(frames * gains))
    assert compute_age(separation.backgrounds[:], scene.background * gains) < 1.5
    assert compute_f_measure(separation.masks, expected) > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_gain_has_no_lasting_step_when_objects_cover_half_of_each_frame(seed):
    scene = make_clip(60, 72, 96, objects=40, seed=seed)
    separation = separate(scene.frames)
    assert compute_age(separation.backgrounds[:], scene.background) < 8
    assert compute_f_measure(separation.masks, scene.masks) > 0.8


def test_fit_of_crowded_scene_does_not_hold_all_view_distances():
    """One array with the distances of all the cells would take 43 MB."""
    frames = make_clip(50, 160, 192, objects=40).frames[np.arange(500) * 7 % 50]
    tracemalloc.start()
    try:
        separate(frames, stabilize=False)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 60e6


def test_z_scores_are_signed_residuals_in_noise_deviations(scene):
    separation = separate(scene.frames)
    z_scores = separation.z_scores[:]
    assert (z_scores.shape, z_scores.dtype) == (scene.frames.shape, np.float32)
    assert z_scores[~scene.masks].std() == pytest.approx(1, abs=0.15)
    residuals = scene.frames - scene.background.astype(float)
    np.testing.assert_allclose(z_scores * separation.noise[..., None], residuals, atol=3.5)
    np.testing.assert_array_equal(separation.z_scores[[7, 3]], z_scores[[7, 3]])


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("u2", 257), ("u2", 4), ("f4", 1 / 255), ("f8", 1e20), ("f4", 1e-20), ("i4", 9)],
)
def test_separate_is_independent_of_dtype_and_scale(scene, dtype, scale):
    separation = separate((scene.frames.astype(float) * scale).astype(dtype))
    assert separation.background.dtype == ("u2" if dtype == "u2" else "f4")
    assert compute_age(separation.background / scale, scene.background) < 0.6
    assert compute_f_measure(separation.masks, scene.masks) > 0.95


def test_separate_is_independent_of_threads_and_layout():
    frames = make_clip(40, 120, 160).frames
    first = separate(frames, threads=1)
    for other in separate(frames, threads=3), separate(np.asfortranarray(frames)):
        np.testing.assert_array_equal(other.background, first.background)
        np.testing.assert_array_equal(other.masks, first.masks)


def test_separation_shares_frames_and_survives_pickling(scene):
    separation = separate(scene.frames, start=5, stop=50, stride=2)
    assert np.shares_memory(separation.frames, scene.frames)
    assert compute_f_measure(separation.masks, scene.masks[5:50:2]) > 0.95
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(separation)).masks[3], separation.masks[3]
    )
    assert "23 frames of 72 x 96 x 3 uint8: rank 1" in repr(separation)


@pytest.mark.filterwarnings("ignore::fastrpca.StructureWarning")
@given(
    shape=st.tuples(st.integers(2, 12), st.integers(1, 20), st.integers(1, 20)),
    channels=st.sampled_from([(), (3,)]),
    dtype=st.sampled_from(["u1", "u2", "f4", "i2", "?"]),
    upper_bound=st.sampled_from([1, 2, 100]),
    is_static=st.booleans(),
)
def test_separate_returns_finite_images_for_small_videos(
    shape, channels, dtype, upper_bound, is_static
):
    frames = np.random.default_rng(0).integers(0, upper_bound, shape + channels).astype(dtype)
    frames = frames[[0] * len(frames)] if is_static else frames
    separation = separate(frames)
    assert separation.masks[:].shape == shape
    assert np.isfinite(separation.backgrounds[:]).all()
    if is_static:
        np.testing.assert_allclose(separation.background, frames[0].astype(float), atol=1e-3)
        assert not np.any(separation.masks)


@pytest.mark.parametrize("count", [1, 2, 3, 6, 11, 31, 64, 95])
def test_median_image_matches_sort(count):
    pixels = np.random.default_rng(count).random((count, 6, 200), np.float32)
    frames = build_frame_matrix(pixels, None)
    indices = np.arange(count, dtype=np.uintp)[:, None].repeat(np.prod(frames.grid_shape), axis=1)
    expected = np.sort(pixels, axis=0)[count // 2].ravel()
    np.testing.assert_array_equal(compute_median_image(frames, indices), expected)


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        (np.zeros((1, 8, 8)), {}, ValueError, "single frame"),
        (np.zeros((8, 8)), {}, ValueError, r"shape \(T, H, W\)"),
        (np.zeros((4, 8, 8, 2)), {}, ValueError, r"shape \(T, H, W\)"),
        (np.zeros((4, 8, 8), complex), {}, TypeError, "complex"),
        ([np.zeros((8, 8)), np.zeros((8, 9))], {}, ValueError, "frame 1 is 8 x 9"),
        (
            np.array([0, 0, np.nan])[:, None, None] * np.ones((8, 8)),
            {},
            ValueError,
            "frame 2 .*NaN",
        ),
        (np.full((3, 8, 8), 1e300), {}, ValueError, "too large"),
        (np.zeros((4, 8, 8)), {"start": 9}, ValueError, "none of the 4 frames"),
        (np.zeros((4, 8, 8)), {"stride": 0}, ValueError, "stride"),
        (np.zeros((4, 8, 8)), {"scale": 2}, ValueError, "scale"),
        (np.zeros((4, 8, 8)), {"threads": 0}, ValueError, "threads"),
        (np.zeros((4, 8, 8)), {"threshold": 0}, ValueError, "threshold"),
        (np.zeros((4, 8, 8)), {"min_area": 1.5}, TypeError, "min_area"),
        (np.zeros((4, 8, 8)), {"stabilize": "yes"}, ValueError, "stabilize"),
        (np.zeros((4, 8, 8)), {"roi": (4, 0, 5, 8)}, ValueError, "inside the frames"),
        (np.zeros((4, 8, 8)), {"roi": (0.0, 0.0, 0.5, 0.5)}, TypeError, "integers"),
        (np.zeros((4, 8, 8)), {"roi": np.ones((8, 9))}, ValueError, r"shape \(8, 9\)"),
        (np.zeros((4, 8, 8)), {"roi": np.zeros((8, 8))}, ValueError, "no pixel"),
        ("absent.mp4", {}, FileNotFoundError, "absent.mp4"),
    ],
)
def test_separate_rejects_invalid_input(source, options, error, message):
    with pytest.raises(error, match=message):
        separate(source, **options)
