"""Split a table or matrix into a low-rank and a sparse part, and list its outliers.

It writes low_rank and sparse in the format of the input, and outliers.csv with one
line for each entry that the noise does not explain. Columns of text, times and
identifiers are carried through. Empty cells and NaN are missing, and low_rank
fills them in.

  fastrpca decompose table.csv -o out
  fastrpca decompose arrays.npz --key X -o out
  fastrpca decompose table.csv --outlying-rows --report -o out
  fastrpca decompose sales.csv --period 7 -o out
"""

import os
import sys
import warnings
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import Any, NamedTuple

from ..._core.options import METHODS
from ..._core.result import Decomposition
from ..._core.runtime import get_available_threads
from ..._core.solution import OUTLIER_DEVIATIONS
from ..._decompose import decompose
from ..._io.array_files import ARRAY_FORMATS, ArrayFormat
from ..._io.array_files.numpy_files import open_npy_series
from ..._io.stores import MatrixStore
from ..._io.table_options import (
    DECIMAL_MARKS,
    TableOptions,
    get_table_option_names,
    get_table_output_suffix,
)
from ..._utils.arrays import is_out_of_core
from ..._utils.progress import track_progress
from ..._utils.validation import validate_integer, validate_optional
from ..._utils.warnings import MissingDataWarning
from .._analysis import ColumnResult, list_analysis_files, parse_period, write_analysis_files
from .._common import Report, add_output_options, open_output_directory
from .._outliers import EntryLabels, write_outliers

ARRAY_NAMES, OUTLIERS_FILE_NAME = ("low_rank", "sparse"), "outliers.csv"
SOLVER_OPTIONS = "method", "rank", "lam", "tol", "max_iter", "threads", "progress"
DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


class Outcome(NamedTuple):
    result: Decomposition
    outlier_count: int
    outlying_row_count: int | None
    label_names: list[str]


def parse_delimiter(text: str) -> str:
    if len(character := DELIMITER_NAMES.get(text, text)) != 1 or character in '"\r\n':
        raise ArgumentTypeError(f"expected one character, tab or space, got {text!r}")
    return character


def parse_encoding(name: str) -> str:
    try:
        return TextIOWrapper(BytesIO(), name).encoding
    except LookupError:
        raise ArgumentTypeError(f"no text encoding is named {name!r}") from None


def parse_line_number(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"expected the number of a line, or 0 for none, got {text!r}")
    return int(text)


def add_arguments(parser: ArgumentParser) -> None:
    formats = "CSV or other text, Excel, Parquet, .npy, .npz, .mat, HDF5, Zarr or netCDF"
    parser.add_argument("source", type=Path, help=formats)
    add_output_options(parser)
    parser.add_argument(
        "--key", metavar="NAME", help="which array of a file, or sheet of a workbook"
    )

    add = parser.add_argument_group("analysis").add_argument
    add(
        "--outlier-threshold",
        type=float,
        default=OUTLIER_DEVIATIONS,
        metavar="Z",
        help="the deviations beyond which an entry is listed; default: %(default)s",
    )
    add("--outlying-rows", action="store_true", help="also write outlying_rows.csv")
    add("--report", action="store_true", help="also draw report.png")
    add(
        "--period",
        type=parse_period,
        metavar="N",
        help="the only column of numbers is a series that repeats every N rows; auto estimates N",
    )

    add = parser.add_argument_group("solver", "none of these is needed").add_argument
    add("--method", choices=METHODS, default="adaptive", help="default: %(default)s")
    add("--rank", type=int, metavar="N", help="the rank of low_rank; default: found from the data")
    add("--lam", type=float, metavar="X", help="the sparse term's weight, for xu2021, pcp and pssv")
    add("--tol", type=float, metavar="X", help="the relative accuracy at which to stop")
    add("--max-iter", type=int, metavar="N", help="the maximum number of iterations")

    add = parser.add_argument_group("tables", "for what cannot be inferred").add_argument
    list_option: dict[str, Any] = {"nargs": "+", "action": "extend"}
    add("--encoding", type=parse_encoding, metavar="NAME", help="such as cp1252; default: utf-8")
    add("--delimiter", type=parse_delimiter, metavar="C", help="a character, tab or space")
    add("--decimal", choices=[*DECIMAL_MARKS], metavar="C", help="a point or a comma")
    add(
        "--header",
        type=parse_line_number,
        metavar="LINE",
        help="the line of the column names; 0 for none",
    )
    add(
        "--skip",
        **list_option,
        type=parse_line_number,
        metavar="LINE",
        help="lines that are not data; 0 keeps rows that resemble totals or averages",
    )
    add("--labels", **list_option, metavar="NAME", help="columns of numbers to carry through")
    add(
        "--numeric",
        **list_option,
        metavar="NAME",
        help="columns to decompose, not to carry through",
    )
    add(
        "--missing",
        **list_option,
        metavar="TEXT",
        help="other missing-value markers, such as -9999",
    )


