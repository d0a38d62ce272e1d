"""The rows that an estimator is given, whether they are in memory, on disk or in Dask."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._core.options import SolverOptions
from .._core.result import Decomposition, build_decomposition
from .._core.solution import OUTLIER_DEVIATIONS, Solution
from .._core.solver import solve_in_memory
from .._shapes import fold_input
from .._utils.arrays import is_out_of_core, unwrap_lazy_xarray
from .._utils.folding import Folding
from .._utils.inputs import InputMatrix, to_input_matrix
from .._utils.labels import Labels
from .._utils.progress import ProgressReporter
from .._utils.sklearn_inputs import validate_features, validate_samples
from .._utils.types import Array

# Entries per block of a scan, so that it needs no temporary as large as X.
BLOCK_ENTRIES = 1 << 18


class Samples:
    """Rows in memory."""

    def __init__(
        self, source: InputMatrix, labels: Labels | None = None, folding: Folding | None = None
    ) -> None:
        self._source, self.labels, self._folding = source, labels, folding
        self.shape: tuple[int, ...] = source.values.shape
        self.dtype = source.dtype

    def read_rows(self, rows: Array) -> InputMatrix:
        """``rows`` are increasing indices."""
        values, observed, _ = self._source
        return InputMatrix(values[rows], None if observed is None else observed[rows], None)

    def iterate_blocks(self) -> Iterator[InputMatrix]:
        yield self._source

    def map_blocks(self, function: Callable[[InputMatrix], tuple[Array, ...]]) -> list[Array]:
        """Return the outputs of ``function``, each concatenated over the blocks of rows."""
        outputs = zip(*map(function, self.iterate_blocks()), strict=True)
        return [parts[0] if len(parts) == 1 else np.concatenate(parts) for parts in outputs]

    def solve(self, options: SolverOptions) -> Solution:
        """Fit a model whose features are the columns, without emitting warnings."""
        with ProgressReporter(None, None) as reporter:
            return solve_in_memory(self._source, options, reporter.hook, keeps_orientation=True)

    def build_result(
        self, solution: Solution, threads: int | None, threshold: float = OUTLIER_DEVIATIONS
    ) -> Decomposition:
        result = self._wrap_solution(solution, threads)
        result._set_presentation(self.labels, self._folding, threshold)
        return result

    def _wrap_solution(self, solution: Solution, threads: int | None) -> Decomposition:
        has_new_rows = not solution.history
        return build_decomposition(
            self._source, solution, "adaptive", threads, has_new_rows=has_new_rows
        )


class StoredSamples(Samples):
    """Rows on disk or in Dask, which are read a block at a time."""

    def __init__(
        self, X: Any, labels: Labels | None, folding: Folding | None, threads: int | None
    ) -> None:
        from .._out_of_core import OutOfCoreMatrix

        self._matrix = OutOfCoreMatrix(X, None, threads, keeps_orientation=True)
        self._store, self.labels, self._folding = self._matrix.store, labels, folding
        self.shape, self.dtype = self._store.shape, self._store.dtype

    def read_rows(self, rows: Array) -> InputMatrix:
        return InputMatrix(self._matrix.read_rows(rows), None, None)

    def iterate_blocks(self) -> Iterator[InputMatrix]:
        for window in self._store.split_into_windows(0):
            block = self._store.read(*window)
            # The core would name the row within the block.
            reject_infinity(InputMatrix(block, None, None), window[0].start)
            yield InputMatrix(block, None, None)

    def solve(self, options: SolverOptions) -> Solution:
        with ProgressReporter(None, None) as reporter:
            return self._matrix.solve(options, reporter.hook)

    def _wrap_solution(self, solution: Solution, threads: int | None) -> Decomposition:
        return self._matrix.build_result(solution)


def open_samples(estimator: Any, X: Any, reset: bool, threads: int | None) -> Samples:
    """Record the number and the names of the features if ``reset``, otherwise check them."""
    is_matrix = type(X) is np.ndarray and X.ndim == 2
    if is_matrix or not (len(getattr(X, "shape", None) or ()) > 2 or _is_stored_matrix(X)):
        source = validate_samples(estimator, X, reset)
        return Samples(source, source.labels)
    matrix, _, labels, folding = fold_input(X, None, name="X")
    if is_out_of_core(matrix):
        samples: Samples = StoredSamples(matrix, labels, folding, threads)
    else:
        samples = Samples(to_input_matrix(matrix, name="X"), labels, folding)
    validate_features(estimator, samples.shape[1], reset)
    return samples


def _is_stored_matrix(X: Any) -> bool:
    return is_out_of_core(unwrap_lazy_xarray(X)) and len(X.shape or ()) == 2


def reject_infinity(block: InputMatrix, first_row: int = 0) -> None:
    step = BLOCK_ENTRIES // block.values.shape[1] + 1
    for start in range(0, len(block.values), step):
        is_infinite = np.isinf(block.values[start : start + step])
        if block.observed is not None:
            is_infinite &= block.observed[start : start + step]
        if is_infinite.any():
            row, column = np.argwhere(is_infinite)[0]
            raise ValueError(
                f"X[{first_row + start + row}, {column}] is infinite; "
                "set it to NaN to mark it as missing"
            )
