"""Converts the matrices that users pass into arrays that the core reads in place."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .arrays import get_result_dtype, normalize_booleans, stack_masked_rows, to_numeric_array
from .data_frames import convert_data_frame, is_data_frame
from .labels import Labels, get_labels
from .memory import require_memory
from .optional import is_instance
from .types import Array, Mask
from .validation import check_mask_shape, check_matrix_shape


class InputMatrix(NamedTuple):
    """A 2-D numeric array, with its optional mask of observed entries and its labels."""

    values: Array
    observed: Mask | None
    labels: Labels | None

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the results."""
        return get_result_dtype(self.values.dtype)

    @property
    def order(self) -> Any:
        """The memory order of the results, which is that of ``values``."""
        return "F" if abs(self.values.strides[0]) < abs(self.values.strides[1]) else "C"

    def allocate_output(self) -> Array:
        require_memory(self.values.size * self.dtype.itemsize, "the result")
        return np.empty(self.values.shape, self.dtype, self.order)


def to_input_matrix(
    matrix: Any, observed: ArrayLike | None = None, name: str = "M", *, allows_complex: bool = False
) -> InputMatrix:
    labels = None if type(matrix) is np.ndarray else get_labels(matrix)
    if labels is not None and observed is not None:
        observed = labels.align_mask(observed, name)
    if labels is not None and is_data_frame(matrix):
        matrix = convert_data_frame(matrix, name)
    matrix = stack_masked_rows(matrix)
    is_masked = is_instance(matrix, "numpy.ma", "MaskedArray")
    values = to_numeric_array(
        matrix.data if is_masked else matrix, name, allows_complex=allows_complex
    )
    check_matrix_shape(values.shape, name)
    mask = None if observed is None else to_mask(observed, values.shape, name)
    if is_masked and np.ma.is_masked(matrix):
        mask = ~matrix.mask if mask is None else mask & ~matrix.mask
    return InputMatrix(values, mask, labels)


def to_mask(observed: Any, shape: tuple[int, ...], name: str) -> Mask:
    """A null or masked entry of ``observed``, as a comparison gives for one of M, is False."""
    if is_data_frame(observed):
        values = convert_data_frame(observed, "observed")
        observed = np.nan_to_num(values) if values.dtype.kind == "f" else values
    observed = stack_masked_rows(observed)
    is_masked = is_instance(observed, "numpy.ma", "MaskedArray")
    mask = np.asarray(observed.filled(False) if is_masked else observed)
    check_mask_shape(mask.shape, shape, name)
    if mask.dtype == bool:
        return normalize_booleans(mask)
    if mask.dtype.kind not in "iuf" or not np.isin(mask, (0, 1)).all():
        raise TypeError(f"observed must hold True and False, got dtype {mask.dtype}")
    return mask.astype(bool)
