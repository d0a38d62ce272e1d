"""Split a video into its background and its foreground.

It writes:
  background.png     the empty scene (background.npy for frames that are not 8- or 16-bit)
  foreground.mp4     the video with its background greyed out
  masks/             a PNG for each frame, named by its number: white on the foreground
  objects.csv        the bounding box of each region of each mask
  z_scores.tif       with --z-scores: the signed residuals, in noise deviations
  contact_sheet.png  six frames, above their backgrounds, masks and foregrounds
"""

import csv
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np

from ..._io.frames import FrameStream, open_frame_stream
from ..._io.images import read_image, write_png
from ..._utils.optional import require_extra
from ..._utils.progress import track_progress
from ..._utils.types import Array
from ...video._preview import PreviewRenderer
from ...video._result import OBJECT_FIELDS, Separation, find_mask_objects
from ...video._separate import separate_stream
from .._common import (
    Report,
    add_output_options,
    add_video_options,
    open_output_directory,
    silence_decoders,
)

OUTPUT_NAMES = (
    "background.png",
    "background.npy",
    "foreground.mp4",
    "masks",
    "objects.csv",
    "contact_sheet.png",
)
Z_SCORES_NAME = "z_scores.tif"
STABILIZE_VALUES: dict[str, bool | Literal["auto"]] = {"auto": "auto", "yes": True, "no": False}
# The transfer characteristic of ITU-T H.273 that says nothing about the values.
UNSPECIFIED_TRANSFER = 2
# Classic TIFF has 32-bit offsets. This leaves room for the headers.
MAX_CLASSIC_TIFF_BYTES = 3 << 30


def add_arguments(parser: ArgumentParser) -> None:
    add_video_options(parser)
    parser.add_argument(
        "--threshold", type=float, metavar="Z", help="a fixed threshold, in noise deviations"
    )
    parser.add_argument(
        "--min-area", type=int, metavar="N", help="remove regions of fewer than N pixels"
    )
    parser.add_argument(
        "--roi",
        metavar="ROI",
        help="the region of interest: X,Y,WIDTH,HEIGHT, or an image that is black outside it",
    )
    parser.add_argument(
        "--stabilize",
        choices=STABILIZE_VALUES,
        default="auto",
        help="align the frames; auto does so if the camera moves",
    )
    parser.add_argument(
        "--z-scores", action="store_true", help=f"write {Z_SCORES_NAME}, at 4 bytes per value"
    )
    add_output_options(parser)


def run_command(options: Namespace) -> Report:
    with require_extra("video"):
        from ..._io.video_files import write_video

    silence_decoders()
    start_time = time.perf_counter()
    names = OUTPUT_NAMES + (Z_SCORES_NAME,) * options.z_scores
    with open_output_directory(options, names) as directory:
        roi = None if options.roi is None else _parse_roi(options.roi)
        stream = open_frame_stream(
            options.source,
            options.start,
            options.stop,
            options.stride,
            options.scale,
            options.channel,
        )
        separation = separate_stream(
            stream,
            options.start,
            options.stride,
            options.threshold,
            options.min_area,
            roi,
            STABILIZE_VALUES[options.stabilize],
            options.threads,
            options.progress,
        )
        transfer = (
            stream.properties.color_tags["color_trc"] if stream.properties else UNSPECIFIED_TRANSFER
        )
        renderer = PreviewRenderer(separation, keeps_range=transfer != UNSPECIFIED_TRANSFER)
        write_png(directory / "contact_sheet.png", renderer.render_contact_sheet())
        _write_background(renderer, directory)
        areas: list[Array] = []
        foregrounds = _write_masks_and_render(renderer, stream, directory, areas, options)
        write_video(directory / "foreground.mp4", foregrounds, separation.rate, stream.properties)
        if options.z_scores:
            _write_z_scores(directory / Z_SCORES_NAME, separation, options.progress)
    length, height, width = separation.masks.shape
    foreground_fraction = sum(int(values.sum()) for values in areas) / separation.masks.size
    seconds = time.perf_counter() - start_time
    text = (
        f"{length} frames of {width} x {height}: rank {separation.rank}, "
        f"{'stabilised, ' * separation.is_stabilized}"
        f"{foreground_fraction:.1%} foreground, {seconds:.1f} s. "
        f"See {options.output / 'contact_sheet.png'}"
    )
    fields = {
        "frames": length,
        "width": width,
        "height": height,
        "rank": separation.rank,
        "noise": float(np.median(separation.noise)),
        "foreground": foreground_fraction,
        "objects": sum(map(len, areas)),
        "stabilized": separation.is_stabilized,
        "seconds": seconds,
        "output": str(options.output),
    }
    return Report(text, fields)


def _parse_roi(text: str) -> Array:
    with suppress(ValueError):
        if len(box := [int(field) for field in text.split(",")]) == 4:
            return np.array(box)
    if not Path(text).is_file():
        raise ValueError(f"--roi must be X,Y,WIDTH,HEIGHT or an image file, got {text!r}")
    # Half the maximum, since JPEG does not keep black exactly.
    image = np.atleast_3d(read_image(Path(text))).max(axis=2)
    return np.asarray(image > image.max() / 2)


def _write_background(renderer: PreviewRenderer, directory: Path) -> None:
    background = renderer.separation.background
    if background.dtype.kind == "f":
        np.save(directory / "background.npy", background)
        background = renderer.convert_to_uint8(background)
    write_png(directory / "background.png", background)


def _write_masks_and_render(
    renderer: PreviewRenderer,
    stream: FrameStream,
    directory: Path,
    areas: list[Array],
    options: Namespace,
) -> Iterator[Array]:
    """Yield each foreground image, after writing its mask and objects and recording their areas."""
    separation = renderer.separation
    masks = track_progress(separation.masks, len(separation.masks), "writing", options.progress)
    (directory / "masks").mkdir()
    with (directory / "objects.csv").open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow([*OBJECT_FIELDS, "seconds"])
        for index, mask in enumerate(masks):
            number = options.start + index * options.stride
            write_png(directory / "masks" / f"{number:06}.png", mask * np.uint8(255))
            timestamp = stream.properties.timestamps[index] if stream.properties else None
            seconds = number / (stream.rate * options.stride) if timestamp is None else timestamp
            objects = find_mask_objects(number, mask)
            table.writerows([*row, round(float(seconds), 6)] for row in objects.tolist())
            areas.append(objects["area"].copy())
            yield renderer.render_foreground(separation.frames[index], mask)


def _write_z_scores(path: Path, separation: Separation, progress: bool | None) -> None:
    """Write OME-TIFF, which has no size limit and in which ImageJ finds the axes."""
    with require_extra("video"):
        import tifffile

    z_scores = separation.z_scores
    frames = track_progress(z_scores, len(z_scores), "z-scores", progress)
    # Viewers expect the channels of float images as planes.
    planes = (plane for frame in frames for plane in np.moveaxis(np.atleast_3d(frame), 2, 0))
    length, height, width, channels = (*z_scores.shape, 1)[:4]
    tifffile.imwrite(
        path,
        planes,
        shape=(length, channels, height, width),
        dtype=np.float32,
        photometric="minisblack",
        ome=True,
        bigtiff=z_scores.size * z_scores.dtype.itemsize > MAX_CLASSIC_TIFF_BYTES,
        metadata={"axes": "TCYX", "TimeIncrement": float(1 / separation.rate)},
    )
