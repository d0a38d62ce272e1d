"""The foreground test of `video.separate`, its options, and the boxes of its regions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from fastrpca._core.video import find_regions, label_regions
from fastrpca.datasets import make_clip
from fastrpca.video import separate
from tests.media import write_video
from tests.video.scenes import compute_f_measure, make_box_masks, make_texture

SHAPE = 60, 96, 112


def make_frames(z_scores):
    """Return float32 frames with noise of deviation 1, plus ``z_scores``."""
    noise = np.random.default_rng(1).standard_normal(z_scores.shape)
    return (make_texture(*z_scores.shape[1:]) + noise + z_scores).astype(np.float32)


@pytest.mark.parametrize(
    ("box_shape", "contrast"),
    [((1, 1), 20), ((1, 30), 15), ((3, 3), -10), ((7, 7), 5), ((24, 24), -4)],
)
def test_masks_weigh_area_against_contrast(box_shape, contrast):
    expected = make_box_masks(SHAPE, box_shape)
    assert compute_f_measure(separate(make_frames(contrast * expected)).masks, expected) > 0.93


@pytest.mark.parametrize("channels", [(), (3,)])
@pytest.mark.parametrize("distribution", ["normal", "poisson", "varying", "correlated"])
def test_masks_are_empty_without_objects(distribution, channels):
    random, shape = np.random.default_rng(0), SHAPE + channels
    image = make_texture(*SHAPE[1:]).reshape(SHAPE[1:] + (1,) * len(channels))
    noise = random.standard_normal(shape)
    frames = {
        "normal": lambda: image + noise,
        "poisson": lambda: random.poisson(image / 10, shape),
        "varying": lambda: image + (noise.T * np.linspace(1, 2, SHAPE[0])).T,
        "correlated": lambda: image + 5 * ndimage.gaussian_filter(noise, 1, axes=(1, 2)),
    }[distribution]()
    assert separate(frames).masks[:].mean() < 1e-4


def test_masks_hold_calcium_transients():
    random = np.random.default_rng(0)
    y, x = np.indices((128, 128))
    centers = np.stack(np.meshgrid(*[np.arange(12, 128, 21)] * 2), axis=2).reshape(-1, 2)
    footprints = np.exp(-((y - centers[:, :1, None]) ** 2 + (x - centers[:, 1:, None]) ** 2) / 8)
    spikes = (random.random((300, len(centers))) < 0.01) * random.uniform(
        8, 20, (300, len(centers))
    )
    traces = np.stack([np.convolve(column, 0.8 ** np.arange(20))[:300] for column in spikes.T], 1)
    masks = separate(make_frames(np.tensordot(traces, footprints, 1))).masks[:]
    is_detected = masks[:, centers[:, 0], centers[:, 1]]
    assert is_detected[spikes > 0].mean() > 0.95
    assert is_detected[traces < 1].mean() < 0.001


def test_noise_is_higher_where_background_moves():
    expected = make_box_masks(SHAPE, (14, 14))
    leaves = 15 * np.random.default_rng(2).standard_normal(SHAPE) * (np.arange(SHAPE[2]) < 40)
    separation = separate(make_frames(np.where(expected, 80, leaves)))
    assert np.median(separation.noise[:, :36]) == pytest.approx(15, rel=0.2)
    assert np.median(separation.noise[:, 44:]) == pytest.approx(1, rel=0.2)
    assert compute_f_measure(separation.masks, expected) > 0.9


def test_masks_fill_holes_but_not_thin_outlines():
    z_scores = np.zeros(SHAPE)
    z_scores[10, 20:60, 20:60], z_scores[10, 30:50, 30:50] = 20, 0
    z_scores[20, 10:80, 10:80], z_scores[20, 12:78, 12:78] = 20, 0
    masks = separate(make_frames(z_scores)).masks
    assert masks[10, 20:60, 20:60].all()
    assert masks[20, 10:12, 10:80].all()
    assert not masks[20, 20:70, 20:70].any()


@pytest.fixture(scope="module")
def compressed(tmp_path_factory):
    """Return the frames and the masks of a video in which the codec repeats static blocks."""
    scene = make_clip(80, 96, 128, noise=1)
    path = tmp_path_factory.mktemp("video") / "video.mp4"
    return separate(write_video(path, scene.frames, "libx264", "yuv420p")).frames, scene.masks


def test_masks_of_compressed_video_do_not_depend_on_dtype(compressed):
    frames, expected = compressed
    masks = separate(frames).masks[:]
    assert compute_f_measure(masks, expected) > 0.85
    for converted in frames / np.float32(255), frames * np.uint16(257), frames.astype(np.uint16):
        assert compute_f_measure(separate(converted).masks, masks) > 0.995


def test_masks_do_not_depend_on_black_borders():
    frames = make_frames(5 * make_box_masks(SHAPE, (10, 10)))
    padded = separate(np.pad(frames, [(0, 0), (42, 42), (30, 30)])).masks[:, 42:-42, 30:-30]
    assert compute_f_measure(padded, separate(frames).masks[:]) > 0.98


@pytest.fixture(scope="module")
def three_objects():
    """Frame 5 has a large faint object, a small bright one and a medium one."""
    z_scores = np.zeros(SHAPE)
    z_scores[5, 10:30, 10:40], z_scores[5, 50:52, 20:23], z_scores[5, 60:70, 80:88] = 8, 40, -20
    return make_frames(z_scores)


@pytest.mark.parametrize(
    ("options", "expected_x"),
    [
        ({"threshold": 4}, [10, 20, 80]),
        ({"threshold": 14}, [20, 80]),
        ({"threshold": 30}, [20]),
        ({"threshold": 1e300}, []),
        ({"threshold": 4, "min_area": 7}, [10, 80]),
        ({"threshold": 4, "min_area": 81}, [10]),
        ({"threshold": 4, "roi": (15, 45, 90, 40)}, [20, 80]),
        ({"threshold": 4, "roi": np.indices(SHAPE[1:])[1] >= 83}, [83]),
    ],
)
def test_options_select_objects(three_objects, options, expected_x):
    assert separate(three_objects, **options).find_objects()["x"].tolist() == expected_x


def test_roi_accepts_booleans_with_any_nonzero_byte_and_is_copied(three_objects):
    roi_bytes = np.where(np.indices(SHAPE[1:])[1] >= 83, 254, 0).astype(np.uint8)
    separation = separate(three_objects, threshold=4, roi=roi_bytes.view(bool))
    assert separation.find_objects()["x"].tolist() == [83]
    roi = roi_bytes > 0
    separation = separate(three_objects, threshold=4, roi=roi)
    roi[:] = True
    assert separation.find_objects()["x"].tolist() == [83]


def test_find_objects_returns_boxes_by_frame(three_objects):
    objects = separate(three_objects, threshold=4).find_objects()
    assert objects.dtype.names == ("frame", "x", "y", "width", "height", "area")
    assert objects.tolist() == [
        (5, 10, 10, 30, 20, 600),
        (5, 20, 50, 3, 2, 6),
        (5, 80, 60, 8, 10, 80),
    ]


@given(st.integers(1, 30), st.integers(1, 70), st.floats(0, 1), st.integers(0, 99))
def test_regions_match_scipy(height, width, density, seed):
    mask = np.random.default_rng(seed).random((height, width)) < density
    labels = ndimage.label(mask, np.ones((3, 3)))[0]
    np.testing.assert_array_equal(label_regions(mask), labels)
    expected = [
        [x.start, y.start, x.stop - x.start, y.stop - y.start, np.count_nonzero(labels == label)]
        for label, (y, x) in enumerate(ndimage.find_objects(labels), 1)
    ]
    assert find_regions(mask).tolist() == expected
