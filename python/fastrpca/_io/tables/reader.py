"""Reads a file of any table format as a matrix with labels."""

from pathlib import Path

import numpy as np

from ..._utils.errors import DecoderError
from ..._utils.warnings import emit_warning
from ..table_options import COLUMNAR_SUFFIXES, WORKBOOK_SUFFIXES, TableOptions
from .columnar import read_columnar
from .summaries import MIN_ROWS_FOR_STATISTICS, check_unlabelled_statistics
from .table import Table
from .text import read_text_table


def read_table(
    path: Path, options: TableOptions, progress: bool | None = False, *, is_series: bool = False
) -> Table:
    """Read a table. Warn of each skipped line, and of data that resembles labels."""
    try:
        table = _read_format(path, options, progress)
        if min(shape := table.values.shape) < (1 if is_series else 2):
            hint = "; for a series, pass --period" if shape[0] > shape[1] == 1 else ""
            raise ValueError(
                f"it needs two rows and two columns of numbers, and has {shape[0]} and {shape[1]}; "
                f"its columns are {table.names!r:.200}{hint}"
            )
        check_unlabelled_statistics(table, options)
    except UnicodeError:
        hint = "name its encoding, as in --encoding cp1252 or --encoding utf-16"
        raise ValueError(f"{path} is not {options.encoding} text; {hint}") from None
    except DecoderError:
        raise
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    if not is_series:
        _emit_empty_row_warning(table)
    _emit_content_warnings(table, options)
    return table


def _read_format(path: Path, options: TableOptions, progress: bool | None) -> Table:
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        from .workbooks import read_workbook

        return read_workbook(path, options, progress)
    if path.suffix.lower() in COLUMNAR_SUFFIXES:
        return read_columnar(path, options)
    return read_text_table(path, options, progress)


def _emit_empty_row_warning(table: Table) -> None:
    values = table.values
    candidates = np.flatnonzero(np.isnan(values[:, 0]))
    if len(empty := table.lines[candidates[np.isnan(values[candidates]).all(axis=1)]]):
        others = f" and {len(empty) - 1} more" * (len(empty) > 1)
        message = f"low_rank is empty because there are no numbers in line {empty[0]}{others}"
        emit_warning(message, UserWarning)


def _emit_content_warnings(table: Table, options: TableOptions) -> None:
    values, name = table.values, table.names[table.numeric[0]]
    if len(values) >= MIN_ROWS_FOR_STATISTICS and name not in options.numeric:
        first_rises, last_rises = ((values[1:, c] > values[:-1, c]).all() for c in (0, -1))
        if first_rises and not last_rises:
            message = f"column {name!r} always rises; if it labels the rows, pass it to --labels"
            emit_warning(message, UserWarning)
    if table.labels and not table.has_header and options.header is None:
        message = "no column names were found; if the first row holds them, pass --header"
        emit_warning(message, UserWarning)
