"""Classifies and parses cells of text, a Polars series at a time."""

from collections.abc import Iterable, Sequence
from enum import IntEnum

import numpy as np
import polars as pl

from ..._utils.types import Array, Mask
from ..table_options import DECIMAL_MARKS

# How spreadsheets, databases, R and pandas write a missing value, in lower case.
MISSING_MARKERS = (
    *("", "-", "--", "\N{EN DASH}", "?", r"\n"),
    *("#n/a", "<na>", "n/a", "na", "nan", "-nan", "none", "null"),
)
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_MINUS = "\N{MINUS SIGN}"
# By decimal mark, the marks that may separate thousands.
_GROUP_MARKS = {".": "," + _SPACES, ",": "." + _SPACES}
_DIGITS = rf"[-+]?\d[\d.,{_SPACES}]*"
# Prices, accounting negatives, numbers with a unit and Fortran exponents.
_QUANTITY = (
    rf"^(?:[-+]?[$€£¥]\s?{_DIGITS}|{_DIGITS}[-%$€£¥]|\({_DIGITS}\)"
    r"|[-+]?\d+[.,]\d+\s?[\pL°/]{1,5}|[-+]?\d*\.\d+D[-+]\d+)$"
)


def _build_number_pattern(decimal: str) -> str:
    whole = rf"[1-9][0-9]{{0,2}}(?:[{_GROUP_MARKS[decimal]}][0-9]{{3}})+|[0-9]+"
    # NumPy writes "1.", but "1," ends a cell.
    fraction = r"\.[0-9]*" if decimal == "." else ",[0-9]+"
    digits = rf"(?:{whole})(?:{fraction})?|[{decimal}][0-9]+"
    return rf"^[-+{_MINUS}]?(?:(?:{digits})(?:[eE][-+]?[0-9]+)?(?:\s?%)?|(?i-u:inf|infinity))$"


NUMBER_PATTERNS = {mark: _build_number_pattern(mark) for mark in DECIMAL_MARKS}
ANY_NUMBER = "|".join(NUMBER_PATTERNS.values())


class CellKind(IntEnum):
    """NUMERIC includes quantities that do not parse but are not labels either, such as $5."""

    MISSING_VALUE = 0
    NUMERIC = 1
    TEXT = 2


def to_cells(texts: Iterable[str]) -> pl.Series:
    """The other functions take cells in this form: stripped, and never null."""
    return pl.Series(values=[*texts], dtype=pl.String).str.strip_chars()


def match_cells(cells: pl.Series, pattern: str) -> Mask:
    return cells.str.contains(pattern).to_numpy(writable=True)


def _find_missing_cells(cells: pl.Series, missing: Sequence[str]) -> Mask:
    return (cells.str.to_lowercase().is_in(MISSING_MARKERS) | cells.is_in([*missing])).to_numpy()


def classify_cells(cells: pl.Series, missing: Sequence[str]) -> Array:
    """Return the `CellKind` of each cell."""
    conditions = [
        match_cells(cells, ANY_NUMBER),
        _find_missing_cells(cells, missing),
        match_cells(cells, _QUANTITY),
    ]
    kinds = [CellKind.NUMERIC, CellKind.MISSING_VALUE, CellKind.NUMERIC]
    return np.select(conditions, kinds, CellKind.TEXT)


def find_numeric_columns(kinds: Array) -> Mask:
    """Return whether each column of ``kinds`` has numbers, and no more text than numbers."""
    numbers, texts = ((kinds == kind).sum(axis=0) for kind in (CellKind.NUMERIC, CellKind.TEXT))
    return np.asarray(numbers >= np.maximum(1, texts))


def find_decimal_mark(cells: pl.Series, missing: Sequence[str]) -> str | None:
    """Return the mark of the first number that is valid with only one of them."""
    point, comma = (match_cells(cells, NUMBER_PATTERNS[mark]) for mark in DECIMAL_MARKS)
    is_decisive = (point != comma) & ~cells.is_in([*missing]).to_numpy()
    return ("." if point[is_decisive.argmax()] else ",") if is_decisive.any() else None


def parse_cells(cells: pl.Series, decimal: str, missing: Sequence[str] = ()) -> Array:
    """Return NaN for a missing value, and infinity for any cell that is not a finite number."""
    # With a decimal comma, a point must make the cast fail.
    plain = cells if decimal == "." else cells.str.replace_many({",": ".", ".": "_"})
    numbers = plain.cast(pl.Float64, strict=False)
    values, failed = numbers.to_numpy(writable=True), numbers.is_null().arg_true().to_numpy()
    if len(failed):
        values[failed] = _parse_formatted_cells(cells[failed], decimal, missing)
    return values


def _parse_formatted_cells(cells: pl.Series, decimal: str, missing: Sequence[str]) -> Array:
    digits = cells.str.replace_all(rf"[{_GROUP_MARKS[decimal]}\s%]", "")
    numbers = digits.str.replace_many({decimal: ".", _MINUS: "-"}).cast(pl.Float64, strict=False)
    conditions = [_find_missing_cells(cells, missing), match_cells(cells, NUMBER_PATTERNS[decimal])]
    return np.select(conditions, [np.nan, numbers.to_numpy()], np.inf)


def mask_missing_codes(values: Array, decimal: str, missing: Sequence[str]) -> None:
    """Replace the numbers among ``missing`` by NaN, so that -9999 also stands for -9999.0."""
    for word in missing:
        codes = [parse_cells(to_cells([word]), mark)[0] for mark in (decimal, ".")]
        code = next((code for code in codes if np.isfinite(code)), codes[0])
        # Any other word parses as infinity too.
        if np.isfinite(code) or match_cells(to_cells([word]), ANY_NUMBER)[0]:
            values[values == values.dtype.type(code)] = np.nan
