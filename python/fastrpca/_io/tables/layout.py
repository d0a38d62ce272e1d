"""Infers the header, label columns and numeric columns from a table's first records."""

import re
from collections import Counter
from itertools import accumulate, chain, takewhile
from typing import NamedTuple

import numpy as np

from ..._utils.types import Array
from ..table_options import NO_LINE, TableOptions
from .cells import (
    CellKind,
    classify_cells,
    find_decimal_mark,
    find_numeric_columns,
    match_cells,
    parse_cells,
    to_cells,
)
from .numeric_header import resembles_header
from .table import Record

# Columns with these names identify the row. They measure nothing, even if they hold numbers.
LABEL_NAME = re.compile(
    r"(#|date|datetime|epoch|index|time|timestamp|year|unnamed: 0)( ?[(\[].*)?|(.*[ _.])?id", re.I
)


class TableLayout(NamedTuple):
    """Columns in neither ``numeric`` nor ``labels`` are classified after all rows are read.

    ``digit_columns`` are the numeric columns without a sign or a fraction, which may be codes.
    ``missing_marker`` is the most frequent marker of a missing value in the numeric columns.
    """

    names: list[str]
    has_header: bool
    numeric: list[int]
    digit_columns: set[int]
    labels: set[int]
    decimal: str | None
    missing_marker: str
    skipped_records: list[Record]
    first_line: int


def find_named_labels(names: list[str], options: TableOptions) -> set[int]:
    """Return the columns that are labels by their name, whatever they hold."""
    for option, selection in ("labels", options.labels), ("numeric", options.numeric):
        if unknown := [name for name in selection if name not in names]:
            raise ValueError(f"--{option} names {unknown[0]!r}, but the columns are {names!r:.200}")
    if both := {*options.labels} & {*options.numeric}:
        raise ValueError(f"--labels and --numeric both name {min(both)!r}")
    return {
        column
        for column, name in enumerate(names)
        if name in options.labels or LABEL_NAME.fullmatch(name) or (column, name) == (0, "")
        if name not in options.numeric
    }


def infer_layout(records: list[Record], options: TableOptions) -> TableLayout:
    sample = _Sample([record for record in records if not record.is_empty()], options)
    header = sample.find_header()
    first = sample.find_first_data_row(header)
    if header is None:
        names = [str(column + 1) for column in range(sample.width)]
    else:
        names = [name.strip() for name in sample.records[header].cells]
    # A spreadsheet exports its whole used range, which a stray space can widen to 16,384 columns.
    used_width = max(_count_used_cells(record) for record in sample.records)
    if header is not None and sample.width > used_width + 1:
        names = names[:used_width]
    labels = find_named_labels(names, options)
    requested = {names.index(name) for name in options.numeric}
    numeric = sorted(({*sample.numeric} | requested) - labels)
    rows = [record for record in sample.records[first:] if len(record.cells) == sample.width]
    cells = to_cells(record.cells[column] for record in rows for column in numeric)
    has_fraction = match_cells(cells, r"^[-+]|[.,]\d").reshape(len(rows), len(numeric)).any(axis=0)
    is_missing = classify_cells(cells, options.missing) == CellKind.MISSING_VALUE
    markers = Counter(filter(None, cells.filter(is_missing)))
    return TableLayout(
        names,
        header is not None,
        numeric,
        set(np.compress(~has_fraction, numeric).tolist()),
        labels,
        options.decimal or find_decimal_mark(cells, options.missing),
        max(markers, key=markers.__getitem__, default="NA"),
        [record for index, record in enumerate(sample.records[:first]) if index != header],
        _find_first_line(records, sample.records, first, header),
    )


def _count_used_cells(record: Record) -> int:
    return len(record.cells) - len([*takewhile(lambda c: not c.strip(), reversed(record.cells))])


def _find_first_line(
    records: list[Record], nonempty: list[Record], first: int, header: int | None
) -> int:
    """Empty records below the header are rows with no value, but below a title they are spacing."""
    previous_line = nonempty[first - 1].line if first else NO_LINE
    lines = records if header is not None or not first else nonempty
    return next((r.line for r in lines if r.line > previous_line), previous_line + 1)


