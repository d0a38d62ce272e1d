"""The types that the readers and writers of tables share."""

from typing import Any, NamedTuple

import polars as pl

from ..._utils.types import Array


class Record(NamedTuple):
    """The cells of a row, and the number of the line on which it starts."""

    line: int
    cells: list[str]

    def __str__(self) -> str:
        return f"line {self.line} ({' '.join(filter(None, self.cells))!r:.50})"

    def is_empty(self) -> bool:
        return not any(map(str.strip, self.cells))

    def describe_width_mismatch(self, width: int) -> str:
        count = f"{len(self.cells)} cells" if len(self.cells) > 1 else "one cell"
        return f"{self} has {count}, but the rows of numbers have {width}"


class Table(NamedTuple):
    """``values`` has a column for each of the file's columns that ``numeric`` lists.

    ``lines`` numbers its rows as in the file. ``metadata`` is for the writer of the same format.
    """

    values: Array
    names: list[str]
    has_header: bool
    numeric: list[int]
    labels: dict[int, pl.Series]
    lines: Array
    metadata: Any = None
