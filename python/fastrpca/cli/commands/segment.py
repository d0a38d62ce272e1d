"""Segment a video into regions of similar colour, texture and motion. The camera may move.

It writes:
  labels/      a PNG for each frame, named by its number, whose grey values are labels from 0
  overlay.mp4  the video with each region in its own colour
"""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._io.images import write_png
from ..._utils.optional import require_extra
from ..._utils.types import Array
from ...video._overlay import draw_overlay
from ...video._segment import MAX_REGIONS, build_segmenter
from .._common import (
    Report,
    add_output_options,
    add_video_options,
    get_video_options,
    open_output_directory,
    silence_decoders,
)

if TYPE_CHECKING:
    from ...video._segmentation.segmenter import Segmenter

OUTPUT_NAMES = "labels", "overlay.mp4"


def add_arguments(parser: ArgumentParser) -> None:
    add_video_options(parser)
    parser.add_argument(
        "-n", "--n-regions", type=int, default=10, metavar="N", help="at most N regions (10)"
    )
    parser.add_argument(
        "--no-prior", dest="prior", action="store_false", help="leave out the replication prior"
    )
    add_output_options(parser)


def run_command(options: Namespace) -> Report:
    with require_extra("video"):
        from ..._io.video_files import write_video

    silence_decoders()
    start_time = time.perf_counter()
    fields: dict[str, Any] = {}
    with open_output_directory(options, OUTPUT_NAMES) as directory:
        segmenter = build_segmenter(
            options.source, options.n_regions, options.prior, **get_video_options(options)
        )
        overlays = _write_labels_and_render(segmenter, directory / "labels", fields, options)
        write_video(directory / "overlay.mp4", overlays, segmenter.rate)
    fields |= {"seconds": time.perf_counter() - start_time, "output": str(options.output)}
    text = "{frames} frames of {width} x {height}: {regions} regions, {seconds:.1f} s. See {path}"
    return Report(text.format(**fields, path=options.output / "overlay.mp4"), fields)


def _write_labels_and_render(
    segmenter: Segmenter, directory: Path, fields: dict[str, Any], options: Namespace
) -> Iterator[Array]:
    """Yield each overlay, after writing its labels and updating the report's ``fields``."""
    directory.mkdir()
    is_used = np.zeros(MAX_REGIONS, bool)
    for index, (frame, labels) in enumerate(segmenter.iterate_labels()):
        write_png(directory / f"{options.start + index * options.stride:06}.png", labels)
        is_used[labels] = True
        height, width = labels.shape
        fields.update(frames=index + 1, width=width, height=height, regions=int(is_used.sum()))
        yield draw_overlay(frame, labels, segmenter.intensity_range)
