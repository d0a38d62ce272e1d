"""The cells below the header, and their conversion into a `Table`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain
from typing import NamedTuple

import numpy as np
import polars as pl

from ..._utils.types import Array
from ..._utils.warnings import emit_warning
from ..table_options import TableOptions
from .cells import (
    ANY_NUMBER,
    CellKind,
    classify_cells,
    find_decimal_mark,
    find_numeric_columns,
    mask_missing_codes,
    match_cells,
    parse_cells,
    to_cells,
)
from .layout import TableLayout
from .summaries import count_data_rows
from .table import Record, Table

# Cells that are held as Python strings at a time.
BLOCK_CELLS = 1 << 16
# The start of a note: "Source: ...", a comment or a footnote.
NOTE_PREFIX = re.compile(r"\s*(?:[^\W\d][\w ]*:(?:\s|$)|[#*©])")
WORD = re.compile(r"(?:^|[\s(])[^\W\d]{3}")


class Body(NamedTuple):
    """``cells`` holds the ``text_columns`` row by row, and ``floats`` the other columns."""

    lines: Array
    text_columns: list[int]
    cells: pl.Series
    floats: Array

    def select_cells(self, columns: Sequence[int]) -> pl.Series:
        """Return the cells of some of the ``text_columns``, row by row."""
        if columns == self.text_columns:
            return self.cells
        starts = len(self.text_columns) * np.arange(len(self.lines))
        return self.cells[np.add.outer(starts, np.searchsorted(self.text_columns, columns)).ravel()]

    def select_first_rows(self, count: int) -> Body:
        cells = self.cells.head(count * len(self.text_columns))
        return Body(self.lines[:count], self.text_columns, cells, self.floats[:count])

    def is_row_empty(self, row: int) -> bool:
        cells = self.cells.slice(row * len(self.text_columns), len(self.text_columns))
        return bool((cells == "").all() and np.isnan(self.floats[row]).all())


def emit_skipped_warning(records: Sequence[Record], position: str) -> None:
    if records := [record for record in records if not record.is_empty()]:
        others = f" and {len(records) - 1} more" * (len(records) > 1)
        emit_warning(f"left out {records[0]}{others} {position} the data", UserWarning)


def collect_body(records: Iterable[Record], layout: TableLayout) -> Body:
    width, lines, blocks = len(layout.names), [], [to_cells([])]
    footer: list[Record] = []
    rows = split_footer((r for r in records if r.line >= layout.first_line), layout, footer)
    for block in batched(rows, BLOCK_CELLS // width + 1, strict=False):
        for record in block:
            if len(record.cells) != width:
                if len(record.cells) < width or any(map(str.strip, record.cells[width:])):
                    hint = f"correct it, or pass --skip {record.line}"
                    raise ValueError(f"{record.describe_width_mismatch(width)}; {hint}")
                del record.cells[width:]
        lines += [record.line for record in block]
        blocks.append(to_cells(chain.from_iterable(record.cells for record in block)))
    emit_skipped_warning(footer, "below")
    cells = pl.concat(blocks, rechunk=True)
    return Body(np.array(lines, int), [*range(width)], cells, np.empty((len(lines), 0)))


def split_footer(
    records: Iterable[Record], layout: TableLayout, footer: list[Record]
) -> Iterator[Record]:
    """Yield all but the last notes and empty records, which are left in ``footer``."""
    for record in records:
        if record.is_empty():
            footer += [record] * (len(record.cells) >= len(layout.names))
        elif _is_note(record, layout, bool(footer)):
            footer.append(record)
        else:
            yield from footer
            yield record
            footer.clear()


def _is_note(record: Record, layout: TableLayout, follows_data_end: bool) -> bool:
    first, is_short = record.cells[0], len(record.cells) < len(layout.names)
    if not is_short and any(record.cells[1:]):
        return False
    if NOTE_PREFIX.match(first):
        return True
    if not is_short:
        # A spreadsheet pads a note with empty cells, and then it may be a row with only its label.
        return bool(WORD.search(first)) and (follows_data_end or layout.numeric[:1] == [0])
    values = (record.cells[column] for column in layout.numeric if column < len(record.cells))
    is_truncated_row = any(re.fullmatch(r"[-+\d.,eE\s]+", cell) for cell in values)
    return bool(WORD.search(first)) and not is_truncated_row


def build_table(body: Body, layout: TableLayout, options: TableOptions) -> Table:
    # The first column may hold "Average" below its numbers.
    candidates = {*body.text_columns} - {*layout.numeric[layout.numeric[:1] == [0] :]}
    label_cells = [body.select_cells([column]) for column in sorted(candidates)]
    row_count = count_data_rows(label_cells, body.lines, options)
    # Empty records above the statistics are spacing.
    while 0 < row_count < len(body.lines) and body.is_row_empty(row_count - 1):
        row_count -= 1
    body = body.select_first_rows(row_count)
    parsed = _find_numeric_text_columns(body, layout, options)
    floats = sorted({*range(len(layout.names))} - {*body.text_columns})
    values, decimal = _parse_columns(body, parsed, layout, options)
    if not parsed:
        values = body.floats
    elif floats:
        values = np.hstack([body.floats, values]).take(np.argsort(floats + parsed), axis=1)
    mask_missing_codes(values, decimal, options.missing)
    table = Table(values, layout.names, layout.has_header, sorted(floats + parsed), {}, body.lines)
    _check_finite(table, body, decimal)
    labels = {c: body.select_cells([c]) for c in sorted({*body.text_columns} - {*parsed})}
    # A delimiter at the end of each line makes no column.
    last = len(layout.names) - 1
    is_unnamed = not (layout.has_header and layout.names[last])
    if last in labels and is_unnamed and (labels[last] == "").all():
        del labels[last]
    return table._replace(labels=labels)


def _find_numeric_text_columns(body: Body, layout: TableLayout, options: TableOptions) -> list[int]:
    """Classify the columns that the first records left open, and exclude codes such as 01178."""
    numeric = {*layout.numeric} & {*body.text_columns}
    digit_columns = numeric & layout.digit_columns
    if undecided := sorted({*body.text_columns} - numeric - layout.labels):
        kinds = classify_cells(body.select_cells(undecided), options.missing)
        kinds = kinds.reshape(-1, len(undecided))
        is_numeric = find_numeric_columns(kinds)
        for column in np.compress(~is_numeric & (kinds == CellKind.NUMERIC).any(axis=0), undecided):
            emit_warning(
                f"column {layout.names[column]!r} holds more text than numbers, so it is "
                "taken for labels; if its words mark missing values, pass them to --missing",
                UserWarning,
            )
        late_columns = np.compress(is_numeric, undecided).tolist()
        numeric, digit_columns = numeric.union(late_columns), digit_columns.union(late_columns)
    if columns := [c for c in sorted(digit_columns) if layout.names[c] not in options.numeric]:
        cells = body.select_cells(columns)
        has_leading_zero, has_fraction = (
            match_cells(cells, pattern).reshape(-1, len(columns)).any(axis=0)
            for pattern in ("^0[0-9]+$", r"[.,]\d")
        )
        codes = np.compress(has_leading_zero & ~has_fraction, columns).tolist()
        # If most columns have leading zeros, the instrument pads its measurements.
        if 2 * len(codes) <= len(numeric) + body.floats.shape[1]:
            numeric -= {*codes}
    return sorted(numeric)


def _parse_columns(
    body: Body, columns: list[int], layout: TableLayout, options: TableOptions
) -> tuple[Array, str]:
    """Return the values of ``columns``, and the decimal mark."""
    cells, shape = body.select_cells(columns), (len(body.lines), len(columns))

    def describe_cell(index: int) -> str:
        row, column = divmod(index, len(columns))
        name = layout.names[columns[column]]
        return f"line {body.lines[row]} has {cells[index]!r:.40} in column {name!r}"

    decimal = layout.decimal or find_decimal_mark(cells, options.missing)
    if decimal is None and (index := _find_ambiguous_cell(cells, options)) is not None:
        hint = "pass --decimal . or --decimal ,"
        raise ValueError(f"{describe_cell(index)}, which is ambiguous; {hint}")
    values = parse_cells(cells, decimal or ".", options.missing).reshape(shape)
    is_percentage = cells.str.ends_with("%").to_numpy().reshape(shape)
    if is_percentage.any():
        is_plain = ~is_percentage & np.isfinite(values) & (values != 0)
        is_plain &= ~cells.is_in([*options.missing]).to_numpy().reshape(shape)
        for flat_index in np.flatnonzero(is_plain & is_percentage.any(axis=0))[:1].tolist():
            hint = "write all of them with or without %"
            raise ValueError(f"{describe_cell(flat_index)}, among percentages; {hint}")
    return values, decimal or "."


def _find_ambiguous_cell(cells: pl.Series, options: TableOptions) -> int | None:
    """Return the index of a number such as 1.234, unless the file implies a decimal point."""
    is_number = match_cells(cells, ANY_NUMBER)
    is_ambiguous = (
        is_number & match_cells(cells, "[.,]") & ~cells.is_in([*options.missing]).to_numpy()
    )
    # Between commas a point is decimal. So it is where every number has one, as %.3f writes
    # them, except between the semicolons of the countries that separate thousands by points.
    is_uniform = (is_ambiguous == is_number).all() and options.delimiter != ";"
    has_comma = (is_ambiguous & match_cells(cells, ",")).any()
    if not is_ambiguous.any() or ((options.delimiter == "," or is_uniform) and not has_comma):
        return None
    return int(is_ambiguous.argmax())


def _check_finite(table: Table, body: Body, decimal: str) -> None:
    if not (is_invalid := np.isinf(table.values)).any():
        return
    row, index = np.argwhere(is_invalid)[0].tolist()
    column = table.numeric[index]
    cell = body.select_cells([column]).slice(row, 1)
    has_other_mark = find_decimal_mark(cell, ()) not in (None, decimal)
    expected = f"number with the decimal mark {decimal!r}" if has_other_mark else "finite number"
    hint = "pass --decimal" if has_other_mark else "pass it to --missing, or the column to --labels"
    raise ValueError(
        f"line {body.lines[row]} has {cell[0]!r:.40} in column {table.names[column]!r}, which is "
        f"not a {expected}; correct it, or {hint}"
    )
