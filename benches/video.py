"""`video.separate` and `video.BackgroundSubtractor` beside OpenCV's subtractors."""

import time
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from fastrpca._utils.types import Array
from fastrpca.datasets import make_clip
from fastrpca.metrics import background_scores
from fastrpca.video import BackgroundSubtractor, separate

from . import data
from .measure import (
    build_parser,
    describe_hardware,
    format_duration,
    measure_best_time,
    measure_peak_memory,
    print_table,
    run_in_new_process,
)

SBI_VIDEOS = "HallAndMonitor", "CAVIAR1", "IBMtest2", "CaVignal", "Foliage"
PEERS: dict[str, Callable[[], Any]] = {
    "MOG2": cv2.createBackgroundSubtractorMOG2,
    "KNN": cv2.createBackgroundSubtractorKNN,
    # From opencv-contrib, which scripts/bench installs.
    "GSOC": lambda: cv2.bgsegm.createBackgroundSubtractorGSOC(),
}
BACKGROUND, FOREGROUND = 0, 255
# Each SBI video is scored again with its exposure falling linearly to this fraction.
FINAL_EXPOSURE = 0.5
LIVE_SIZE = 1280, 720
LIVE_VIDEOS = "sbi/HallAndMonitor", "sbi/IBMtest2", "hard_clips/cdnet_traffic"
SECTIONS = "accuracy", "backgrounds", "speed", "live", "scaling"


def list_videos(directory: Path) -> dict[str, list[Path]]:
    hard_clips = sorted(path.parent for path in (directory / "hard_clips").glob("*/masks.npz"))
    return {"hard clips": hard_clips, "SBI": [directory / "sbi" / name for name in SBI_VIDEOS]}


def read_video(path: Path) -> tuple[Array, Array]:
    return data.read_frames(path), np.load(path / "masks.npz")["masks"]


def compute_true_background(frames: Array, labels: Array) -> Array:
    """Return each pixel's median over the frames in which it is labelled as background."""
    rows = []
    for y in range(frames.shape[1]):
        is_background = labels[:, y] == BACKGROUND
        is_background |= ~is_background.any(axis=0)
        rows.append(np.nanmedian(np.where(is_background[..., None], frames[:, y], np.nan), axis=0))
    return np.rint(rows).astype(np.uint8)


def compute_f_measure(masks: Iterable[Array], labels: Array) -> float:
    true_positives = false_positives = 0
    for mask, label in zip(masks, labels, strict=True):
        true_positives += np.count_nonzero(mask & (label == FOREGROUND))
        false_positives += np.count_nonzero(mask & (label == BACKGROUND))
    labelled_count = np.count_nonzero(labels == FOREGROUND)
    return 2 * true_positives / (true_positives + false_positives + labelled_count)


def apply_subtractor(subtractor: Any, frames: Array) -> list[Array]:
    return [subtractor.apply(frame) for frame in frames]


def score_peer_pass(subtractor: Any, frames: Array, labels: Array) -> float:
    """Return the better F with and without a 5 x 5 median. Marked shadows count as background."""
    masks = [mask == FOREGROUND for mask in apply_subtractor(subtractor, frames)]
    filtered = (cv2.medianBlur(mask.view(np.uint8), 5).view(bool) for mask in masks)
    return max(compute_f_measure(masks, labels), compute_f_measure(filtered, labels))


def score_live_pass(frames: Array, labels: Array) -> float:
    return compute_f_measure(
        (mask > 0 for mask in apply_subtractor(BackgroundSubtractor(), frames)), labels
    )


def score_video(path: Path) -> list[float]:
    """Each peer gets the better of its first pass and a second one that keeps its model."""
    frames, labels = read_video(path)
    scores = [compute_f_measure(separate(frames).masks, labels), score_live_pass(frames, labels)]
    for create_peer in PEERS.values():
        peer = create_peer()
        scores.append(max(score_peer_pass(peer, frames, labels) for _ in range(2)))
    return scores


def generate_accuracy_rows(directory: Path) -> Iterator[list[str]]:
    for group, paths in list_videos(directory).items():
        scores = []
        for path in paths:
            scores.append(score_video(path))
            yield [path.name, *(f"{score:.2f}" for score in scores[-1])]
        yield [f"**Mean, {group}**", *(f"**{score:.2f}**" for score in np.mean(scores, axis=0))]


