"""Reads delimited text. Polars parses a regular body, and `csv` the header and any other body."""

import csv
from collections.abc import Iterable, Iterator
from io import BytesIO, TextIOWrapper
from itertools import chain, islice
from pathlib import Path

from ..._utils.progress import track_progress
from ..table_options import TableOptions
from .body import Body, build_table, collect_body, emit_skipped_warning, split_footer
from .cells import ANY_NUMBER, to_cells
from .compression import read_decompressed
from .layout import TableLayout, infer_layout
from .regular_text import read_regular_body
from .table import Record, Table

# The first wins a tie, as the later ones also occur inside cells. A space means any run of them.
DELIMITERS = "\t;|, "
# The layout is inferred from this many lines: more than any instrument writes above its data.
SAMPLE_LINES = 1000
# Once the sample has this many characters its lines are long, and a few more are enough.
SAMPLE_CHARACTERS, LONG_LINES = 100_000, 8
# The start of a line shows its delimiter as well as the whole does.
DELIMITER_SAMPLE_CHARACTERS = 1000
# A footer within these limits does not keep Polars from reading the lines above it.
TAIL_LINES, TAIL_BYTES = 30, 1 << 20


def read_text_table(path: Path, options: TableOptions, progress: bool | None) -> Table:
    content = read_decompressed(path)
    lines = TextIOWrapper(BytesIO(content), options.encoding, newline="")
    head = _read_sample_lines(lines)
    if not "".join(head).strip():
        raise ValueError("it is empty")
    if sum(bool(line.strip()) for line in head) == 1 and len(head) < SAMPLE_LINES:
        raise ValueError("it has a single line, and needs at least two rows of numbers")
    head[0] = head[0].removeprefix("\N{BYTE ORDER MARK}")
    delimiter = options.delimiter or _infer_delimiter(head)
    options = options._replace(delimiter=delimiter)
    records = _parse_records(chain(head, lines), delimiter, options)
    sample = [*islice(records, len(head))]
    layout = infer_layout(sample, options)
    emit_skipped_warning(layout.skipped_records, "above")
    # Polars reads only UTF-8, and does not end a line at a lone carriage return.
    is_utf8 = options.encoding.lower() in ("utf-8", "utf8", "utf-8-sig")
    is_supported = is_utf8 and not any(line.endswith("\r") for line in head)
    body = _read_with_polars(content, layout, options, progress) if is_supported else None
    if body is None:
        expected_lines = len(content) * len(head) // sum(map(len, head))
        records = track_progress(chain(sample, records), expected_lines, "reading", progress)
        body = collect_body(records, layout)
    del content, lines, records
    return build_table(body, layout, options)


def _read_with_polars(
    content: bytes, layout: TableLayout, options: TableOptions, progress: bool | None
) -> Body | None:
    """Return None unless all lines above the footer are regular."""
    tail, footer = content[-TAIL_BYTES:].splitlines(keepends=True)[1:][-TAIL_LINES:], list[Record]()
    try:
        records = _parse_records(map(bytes.decode, tail), str(options.delimiter), options)
        data = [*split_footer(records, layout, footer)]
    except ValueError:
        return None
    if not data or any(options.skip):
        return None
    end = len(content) - sum(map(len, tail[data[-1].line :]))
    if (body := read_regular_body(content, end, layout, options, progress)) is not None:
        offset = int(body.lines[-1]) - data[-1].line
        emit_skipped_warning([Record(line + offset, cells) for line, cells in footer], "below")
    return body


def _read_sample_lines(lines: Iterator[str]) -> list[str]:
    sample, size = [], 0
    for line in islice(lines, SAMPLE_LINES):
        sample.append(line)
        size += len(line)
        if size > SAMPLE_CHARACTERS:
            return [*sample, *islice(lines, LONG_LINES)]
    return sample


def _infer_delimiter(lines: list[str]) -> str:
    """Maximize the text that is in numbers. `csv.Sniffer` would split at decimal commas."""
    starts = [line[:DELIMITER_SAMPLE_CHARACTERS].strip() for line in lines]

    def count_numeric_characters(delimiter: str) -> float:
        readers = (csv.reader([s], delimiter=delimiter, skipinitialspace=True) for s in starts)
        rows = (row for row in chain.from_iterable(readers) if len(row) > 1)
        cells = to_cells(chain.from_iterable(rows))
        return float(cells.filter(cells.str.contains(ANY_NUMBER)).str.len_chars().sum())

    return max(DELIMITERS, key=count_numeric_characters)


def _parse_records(lines: Iterable[str], delimiter: str, options: TableOptions) -> Iterator[Record]:
    if delimiter == " ":
        lines = (line.strip() + "\n" for line in lines)
    # Without `strict`, a quote that is never closed takes in the rest of the file.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line, skipped_lines = 1, {*options.skip}
    try:
        for cells in reader:
            if (len(cells) > 1 or "".join(cells).strip()) and line not in skipped_lines:
                yield Record(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line} has an unmatched quote or is not CSV ({error})") from None
