"""Finds the rows that hold totals, averages and other statistics of the data."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from ..._utils.types import Array
from ..._utils.warnings import emit_warning
from ..table_options import NO_LINE, TableOptions
from .cells import match_cells
from .table import Table

STATISTIC_NAMES = (
    r"(grand |sub-?)?totals?|sum|summe|gesamt|count|averages?|avg|mean|mittelwert|moyenne|median"
    r"|variance|minimum|maximum|std?\.?[ _]?dev(\.[sp]?)?|std|standard[ _](deviation|error)"
)
# These also abbreviate names and states, so one alone does not mark a statistic.
SHORT_NAMES = r"min|max|sd|se|sem|cv|var|n|range|25%|50%|75%"
# With fewer rows than this, a row can equal a statistic of the others by chance.
MIN_ROWS_FOR_STATISTICS = 10
# Statistics are rounded, or are taken from figures that were rounded afterwards.
SUM_TOLERANCE, DEVIATION_TOLERANCE = 1e-3, 0.05
MAX_COMPARED_COLUMNS = 32


def _find_unique_labels(columns: Sequence[pl.Series], pattern: str) -> dict[int, str]:
    """Return the matching labels by row. One that occurs twice in its column is a category."""
    labels: dict[int, str] = {}
    for cells in columns:
        rows = np.flatnonzero(match_cells(cells, rf"(?i)^({pattern})[.:]?$"))
        rows = rows[cells[rows].is_unique().to_numpy()]
        labels.update(zip(rows.tolist(), cells[rows], strict=True))
    return labels


def _build_ambiguity_error(description: str, lines: Array) -> ValueError:
    return ValueError(
        f"{description}; pass --skip {' '.join(map(str, lines))} to leave out what is not data, "
        "or --skip 0 to keep every row"
    )


def count_data_rows(label_columns: Sequence[pl.Series], lines: Array, options: TableOptions) -> int:
    """Return the number of rows above the last ones that are labelled as statistics."""
    if NO_LINE in options.skip:
        return len(lines)
    labels = _find_unique_labels(label_columns, f"{STATISTIC_NAMES}|{SHORT_NAMES}")
    certain = _find_unique_labels(label_columns, STATISTIC_NAMES) if labels else {}
    end = len(lines)
    while end - 1 in labels:
        end -= 1
    ambiguous = sorted(row for row in certain if row < end)
    if end == len(lines) - 1 and end not in certain:
        ambiguous.append(end)
    if ambiguous:
        line, label = lines[ambiguous[0]], labels[ambiguous[0]]
        description = f"line {line} is labelled {label!r}, so it could be a statistic or data"
        raise _build_ambiguity_error(description, lines[ambiguous])
    if footer := [f"line {lines[row]} ({labels[row]!r})" for row in range(end, len(lines))]:
        emit_warning(f"left out {', '.join(footer)} as statistics of the data", UserWarning)
    return end


def check_unlabelled_statistics(table: Table, options: TableOptions) -> None:
    """Raise ValueError if the last rows equal statistics of the rows above them."""
    values = table.values[:, :MAX_COMPARED_COLUMNS]
    if NO_LINE in options.skip or len(values) < MIN_ROWS_FOR_STATISTICS + 2:
        return

    @np.errstate(all="ignore")
    def holds_for_columns(count: int, matches: Callable[[Array, Array], object]) -> bool:
        """Whether ``matches(data, last values)`` in every column that varies, of at least two."""
        varying_count = 0
        for column in values.T:
            data = column[:-count][~np.isnan(column[:-count])]
            if len(data) >= MIN_ROWS_FOR_STATISTICS and (data != column[-1]).any():
                if not matches(data, column[-count:]):
                    return False
                varying_count += 1
        return varying_count >= 2

    def is_sum(data: Array, last: Array) -> object:
        return data.sum() != 0 and np.isclose(last[0], data.sum(), SUM_TOLERANCE, atol=0)

    def is_mean(data: Array, last: Array) -> object:
        return abs(last[0] - data.mean()) <= DEVIATION_TOLERANCE * data.std()

    def is_mean_and_deviation(data: Array, last: Array) -> object:
        # Between the deviation of a sample and that of a population.
        is_deviation = np.isclose(last[1], data.std(ddof=0.5), DEVIATION_TOLERANCE, atol=0)
        return is_deviation and is_mean(data, last)

    # A row of data can be close to the mean, so that counts only if the row lacks a label.
    lacks_label = any(
        not c[-1] and all(c[-3:-1]) for c in table.labels.values() if c.dtype == pl.String
    )
    for description, count, matches in (
        ("is the sum of the others", 1, is_sum),
        ("and the next are the mean and deviation of the others", 2, is_mean_and_deviation),
        *[("is the mean of the others", 1, is_mean)] * lacks_label,
    ):
        if holds_for_columns(count, matches):
            lines = table.lines[-count:]
            raise _build_ambiguity_error(f"line {lines[0]} {description}", lines)
