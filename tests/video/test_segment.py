"""`video.segment` and its command."""

import json
import tracemalloc
from collections import deque

import av
import cv2
import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.cluster import contingency_matrix

from fastrpca._utils import memory
from fastrpca.cli import main
from fastrpca.datasets import make_clip
from fastrpca.video import segment
from fastrpca.video._segment import build_segmenter
from fastrpca.video._segmentation import segmenter
from fastrpca.video._segmentation.replication import PatternCodebook, build_replication_prior
from fastrpca.video._segmentation.supervoxels import Supervoxels
from tests.helpers import run_python
from tests.media import write_image_directory, write_video

COLOURS = np.array([[90, 140, 210], [70, 130, 60], [220, 40, 40], [240, 220, 60]])


def make_scene(length=14, height=32, width=48):
    """A box that crosses sky and grass, and another that appears in the last third."""
    ground_truth = np.zeros((length, height, width), int)
    ground_truth[:, height // 2 :] = 1
    for frame, left in enumerate(np.linspace(0, 0.7 * width, length).astype(int)):
        ground_truth[frame, height // 4 : 5 * height // 8, left : left + width // 4] = 2
    ground_truth[2 * length // 3 :, 3 * height // 4 :, : width // 3] = 3
    noise = np.random.default_rng(0).normal(0, 3, (*ground_truth.shape, 3))
    return np.clip(COLOURS[ground_truth] + noise, 0, 255).astype(np.uint8), ground_truth


FRAMES, GROUND_TRUTH = make_scene()


def compute_rand_index(ground_truth, labels):
    return adjusted_rand_score(ground_truth.ravel(), labels.ravel())


def compute_purity(ground_truth, labels):
    return (
        contingency_matrix(ground_truth.ravel(), labels.ravel()).max(axis=0).sum()
        / ground_truth.size
    )


@pytest.fixture(scope="module")
def labels():
    return segment(FRAMES, 4)


def test_segment_keeps_one_label_per_object(labels):
    assert (labels.shape, labels.dtype) == (GROUND_TRUTH.shape, np.uint8)
    assert compute_rand_index(GROUND_TRUTH, labels) > 0.99


def test_unsampled_windows_get_consistent_labels(monkeypatch):
    monkeypatch.setattr(segmenter, "SAMPLED_WINDOWS", 3)
    frames, ground_truth = make_scene(42)
    assert compute_rand_index(ground_truth, segment(frames, 4, prior=False)) > 0.99


def test_segment_handles_camera_motion():
    frames, ground_truth = make_scene(12, 32, 108)
    panned = [
        np.stack([array[t, :, 3 * t : 3 * t + 56] for t in range(12)])
        for array in (frames, ground_truth)
    ]
    assert compute_rand_index(panned[1], segment(panned[0], len(np.unique(panned[1])))) > 0.99


def test_segment_separates_regions_by_texture():
    y, x = np.mgrid[:40, :64]
    # At this contrast a supervoxel spans both stripes. Two pixels fix the intensity range.
    image = 0.4 + 0.2 * (np.where(x < 32, x, y) // 2 % 2)
    image[0, 0], image[-1, -1] = 0, 1
    labels, is_interior = segment(np.stack([image] * 3), 2)[0], np.abs(x[0] - 32) > 6
    assert compute_rand_index(x[:, is_interior] < 32, labels[:, is_interior]) > 0.95


def test_segment_separates_high_contrast_textures():
    y, x = np.mgrid[:40, :64]
    stripes = np.where(x < 32, x, y) // 2 % 2
    # Supervoxels follow stripes of this contrast, so each is dark or light, and colour outweighs
    # texture. Each half therefore needs two labels.
    assert compute_purity(x < 32, segment(np.stack([stripes] * 3), 4, prior=False)[0]) > 0.9


def test_segment_separates_regions_by_motion():
    texture = cv2.GaussianBlur(np.random.default_rng(0).random((64, 96)), (0, 0), 1.5)
    frames, is_moving = np.stack([texture] * 6), np.zeros((6, 64, 96), bool)
    is_moving[:, 20:44] = True
    for time, frame in enumerate(frames):
        frame[20:44] = np.roll(frame[20:44], 2 * time, axis=1)
    assert compute_purity(is_moving, segment(frames, 6, prior=False)) > 0.85


def test_prior_penalises_different_objects_and_changes_labels():
    window = Supervoxels.from_images(FRAMES[:6].astype(np.float32) / 255)
    left, right = build_replication_prior(PatternCodebook([window.lab]).compute_profiles(window))
    objects = contingency_matrix(window.ids.ravel(), GROUND_TRUTH[:6].ravel()).argmax(axis=1)
    is_same = objects[:, None] == objects
    assert (left @ right)[is_same].mean() < 0 < (left @ right)[~is_same].mean()
    assert compute_rand_index(segment(FRAMES[:6], 8), segment(FRAMES[:6], 8, prior=False)) < 0.99


def test_labels_have_frame_size_after_downscaling(monkeypatch):
    monkeypatch.setattr(segmenter, "MAX_PIXELS", 32 * 48)
    frames, ground_truth = make_scene(6, 97, 143)
    assert compute_rand_index(ground_truth, segment(frames, 4)) > 0.9


@pytest.mark.parametrize("count", [1, 3, 256])
def test_label_count_is_at_most_n_regions(count):
    labels = segment(make_clip(7, 24, 32).frames, count)
    assert min(count, 20) <= len(np.unique(labels))
    assert labels.max() < count


@pytest.mark.parametrize(
    "convert",
    [
        lambda array: array.astype(np.uint16) * 16,
        lambda array: array * 2.0**-40,
        lambda array: array - np.int64(500),
    ],
)
def test_labels_are_independent_of_dtype_and_scale(labels, convert):
    assert np.array_equal(segment(convert(FRAMES), 4), labels)


def test_threads_option_preserves_labels_and_opencv_setting():
    frames, before = make_clip(7, 60, 80).frames, cv2.getNumThreads()
    assert np.array_equal(segment(frames), segment(frames, threads=1))
    assert cv2.getNumThreads() == before


@pytest.mark.parametrize(
    "shape",
    [(1, 20, 30), (2, 1, 1), (3, 1, 50, 3), (7, 50, 1), (6, 2, 3, 3), (12, 9, 9), (2, 3, 3)],
)
@pytest.mark.parametrize("amplitude", [0, 1])
def test_segment_handles_tiny_and_constant_videos(shape, amplitude):
    labels = segment(amplitude * np.random.default_rng(0).random(shape), 3)
    assert labels.shape == shape[:3]
    assert labels.max() < 3


def test_large_labels_are_spooled_to_file(labels, monkeypatch):
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 1000)
    spooled = segment(FRAMES, 4)
    assert isinstance(spooled, np.memmap)
    assert np.array_equal(spooled, labels)


def test_working_memory_is_independent_of_length(tmp_path, monkeypatch):
    monkeypatch.setattr(segmenter, "SAMPLED_WINDOWS", 2)
    monkeypatch.setattr(segmenter, "MAX_PIXELS", 16 * 24)
    frames, peaks = make_scene(10, 96, 144)[0], []
    for repeats in 1, 2, 20:
        path = write_video(tmp_path / f"{repeats}.mkv", np.tile(frames, (repeats, 1, 1, 1)))
        tracemalloc.start()
        deque(build_segmenter(path, 4, prior=False).iterate_labels(), maxlen=0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # The first run also imports. Keeping even the labels would add five times this bound.
    assert peaks[2] - peaks[1] < 36 * 96 * 144


def make_corrupted_frames(value):
    frames = FRAMES.astype(float)
    frames[9, 3, 3] = value
    return frames


@pytest.mark.parametrize(
    ("source", "options", "error_type", "message"),
    [
        (FRAMES, {"n_regions": 0}, ValueError, "n_regions must be at least 1"),
        (FRAMES, {"n_regions": 257}, ValueError, "n_regions must be at most 256"),
        (FRAMES, {"n_regions": 2.5}, TypeError, "n_regions"),
        (FRAMES, {"prior": np.eye(3)}, TypeError, "prior must be True or False"),
        (FRAMES, {"threads": 0}, ValueError, "threads must be at least 1"),
        (FRAMES, {"start": 14}, ValueError, "leave none of the 14 frames"),
        (FRAMES[0, ..., 0], {}, ValueError, r"shape \(T, H, W\)"),
        (make_corrupted_frames(np.nan), {"start": 1, "stride": 2}, ValueError, "frame 9 holds NaN"),
        (make_corrupted_frames(-np.inf), {}, ValueError, "frame 9 holds NaN, infinity"),
        (make_corrupted_frames(1e300), {}, ValueError, "too large for float32"),
        ("no such video.mp4", {}, FileNotFoundError, "does not exist"),
    ],
)
def test_segment_rejects_invalid_input(source, options, error_type, message):
    with pytest.raises(error_type, match=message):
        segment(source, **options)


def test_missing_extra_error_names_extra():
    code = """
        import sys
        sys.modules["skimage"] = None
        from fastrpca.video import segment
        try:
            segment([[[0]]])
        except ImportError as error:
            print(error)
    """
    assert "'video' extra" in run_python(code)


def test_segment_command_writes_labels_and_overlay(tmp_path, capsys):
    path, out = write_video(tmp_path / "video.mkv", FRAMES), tmp_path / "out"
    options = ["-n", "4", "--start", "1", "--stride", "2", "--no-prior", "--json", "--progress"]
    assert main(["segment", str(path), "-o", str(out), *options]) == 0
    captured = capsys.readouterr()
    report = json.loads(captured.out)
    assert [report[key] for key in ("frames", "width", "height", "regions")] == [7, 48, 32, 4]
    assert "segmenting" in captured.err
    assert sorted(path.name for path in out.iterdir()) == ["labels", "overlay.mp4"]
    written = np.stack(
        [Image.open(out / "labels" / f"{index:06}.png") for index in range(1, 14, 2)]
    )
    assert np.array_equal(written, segment(FRAMES[1::2], 4, prior=False))

    with av.open(str(out / "overlay.mp4")) as file:
        assert file.streams.video[0].average_rate == 15
        overlay = np.stack([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)])
    colours = np.array([np.median(overlay[written == label], axis=0) for label in range(4)])
    assert (
        np.linalg.norm(overlay[..., None, :] - colours, axis=4).argmin(3) == written
    ).mean() > 0.95


def test_segment_command_replaces_output_only_with_overwrite(tmp_path, capsys):
    command = [
        "segment",
        str(write_image_directory(tmp_path / "video", FRAMES[:3])),
        "-o",
        str(tmp_path),
    ]
    assert main(command) == 0
    assert main([*command, "--stop", "2"]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert len(list((tmp_path / "labels").iterdir())) == 3
    assert main([*command, "--stop", "2", "--overwrite"]) == 0
    assert len(list((tmp_path / "labels").iterdir())) == 2


def test_segment_command_fails_on_damaged_frame_without_output(tmp_path, capfd):
    directory = write_image_directory(tmp_path / "video", FRAMES)
    (directory / "frame12.png").write_bytes(b"not an image")
    assert main(["segment", str(directory), "-o", str(tmp_path / "out")]) == 1
    [line] = capfd.readouterr().err.splitlines()
    assert "frame12.png is damaged" in line
    assert list(tmp_path.iterdir()) == [directory]


def test_segment_command_leaves_no_output_on_interrupt(tmp_path, monkeypatch):
    def interrupt_labelling(self):
        yield from zip(FRAMES[:3], GROUND_TRUTH.astype(np.uint8), strict=False)
        raise KeyboardInterrupt

    monkeypatch.setattr(segmenter.Segmenter, "iterate_labels", interrupt_labelling)
    directory = write_image_directory(tmp_path / "video", FRAMES[:6])
    assert main(["segment", str(directory), "-o", str(tmp_path / "out")]) == 130
    assert list(tmp_path.iterdir()) == [directory]
