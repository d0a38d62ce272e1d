"""Separate a generated matrix and a generated video, and draw the result.

The image shows six frames, above their backgrounds, masks and foregrounds. It takes the first
free name of fastrpca-demo.png, fastrpca-demo-2.png and so on.
"""

import itertools
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np

from ... import datasets, decompose
from ..._io.images import write_png
from ..._utils.atomic import stage_output
from ...video._preview import PreviewRenderer
from ...video._separate import separate
from .._common import Report


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, default=Path(), metavar="DIR", help="the image's directory"
    )


def run_command(options: Namespace) -> Report:
    problem = datasets.make_matrix(20_000, 500, rank=5, outliers=0.1)
    start_time = time.perf_counter()
    result = decompose(problem.M)
    seconds = time.perf_counter() - start_time
    error = np.linalg.norm(result.low_rank - problem.low_rank) / np.linalg.norm(problem.low_rank)

    scene = datasets.make_clip(objects=6, lighting=0.25)
    start_time = time.perf_counter()
    separation = separate(scene.frames)
    agreement = float(np.mean(np.asarray(separation.masks) == scene.masks))
    video_seconds = time.perf_counter() - start_time
    names = (f"fastrpca-demo{f'-{n}' if n > 1 else ''}.png" for n in itertools.count(1))
    path = next(path for name in names if not (path := options.output / name).exists())
    with stage_output(options.output) as directory:
        write_png(directory / path.name, PreviewRenderer(separation).render_contact_sheet())

    text = (
        f"20,000 x 500, 10% outliers: rank {result.rank}, error {error:.1e}, {seconds:.2f} s\n"
        f"{len(separation.frames)} frames in which a lamp comes on: rank {separation.rank}, "
        f"{agreement:.2%} mask accuracy, {video_seconds:.2f} s. See {path}"
    )
    fields = {
        "rank": result.rank,
        "error": float(error),
        "seconds": seconds,
        "clip": {"rank": separation.rank, "agreement": agreement, "seconds": video_seconds},
        "picture": str(path),
    }
    return Report(text, fields)
