"""Reads a sheet with calamine, and writes one with XlsxWriter."""

import datetime
import math
from pathlib import Path
from typing import Any

from ..._utils.errors import translate_decoder_errors
from ..._utils.optional import require_extra
from ..._utils.progress import track_progress
from ..._utils.types import Array
from ..table_options import TableOptions
from .body import build_table, collect_body, emit_skipped_warning
from .layout import infer_layout
from .table import Record, Table

with require_extra("tables"):
    import xlsxwriter
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

type Rows = list[list[Any]]
# The layout is inferred from this many rows.
SAMPLE_ROWS = 1000
# By the type that calamine returns. Without a format, a date is displayed as a number.
NUMBER_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}


def read_workbook(path: Path, options: TableOptions, progress: bool | None) -> Table:
    """The table's ``metadata`` is the sheet's name, and the label cells with their types."""
    name, first_line, rows = _read_sheet(path, options.key)
    decimal = options.decimal or "."
    options = options._replace(decimal=decimal)
    records = [
        Record(line, [_format_cell(value, decimal) for value in row])
        for line, row in enumerate(track_progress(rows, len(rows), "reading", progress), first_line)
        if line not in options.skip
    ]
    layout = infer_layout(records[:SAMPLE_ROWS], options)
    emit_skipped_warning(layout.skipped_records, "above")
    table = build_table(collect_body(records, layout), layout, options)
    indices = (table.lines - first_line).tolist()
    label_cells = {column: [rows[index][column] for index in indices] for column in table.labels}
    return table._replace(metadata=(name, label_cells))


def _read_sheet(path: Path, key: str | None) -> tuple[str, int, Rows]:
    """Return the sheet's name, the number of its first used row, and its used range."""
    with path.open("rb") as file, translate_decoder_errors(path):
        workbook = CalamineWorkbook.from_filelike(file)
        infos = [info for info in workbook.sheets_metadata if info.typ == SheetTypeEnum.WorkSheet]
        names = [info.name for info in infos]
        visible = [info.name for info in infos if info.visible == SheetVisibleEnum.Visible]
        selected = visible if key is None else {key} & {*names}
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in selected
        }
        contents = {
            name: sheet.to_python(skip_empty_area=True, preserve_errors=True)
            for name, sheet in sheets.items()
        }
    if key is not None and key not in names:
        raise ValueError(f"it has no sheet named {key!r}; its sheets are {names!r:.200}")
    used = [name for name, rows in contents.items() if rows]
    candidates = [name for name in used if _has_numeric_rows(contents[name])] or used
    if not candidates:
        raise ValueError("it is empty")
    if len(candidates) > 1:
        raise ValueError(f"it has several sheets, so choose one with --key: {candidates!r:.200}")
    first_row, _ = sheets[candidates[0]].start or (0, 0)
    return candidates[0], first_row + 1, contents[candidates[0]]


def _has_numeric_rows(rows: Rows) -> bool:
    counts = (sum(type(value) in (int, float) for value in row) for row in rows[:SAMPLE_ROWS])
    return sum(count >= 2 for count in counts) >= 2


def _format_cell(value: Any, decimal: str) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", decimal)
    return str(value)


def write_workbook(path: Path, table: Table, values: Array, progress: bool | None) -> None:
    sheet_name, label_cells = table.metadata
    # Rows are flushed to a temporary file beside the output.
    options = {"constant_memory": True, "tmpdir": path.parent, "use_zip64": True}
    workbook = xlsxwriter.Workbook(path, options)
    sheet = workbook.add_worksheet(sheet_name[:31])
    formats = {kind: workbook.add_format({"num_format": f}) for kind, f in NUMBER_FORMATS.items()}

    def write_label(row: int, column: int, value: Any) -> None:
        if type(value) in (bool, int, float, *formats):
            sheet.write(row, column, value, formats.get(type(value)))
        elif text := str(value):
            # `write` would store text that starts with "=" as a formula.
            sheet.write_string(row, column, text)

    for column, name in enumerate(table.names * table.has_header):
        write_label(0, column, name)
    for index, row_values in enumerate(track_progress(values, len(values), path.name, progress)):
        row = index + table.has_header
        for column, cells in label_cells.items():
            write_label(row, column, cells[index])
        for column, value in zip(table.numeric, row_values.tolist(), strict=True):
            if not math.isnan(value):
                sheet.write_number(row, column, value)
    try:
        workbook.close()
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from None
