"""Writes a table in the format that its path names. CSV is UTF-8 with commas and decimal points."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from io import StringIO
from pathlib import Path
from typing import Any

import polars as pl

from ..._utils.progress import track_progress
from ..._utils.types import Array
from ..table_options import COLUMNAR_SUFFIXES
from .columnar import write_columnar
from .compression import open_compressed_output
from .table import Table

# Cells that are formatted per call: enough for all threads, and for the overhead per column.
BLOCK_CELLS, MIN_BLOCK_ROWS = 1 << 21, 256
# What a spreadsheet would run as a formula, unless it is a plain signed number.
FORMULA, SIGNED_NUMBER = r"^\s*[-+=@]", r"^[-+]\d*\.?\d+$"


def escape_labels(labels: Iterable[Any]) -> pl.Series:
    """Return ``labels`` as text that a spreadsheet does not evaluate. Empty text becomes null."""
    series = pl.Series(values=labels)
    try:
        texts = series.cast(pl.String)
    except pl.exceptions.PolarsError:
        texts = pl.Series(
            values=[None if value is None else str(value) for value in series.to_list()]
        )
    is_formula = texts.str.contains(FORMULA) & ~texts.str.contains(SIGNED_NUMBER)
    if is_formula.any():
        texts = ("'" + texts).zip_with(is_formula, texts)
    return texts.set(texts == "", None)


def _requires_quotes(labels: Iterable[pl.Series]) -> bool:
    """A semicolon or a tab also ends a field in the spreadsheets of some countries."""
    return any(texts.str.contains_any([";", "\t"]).any() for texts in labels)


def write_csv_rows(file: Any, frame: pl.DataFrame, labels: Iterable[pl.Series]) -> None:
    """Append ``frame``, whose columns of text are ``labels``."""
    quote_style: Any = "non_numeric" if _requires_quotes(labels) else "necessary"
    frame.write_csv(file, include_header=False, quote_style=quote_style)


def write_csv_header(file: Any, names: Sequence[str]) -> None:
    """Polars cannot write it, because the names of a frame must be distinct."""
    texts, line = escape_labels(names), StringIO()
    quoting: Any = csv.QUOTE_NOTNULL if _requires_quotes([texts]) else csv.QUOTE_MINIMAL
    csv.writer(line, lineterminator="\n", quoting=quoting).writerow(texts.to_list())
    file.write(line.getvalue().encode())


def build_frame(values: Array, labels: Mapping[int, Any]) -> pl.DataFrame:
    """Return the columns of ``values``, with each of ``labels`` at its index. NaN becomes null."""
    if len(values) >= values.shape[1]:
        frame = pl.DataFrame(values, orient="row", nan_to_null=True)
    else:
        # This has no Python call per column.
        rows = pl.Series(values=values.ravel(), nan_to_null=True).reshape(values.shape)
        frame = rows.arr.to_struct().struct.unnest()
    for column, series in labels.items():
        frame.insert_column(column, pl.Series(f"label {column}", series))
    return frame


def write_table(path: Path, table: Table, values: Array, progress: bool | None) -> None:
    """Write ``values`` with the header and label columns of ``table``."""
    if path.suffix == ".xlsx":
        from .workbooks import write_workbook

        return write_workbook(path, table, values, progress)
    if path.suffix in COLUMNAR_SUFFIXES:
        return write_columnar(path, table, build_frame(values, table.labels))
    escaped = {column: escape_labels(series) for column, series in table.labels.items()}
    starts = range(0, len(values), max(MIN_BLOCK_ROWS, BLOCK_CELLS // values.shape[1]))
    with open_compressed_output(path) as file:
        if table.has_header:
            write_csv_header(file, table.names[: len(table.numeric) + len(escaped)])
        for start in track_progress(starts, len(starts), path.name, progress):
            labels = {column: texts.slice(start, starts.step) for column, texts in escaped.items()}
            frame = build_frame(values[start : start + starts.step], labels)
            write_csv_rows(file, frame, labels.values())
