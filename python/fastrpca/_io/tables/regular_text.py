"""Polars' CSV reader, for a body with one complete record per line and numbers in plain notation.

It is several times faster than `csv`. But it pads short records and reports no line numbers, so it
can neither read nor describe any other body.
"""

from io import BytesIO
from typing import Any

import numpy as np
import polars as pl

from ..._utils.progress import track_progress
from ..table_options import TableOptions
from .body import Body
from .layout import TableLayout

# Enough for all threads, and small enough for progress reports and signals.
BLOCK_BYTES = 16 << 20
# Polars has an overhead per column and block, so `csv` is faster on wider tables.
MAX_COLUMNS = 4000


def read_regular_body(
    content: bytes, end: int, layout: TableLayout, options: TableOptions, progress: bool | None
) -> Body | None:
    """Read the lines up to the offset ``end``, or return None if they are not regular."""
    width, delimiter = len(layout.names), str(options.delimiter)
    if not (delimiter.isascii() and 1 < width <= MAX_COLUMNS):
        return None
    # With a decimal comma, Polars would also accept a point.
    float_columns = {*layout.numeric} - layout.digit_columns if layout.decimal == "." else set()
    schema = {str(c): pl.Float64 if c in float_columns else pl.String for c in range(width)}
    file, floats, cells, row_count = BytesIO(content), [], [], 0
    for _ in range(layout.first_line - 1):
        file.readline()

    def read_block() -> bytes:
        block = file.read(max(0, min(BLOCK_BYTES, end - file.tell())))
        return block + file.readline(max(0, end - file.tell()))

    for block in track_progress(iter(read_block, b""), end // BLOCK_BYTES + 1, "reading", progress):
        if (frame := _parse_block(block, schema, layout, delimiter)) is None:
            return None
        floats.append(frame.select(pl.col(pl.Float64)))
        row_count += len(frame)
        if texts := frame.select(pl.col(pl.String)).get_columns():
            row_major = np.arange(len(texts) * len(frame)).reshape(len(texts), -1).T.ravel()
            cells.append(pl.concat(texts, rechunk=True)[row_major].fill_null(""))
        # `csv` accepts a space before a quote.
        if texts and cells[-1].str.contains('^ +"').any():
            return None
    if not floats:
        return None
    # Column-major, so that the results' columns also reach Polars without a copy.
    values = pl.concat(floats).to_numpy(writable=True).reshape(row_count, len(float_columns))
    if np.isinf(values).any():
        return None
    all_cells = pl.concat(cells or [pl.Series(dtype=pl.String)], rechunk=True).str.strip_chars()
    text_columns = [column for column in range(width) if column not in float_columns]
    return Body(layout.first_line + np.arange(row_count), text_columns, all_cells, values)


def _parse_block(
    block: bytes, schema: dict[str, Any], layout: TableLayout, delimiter: str
) -> pl.DataFrame | None:
    markers = {name: layout.missing_marker for name in schema if schema[name] == pl.Float64}
    try:
        frame = pl.read_csv(
            block, has_header=False, separator=delimiter, schema=schema, null_values=markers or None
        )
    except pl.exceptions.PolarsError:
        return None
    null_counts = frame.null_count().row(0)
    if frame.is_empty() or (delimiter == " " and any(null_counts)):
        return None
    if b'"' in block and len(frame) != block.count(b"\n") + (not block.endswith(b"\n")):
        return None
    if null_counts[-1]:
        texts = frame.select(pl.col(pl.String).str.count_matches(delimiter, literal=True).sum())
        quoted_count = sum(texts.row(0)) if texts.width else 0
        if block.count(delimiter.encode()) - quoted_count != len(frame) * (len(schema) - 1):
            return None
    return frame
