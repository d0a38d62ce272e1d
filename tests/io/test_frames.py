"""Video sources in each supported format, and the `background` command."""

import json
import sys

import av
import numpy as np
import pytest
from PIL import Image

from fastrpca._utils import memory
from fastrpca.cli import main
from fastrpca.datasets import make_clip
from fastrpca.video import separate
from tests.helpers import run_python
from tests.media import read_frames, write_image_directory, write_tiff, write_video

SCENE = make_clip(24, 49, 65)


def write_npy(path, frames):
    np.save(path, frames)
    return path


FRAMES_16_BIT = SCENE.frames[..., 0].astype(np.uint16) * 200
FORMATS = {
    "video.mkv": (SCENE.frames, write_video),
    "a video: é.avi": (SCENE.frames, write_video),
    "grey.mkv": (SCENE.frames[..., 0], lambda *args: write_video(*args, "ffv1", "gray", "gray")),
    "16-bit.mkv": (FRAMES_16_BIT, lambda *args: write_video(*args, "ffv1", "gray16le", "gray16le")),
    "frames": (SCENE.frames, write_image_directory),
    "16-bit frames": (FRAMES_16_BIT, lambda *args: write_image_directory(*args, ".PNG")),
    "stack.tif": (SCENE.frames, write_tiff),
    "16-bit é.TIFF": (FRAMES_16_BIT, write_tiff),
    "video.npy": (SCENE.frames, write_npy),
}


@pytest.mark.parametrize("name", FORMATS)
def test_frames_are_identical_across_formats(tmp_path, name):
    frames, write = FORMATS[name]
    path = write(tmp_path / name, frames)
    np.testing.assert_array_equal(separate(path).frames, frames, strict=True)
    subset = separate(str(path), start=3, stop=20, stride=4)
    np.testing.assert_array_equal(subset.frames, frames[3:20:4])


def test_image_directory_ignores_other_files_and_alpha(tmp_path):
    opaque = np.insert(SCENE.frames, 3, 255, axis=3)
    directory = write_image_directory(tmp_path / "frames", opaque)
    for name in "Thumbs.db", "notes.txt", "._frame0.png":
        (directory / name).write_text("not an image")
    np.testing.assert_array_equal(separate(directory).frames, SCENE.frames)


def test_list_of_paths_is_concatenated_in_order(tmp_path):
    frames = SCENE.frames
    paths = [
        write_video(tmp_path / "z.mkv", frames[:7]),
        str(write_tiff(tmp_path / "a.tif", frames[7:12])),
        write_npy(tmp_path / "b.npy", frames[12]),
        write_image_directory(tmp_path / "frames", frames[13:]),
    ]
    np.testing.assert_array_equal(separate(paths).frames, frames)
    for start, stop, stride in (0, 9, 1), (8, 24, 5), (13, 99, 2):
        selected = read_frames(paths, start, stop, stride, channel=2)
        np.testing.assert_array_equal(selected, frames[start:stop:stride, ..., 2])


@pytest.mark.parametrize("pattern", ["frame*.png", "*"])
def test_glob_is_read_in_natural_order(tmp_path, pattern):
    directory = write_image_directory(tmp_path / "run [1]", SCENE.frames)
    for name in "notes.txt", ".frame0.png":
        (directory / name).write_text("not an image")
    np.testing.assert_array_equal(read_frames(directory / pattern), SCENE.frames)
    with pytest.raises(FileNotFoundError, match="matches no file"):
        read_frames(directory / "*.jpg")


def test_background_command_keeps_files_of_input_glob(tmp_path, capsys):
    write_image_directory(tmp_path / "masks", SCENE.frames[:3])
    assert main(["background", f"{tmp_path}/*/*.png", "-o", str(tmp_path), "--overwrite"]) == 1
    assert "would replace the input" in capsys.readouterr().err


def test_channel_selects_from_last_axis():
    frames = SCENE.frames[..., :2]
    np.testing.assert_array_equal(separate(frames, channel=1).frames, frames[..., 1])
    with pytest.raises(ValueError, match="set channel"):
        separate(frames)
    with pytest.raises(ValueError, match="channel must be below 1"):
        separate(frames[..., 0], channel=1)


def test_scale_and_stride_set_shape_and_rate(tmp_path):
    separation = separate(write_video(tmp_path / "video.mkv", SCENE.frames), scale=0.4, stride=2)
    assert (separation.frames.shape, separation.rate) == ((12, 20, 26, 3), 15)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("video.mkv", {}),
        ("video.avi", {}),
        ("video.mp4", {"codec": "libx264", "pixel_format": "yuv444p"}),
        ("web.mp4", {"codec": "libx264", "pixel_format": "yuv444p", "movflags": "faststart"}),
    ],
)
def test_truncated_video_is_rejected(tmp_path, name, options):
    path = write_video(tmp_path / name, make_clip(60, 48, 64).frames, **options)
    assert len(separate(path).frames) == 60
    path.write_bytes(path.read_bytes()[: int(0.7 * path.stat().st_size)])
    with pytest.raises(ValueError, match="truncated"):
        separate(path)


def test_truncated_tiff_is_rejected(tmp_path):
    path = write_tiff(tmp_path / "stack.tif", SCENE.frames)
    data = path.read_bytes()
    for fraction in 0.3, 0.5, 0.71:
        path.write_bytes(data[: int(fraction * len(data))])
        with pytest.raises(ValueError, match="damaged"):
            separate(path)