class _Sample:
    """The first records, with the kind of each cell. Records are addressed by their index."""

    def __init__(self, records: list[Record], options: TableOptions) -> None:
        self.options, self.records = options, records
        self.kinds = self._classify_records(records)
        body = [
            index
            for index, record in enumerate(records)
            if CellKind.NUMERIC in self.kinds[index] and record.line > (options.header or NO_LINE)
        ]
        if not body:
            raise ValueError("no rows of numbers were found; check --delimiter and --encoding")
        # Counted by cells, so that a long list of settings does not outweigh a short table.
        numeric_counts: Counter[int] = Counter()
        for kinds in (self.kinds[index] for index in body):
            numeric_counts[len(kinds)] += int((kinds == CellKind.NUMERIC).sum())
        self.width = numeric_counts.most_common(1)[0][0]
        body = [index for index in body if self._has_full_width(index)]
        self._is_numeric = find_numeric_columns(np.stack([self.kinds[index] for index in body]))
        self.numeric: list[int] = np.flatnonzero(self._is_numeric).tolist()
        self._normalize_widths([records[index].cells for index in body])

    def _classify_records(self, records: list[Record]) -> list[Array]:
        cells = to_cells(chain.from_iterable(record.cells for record in records))
        ends = [*accumulate(len(record.cells) for record in records)]
        return np.split(classify_cells(cells, self.options.missing), ends)[:-1]

    def _normalize_widths(self, body: list[list[str]]) -> None:
        """Make a header as wide as the data, where the program that wrote it is known to differ."""
        ends_with_delimiter = not any(cells[-1].strip() for cells in body)
        # R has no name for its row names, which are text or count up.
        has_row_names = 0 not in self.numeric or all(
            cells[0] == str(number) for number, cells in enumerate(body, 1)
        )
        changed = {}
        for index, (line, cells) in enumerate(self.records):
            if len(cells) == self.width + 1 and cells[0] == "#":
                changed[index] = Record(line, cells[1:])
            elif len(cells) == self.width - 1 > 1 and (ends_with_delimiter or has_row_names):
                changed[index] = Record(line, [*cells, ""] if ends_with_delimiter else ["", *cells])
            elif len(cells) > self.width and not any(map(str.strip, cells[self.width :])):
                changed[index] = Record(line, cells[: self.width])
        for index, kinds in zip(changed, self._classify_records([*changed.values()]), strict=True):
            self.records[index], self.kinds[index] = changed[index], kinds

    def _has_full_width(self, index: int) -> bool:
        return len(self.kinds[index]) == self.width

    def _count_cells(self, index: int, kind: CellKind) -> int:
        """Count the cells of ``kind`` in the numeric columns."""
        kinds = self.kinds[index][: self.width]
        return int((kinds[self._is_numeric[: len(kinds)]] == kind).sum())

    def _is_mostly(self, index: int, kind: CellKind) -> bool:
        is_majority = 2 * self._count_cells(index, kind) > len(self.numeric)
        return self._has_full_width(index) and is_majority

    def find_header(self) -> int | None:
        if self.options.header is not None:
            return None if self.options.header == NO_LINE else self._get_explicit_header()
        indices = range(len(self.records))
        above = takewhile(lambda index: not self._is_mostly(index, CellKind.NUMERIC), indices)
        candidates = [index for index in above if self._is_mostly(index, CellKind.TEXT)]
        if not candidates:
            return self._find_numeric_header()
        # Of groups, names and units, the names have the most distinct values.
        header = max(candidates, key=lambda index: len({*self.records[index].cells} - {""}))
        for index in range(header):
            if self._has_full_width(index) and self._count_cells(index, CellKind.NUMERIC) > 1:
                raise ValueError(
                    f"{self.records[index]} holds numbers, but stands above the column names; "
                    f"pass --header {self.records[header].line} to leave it out"
                )
        return header

    def _get_explicit_header(self) -> int:
        lines = [record.line for record in self.records]
        if self.options.header not in lines:
            raise ValueError(f"--header names line {self.options.header}, which is blank")
        index = lines.index(self.options.header)
        if not self._has_full_width(index):
            raise self._build_width_error(index)
        return index

    def _build_width_error(self, index: int) -> ValueError:
        hint = "correct it, or pass --header 0 if it is a title and the columns have no names"
        return ValueError(f"{self.records[index].describe_width_mismatch(self.width)}; {hint}")

    def _find_numeric_header(self) -> int | None:
        """Years, wavelengths and 0, 1, 2 name columns too, but could also be data."""
        first = self.find_first_data_row(None)
        for index, (_, texts) in enumerate(self.records[:first]):
            is_comment = texts[0].startswith("#")
            if not (self._has_full_width(index) or is_comment) and sum(map(bool, texts)) > 1:
                raise self._build_width_error(index)
        rows = [record for record in self.records[first:] if len(record.cells) == self.width]
        if len(rows) < 2 or not self._has_full_width(first):
            return None
        cells = to_cells(record.cells[column] for record in rows for column in self.numeric)
        decimal = self.options.decimal or find_decimal_mark(cells, self.options.missing) or "."
        values = parse_cells(cells, decimal, self.options.missing).reshape(len(rows), -1)
        is_whole = ~match_cells(cells, "[.,]").reshape(values.shape).any(axis=1)
        is_unlike_data = resembles_header(values, is_whole)
        corner = rows[0].cells[0].strip()
        has_no_label = not corner and all(record.cells[0].strip() for record in rows[1:])
        if LABEL_NAME.fullmatch(corner) or (has_no_label and is_unlike_data):
            return first
        if is_unlike_data or np.isinf(values[0]).any() or (has_no_label and 0 not in self.numeric):
            raise ValueError(
                f"{rows[0]} could hold column names or data; "
                f"pass --header {rows[0].line} for names, or --header 0 for data"
            )
        return None

    def find_first_data_row(self, header: int | None) -> int:
        """Skip the units below a header, or the titles where there is no header."""

        def is_units(index: int) -> bool:
            is_dashes = {cell.strip() for cell in self.records[index].cells} <= {"", "-"}
            has_text = self._count_cells(index, CellKind.TEXT) > 0
            return is_dashes or (has_text and not self._count_cells(index, CellKind.NUMERIC))

        def is_title(index: int) -> bool:
            kinds = self.kinds[index]
            if not self._has_full_width(index):
                return bool((kinds == CellKind.NUMERIC).sum() <= (kinds == CellKind.TEXT).sum())
            return kinds[0] == CellKind.TEXT and not any(self.records[index].cells[1:])

        start, is_skipped = (0, is_title) if header is None else (header + 1, is_units)
        return start + len([*takewhile(is_skipped, range(start, len(self.records)))])
