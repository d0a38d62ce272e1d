"""`video.separate` on a camera that shakes or pans."""

import pickle
import sys

import numpy as np
import pytest
from scipy import ndimage

import fastrpca
from fastrpca.datasets import make_clip
from fastrpca.video import separate
from tests.video.scenes import (
    add_noise,
    compute_age,
    compute_f_measure,
    make_box_masks,
    make_texture,
)

HEIGHT, WIDTH = 96, 128


def film_scene(offsets, angles=None):
    """Return frames with one object each, their masks and their true backgrounds."""
    scene = make_texture(HEIGHT + 40, WIDTH + 40 + int(offsets[:, 1].max()))
    angles, backgrounds = np.zeros(len(offsets)) if angles is None else angles, []
    for offset, angle in zip(offsets + 20, angles, strict=True):
        rotation = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
        backgrounds.append(
            ndimage.affine_transform(scene, rotation, offset, (HEIGHT, WIDTH), order=1)
        )
    masks = make_box_masks((len(offsets), HEIGHT, WIDTH), (16, 16))
    return add_noise(np.where(masks, 255, backgrounds)), masks, np.array(backgrounds)


def film_pan(speed, length):
    return film_scene(np.outer(np.arange(length), [0, speed]))


@pytest.fixture(scope="module")
def shaken():
    random = np.random.default_rng(0)
    return film_scene(random.uniform(-5, 5, (40, 2)), random.uniform(-0.02, 0.02, 40))


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_shake_is_compensated_in_frame_coordinates(shaken, dtype):
    frames, expected, backgrounds = shaken
    separation = separate(frames.astype(dtype))
    assert separation.is_stabilized
    assert compute_f_measure(separation.masks, expected) > 0.88
    assert compute_age(separation.backgrounds[:], backgrounds) < 2
    assert separation.background.shape == separation.noise.shape == (HEIGHT, WIDTH)
    assert np.median(separation.z_scores[3][expected[3]]) > 10


@pytest.mark.parametrize(("speed", "length"), [(0.7, 40), (8, 60)])
def test_pan_is_compensated(speed, length):
    frames, expected, _ = film_pan(speed, length)
    separation = separate(frames)
    assert compute_f_measure(separation.masks, expected) > 0.85
    restored = pickle.loads(pickle.dumps(separation))
    np.testing.assert_array_equal(restored.masks[[2, -2]], separation.masks[:][[2, -2]])


def test_pan_is_detected_under_static_overlay():
    frames, expected, _ = film_pan(8, 44)
    frames[:, :18], expected[:, :18] = make_texture(18, WIDTH, seed=1), False
    with pytest.warns(fastrpca.StructureWarning, match="camera appears to move"):
        assert not separate(frames, stabilize=False).is_stabilized
    assert compute_f_measure(separate(frames).masks, expected) > 0.85


def test_roi_is_in_frame_coordinates(shaken):
    frames, expected, _ = shaken
    masks = separate(frames, roi=(0, 0, 64, HEIGHT)).masks[:]
    assert not masks[..., 64:].any()
    assert compute_f_measure(masks[..., :64], expected[..., :64]) > 0.85


def test_large_rigid_object_is_not_camera_motion():
    frames = np.tile(make_texture(HEIGHT, WIDTH), (60, 1, 1))
    truck = make_texture(50, 70, seed=1) - 60
    for index, frame in enumerate(frames[:58]):
        frame[25:75, index : index + 70] = truck
    assert not separate(add_noise(frames)).is_stabilized


def test_stabilize_leaves_fixed_camera_unchanged():
    frames = make_clip(30, HEIGHT, WIDTH).frames
    np.testing.assert_array_equal(separate(frames, stabilize=True).masks, separate(frames).masks)


def test_untrackable_frames_give_warning():
    frames = add_noise(np.stack([make_texture(HEIGHT, WIDTH, seed) for seed in range(12)]))
    with pytest.warns(fastrpca.StructureWarning, match="could not be compensated|no background"):
        separate(frames, stabilize=True)


def test_array_needs_opencv_only_to_stabilize(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    for name in "tracking", "alignment", "aligned_shot":
        monkeypatch.delitem(sys.modules, f"fastrpca.video._background.{name}", raising=False)
    scene = make_clip(30, 72, 96)
    assert compute_f_measure(separate(scene.frames).masks, scene.masks) > 0.95
    with pytest.warns(fastrpca.StructureWarning, match="camera"):
        separate(film_pan(8, 44)[0])
    with pytest.raises(ImportError, match="'video' extra"):
        separate(scene.frames, stabilize=True)
