"""The options of `fastrpca background`, and what its outputs keep of the source."""

import csv
from fractions import Fraction

import av
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.ndimage import binary_erosion

from fastrpca.cli import main
from fastrpca.datasets import make_clip
from fastrpca.video import separate

SCENE = make_clip(24, 48, 64)
# In milliseconds, with a pause in the middle.
TIMESTAMPS = np.cumsum([0, *[40] * 11, 900, *[25] * 11])
BT709_FULL_RANGE = {"colorspace": 1, "color_range": 2, "color_primaries": 1, "color_trc": 1}
BT2020_LIMITED_RANGE = {"colorspace": 9, "color_range": 1, "color_primaries": 9, "color_trc": 14}


def write_source(path, tags):
    with av.open(str(path), "w") as file:
        video = file.add_stream("libx264", 25, {"crf": "10"}, time_base=Fraction(1, 1000))
        codec = video.codec_context
        codec.height, codec.width, codec.time_base = 48, 64, Fraction(1, 1000)
        codec.sample_aspect_ratio = Fraction(4, 3)
        for name, value in tags.items():
            setattr(codec, name, value)
        for pixels, timestamp in zip(SCENE.frames, TIMESTAMPS, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(
                format="yuv420p",
                dst_colorspace=tags["colorspace"],
                dst_color_range=tags["color_range"],
            )
            frame.pts, frame.time_base = int(timestamp), Fraction(1, 1000)
            file.mux(video.encode(frame))
        file.mux(video.encode())
    return path


def run_background(source, directory, *arguments):
    assert main(["background", str(source), "-o", str(directory), *map(str, arguments)]) == 0
    return directory


def read_objects(directory):
    with (directory / "objects.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(("tags", "stride"), [(BT709_FULL_RANGE, 1), (BT2020_LIMITED_RANGE, 2)])
def test_foreground_video_keeps_timestamps_colour_and_aspect_ratio(tmp_path, tags, stride):
    source = write_source(tmp_path / "video.mp4", tags)
    directory = run_background(source, tmp_path / "out", "--stride", stride)
    with av.open(str(directory / "foreground.mp4")) as file:
        assert float(file.streams.video[0].sample_aspect_ratio) == pytest.approx(4 / 3)
        frames = list(file.decode(video=0))
    np.testing.assert_allclose([frame.time for frame in frames], TIMESTAMPS[::stride] / 1000)
    assert {name: getattr(frames[0], name) for name in tags} == tags
    # A wrong matrix or range shifts the saturated discs by over 15 levels.
    interiors = binary_erosion(SCENE.masks[::stride], np.ones((1, 5, 5)))
    actual = np.stack([frame.to_ndarray(format="rgb24") for frame in frames]).astype(int)
    errors = (actual - separate(source, stride=stride).frames)[interiors]
    assert np.median(np.abs(errors).max(axis=1)) < 10
    for row in read_objects(directory):
        assert float(row["seconds"]) == TIMESTAMPS[int(row["frame"])] / 1000


@pytest.mark.parametrize("frames", [SCENE.frames, SCENE.frames[..., 1]])
def test_objects_and_z_scores_match_library(tmp_path, frames):
    np.save(tmp_path / "video.npy", frames)
    arguments = "--start", 4, "--threshold", 9, "--min-area", 12, "--roi", "8,0,40,48", "--z-scores"
    directory = run_background(tmp_path / "video.npy", tmp_path / "out", *arguments)
    separation = separate(frames, start=4, threshold=9, min_area=12, roi=(8, 0, 40, 48))
    expected, rows = separation.find_objects(), read_objects(directory)
    expected["frame"] += 4
    assert len(rows) > 10
    assert [
        tuple(int(row[name]) for name in expected.dtype.names) for row in rows
    ] == expected.tolist()
    z_scores = tifffile.imread(directory / "z_scores.tif")
    z_scores = np.moveaxis(z_scores, 1, 3) if frames.ndim == 4 else z_scores
    np.testing.assert_array_equal(z_scores, separation.z_scores[:], strict=True)


def test_roi_accepts_image_and_rejects_other_text(tmp_path, capsys):
    np.save(source := tmp_path / "video.npy", SCENE.frames)
    Image.fromarray(np.indices((48, 64))[1] >= 30).save(tmp_path / "roi.png")
    directory = run_background(source, tmp_path / "out", "--roi", tmp_path / "roi.png")
    assert min(int(row["x"]) for row in read_objects(directory)) == 30
    assert main(["background", str(source), "-o", str(tmp_path / "other"), "--roi", "1,2,3"]) == 1
    assert "X,Y,WIDTH,HEIGHT" in capsys.readouterr().err
