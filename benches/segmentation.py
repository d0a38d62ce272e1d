"""`video.segment` beside SLIC, k-means and spectral clustering. See docs/segmentation.md."""

import contextlib
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import cycle, islice
from pathlib import Path
from timeit import timeit

import cv2
import numpy as np
from scipy.ndimage import binary_dilation
from skimage.segmentation import slic
from sklearn.cluster import KMeans, SpectralClustering

from fastrpca._io.video_files import write_video
from fastrpca._utils.types import DEFAULT_FRAME_RATE, Array
from fastrpca.cli import main as run_cli
from fastrpca.datasets import make_clip
from fastrpca.video import segment
from fastrpca.video._segment import build_segmenter
from fastrpca.video._segmentation.boundaries import refine_boundaries
from fastrpca.video._segmentation.supervoxels import Supervoxels, count_pairs

from . import data
from .measure import (
    Rows,
    build_parser,
    describe_hardware,
    measure_best_time,
    measure_peak_memory,
    print_table,
    run_in_new_process,
)
from .video import BACKGROUND, FOREGROUND, SBI_VIDEOS

type Videos = Iterator[tuple[str, Array, Array]]
type Upsampler = Callable[[Array, Array, tuple[int, ...]], Iterator[Array]]
REGION_COUNTS = 10, 20
UNLABELLED = 0
# With scikit-learn's 10, a still supervoxel links only to itself in other windows.
NEIGHBOURS = 100
# SBI's videos are long, so only this many frames from the middle of each are used.
SBI_FRAMES = 40


def load_xiph_videos(directory: Path) -> Videos:
    for path in sorted((directory / "xiph").iterdir()):
        frames = np.stack(
            [data.read_rgb_image(file) for file in sorted((path / "input").iterdir())]
        )
        yield path.name, frames, np.load(path / "labels.npz")["labels"]


