"""The cell map: the z-scores of the rows and columns that have the worst outliers."""

from typing import Any, NamedTuple

import numpy as np

from .._utils.folding import Folding
from .._utils.optional import require_extra
from .._utils.types import Array, Selection
from .prediction import BLOCK_ENTRIES, unpack_missing_entries
from .solution import Solution, compute_z_scores, find_outliers

with require_extra("plot"):
    from matplotlib.axes import Axes
    from matplotlib.colors import BoundaryNorm, ListedColormap

# More labels than this would overlap.
MAX_CELL_MAP_SHAPE = 36, 48
# A matrix with few outliers is padded with its first rows and columns.
MIN_CELL_MAP_LENGTH = 8
MAX_LABEL_LENGTH = 28
AXIS_NAMES = "rows", "columns"
COLOURS = "#053061", "#2166ac", "#92c5de", "#e8e8e0", "#f4a582", "#d6404d", "#67001f"


class PlotData(NamedTuple):
    solution: Solution
    # S as a matrix, which may be lazy.
    sparse: Any
    packed_missing: Array | None
    folding: Folding | None
    # Those of the rows and of the columns, or None.
    labels: tuple[Any, Any]
    outlier_threshold: float

    def find_missing(self, rows: Selection, columns: Selection) -> Any:
        """Return a mask of the selection, or False if no entry is known to be missing."""
        if self.packed_missing is None:
            return False
        return unpack_missing_entries(self.packed_missing, rows, self.solution.shape[1])[:, columns]


def draw_cell_map(axes: Axes, data: PlotData) -> None:
    """Outliers are red above the fit and blue below it, and missing entries are white."""
    (z_scores, names), threshold = _select_cells(data), data.outlier_threshold
    bounds = threshold * np.array([-10, -3, -1, 1, 3, 10])
    colours = ListedColormap(COLOURS, bad="white")
    values = np.ma.masked_invalid(np.clip(z_scores, 2 * bounds[0], 2 * bounds[-1]))
    norm = BoundaryNorm(bounds, len(COLOURS), extend="both")
    mesh = axes.pcolormesh(values, cmap=colours, norm=norm, edgecolors="white", linewidth=0.5)
    axes.figure.colorbar(mesh, ax=axes, label="z-score", format="%.3g", aspect=40)
    for axis, labels, rotation in zip((axes.yaxis, axes.xaxis), names, (0, 90), strict=True):
        texts = [shorten_label(label) for label in labels]
        positions = np.arange(len(labels)) + 0.5
        axis.set_ticks(positions, texts, fontsize=8, rotation=rotation, parse_math=False)
    axes.invert_yaxis()
    parts = [
        f"{shown} of {total:,} {name}"
        for shown, total, name in zip(z_scores.shape, data.solution.shape, AXIS_NAMES, strict=True)
        if shown < total
    ]
    axes.set_title("Cell map" + (f": the worst {' and '.join(parts)}" if parts else ""))


def shorten_label(label: object) -> str:
    text = str(label).removesuffix(" 00:00:00")
    return text if len(text) <= MAX_LABEL_LENGTH else f"{text[: MAX_LABEL_LENGTH - 1]}…"


def _select_cells(data: PlotData) -> tuple[Array, list[list[str]]]:
    """Return the z-scores of the rows and columns with the worst outliers, and their labels."""
    (row_count, column_count), threshold = data.solution.shape, data.outlier_threshold
    row_noise, column_noise = data.solution.noise
    severities, step = np.zeros(row_count), BLOCK_ENTRIES // column_count + 1

    def measure_severities(z_scores: Array) -> Array:
        return np.asarray(1 + np.log(np.minimum(np.abs(z_scores).astype(float) / threshold, 1e6)))

    for start in range(0, row_count, step):
        span = slice(start, start + step)
        sparse = np.ascontiguousarray(data.sparse[span])
        indices = np.flatnonzero(find_outliers(sparse, row_noise[span], column_noise, threshold))
        rows, columns = np.divmod(indices, column_count)
        with np.errstate(all="ignore"):
            z_scores = sparse.ravel()[indices] / row_noise[span][rows] / column_noise[columns]
        severities[span] = np.bincount(rows, measure_severities(z_scores), len(sparse))
    rows = _select_largest(severities, MAX_CELL_MAP_SHAPE[0])
    z_scores = compute_z_scores(np.asarray(data.sparse[rows]), row_noise[rows], column_noise)
    if np.iscomplexobj(z_scores):
        z_scores = np.abs(z_scores)
    is_outlier = np.abs(z_scores) > threshold
    severities = measure_severities(np.where(is_outlier, z_scores, 1)).sum(0, where=is_outlier)
    columns = _select_largest(severities, MAX_CELL_MAP_SHAPE[1])
    names = [
        [str(index if labels is None else labels[index]) for index in indices.tolist()]
        for indices, labels in zip((rows, columns), data.labels, strict=True)
    ]
    if data.folding is not None:
        positions = np.transpose(np.unravel_index(columns, data.folding.shape[1:]))
        names[1] = [str(tuple(position)) for position in positions.tolist()]
    return np.where(data.find_missing(rows, columns), np.nan, z_scores[:, columns]), names


def _select_largest(values: Array, count: int) -> Array:
    if len(values) > count and (positive_count := int(np.count_nonzero(values))):
        count = min(count, max(positive_count, MIN_CELL_MAP_LENGTH))
    return np.sort(np.argsort(-values, kind="stable")[:count])
