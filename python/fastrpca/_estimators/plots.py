"""The figures of `RobustPCA`."""

from typing import Any

import numpy as np

from .._core.cell_map import shorten_label
from .._utils.optional import require_extra
from .._utils.types import Array

with require_extra("plot"):
    from matplotlib import pyplot
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, PercentFormatter

MAX_ANNOTATED_ROWS = 8
# More regular rows than this would only cover each other, so they are subsampled.
MAX_PLOTTED_ROWS = 20_000
# Beyond this multiple of its cutoff, an axis is logarithmic.
MAX_LINEAR_RATIO = 8.0


def _open_axes(axes: Axes | None) -> Axes:
    return axes or pyplot.subplots(figsize=(7, 5), layout="constrained")[1]


def _get_figure(axes: Axes) -> Figure:
    figure = axes.get_figure(root=True)
    assert figure is not None
    return figure


def plot_scree(variance_ratios: Array, kept_count: int, axes: Axes | None) -> Figure:
    axes, numbers = _open_axes(axes), np.arange(len(variance_ratios)) + 1
    axes.bar(numbers[:kept_count], variance_ratios[:kept_count], label="kept")
    if kept_count < len(numbers):
        axes.bar(numbers[kept_count:], variance_ratios[kept_count:], color="0.7", label="left out")
    axes.plot(numbers, variance_ratios.cumsum(), "o-", color="C1", markersize=4, label="cumulative")
    axes.set(title="Scree plot", xlabel="component", ylabel="explained variance", ylim=(0, 1.04))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="center right")
    return _get_figure(axes)


def plot_outlier_map(
    distances: tuple[Array, Array], cutoffs: tuple[float, float], labels: Any, axes: Axes | None
) -> Figure:
    """``labels`` are those of the rows, or None."""
    axes, (x, y) = _open_axes(axes), distances
    is_far, is_off = x > cutoffs[0], y > cutoffs[1]
    groups = [
        ("regular", ~is_far & ~is_off & ~np.isnan(x), "0.55", "o"),
        ("extreme scores", is_far & ~is_off, "C0", "s"),
        ("off the subspace", ~is_far & is_off, "C1", "^"),
        ("both", is_far & is_off, "C3", "D"),
    ]
    for name, is_member, colour, marker in groups:
        rows = np.flatnonzero(is_member)
        label = f"{name}: {len(rows):,}"
        if name == "regular":
            rows = rows[:: len(rows) // MAX_PLOTTED_ROWS + 1]
        axes.plot(x[rows], y[rows], marker, color=colour, markersize=4, alpha=0.7, label=label)
    axes.axvline(cutoffs[0], color="0.2", linestyle=":")
    axes.axhline(cutoffs[1], color="0.2", linestyle=":")
    _scale_axis(axes.set_xscale, axes.set_xlim, x, cutoffs[0])
    _scale_axis(axes.set_yscale, axes.set_ylim, y, cutoffs[1])
    _annotate_rows(axes, x, y, np.fmax(np.fmax(x / cutoffs[0], y / cutoffs[1]), 0), labels)
    axes.set(title="Outlier map", xlabel="score distance", ylabel="orthogonal distance")
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=2, frameon=False)
    return _get_figure(axes)


def _scale_axis(set_scale: Any, set_limits: Any, distances: Array, cutoff: float) -> None:
    largest = np.fmax.reduce(distances, initial=cutoff)
    is_linear = largest <= MAX_LINEAR_RATIO * cutoff
    if not is_linear:
        set_scale("symlog", linthresh=10 ** np.ceil(np.log10(cutoff)))
    set_limits(0, largest * (1.1 if is_linear else 2))


def _annotate_rows(axes: Axes, x: Array, y: Array, ratios: Array, labels: Any) -> None:
    """Label the furthest outliers, but none whose label would cover another."""
    positions: list[Array] = []
    to_axes = axes.transScale + axes.transLimits
    for row in np.argsort(-ratios)[: 8 * MAX_ANNOTATED_ROWS].tolist():
        if ratios[row] <= 1 or len(positions) == MAX_ANNOTATED_ROWS:
            break
        text = shorten_label(row if labels is None else labels[row])
        position, size = to_axes.transform((x[row], y[row])), (0.02 + 0.013 * len(text), 0.04)
        if all((np.abs(position - other) > size).any() for other in positions):
            positions.append(position)
            is_right = position[0] + size[0] > 1
            axes.annotate(
                text,
                (x[row], y[row]),
                (-4 if is_right else 4, 3),
                textcoords="offset points",
                horizontalalignment="right" if is_right else "left",
                fontsize=8,
                parse_math=False,
            )
