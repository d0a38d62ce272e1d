"""TIFF files are read by their axes."""

from fractions import Fraction

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from fastrpca._io.images import read_image
from fastrpca.video import separate
from tests.media import read_frames

RGB = np.random.default_rng(0).integers(0, 256, (6, 10, 14, 3), np.uint8)
GREY = RGB[..., 0].copy()
PLANAR = np.moveaxis(RGB, 3, 1).copy()
ALPHA = GREY[..., None] // 2
IMAGEJ, OME = {"imagej": True}, {"ome": True}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "stack.tif"


def with_axes(axes, **options):
    return {"metadata": {"axes": axes}, **options}


# The array that is written, the options of `imwrite`, and the expected frames.
LAYOUTS = {
    "planar RGB": (PLANAR, {"photometric": "rgb", "planarconfig": "separate"}, RGB),
    "RGB as grey pages": (RGB, {"photometric": "minisblack"}, RGB),
    "unassociated alpha": (np.concatenate([RGB, ALPHA], 3), {"photometric": "rgb"}, RGB),
    "grey with alpha": (
        np.concatenate([GREY[..., None], ALPHA], 3),
        {"photometric": "minisblack", "extrasamples": ["unassalpha"]},
        GREY,
    ),
    "white is zero": (255 - GREY, {"photometric": "miniswhite"}, GREY),
    "bilevel": (GREY > 99, {"photometric": "minisblack"}, (GREY > 99) * np.uint8(255)),
    "big-endian": (GREY.astype(">u2"), {"byteorder": ">"}, GREY.astype("u2")),
    "float16": (GREY.astype("f2"), {}, GREY.astype("f4")),
    "zstd": (GREY, {"compression": "zstd"}, GREY),
    "LZW": (RGB, {"compression": "lzw", "photometric": "rgb", "predictor": True}, RGB),
    "tiled BigTIFF": (GREY, {"bigtiff": True, "tile": (16, 16)}, GREY),
    "volume": (GREY, {"volumetric": True, "photometric": "minisblack"}, GREY),
    "no metadata": (GREY, {"metadata": None}, GREY),
    "ImageJ without axes": (GREY, IMAGEJ, GREY),
    "ImageJ slices": (GREY, with_axes("ZYX", **IMAGEJ), GREY),
    "ImageJ with one directory": (
        GREY.astype("u2"),
        with_axes("TYX", truncate=True, byteorder=">", **IMAGEJ),
        GREY.astype("u2"),
    ),
    "ImageJ composite": (PLANAR, with_axes("TCYX", truncate=True, **IMAGEJ), RGB),
    "OME with channels first": (
        PLANAR.swapaxes(0, 1),
        with_axes("CTYX", photometric="minisblack", **OME),
        RGB,
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_tiff_layout_gives_frames(path, name):
    data, options, expected = LAYOUTS[name]
    tifffile.imwrite(path, data, **options)
    np.testing.assert_array_equal(read_frames(path), expected, strict=True)
    np.testing.assert_array_equal(read_frames(path, 1, 5, 2), expected[1:5:2])


@pytest.mark.parametrize("name", LAYOUTS)
def test_truncated_tiff_layout_is_rejected(path, name):
    data, options, _ = LAYOUTS[name]
    tifffile.imwrite(path, data, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(ValueError, match="truncated"):
        read_frames(path)


@pytest.mark.parametrize("mode", ["P", "CMYK", "YCbCr"])
def test_tiff_colour_mode_becomes_rgb(path, mode):
    image = Image.fromarray(RGB[0]).convert(mode)
    image.save(path)
    np.testing.assert_allclose(read_image(path), np.asarray(image.convert("RGB"), int), atol=1)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_tiff_orientation_is_applied(path, orientation):
    tifffile.imwrite(path, RGB[0], photometric="rgb", extratags=[(274, "H", 1, orientation)])
    image = Image.fromarray(RGB[0])
    image.getexif()[274] = orientation
    np.testing.assert_array_equal(read_image(path), ImageOps.exif_transpose(image))


def test_channel_selects_from_hyperstack(path):
    tifffile.imwrite(path, PLANAR[:, :2], **with_axes("TCYX", **IMAGEJ))
    np.testing.assert_array_equal(separate(path, channel=1).frames, RGB[..., 1])
    with pytest.warns(UserWarning, match="2 channels, and channel 0 is used") as caught:
        np.testing.assert_array_equal(read_frames(path), GREY)
    assert len(caught) == 1
    with pytest.raises(ValueError, match="channel must be below 2"):
        read_frames(path, channel=2)


def test_tiff_with_time_and_depth_is_rejected(path):
    tifffile.imwrite(path, PLANAR, **with_axes("TZYX", **IMAGEJ))
    with pytest.raises(ValueError, match="axes time and depth"):
        read_frames(path)


def test_tiff_with_several_recordings_is_rejected(path):
    with tifffile.TiffWriter(path, ome=True) as writer:
        for _ in range(2):
            writer.write(GREY, **with_axes("TYX"))
    with pytest.raises(ValueError, match="2 separate series"):
        read_frames(path)


@pytest.mark.parametrize("metadata", [None, {}])
def test_appended_pages_keep_order_without_thumbnail(path, metadata):
    with tifffile.TiffWriter(path) as writer:
        writer.write(GREY[0, :3, :5], subfiletype=1, metadata=metadata)
        for index, frame in enumerate(GREY):
            writer.write(frame, compression="zlib" if index % 2 else None, metadata=metadata)
    np.testing.assert_array_equal(read_frames(path), GREY)


@pytest.mark.parametrize(
    ("options", "metadata", "rate"),
    [
        (IMAGEJ, {"fps": 5}, 5),
        (IMAGEJ, {"finterval": 0.5, "tunit": "min"}, Fraction(1, 30)),
        (OME, {"TimeIncrement": 20, "TimeIncrementUnit": "ms"}, 50),
        (OME, {}, 25),
        (IMAGEJ, {}, 25),
    ],
)
def test_tiff_metadata_sets_rate(path, options, metadata, rate):
    tifffile.imwrite(path, GREY, metadata={"axes": "TYX", **metadata}, **options)
    assert separate(path).rate == rate


def test_directory_of_stacks_is_concatenated(tmp_path):
    for name, frames in ("10.tif", GREY[5]), ("1.tif", GREY[:2]), ("2\udcb5m.tif", GREY[2:5]):
        tifffile.imwrite(tmp_path / name, frames, photometric="minisblack")
    np.testing.assert_array_equal(read_frames(tmp_path), GREY)
    np.testing.assert_array_equal(read_frames(tmp_path, 1, 6, 2), GREY[1::2])


def test_directory_of_multichannel_images_has_frame_per_file(tmp_path):
    for index, planes in enumerate(PLANAR):
        tifffile.imwrite(tmp_path / f"{index}.tif", planes[:2], **with_axes("CYX", **IMAGEJ))
    np.testing.assert_array_equal(read_frames(tmp_path, channel=1), RGB[..., 1])


def test_linked_ome_files_are_read_once(tmp_path):
    links = "".join(
        f'<TiffData FirstT="{2 * index}" IFD="0" PlaneCount="2">'
        f'<UUID FileName="{index}.ome.tif">urn:uuid:{index}</UUID></TiffData>'
        for index in range(3)
    )
    sizes = 'SizeX="14" SizeY="10" SizeZ="1" SizeC="1" SizeT="8" DimensionOrder="XYCZT"'
    for index, frames in enumerate(np.split(GREY, 3)):
        description = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{index}"><Image ID="Image:0"><Pixels ID="Pixels:0" Type="uint8" '
            f'{sizes}><Channel ID="Channel:0:0"/>{links}</Pixels></Image></OME>'
        )
        tifffile.imwrite(
            tmp_path / f"{index}.ome.tif", frames, description=description, metadata=None
        )
    np.testing.assert_array_equal(read_frames(tmp_path), GREY)
