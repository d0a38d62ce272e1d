"""The formats and options of tables, which the command line needs without the ``tables`` extra."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

DECIMAL_MARKS = ".,"
# The value of --header or --skip that names no line, since lines count from 1.
NO_LINE = 0
WORKBOOK_SUFFIXES = (".ods", ".xls", ".xlsb", ".xlsm", ".xlsx")
COLUMNAR_SUFFIXES = (".arrow", ".feather", ".parquet", ".pq")
COMPRESSION_SUFFIXES = (".bz2", ".gz", ".xz", ".zip", ".zst")


class TableOptions(NamedTuple):
    """The user's options for a table. None means that the reader infers the value."""

    key: str | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: str | None = None
    header: int | None = None
    skip: Sequence[int] = ()
    labels: Sequence[str] = ()
    numeric: Sequence[str] = ()
    missing: Sequence[str] = ()


def get_table_output_suffix(path: Path) -> str:
    suffix = path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        return ".xlsx"
    if suffix in COLUMNAR_SUFFIXES:
        return suffix
    return ".csv" + suffix if suffix in COMPRESSION_SUFFIXES else ".csv"


def get_table_option_names(path: Path) -> set[str]:
    """Return the options that apply to the format of ``path``."""
    suffix = path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        return {*TableOptions._fields} - {"encoding", "delimiter"}
    if suffix in COLUMNAR_SUFFIXES:
        return {"skip", "labels", "numeric", "missing"}
    return {*TableOptions._fields} - {"key"}
