"""Score an estimated background against the ground truth, as the SBI benchmark does.

Both are grey or colour images of one size, with 8 or 16 bits.

  fastrpca score truth.png out/background.png
"""

import math
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...metrics import ERROR_THRESHOLD, background_scores
from .._common import Report

SCORES = {
    "age": ("AGE", "mean error in grey levels"),
    "peps": ("pEPs", f"% of pixels off by more than {ERROR_THRESHOLD}"),
    "pceps": ("pCEPs", "% of such pixels whose four neighbours are too"),
    "psnr": ("PSNR", "dB, higher is better"),
    "msssim": ("MS-SSIM", "1 is best"),
    "cqm": ("CQM", "dB with colour, higher is better"),
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("truth", type=Path, help="the true background image")
    parser.add_argument("estimate", type=Path, help="the image to score")


def run_command(options: Namespace) -> Report:
    from ..._io.images import read_image

    scores = background_scores(read_image(options.truth), read_image(options.estimate))
    lines = (
        f"{title:8}{scores[key]:9.4f}  {description}"
        for key, (title, description) in SCORES.items()
    )
    # JSON has no infinity, which is the PSNR of equal images.
    fields = {key: value if math.isfinite(value) else None for key, value in scores.items()}
    return Report("\n".join(lines), fields)
