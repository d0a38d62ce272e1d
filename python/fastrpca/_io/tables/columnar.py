"""Parquet and Arrow files, whose columns have types."""

import json
from pathlib import Path

import numpy as np
import polars as pl

from ..._utils.arrays import get_result_dtype
from ..._utils.errors import translate_decoder_errors
from ..._utils.memory import require_memory
from ..._utils.types import Array
from ..table_options import TableOptions
from .cells import mask_missing_codes
from .layout import find_named_labels
from .summaries import count_data_rows
from .table import Table

PARQUET_SUFFIXES = (".parquet", ".pq")
# The frame, M, L and S, in float32.
MIN_BYTES_PER_CELL = 16


def read_columnar(path: Path, options: TableOptions) -> Table:
    with path.open("rb") as file, translate_decoder_errors(path):
        is_parquet = path.suffix.lower() in PARQUET_SUFFIXES
        metadata = pl.read_parquet_metadata(file) if is_parquet else {}
        index_names = json.loads(metadata.get("pandas", "{}")).get("index_columns", [])
        file.seek(0)
        query = pl.scan_parquet(file) if is_parquet else pl.scan_ipc(file)
        cell_count = query.select(pl.len()).collect().item() * len(query.collect_schema())
        require_memory(MIN_BYTES_PER_CELL * cell_count, f"decomposing {path}")
        frame = query.collect()
    names, lines = frame.columns, np.arange(1, len(frame) + 1)
    is_kept = ~np.isin(lines, options.skip)
    frame, lines = frame.filter(is_kept), lines[is_kept]
    texts = frame.select(pl.col(pl.String).fill_null("").str.strip_chars()).get_columns()
    row_count = count_data_rows(texts, lines, options)
    frame, lines = frame.head(row_count), lines[:row_count]

    named_labels = find_named_labels(names, options)
    numeric, labels = [], {}
    for column, series in enumerate(frame):
        is_measurement = series.dtype.is_numeric() and series.name not in index_names
        is_empty = series.null_count() == len(series)
        if series.name in options.numeric or (
            is_measurement and not (is_empty or column in named_labels)
        ):
            numeric.append(column)
        else:
            labels[column] = series
    values = _convert_columns(frame[:, numeric])
    mask_missing_codes(values, ".", options.missing)
    for row, index in np.argwhere(np.isinf(values))[:1].tolist():
        raise ValueError(
            f"row {lines[row]} has {values[row, index]} in column {names[numeric[index]]!r}, which "
            "is not a finite number; pass it to --missing, or the column to --labels"
        )
    return Table(values, names, True, numeric, labels, lines)


def _convert_columns(frame: pl.DataFrame) -> Array:
    is_single = all(
        get_result_dtype(pl.Series(dtype=dtype).to_numpy().dtype) == np.float32
        for dtype in {*frame.dtypes}
    )
    try:
        floats = frame.cast(pl.Float32 if is_single else pl.Float64)
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"--numeric names a column that does not hold numbers: {error}") from None
    return floats.to_numpy(writable=True)


def write_columnar(path: Path, table: Table, frame: pl.DataFrame) -> None:
    frame.columns = table.names
    with path.open("wb") as file:
        if path.suffix in PARQUET_SUFFIXES:
            frame.write_parquet(file)
        else:
            frame.write_ipc(file)
