"""The figure of `Decomposition.plot`."""

from typing import Any

import numpy as np

from .._utils.optional import require_extra
from .._utils.types import Array
from .cell_map import PlotData, draw_cell_map
from .solution import Solution, compute_z_scores

with require_extra("plot"):
    from matplotlib import pyplot
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

# Rows and columns are subsampled to at most this many, which exceeds a panel's pixels.
MAX_PLOTTED_DIMENSION = 600
# The spectrum shows this many singular values after the rank.
TRAILING_SINGULAR_VALUES = 15
# Columns are standardised if the largest is this many times the typical variation.
MAX_COLOUR_RANGE = 20.0


def plot_decomposition(data: PlotData, singular_values: Array, history: Array) -> Figure:
    solution, shape = data.solution, data.solution.shape
    rows, columns = (slice(None, None, -(-size // MAX_PLOTTED_DIMENSION)) for size in shape)
    low_rank = solution.left[rows] @ solution.right[:, columns]
    sparse = np.asarray(data.sparse[rows, columns], low_rank.dtype)
    trend = None if data.folding is None else data.folding.trend
    mosaic = "MLS;ZZv;ZZc" if trend is None else "MM;ZZ;vc"
    figure, axes = pyplot.subplot_mosaic(
        mosaic, figsize=(12, 10), layout="constrained", height_ratios=[1, 1, 1]
    )
    if trend is None:
        _draw_matrices(axes, low_rank, sparse, data.find_missing(rows, columns), solution)
        draw_cell_map(axes["Z"], data)
    else:
        _draw_series(axes["M"], axes["Z"], data, trend)
    _draw_spectrum(axes["v"], low_rank + sparse, shape, singular_values)
    if len(history):
        _draw_history(axes["c"], history)
    else:
        # The rows of `RobustPCA.decompose` are fitted without any iteration of the model.
        axes["c"].remove()
    return figure


def _draw_matrices(
    axes: dict[str, Axes], low_rank: Array, sparse: Array, is_missing: Any, solution: Solution
) -> None:
    (row_count, column_count), rank = solution.shape, len(solution.right)
    values = np.where(is_missing, np.nan, low_rank + sparse)
    if np.iscomplexobj(values):
        values, low_rank, sparse = np.abs(values), np.abs(low_rank), np.abs(sparse)
    spreads, suffix = low_rank.std(0) + np.median(np.abs(sparse), 0), ""
    # One colour scale would show only the columns with the largest values.
    if np.abs(low_rank).mean(0).max() > MAX_COLOUR_RANGE * np.median(spreads) > 0:
        spreads = np.where(spreads > 0, spreads, np.inf)
        centres, suffix = np.median(low_rank, 0), " (columns standardised)"
        values, low_rank = ((matrix - centres) / spreads for matrix in (values, low_rank))
        sparse = sparse / spreads
    value_limits = tuple(np.quantile(low_rank if rank else sparse, [0.002, 0.998]))
    sparse_limit = np.quantile(np.abs(sparse[sparse != 0]), 0.995) if sparse.any() else 1
    extent = (-0.5, column_count - 0.5, row_count - 0.5, -0.5)
    panels = [
        ("M", f"M{suffix}", values, "viridis", value_limits),
        ("L", f"L, rank {rank}", low_rank, "viridis", value_limits),
        ("S", "S", sparse, "RdBu_r", (-sparse_limit, sparse_limit)),
    ]
    for name, title, matrix, colour_map, limits in panels:
        image = axes[name].imshow(
            matrix, colour_map, aspect="auto", interpolation="nearest", extent=extent
        )
        image.set_clim(*limits)
        axes[name].set_title(title)
        axes[name].xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes[name].figure.colorbar(image, ax=axes[name])


def _draw_series(series_axes: Axes, z_axes: Axes, data: PlotData, trend: Array) -> None:
    solution, length, threshold = data.solution, len(trend), data.outlier_threshold
    is_missing = data.find_missing(slice(None), slice(None))
    low_rank = (solution.left @ solution.right).ravel()[:length] + trend
    sparse, z_scores = (
        np.where(is_missing, np.nan, matrix).ravel()[:length]
        for matrix in (data.sparse, compute_z_scores(data.sparse, *solution.noise))
    )
    times = np.arange(length) if data.labels[0] is None else np.asarray(data.labels[0])
    if times.dtype.kind not in "iufM":
        times = np.arange(length)
    is_outlier, values = np.abs(z_scores) > threshold, low_rank + sparse
    series_axes.plot(times, values, color="0.65", linewidth=0.8, label="M")
    series_axes.plot(times, low_rank, linewidth=0.8, label="L")
    series_axes.plot(times[is_outlier], values[is_outlier], "o", color="C3", label="outliers")
    series_axes.set_title(f"Period {solution.shape[1]}")
    series_axes.legend(loc="upper left", ncols=3)
    z_axes.plot(times, np.clip(z_scores, -1e3, 1e3), color="0.3", linewidth=0.6)
    z_axes.set(title="z-scores")
    z_axes.set_yscale("symlog", linthresh=threshold)
    z_axes.sharex(series_axes)
    for bound in -threshold, threshold:
        z_axes.axhline(bound, color="C3", linestyle=":")


def _draw_spectrum(axes: Axes, sample: Array, shape: tuple[int, int], spectrum: Array) -> None:
    """Draw the ``spectrum`` of L, and that of M as estimated from its ``sample``."""
    scale, rank = np.sqrt(np.prod(shape, dtype=float) / sample.size), len(spectrum)
    estimated = scale * np.linalg.svd(sample, compute_uv=False)[: rank + TRAILING_SINGULAR_VALUES]
    for values, style, label in (estimated, ".", "M"), (spectrum, "o", "L"):
        axes.plot(np.arange(len(values)) + 1, values, style, fillstyle="none", label=label)
    axes.axvline(rank + 0.5, color="grey", linestyle=":", label="selected rank")
    _label_axes(axes, "Singular values", "component", has_data=bool(estimated.any()))


def _draw_history(axes: Axes, history: Array) -> None:
    labels = {"E_L": "change in L", "E_S": "change in S", "E_M": "M - L - S"}
    for field, label in labels.items():
        norms = history[field]
        axes.plot(np.arange(len(norms)) + 1, np.where(norms > 0, norms, np.nan), label=label)
    _label_axes(axes, "Convergence", "iteration", any(history[field].any() for field in labels))


def _label_axes(axes: Axes, title: str, x_label: str, has_data: bool) -> None:
    axes.set(title=title, xlabel=x_label, yscale="log" if has_data else "linear")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()
