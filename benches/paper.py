"""Tables 1 and 2 of Xu et al. (2021) with the published scores, and the experiment on Arch."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import fastrpca
from fastrpca._utils.types import Array
from fastrpca.datasets import make_matrix
from fastrpca.metrics import ERROR_THRESHOLD, background_scores
from fastrpca.operators import gerschgorin_rank

from . import data, peers
from .measure import (
    build_parser,
    describe_hardware,
    format_duration,
    measure_best_time,
    print_table,
)

# In the paper's order, each with its digits and the way to pick its worst value.
SCORES = {
    "age": ("AGE", 2, max),
    "peps": ("pEPs", 3, max),
    "pceps": ("pCEPs", 3, max),
    "msssim": ("MS-SSIM", 4, min),
    "psnr": ("PSNR", 2, min),
    "cqm": ("CQM", 2, min),
}
# The paper calls "pcp" RPCA, and "xu2021" is its own method.
PUBLISHED_SCORES = {
    "CAVIAR1": {
        "pcp": (5.9288, 4.8319, 4.0517, 0.8515, 24.5148, 23.8925),
        "pssv": (5.8004, 4.718, 3.9408, 0.8566, 24.8261, 24.1782),
        "wnnm": (2.6332, 0.353, 0.2502, 0.9906, 34.689, 33.5397),
        "accaltproj": (2.1352, 0.3225, 0.2177, 0.9913, 35.2311, 34.0159),
        "xu2021": (2.1507, 0.3113, 0.2014, 0.9912, 35.2972, 34.0723),
    },
    "HallAndMonitor": {
        "pcp": (4.1655, 2.5829, 1.3767, 0.9384, 28.0271, 28.0838),
        "pssv": (4.0974, 2.3828, 1.2157, 0.9425, 28.3952, 28.4093),
        "wnnm": (3.3357, 1.2109, 0.5575, 0.9623, 29.9583, 29.8644),
        "accaltproj": (3.2426, 1.2334, 0.5942, 0.9634, 30.1149, 29.9813),
        "xu2021": (3.1563, 0.9387, 0.3007, 0.9666, 30.2977, 30.1575),
    },
}
ARCH, RADII, SPEED = "arch", "radii", "speed"
PUBLISHED_RANKS = {"CAVIAR1": 1, "HallAndMonitor": 1, "Arch": 2, "Figure 1": 3}
METHODS = ("pcp", "pssv", "wnnm", "accaltproj", "xu2021", "adaptive", "median")
# Unlike the others, which work on each colour in turn, this row gets grey frames.
GREY_METHOD = "adaptive-grey"
# The methods to which the paper gives the rank: 1 for the videos, and 1 and 2 for Arch.
METHODS_GIVEN_RANK = ("pssv", "accaltproj")
VIDEO_RANK, ARCH_RANKS = 1, (1, 2)
# The default tolerance exceeds 8-bit precision, and takes two to three times as long.
OPTIONS = {"pcp": {"tol": 1e-3}}


def solve_low_rank(M: Array, method: str, rank: int | None) -> tuple[Array, int]:
    """Return L and its rank."""
    if method == "median":
        return np.broadcast_to(np.median(M, axis=1, keepdims=True), M.shape), 1
    if method == "accaltproj":
        assert rank is not None
        return peers.solve_accaltproj(M.astype(float), rank, is_noisy=True), rank
    result = fastrpca.decompose(M, method=method, rank=rank, **OPTIONS.get(method, {}))
    return result.low_rank, result.rank


def estimate_backgrounds(frames: Array, method: str, rank: int | None) -> tuple[Array, str]:
    """Return a background per frame, and the rank of each channel."""
    channels = frames.reshape(len(frames), frames.shape[1] * frames.shape[2], -1)
    backgrounds, ranks = np.empty_like(channels), []
    for channel in range(channels.shape[2]):
        M = np.ascontiguousarray(channels[..., channel]).T
        low_rank, estimated_rank = solve_low_rank(M, method, rank)
        backgrounds[..., channel] = np.rint(low_rank.T.clip(0, 255))
        ranks.append(estimated_rank)
    return backgrounds.reshape(frames.shape), ", ".join(map(str, ranks))


def format_scores(ground_truth: Array, estimates: Array) -> Iterator[str]:
    scores = [background_scores(ground_truth, estimate) for estimate in estimates]
    for name, (_, digits, select_worst) in SCORES.items():
        values = [frame[name] for frame in scores]
        yield f"{np.mean(values):.{digits}f} ({select_worst(values):.{digits}f})"


def benchmark_video(
    directory: Path, video_name: str, methods: Sequence[str]
) -> Iterator[list[object]]:
    frames = data.read_sbi_frames(directory, video_name)
    ground_truth = data.read_rgb_image(directory / "sbi" / video_name / "background.png")
    for method in methods:
        if method == GREY_METHOD:
            estimates, ranks = estimate_backgrounds(data.convert_to_grey(frames), "adaptive", None)
            cells = [*format_scores(data.convert_to_grey(ground_truth), estimates)]
        else:
            rank = VIDEO_RANK if method in METHODS_GIVEN_RANK else None
            estimates, ranks = estimate_backgrounds(frames, method, rank)
            cells = [*format_scores(ground_truth, estimates)]
        yield [method, *cells, ranks]
        if method in PUBLISHED_SCORES[video_name]:
            yield [f"{method}, published", *PUBLISHED_SCORES[video_name][method], ""]


def read_arch_frames(directory: Path) -> Array:
    paths = sorted(directory.glob("*.jpg"))
    return data.convert_to_grey(np.stack([data.read_rgb_image(path) for path in paths]))


def compute_long_side_radii(M: Array, is_scaled: bool) -> Array:
    """Return the nonzero radii of M Mᵀ, up to a common factor, without forming it."""
    eigenvalues, vectors = np.linalg.eigh(M[:-1].T @ M[:-1])
    return (np.abs(eigenvalues) ** (1.5 if is_scaled else 0.5) * np.abs(M[-1] @ vectors))[::-1]


def compute_ranks_by_reading(M: Array) -> Iterator[tuple[str, int]]:
    """Equation 7 may use either side. The long one has a radius per row, and D of the columns."""
    for is_scaled, kind in (False, "as printed"), (True, "scaled"):
        yield f"Short side, {kind}", gerschgorin_rank(M, is_scaled)
        yield f"Short side, {kind}, frames reversed", gerschgorin_rank(M[:, ::-1], is_scaled)
        radii = compute_long_side_radii(M, is_scaled)
        threshold = 2.3 / np.log(M.shape[1]) * radii.sum() / (len(M) - 1)
        yield f"Long side, {kind}", int(np.argmax(np.append(radii, 0) < threshold))


def benchmark_radii(directory: Path) -> Iterator[list[object]]:
    videos = [data.convert_to_grey(data.read_sbi_frames(directory, n)) for n in PUBLISHED_SCORES]
    videos.append(read_arch_frames(directory / ARCH))
    matrices = [frames.reshape(len(frames), -1).T for frames in videos]
    matrices.append(make_matrix(10_000, 20, rank=3, outliers=0.05).M)
    ranks = [dict(compute_ranks_by_reading(M.astype(float))) for M in matrices]
    yield from ([reading, *(column[reading] for column in ranks)] for reading in ranks[0])
    yield ["The paper reports", *PUBLISHED_RANKS.values()]


def benchmark_arch(
    directory: Path, methods: Sequence[str], figures: Path | None
) -> Iterator[list[object]]:
    """Arch has no ground truth. A rank that is too low leaves illumination changes in S."""
    frames = read_arch_frames(directory)
    strips = [np.hstack(frames)]
    for method in (method for method in methods if method != GREY_METHOD):
        for rank in ARCH_RANKS if method in METHODS_GIVEN_RANK else [None]:
            estimates, estimated_rank = estimate_backgrounds(frames, method, rank)
            residuals = np.abs(frames.astype(int) - estimates)
            cells = f"{residuals.mean():.2f}", f"{100 * np.mean(residuals > ERROR_THRESHOLD):.2f}"
            yield [method, rank or "none", estimated_rank, *cells]
            strips.append(np.hstack(estimates))
    if figures:
        Image.fromarray(np.vstack(strips)).save(figures / "arch.png")


def benchmark_speed(directory: Path) -> Iterator[list[object]]:
    """Time `"xu2021"` beside its reference, on grey frames in float64."""
    for name in PUBLISHED_SCORES:
        frames = data.convert_to_grey(data.read_sbi_frames(directory, name))
        M = frames.reshape(len(frames), -1).T.astype(float, order="C")
        (seconds, result), (reference_seconds, expected) = (
            measure_best_time(partial(module.decompose, M, method="xu2021"))
            for module in (fastrpca, fastrpca.reference)
        )
        difference = np.linalg.norm(result.low_rank - expected.low_rank)
        yield [
            name,
            f"{result.n_iter} and {expected.n_iter}",
            *map(format_duration, (seconds, reference_seconds)),
            f"{reference_seconds / seconds:.0f}",
            f"{difference / np.linalg.norm(expected.low_rank):.0e}",
        ]


def main() -> None:
    parser = build_parser(__doc__)
    videos, methods = [*PUBLISHED_SCORES, ARCH, RADII, SPEED], [*METHODS, GREY_METHOD]
    parser.add_argument("--videos", nargs="+", choices=videos, default=videos)
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    arguments = parser.parse_args()
    if arguments.data is None:
        parser.error("this benchmark needs --data")
    print(f"{describe_hardware()}\n")
    for video_name in arguments.videos:
        if video_name == RADII:
            print_table(["Radii", *PUBLISHED_RANKS], benchmark_radii(arguments.data))
            continue
        if video_name == SPEED:
            header = ["Video", "Iterations", "Core", "Reference", "Speed-up", "Difference of L"]
            print_table(header, benchmark_speed(arguments.data))
            continue
        if video_name == ARCH:
            print("Arch, in grey:\n")
            header = ["Rank given", "Rank", "Mean of abs(S)", f"% above {ERROR_THRESHOLD}"]
            rows = benchmark_arch(arguments.data / ARCH, arguments.methods, arguments.figures)
        else:
            print(f"{video_name}: the mean over frames (the worst frame).")
            print("The paper gives the scores of one frame, which it does not name.\n")
            header = [*(title for title, _, _ in SCORES.values()), "Rank"]
            rows = benchmark_video(arguments.data, video_name, arguments.methods)
        print_table(["Method", *header], rows)


if __name__ == "__main__":
    main()