def test_large_video_is_spooled_to_file(tmp_path, monkeypatch):
    path = write_video(tmp_path / "video.mkv", SCENE.frames)
    expected = separate(path)
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 100_000)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    separation = separate(path)
    assert isinstance(separation.frames, np.memmap)
    np.testing.assert_array_equal(separation.masks, expected.masks)
    assert list(tmp_path.iterdir()) == [path]

    usage = memory.shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr("shutil.disk_usage", lambda _: usage)
    with pytest.raises(MemoryError, match="stride, stop or scale"):
        separate(path)


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA covers mmap on Linux alone")
def test_background_command_runs_under_memory_limit(tmp_path):
    """The video is under half of the limit, but exceeds what the libraries leave free."""
    length = 700
    frames = make_clip(10, 240, 320).frames.repeat(length // 10, axis=0)
    path = write_video(tmp_path / "video.mp4", frames, "mpeg4", "yuv420p")
    code = f"""
        import re, resource, fastrpca.cli
        arguments = ["background", "{path}", "-o", "{tmp_path}/out", "--overwrite"]
        fastrpca.cli.main([*arguments, "--stop", "5"])
        used = 1024 * int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1])
        resource.setrlimit(resource.RLIMIT_DATA, (used + {frames.nbytes * 9 // 10},) * 2)
        raise SystemExit(fastrpca.cli.main(arguments))
    """
    assert f"{length} frames of 320 x 240" in run_python(code)
    assert len(list((tmp_path / "out/masks").iterdir())) == length


def store_in_zarr(frames, directory):
    zarr = pytest.importorskip("zarr")
    return zarr.array(frames, chunks=(5, *frames.shape[1:]))


def store_in_hdf5(frames, directory):
    file = pytest.importorskip("h5py").File(directory / "video.h5", "w")
    return file.create_dataset("frames", data=frames)


def store_in_dask(frames, directory):
    return pytest.importorskip("dask.array").from_array(frames, chunks={0: 5, 1: 20})


@pytest.mark.parametrize(
    "frames", [SCENE.frames, FRAMES_16_BIT.astype(">u2"), FRAMES_16_BIT[..., None] / 7]
)
@pytest.mark.parametrize("store", [store_in_zarr, store_in_hdf5, store_in_dask])
def test_store_is_read_by_chunk(tmp_path, monkeypatch, store, frames):
    stored, lengths = store(frames, tmp_path), []
    read = type(stored).__getitem__

    def read_and_count(array, key):
        lengths.append(len(frames[key]))
        return read(array, key)

    monkeypatch.setattr(type(stored), "__getitem__", read_and_count)
    np.testing.assert_array_equal(separate(stored).frames, separate(frames).frames, strict=True)
    assert (max(lengths), sum(lengths)) == (1 if store is store_in_hdf5 else 5, len(frames))
    subset = separate(stored, start=3, stop=20, stride=2)
    np.testing.assert_array_equal(subset.frames, separate(frames[3:20:2]).frames)


def test_background_command_writes_all_outputs(tmp_path, capsys):
    path, out = write_video(tmp_path / "video.mkv", SCENE.frames), tmp_path / "out"
    command = ["background", str(path), "-o", str(out), "--start", "2", "--stride", "2", "--json"]
    assert main(command) == 0
    assert json.loads(capsys.readouterr().out)["frames"] == 11
    separation = separate(SCENE.frames[2::2])
    np.testing.assert_array_equal(Image.open(out / "background.png"), separation.background)
    np.testing.assert_array_equal(Image.open(out / "masks/000004.png"), separation.masks[1] * 255)
    assert np.asarray(Image.open(out / "contact_sheet.png")).ndim == 3
    with av.open(str(out / "foreground.mp4")) as container:
        assert len(list(container.decode(video=0))) == len(list((out / "masks").iterdir())) == 11

    assert main(command) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert main([*command, "--stop", "12", "--overwrite"]) == 0
    assert len(list((out / "masks").iterdir())) == 5


@pytest.mark.parametrize("frames", [FRAMES_16_BIT, FRAMES_16_BIT / np.float32(7)])
def test_background_command_preserves_bit_depth(tmp_path, frames):
    path, out = write_npy(tmp_path / "video.npy", frames), tmp_path / "out"
    assert main(["background", str(path), "-o", str(out)]) == 0
    is_float = frames.dtype.kind == "f"
    written = np.load(out / "background.npy") if is_float else Image.open(out / "background.png")
    np.testing.assert_array_equal(written, separate(frames).background)


def test_background_command_fails_without_output(tmp_path, capsys):
    mixed = write_image_directory(tmp_path / "mixed", [*SCENE.frames[:3], SCENE.frames[3, 1:]])
    single = write_image_directory(tmp_path / "single", SCENE.frames[:1])
    text = tmp_path / "notes.mp4"
    text.write_text("not a video")
    before = set(tmp_path.iterdir())
    for path, message in (
        (mixed, "frame3.png is 48 x 65"),
        (single, "single"),
        (text, "not a video"),
    ):
        assert main(["background", str(path), "-o", str(tmp_path / "out")]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert message in line
    assert set(tmp_path.iterdir()) == before