def benchmark_background(path: Path) -> list[str]:
    frames, labels = read_video(path)
    ground_truth = compute_true_background(frames, labels)
    images = separate(frames).background, np.rint(np.median(frames, 0)).astype(np.uint8)
    scores = [background_scores(ground_truth, image)["age"] for image in images]
    gains = np.linspace(1, FINAL_EXPOSURE, len(frames), dtype=np.float32)[:, None, None, None]
    scores.append(
        compute_f_measure(separate(np.rint(frames * gains).astype(np.uint8)).masks, labels)
    )
    return [path.name, *(f"{score:.2f}" for score in scores)]


def compare_cpu_time(call: Callable[[], object], frames: Array, run_count: int) -> float:
    """Return the minimum CPU time of ``call`` over that of MOG2, with OpenCV on one thread."""
    thread_count, times = cv2.getNumThreads(), []
    cv2.setNumThreads(1)
    for function in [call, lambda: apply_subtractor(PEERS["MOG2"](), frames)] * run_count:
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    cv2.setNumThreads(thread_count)
    return min(times[::2]) / min(times[1::2])


def benchmark_speed(path: Path) -> list[str]:
    frames = data.read_frames(path)
    seconds = measure_best_time(lambda: np.asarray(separate(frames).masks), 3)[0]
    peer_seconds = measure_best_time(lambda: apply_subtractor(PEERS["MOG2"](), frames), 3)[0]
    cpu_ratio = compare_cpu_time(lambda: np.asarray(separate(frames, threads=1).masks), frames, 5)
    return [
        path.name + ", aligned" * separate(frames).is_stabilized,
        " x ".join(map(str, frames.shape)),
        *map(format_duration, (seconds, peer_seconds)),
        f"{seconds / peer_seconds:.2f}",
        f"{cpu_ratio:.2f}",
    ]


def benchmark_live(path: Path) -> list[str]:
    frames, labels = read_video(path)
    frames = np.stack([cv2.resize(frame, LIVE_SIZE) for frame in frames])
    labels = np.stack(
        [cv2.resize(label, LIVE_SIZE, interpolation=cv2.INTER_NEAREST) for label in labels]
    )
    rates = [
        len(frames) / measure_best_time(lambda create=create: apply_subtractor(create(), frames))[0]
        for create in (BackgroundSubtractor, PEERS["MOG2"])
    ]
    scores = score_live_pass(frames, labels), score_peer_pass(PEERS["MOG2"](), frames, labels)
    return [path.name, *(f"{rate:.0f}" for rate in rates), *(f"{score:.2f}" for score in scores)]


def benchmark_length(frame_count: int, height: int, width: int) -> list[str]:
    short = make_clip(20, height, width, lighting=0.2).frames
    frames: list[Array] = []

    def separate_and_read() -> None:
        if not frames:
            frames.append(short.repeat(frame_count // len(short), axis=0))
        separation = separate(frames[0])
        assert all(image.any() for image in chain([separation.background], separation.masks))

    peak, size = measure_peak_memory(separate_and_read), frames[0].nbytes
    seconds = measure_best_time(separate_and_read)[0]
    return [
        f"{frame_count:,} of {width} x {height}",
        f"{size / 1e9:.2f} GB",
        f"{peak / size:.2f}",
        format_duration(seconds),
    ]


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--only", choices=SECTIONS, nargs="+", default=SECTIONS)
    options = parser.parse_args()
    directory = options.data
    sections = {name for name in options.only if directory or name == "scaling"}
    print(f"{describe_hardware()}, OpenCV {cv2.__version__}\n")
    if "accuracy" in sections:
        header = ["Video", "`separate`", "`BackgroundSubtractor`", *PEERS]
        print_table(header, generate_accuracy_rows(directory))
    if "backgrounds" in sections:
        header = ["Video", "AGE", "Temporal median's AGE", "F with falling exposure"]
        print_table(header, map(benchmark_background, list_videos(directory)["SBI"]))
    if "speed" in sections:
        paths = chain(*list_videos(directory).values())
        header = ["Video", "Shape", "`separate`", "MOG2", "Ratio", "Ratio of CPU time, one thread"]
        print_table(header, map(benchmark_speed, paths))
    if "live" in sections:
        header = ["Video", "Frames per second", "MOG2's", "F", "MOG2's"]
        print_table(header, (benchmark_live(directory / name) for name in LIVE_VIDEOS))
    if "scaling" in sections:
        shapes = (100, 720, 1280), (1000, 720, 1280), (1200, 120, 160), (12_000, 120, 160)
        header = ["Frames", "Size", "Peak memory over that, frames included", "Time"]
        print_table(header, (run_in_new_process(benchmark_length, *shape) for shape in shapes))


if __name__ == "__main__":
    main()
