"""Writes outliers.csv: a line for each outlier, in row order."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._core.text import format_rows
from .._io.stores import MatrixStore
from .._utils.progress import track_progress
from .._utils.types import Array

VALUE_TITLES = "value", "low_rank", "sparse", "deviations"


class EntryLabels(NamedTuple):
    """Identifies an entry: the first index, the row labels by title, and any column names."""

    first_index: int
    row_labels: Sequence[tuple[str, Any]]
    column_names: Sequence[str] | None


def write_outliers(
    path: Path, M: Any, result: Any, entry_labels: EntryLabels, progress: bool | None
) -> int:
    """Return the number of outliers."""
    blocks = _iterate_outliers(MatrixStore(M, None), result, path.name, progress)
    return write_labelled_rows(path, ("column", *VALUE_TITLES), blocks, entry_labels)


def write_labelled_rows(
    path: Path,
    titles: Sequence[str],
    blocks: Iterable[tuple[Array, Array | None, Array]],
    entry_labels: EntryLabels,
) -> int:
    """Write the blocks' rows, columns if any, and values. Return the number of lines."""
    first_index, row_labels, column_names = entry_labels
    titles, count = ["row", *(title for title, _ in row_labels), *titles], 0
    with path.open("wb") as file:
        if column_names is None:
            # There is no text to quote, so a file of arrays needs no extra.
            file.write(f"{','.join(titles)}\n".encode())
            for rows, columns, values in blocks:
                indices = [part + first_index for part in (rows, columns) if part is not None]
                file.write(format_rows(np.column_stack([*indices, values])).encode())
                count += len(rows)
            return count
        from .._io.tables.writer import build_frame, escape_labels, write_csv_header, write_csv_rows

        write_csv_header(file, titles)
        labels = [escape_labels(texts) for _, texts in row_labels]
        names = escape_labels(column_names)
        for rows, columns, values in blocks:
            texts = [series[rows] for series in labels]
            texts += [] if columns is None else [names[columns]]
            write_csv_rows(
                file, build_frame(values, dict(enumerate([rows + first_index, *texts]))), texts
            )
            count += len(rows)
    return count


def _iterate_outliers(
    store: MatrixStore, result: Any, description: str, progress: bool | None
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield the rows, the columns and the `VALUE_TITLES` of each block's outliers."""
    noise = result.noise
    if noise.shape != store.shape:
        noise = np.broadcast_to(noise, store.shape)
    windows = store.split_into_windows(0)
    for window in track_progress(windows, len(windows), description, progress):
        rows, columns = positions = np.divmod(
            np.flatnonzero(result.outliers[window]), store.shape[1]
        )
        if len(rows) == 0:
            continue
        arrays = store.read(*window), result.low_rank[window], result.sparse[window], noise[window]
        values = np.stack([array[positions] for array in arrays], axis=1, dtype=float)
        # Replace the noise by the z-score, which is undefined for noise-free data.
        with np.errstate(divide="ignore", over="ignore"):
            deviations = np.round(np.abs(values[:, 2]) / values[:, 3], 1)
        values[:, 3] = np.where(np.isfinite(deviations), deviations, np.nan)
        yield rows + window[0].start, columns, values
