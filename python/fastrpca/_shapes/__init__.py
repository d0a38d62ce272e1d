"""Turns an input of any number of axes into a matrix, and keeps what restores its shape."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._utils.arrays import (
    is_dask_array,
    is_out_of_core,
    is_user_memmap,
    mask_with_nan,
    stack_masked_rows,
    to_numeric_array,
    unwrap_lazy_xarray,
)
from .._utils.data_frames import convert_data_frame, is_series
from .._utils.folding import FlattenedArray, Folding
from .._utils.inputs import to_mask
from .._utils.labels import Labels, get_labels
from .._utils.types import Array
from .._utils.validation import check_mask_shape, validate_integer
from .series import fill_unobserved_slices, fold_series

__all__ = ["FoldedInput", "fill_unobserved_slices", "fold_input"]


class FoldedInput(NamedTuple):
    """``matrix`` and ``observed`` are 2-D, and still in any container that a solve accepts."""

    matrix: Any
    observed: Any
    labels: Labels | None
    folding: Folding | None


def fold_input(
    M: Any, observed: Any, period: Any = None, *, is_lazy: bool = True, name: str = "M"
) -> FoldedInput:
    """A DataArray that is not in memory stays there if ``is_lazy``."""
    period = None if period is None else validate_integer(period, "period", minimum=2)
    labels = None if type(M) is np.ndarray else get_labels(M)
    if labels is not None and observed is not None:
        observed = labels.align_mask(observed, name)
    if is_lazy and is_out_of_core(unwrapped := unwrap_lazy_xarray(M)):
        M, observed = unwrapped, unwrap_lazy_xarray(observed)
    elif not hasattr(M, "shape"):
        M = stack_masked_rows(M)
        M = M if hasattr(M, "shape") else to_numeric_array(M, name, allows_complex=True)
    shape = tuple(M.shape or ())
    if period is not None and len(shape) != 1:
        raise ValueError(f"period applies only to a 1-D series, but {name} has shape {shape}")
    if not shape or 0 in shape:
        raise ValueError(f"{name} is {'empty' if shape else 'a scalar'}: its shape is {shape}")
    if len(shape) == 1:
        matrix, trend = fold_series(_load_series(M, observed, name), period)
        return FoldedInput(matrix, None, labels, Folding((len(trend),), trend))
    if len(shape) == 2:
        return FoldedInput(M, observed, labels, None)
    matrix = _flatten_samples(M, name)
    if observed is not None:
        observed = observed if is_out_of_core(observed) else to_mask(observed, shape, name)
        check_mask_shape(tuple(observed.shape), shape, name)
        observed = _flatten_samples(observed, "observed")
    return FoldedInput(matrix, observed, labels, Folding(shape))


def _load_series(series: Any, observed: Any, name: str) -> Array:
    """Return floats, with NaN at missing entries."""
    from .._io.packing import unpack_store
    from .._io.stores import load_block

    def load_vector(vector: Any, name: str) -> Any:
        if is_series(vector):
            return convert_data_frame(vector.to_frame(), name)[:, 0]
        return load_block(unpack_store(vector)[:]) if is_out_of_core(vector) else vector

    values = to_numeric_array(load_vector(series, name), name)
    if observed is None:
        return mask_with_nan(values, np.ones(len(values), bool))
    mask = load_vector(observed, "observed")
    mask = np.nan_to_num(mask) if is_series(observed) else mask
    return mask_with_nan(values, to_mask(mask, values.shape, name))


def _flatten_samples(array: Any, name: str) -> Any:
    if not is_out_of_core(array):
        if not isinstance(array, np.ndarray):
            array = to_numeric_array(array, name, allows_complex=True)
        return array.reshape(len(array), -1)
    from .._io.packing import unpack_store
    from .._io.stores import get_chunk_shape, get_store_shape

    shape = get_store_shape(array, name)
    if is_dask_array(array) or (is_user_memmap(array) and array.flags.c_contiguous):
        return array.reshape(shape[0], math.prod(shape[1:]))
    return FlattenedArray(unpack_store(array), get_chunk_shape(array))
