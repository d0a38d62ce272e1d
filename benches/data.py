"""Readers for the research data sets, which are not part of the project. See docs/benchmarks.md."""

from pathlib import Path

import numpy as np
from PIL import Image

from fastrpca._utils.types import Array


def read_rgb_image(path: Path) -> Array:
    return np.asarray(Image.open(path).convert("RGB"))


def convert_to_grey(rgb: Array) -> Array:
    return np.stack([np.rint(image @ [0.299, 0.587, 0.114]).astype(np.uint8) for image in rgb])


def read_frames(directory: Path) -> Array:
    """Return the frames in ``input/`` or ``input.mkv``: RGB, or grey if the images are."""
    if (directory / "input").is_dir():
        images = map(Image.open, sorted((directory / "input").iterdir()))
        return np.stack([np.asarray(it if it.mode == "L" else it.convert("RGB")) for it in images])
    import av

    with av.open(str(directory / "input.mkv")) as video:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])


def read_sbi_frames(data: Path, name: str) -> Array:
    """Return the frames of an SBI video in RGB."""
    return read_frames(data / "sbi" / name)