def run_command(options: Namespace) -> Report:
    source = options.source
    array_format = ARRAY_FORMATS.get(source.suffix.lower())
    if options.period is not None and source.suffix.lower() == ".npy":
        array_format = ArrayFormat(open_npy_series, ".npy")
    if array_format:
        suffix, accepted = (
            array_format.output_suffix,
            {"key"} if source.suffix.lower() != ".npy" else set(),
        )
    else:
        suffix, accepted = get_table_output_suffix(source), get_table_option_names(source)
    values = {name: getattr(options, name) for name in TableOptions._fields}
    reader_options = {name: value for name, value in values.items() if value is not None}
    if unused := sorted(reader_options.keys() - accepted):
        raise ValueError(f"--{unused[0]} does not apply to the format of {source}")
    # Polars reads this when it is imported.
    threads = validate_optional(validate_integer, options.threads, "threads")
    os.environ["POLARS_MAX_THREADS"] = str(min(threads or sys.maxsize, get_available_threads()))
    names = [*(name + suffix for name in ARRAY_NAMES), OUTLIERS_FILE_NAME]
    all_names = names + list_analysis_files(options)
    with open_output_directory(options, all_names) as directory:
        paths = [directory / name for name in names]
        if array_format:
            outcome = _decompose_array_file(options, array_format, paths)
        else:
            outcome = _decompose_table(options, TableOptions(**reader_options), paths)
    return _build_report(outcome, [options.output / name for name in all_names])


def _decompose_matrix(M: Any, options: Namespace) -> tuple[Decomposition, Any]:
    """Return the result, and its outputs in the shape of ``M``."""
    arguments = {name: getattr(options, name) for name in (*SOLVER_OPTIONS, "outlier_threshold")}
    if options.period is None:
        return (result := decompose(M, **arguments)), result
    if M.shape[1] != 1:
        raise ValueError(
            f"--period needs one column of numbers, but {options.source} has {M.shape[1]}; "
            "carry the others through with --labels"
        )
    period = None if options.period == "auto" else options.period
    result = decompose(M[:, 0], period=period, **arguments)
    return result, ColumnResult(result)


def _write_lists(
    M: Any, results: tuple[Decomposition, Any], labels: EntryLabels, path: Path, options: Namespace
) -> Outcome:
    """Write the outliers to ``path``, and the optional files beside it."""
    result, outputs = results
    count = write_outliers(path, M, outputs, labels, options.progress)
    row_count = write_analysis_files(path.parent, M, result, labels, options)
    return Outcome(result, count, row_count, [title for title, _ in labels.row_labels])


def _decompose_array_file(
    options: Namespace, array_format: ArrayFormat, paths: list[Path]
) -> Outcome:
    with array_format.open_matrix(options.source, options.key) as file:
        if is_out_of_core(file.values) and options.method != "adaptive":
            message = f"{options.source} is too large for --method {options.method}; omit it"
            raise MemoryError(message)
        results = _decompose_matrix(file.values, options)
        store = MatrixStore(file.values, None)
        windows = store.split_into_windows(store.contiguous_axis)
        outputs = track_progress(results[1], len(ARRAY_NAMES), "writing", options.progress)
        for path, output in zip(paths[:-1], outputs, strict=True):
            file.write_output(path, output, windows)
        labels = EntryLabels(file.first_index, file.row_labels, file.column_names)
        return _write_lists(file.values, results, labels, paths[-1], options)


def _decompose_table(options: Namespace, table_options: TableOptions, paths: list[Path]) -> Outcome:
    from ..._io.tables.reader import read_table
    from ..._io.tables.writer import write_table

    table = read_table(
        options.source, table_options, options.progress, is_series=options.period is not None
    )
    with warnings.catch_warnings():
        # The reader has already warned, with the line number.
        warnings.filterwarnings("ignore", "no entry is observed in row", MissingDataWarning)
        results = _decompose_matrix(table.values, options)
    for path, output in zip(paths[:-1], results[1], strict=True):
        write_table(path, table, output, options.progress)
    row_labels = [(table.names[column], texts) for column, texts in table.labels.items()]
    labels = EntryLabels(1, row_labels, [table.names[column] for column in table.numeric])
    return _write_lists(table.values, results, labels, paths[-1], options)


def _build_report(outcome: Outcome, paths: list[Path]) -> Report:
    result, outliers, outlying_rows, labels = outcome
    counts = {"period": result.period, "outlying_rows": outlying_rows}
    counts = {name: count for name, count in counts.items() if count is not None}
    lines = [
        f"{' x '.join(f'{length:,}' for length in result.shape)}: rank {result.rank}, "
        f"outliers {outliers:,}"
        + "".join(f", {name.replace('_', ' ')} {count:,}" for name, count in counts.items())
    ]
    if labels:
        lines.append(f"carried through as labels: {', '.join(map(repr, labels))}")
    lines.append(f"wrote {', '.join(map(str, paths))}")
    fields = {
        name: getattr(result, name) for name in ("shape", "method", "rank", "n_iter", "converged")
    }
    fields |= {"outliers": outliers, "labels": labels, "files": [str(path) for path in paths]}
    return Report("\n".join(lines), fields | counts)
