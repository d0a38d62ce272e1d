"""Image files. PNG is written with the standard library, so that the demo needs no extra."""

import struct
import zlib
from pathlib import Path

import numpy as np

from .._utils.optional import require_extra
from .._utils.types import Array

TIFF_SUFFIXES = (".btf", ".lsm", ".stk", ".tf8", ".tif", ".tiff")
OPENCV_SUFFIXES = (".bmp", ".jp2", ".jpeg", ".jpg", ".pgm", ".png", ".pnm", ".ppm", ".webp")
IMAGE_SUFFIXES = OPENCV_SUFFIXES + TIFF_SUFFIXES
SIGNATURE = b"\x89PNG\r\n\x1a\n"
GREY, RGB = 0, 2
# The filter that stores each row as its difference from the one above.
UP_FILTER = 2


def write_png(path: Path, image: Array) -> None:
    """Write a grey or RGB image of uint8 or uint16."""
    height, width = image.shape[:2]
    rows = image.astype(image.dtype.newbyteorder(">"), "C").view(np.uint8).reshape(height, -1)
    filtered = np.insert(np.diff(rows, axis=0, prepend=np.uint8(0)), 0, UP_FILTER, axis=1)
    colour = RGB if image.ndim == 3 else GREY
    header = struct.pack(">IIBBxxx", width, height, 8 * image.itemsize, colour)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(filtered.tobytes(), 2), b"IEND"
    encoded_chunks = (
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks
    )
    path.write_bytes(SIGNATURE + b"".join(encoded_chunks))


def read_image(path: Path) -> Array:
    """Read a grey or RGB image at full bit depth, with EXIF rotation and without alpha."""
    if path.suffix.lower() in TIFF_SUFFIXES:
        with require_extra("video"):
            from .tiff import open_tiff

        path.stat()
        return next(pixels for _, pixels in open_tiff(path, None, False, set()).read(range(1)))
    with require_extra("video"):
        import cv2

    # OpenCV crashes on a path that is not UTF-8, so it gets the bytes.
    data = np.fromfile(path, np.uint8)
    image = cv2.imdecode(data, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR) if data.size else None
    if image is None:
        raise ValueError(f"{path} is damaged or is not an image")
    return image[..., 2::-1] if image.ndim == 3 else image
