"""The optional parts of ``fastrpca decompose``: series, outlying rows and report images."""

import warnings
from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._core.result import Decomposition
from .._utils.optional import require_extra
from .._utils.warnings import MissingDataWarning
from ._outliers import EntryLabels, write_labelled_rows

ROWS_FILE_NAME, REPORT_FILE_NAME, MAP_FILE_NAME = (
    "outlying_rows.csv",
    "report.png",
    "outlier_map.png",
)
DISTANCE_TITLES = "score_distance", "orthogonal_distance", "score_cutoff", "orthogonal_cutoff"
IMAGE_DPI = 110


class ColumnResult:
    """The outputs of a series, as those of a matrix with one column."""

    def __init__(self, result: Decomposition) -> None:
        self.low_rank, self.sparse = result.low_rank[:, None], result.sparse[:, None]
        self.outliers, self.noise = result.outliers[:, None], result.noise[:, None]

    def __iter__(self) -> Iterator[Any]:
        yield self.low_rank
        yield self.sparse


def parse_period(text: str) -> int | str:
    if text != "auto" and not text.isdecimal():
        raise ArgumentTypeError(f"expected a number of rows, or auto, got {text!r}")
    return text if text == "auto" else int(text)


def list_analysis_files(options: Namespace) -> list[str]:
    """Also check the options and the extras, so that a run fails before its solve."""
    if options.outlying_rows and options.period is not None:
        raise ValueError("--outlying-rows does not apply to a series, whose rows are its entries")
    if options.outlying_rows:
        with require_extra("sklearn"):
            import sklearn  # noqa: F401
    if options.report:
        with require_extra("plot"):
            import matplotlib

        matplotlib.use("agg")
    is_requested = {
        ROWS_FILE_NAME: options.outlying_rows,
        REPORT_FILE_NAME: options.report,
        MAP_FILE_NAME: options.outlying_rows and options.report,
    }
    return [name for name in is_requested if is_requested[name]]


def write_analysis_files(
    directory: Path, M: Any, result: Decomposition, labels: EntryLabels, options: Namespace
) -> int | None:
    """Return the number of outlying rows, if they were requested."""
    first_index, row_labels, column_names = labels
    row_names = row_labels[0][1] if row_labels else range(first_index, first_index + M.shape[0])
    if options.report:
        columns = column_names or range(first_index, first_index + M.shape[1])
        _save_figure(result._plot_with_labels((row_names, columns)), directory / REPORT_FILE_NAME)
    if not options.outlying_rows:
        return None
    from .._estimators.robust_pca import RobustPCA

    with warnings.catch_warnings():
        # The decomposition has already warned of the same rows and columns.
        warnings.simplefilter("ignore", MissingDataWarning)
        model = RobustPCA(options.rank, threads=options.threads).fit(M)
    distances, cutoffs = model.compute_distances(M), model.distance_cutoffs_
    rows = np.flatnonzero((distances[0] > cutoffs[0]) | (distances[1] > cutoffs[1]))
    values = np.column_stack(
        [*(part[rows] for part in distances), np.tile(cutoffs, (len(rows), 1))]
    )
    blocks = [(rows, None, values.round(2))] if len(rows) else []
    write_labelled_rows(directory / ROWS_FILE_NAME, DISTANCE_TITLES, blocks, labels)
    if options.report:
        from .._estimators.plots import plot_outlier_map

        _save_figure(
            plot_outlier_map(distances, cutoffs, row_names, None), directory / MAP_FILE_NAME
        )
    return len(rows)


def _save_figure(figure: Any, path: Path) -> None:
    from matplotlib import pyplot

    figure.savefig(path, dpi=IMAGE_DPI)
    pyplot.close(figure)
