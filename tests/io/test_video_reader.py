"""Video files as cameras and capture programs write them."""

from fractions import Fraction
from itertools import product

import av
import numpy as np
import pytest

from fastrpca.datasets import make_clip
from tests.media import read_frames, write_video

FRAMES = make_clip(12, 32, 48).frames


def add_stream(file, frames, codec="libx264rgb", pixel_format="rgb24", **options):
    stream = file.add_stream(codec, 25, {"qp": "0", **options})
    stream.codec_context.height, stream.codec_context.width = frames.shape[1:3]
    stream.codec_context.pix_fmt = pixel_format
    return stream


def encode_frames(stream, frames):
    packets = (stream.encode(av.VideoFrame.from_ndarray(frame.copy(), "rgb24")) for frame in frames)
    return [packet for group in packets for packet in group] + stream.encode()


@pytest.mark.parametrize(("turns", "is_mirrored"), [*product(range(4), [False, True])])
def test_display_matrix_is_applied(tmp_path, turns, is_mirrored):
    with av.open(path := tmp_path / "video.mp4", "w") as file:
        stream = add_stream(file, FRAMES)
        stream.set_display_rotation(90 * turns, hflip=is_mirrored)
        file.mux(encode_frames(stream, FRAMES))
    expected = np.rot90(FRAMES, turns, (1, 2))[:, :, :: -1 if is_mirrored else 1]
    np.testing.assert_array_equal(read_frames(path, start=1), expected[1:])


@pytest.mark.parametrize("name", ["video.mkv", "video.mp4"])
def test_largest_moving_stream_is_selected(tmp_path, name):
    contents = FRAMES[:, :16, :16], np.tile(FRAMES[:1], (1, 2, 2, 1)), FRAMES
    with av.open(tmp_path / name, "w") as file:
        streams = [add_stream(file, frames) for frames in contents]
        for stream, frames in zip(streams, contents, strict=True):
            file.mux(encode_frames(stream, frames))
    np.testing.assert_array_equal(read_frames(tmp_path / name), FRAMES)


@pytest.mark.parametrize("name", ["notes.txt", "notes.nfo", "notes.svg"])
def test_text_file_is_rejected(tmp_path, name):
    (tmp_path / name).write_text("a line of text\n" * 500)
    with pytest.raises(ValueError, match=r"is text|no video"):
        read_frames(tmp_path / name)


def write_planes(path, planes, matrix):
    with av.open(path, "w") as file:
        stream = add_stream(file, FRAMES, "libx264", "yuv444p")
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, 2
        for pixels in np.rint(planes).clip(0, 255).astype(np.uint8):
            frame = av.VideoFrame.from_ndarray(pixels, "yuv444p", channel_last=True)
            frame.colorspace, frame.color_range = matrix, 2
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def test_ycgco_is_converted(tmp_path):
    planes = FRAMES @ np.array([[1, -1, 2], [2, 2, 0], [1, -1, -2]]) / 4 + (0, 128, 128)
    frames = read_frames(write_planes(tmp_path / "video.mp4", planes, 8))
    np.testing.assert_allclose(frames, FRAMES.astype(int), atol=2)


@pytest.mark.parametrize("matrix", range(10, 15))
def test_nonlinear_colour_space_is_read_as_bt2020(tmp_path, matrix):
    expected = read_frames(write_planes(tmp_path / "bt2020.mp4", FRAMES, 9))
    frames = read_frames(write_planes(tmp_path / "video.mp4", FRAMES, matrix))
    np.testing.assert_array_equal(frames, expected)


def test_avi_that_ends_with_dropped_frames_is_complete(tmp_path):
    """A capture program stores a dropped frame as an empty chunk."""
    with av.open(path := tmp_path / "video.avi", "w") as file:
        stream = add_stream(file, FRAMES)
        file.mux(encode_frames(stream, FRAMES))
        packet = av.Packet(0)
        packet.stream, packet.time_base, packet.pts, packet.dts = stream, Fraction(1, 25), 40, 40
        file.mux(packet)
    with av.open(path) as file:
        assert file.streams.video[0].frames == 41
    np.testing.assert_array_equal(read_frames(path), FRAMES)


def test_matroska_that_holds_its_last_frame_is_complete(tmp_path):
    path = write_video(tmp_path / "video.mkv", FRAMES)
    # The Duration element: its identifier, its size, and milliseconds as a float64.
    head, marker, tail = path.read_bytes().partition(b"\x44\x89\x88")
    path.write_bytes(head + marker + np.array(9000, ">f8").tobytes() + tail[8:])
    with av.open(path) as file:
        assert file.duration == 9 * av.time_base
    np.testing.assert_array_equal(read_frames(path), FRAMES)


@pytest.mark.parametrize(
    ("lost", "expected"), [({0, 1}, range(4, 12)), ({7}, [*range(7), 8, 9, 10, 11])]
)
def test_stream_with_lost_packets_gives_other_frames(tmp_path, lost, expected):
    with av.open(path := tmp_path / "video.ts", "w") as file:
        packets = encode_frames(add_stream(file, FRAMES, g="4", bf="0"), FRAMES)
        file.mux([packet for index, packet in enumerate(packets) if index not in lost])
    np.testing.assert_array_equal(read_frames(path), FRAMES[expected])


def test_video_name_may_be_any_bytes(tmp_path):
    path = write_video(tmp_path / "video.mkv", FRAMES).rename(tmp_path / "10\udcb5m %d.mkv")
    np.testing.assert_array_equal(read_frames(path), FRAMES)
