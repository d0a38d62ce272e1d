"""The outputs of a decomposition on one block of the matrix."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from .._core.factors import build_low_rank, build_sparse
from .._core.prediction import compute_prediction_std
from .._core.solution import Solution, compute_z_scores, find_outliers, mask_empty_slices
from .._utils.errors import cast_finite
from .._utils.inputs import InputMatrix
from .._utils.types import Array, Selection


def get_output_dtype(name: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(bool) if name == "outliers" else dtype


def slice_solution(solution: Solution, rows: Selection, columns: Selection) -> Solution:
    def find_selected_positions(indices: list[int], selection: Selection, length: int) -> list[int]:
        if not indices:
            return []
        positions = np.arange(*selection.indices(length)) if type(selection) is slice else selection
        return list(np.flatnonzero(np.isin(np.asarray(positions), indices)))

    return solution._replace(
        left=solution.left[rows],
        right=solution.right[:, columns],
        noise=(solution.noise[0][rows], solution.noise[1][columns]),
        zero_tolerance=(solution.zero_tolerance[0][rows], solution.zero_tolerance[1][columns]),
        empty_rows=find_selected_positions(solution.empty_rows, rows, solution.shape[0]),
        empty_columns=find_selected_positions(solution.empty_columns, columns, solution.shape[1]),
    )


class ResultBlock:
    """``solution`` is sliced to the block. ``read`` is called only for an output that needs M."""

    def __init__(
        self,
        solution: Solution,
        read: Callable[[], Array],
        dtype: np.dtype[Any],
        order: str,
        threads: int | None,
        outlier_threshold: float,
    ) -> None:
        self._solution, self._read, self._outlier_threshold = solution, read, outlier_threshold
        self._dtype, self._order, self._threads = dtype, order, threads

    def build_output(self, name: str) -> Array:
        if 0 in self._solution.shape:
            return np.empty(self._solution.shape, get_output_dtype(name, self._dtype))
        values: Array = getattr(self, name)
        return values

    @property
    def low_rank(self) -> Array:
        values = build_low_rank(self._solution, self._dtype, self._order, self._threads)
        return mask_empty_slices(values, self._solution)

    @cached_property
    def sparse(self) -> Array:
        return build_sparse(InputMatrix(self._read(), None, None), self._solution, self._threads)

    @property
    def outliers(self) -> Array:
        return find_outliers(self.sparse, *self._solution.noise, self._outlier_threshold)

    @property
    def z_scores(self) -> Array:
        return compute_z_scores(self.sparse, *self._solution.noise)

    @property
    def prediction_std(self) -> Array:
        """The block must hold all of the model's columns."""
        values = self._read().astype(self._dtype)
        deviations = compute_prediction_std(values, self._solution, self._threads)
        return mask_empty_slices(deviations, self._solution)

    @property
    def noise(self) -> Array:
        with np.errstate(all="ignore"):
            return cast_finite(np.outer(*self._solution.noise), self._dtype)