def load_sbi_videos(directory: Path) -> Videos:
    for name in SBI_VIDEOS:
        masks = np.load(directory / "sbi" / name / "masks.npz")["masks"]
        middle = slice((len(masks) - SBI_FRAMES) // 2, (len(masks) + SBI_FRAMES) // 2)
        ground_truth = np.select([masks[middle] == BACKGROUND, masks[middle] == FOREGROUND], [1, 2])
        yield name, data.read_sbi_frames(directory, name)[middle], ground_truth


def find_boundaries(labels: Array) -> Array:
    """Return the pixels that differ from their upper or left neighbour."""
    is_edge = np.zeros(labels.shape, bool)
    is_edge[:, 1:] = labels[:, 1:] != labels[:, :-1]
    is_edge[:, :, 1:] |= labels[:, :, 1:] != labels[:, :, :-1]
    return is_edge


def compute_scores(ground_truth: Array, labels: Array) -> list[float]:
    """Return achievable accuracy, boundary recall within a pixel, and the boundary fraction."""
    table = count_pairs(labels, ground_truth, (int(labels.max()) + 1, int(ground_truth.max()) + 1))
    table[:, UNLABELLED] = 0
    predicted = find_boundaries(labels)
    is_near = binary_dilation(predicted, np.ones((1, 3, 3)))
    return [
        table.max(axis=1).sum() / table.sum(),
        is_near[find_boundaries(ground_truth)].mean(),
        predicted.mean(),
    ]


def upsample_nearest(_: Array, regions: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """Upsample without `refine_boundaries`, keeping the supervoxels' boundaries."""
    return (
        cv2.resize(value, shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT) for value in regions
    )


def render_labels(
    windows: list[Supervoxels],
    shape: tuple[int, ...],
    clusters: Array,
    upsample: Upsampler = upsample_nearest,
) -> Array:
    """Return label frames, given the cluster of every supervoxel in the video."""
    ends = np.cumsum([len(window.features) for window in windows])
    frames = []
    for window, window_clusters in zip(windows, np.split(clusters, ends[:-1]), strict=True):
        regions = window_clusters.astype(np.uint8)[window.ids]
        frames += list(upsample(window.lab, regions, shape))[bool(frames) :]
    return np.stack(frames)


def build_methods(frames: Array) -> dict[str, Callable[[int], Array]]:
    """The baselines cluster the supervoxels of the whole video at once."""
    segmenter = build_segmenter(frames, 1, prior=False, progress=False)
    windows = [window for _, window in segmenter.iterate_windows()]
    features = np.vstack([window.features for window in windows])
    render = partial(render_labels, windows, frames.shape[1:3])

    @cache
    def run_k_means(count: int) -> Array:
        return KMeans(count, n_init=10, random_state=0).fit_predict(features)

    def run_spectral(count: int) -> Array:
        model = SpectralClustering(
            count, affinity="nearest_neighbors", n_neighbors=NEIGHBOURS, random_state=0
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Graph is not fully connected")
            return model.fit_predict(features)

    return {
        "segment": lambda count: segment(frames, count, progress=False),
        "segment, no prior": lambda count: segment(frames, count, prior=False, progress=False),
        "3-D SLIC": lambda count: slic(frames, count),
        "3-D SLIC, not connected": lambda count: slic(frames, count, enforce_connectivity=False),
        "k-means": lambda count: render(run_k_means(count)),
        "k-means, refined boundaries": lambda count: render(run_k_means(count), refine_boundaries),
        "Spectral clustering": lambda count: render(run_spectral(count)),
    }


def compare_methods(frames: Array, ground_truth: Array) -> dict[str, list[list[float]]]:
    runs = build_methods(frames).items()
    return {
        method: [compute_scores(ground_truth, run(count)) for count in REGION_COUNTS]
        for method, run in runs
    }


def benchmark_quality(videos: Videos) -> None:
    results: dict[str, list[list[float]]] = {}
    columns = []
    for name, frames, ground_truth in videos:
        columns += [f"{name}, {count}" for count in REGION_COUNTS]
        for method, scores in compare_methods(frames, ground_truth).items():
            results.setdefault(method, []).extend(scores)
    rows = []
    for method, scores in results.items():
        cells = [f"{100 * accuracy:.1f} / {100 * recall:.0f}" for accuracy, recall, _ in scores]
        rows.append([method, *(f"{mean:.1%}" for mean in np.mean(scores, axis=0)), *cells])
    print_table(["Method", "Accuracy", "Recall", "Boundary", *columns], rows)


def benchmark_speed(directory: Path) -> Rows:
    for name, frames, _ in load_xiph_videos(directory):
        options = ({"n_regions": 10}, {"n_regions": 20}, {"prior": False}, {"threads": 1})
        times = (measure_best_time(partial(segment, frames, **kwargs))[0] for kwargs in options)
        yield [name, *(f"{len(frames) / seconds:.0f}" for seconds in times)]


def measure_command(directory: Path) -> tuple[float, float]:
    def run_command() -> None:
        assert run_cli(["segment", str(directory / "video.mp4"), "-o", str(directory / "out")]) == 0

    seconds = []
    with contextlib.redirect_stdout(None):
        memory = measure_peak_memory(lambda: seconds.append(timeit(run_command, number=1)))
    return seconds[0], memory


def benchmark_lengths() -> Rows:
    for length, height, width in (100, 160, 240), (1000, 160, 240), (100, 1080, 1920):
        scene = make_clip(20, height, width).frames
        with tempfile.TemporaryDirectory() as directory:
            write_video(
                Path(directory, "video.mp4"), islice(cycle(scene), length), DEFAULT_FRAME_RATE
            )
            seconds, memory = run_in_new_process(measure_command, Path(directory))
        cost = [f"{length / seconds:.1f}", f"{memory / 1e6:.0f} MB"]
        yield [f"{length:,} of {width} x {height}", *cost]


def main() -> None:
    parser = build_parser(__doc__)
    tables: dict[str, Callable[[Path], None]] = {
        "xiph": lambda directory: benchmark_quality(load_xiph_videos(directory)),
        "sbi": lambda directory: benchmark_quality(load_sbi_videos(directory)),
        "speed": lambda directory: print_table(
            ["Frames a second", "10 regions", "20 regions", "No prior", "One thread"],
            benchmark_speed(directory),
        ),
    }
    parser.add_argument("--only", choices=[*tables, "lengths"], help="print one table")
    options = parser.parse_args()
    if options.only in tables and options.data is None:
        parser.error(f"--only {options.only} needs --data")
    print(describe_hardware(), end="\n\n")
    for name, table in tables.items():
        if options.data and options.only in (None, name):
            table(options.data)
    if options.only in (None, "lengths"):
        print_table(["Frames", "Frames a second", "Memory"], benchmark_lengths())


if __name__ == "__main__":
    main()
