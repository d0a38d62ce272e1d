"""The report, output directory and options that the subcommands share."""

import logging
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from .._io.frame_paths import find_matches
from .._utils.atomic import check_paths_absent, stage_output


class Report(NamedTuple):
    """``text`` is for people, and ``fields`` for ``--json``."""

    text: str
    fields: dict[str, Any]


def add_output_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="the output directory"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace earlier output")
    parser.add_argument("--threads", type=int, metavar="N", help="use at most N threads")
    parser.add_argument(
        "--progress",
        action="store_const",
        const=True,
        help="show progress bars even where this is not a terminal",
    )


@contextmanager
def open_output_directory(options: Namespace, names: Sequence[str]) -> Iterator[Path]:
    """Yield a staging directory for ``names``, which are moved to ``--output`` atomically."""
    paths = [options.output / name for name in names]
    sources = [source.resolve() for source in (options.source, *find_matches(options.source))]
    for path in paths:
        target = path.resolve()
        if any(source.is_relative_to(target) for source in sources):
            raise ValueError(f"{path} would replace the input; choose another --output")
    protected, hint = [] if options.overwrite else paths, "pass --overwrite to replace it"
    check_paths_absent(protected, hint)
    with stage_output(options.output) as staging_directory:
        yield staging_directory
        # A concurrent run may have written there.
        check_paths_absent(protected, hint)


def add_video_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source",
        type=Path,
        help="a video file, a directory of images, a TIFF stack, a .npy, or a quoted glob pattern",
    )
    parser.add_argument("--start", type=int, default=0, metavar="N", help="the first frame, from 0")
    parser.add_argument("--stop", type=int, metavar="N", help="stop before frame N")
    parser.add_argument("--stride", type=int, default=1, metavar="N", help="use every Nth frame")
    parser.add_argument(
        "--scale", type=float, default=1.0, metavar="F", help="resize frames by F, at most 1"
    )
    parser.add_argument("--channel", type=int, metavar="N", help="use only channel N, from 0")


def silence_decoders() -> None:
    """Disable the decoders' logs, so that an error is a single line."""
    os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")
    logging.getLogger("tifffile").disabled = True


def get_video_options(options: Namespace) -> dict[str, Any]:
    """Return the keyword arguments that `separate` and `segment` share."""
    names = "start", "stop", "stride", "scale", "channel", "threads", "progress"
    return {name: getattr(options, name) for name in names}
