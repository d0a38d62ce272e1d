"""The deviation of a measurement about L, under the default method's model."""

import numpy as np

from .._utils.inputs import InputMatrix
from .._utils.types import Array, Mask, Selection
from .model import Model, compute_predictive_ratios
from .solution import Solution

# Entries per block, so that no temporary is as large as M.
BLOCK_ENTRIES = 1 << 20


def _iterate_row_blocks(shape: tuple[int, ...]) -> list[slice]:
    step = max(1, BLOCK_ENTRIES // shape[1])
    return [slice(start, start + step) for start in range(0, shape[0], step)]


def pack_missing_entries(source: InputMatrix) -> Array:
    """Return a bit for each entry, with the bits of each row in whole bytes."""
    blocks = []
    for rows in _iterate_row_blocks(source.values.shape):
        is_missing = np.isnan(source.values[rows])
        if source.observed is not None:
            is_missing |= ~source.observed[rows]
        # Packing a flat array is many times faster than packing short rows.
        padded = np.zeros((len(is_missing), -(-is_missing.shape[1] // 8) * 8), bool)
        padded[:, : is_missing.shape[1]] = is_missing
        blocks.append(np.packbits(padded).reshape(len(padded), -1))
    return np.concatenate(blocks)


def unpack_missing_entries(packed: Array, rows: Selection, column_count: int) -> Mask:
    bits = np.unpackbits(packed[rows]).reshape(-1, 8 * packed.shape[1])
    return bits[:, :column_count].view(bool)


def restore_matrix(low_rank: Array, sparse: Array, packed_missing: Array | None) -> Array:
    """Turn ``low_rank`` into M, in place."""
    low_rank += sparse
    if packed_missing is not None:
        for rows in _iterate_row_blocks(sparse.shape):
            low_rank[rows][unpack_missing_entries(packed_missing, rows, sparse.shape[1])] = np.nan
    return low_rank


def compute_prediction_std(values: Array, solution: Solution, threads: int | None) -> Array:
    """Overwrite ``values``, which hold all of the model's columns, with their deviations."""
    model, counts = solution.model, solution.observed_counts
    assert model is not None
    assert counts is not None
    variances = _estimate_measurement_variances(model, counts)
    # The noise of a truncated solution includes the components that it leaves out.
    noise = solution.noise[0 if solution.is_transposed else 1] / model.scales
    omitted_variances = np.maximum(noise**2 - model.deviations**2, 0)
    samples = values.T if solution.is_transposed else values
    for rows in _iterate_row_blocks(samples.shape):
        ratios = compute_predictive_ratios(samples[rows], model, threads)
        ratios *= variances
        ratios += omitted_variances
        with np.errstate(over="ignore"):
            np.multiply(np.sqrt(ratios, out=ratios), model.scales, out=samples[rows])
    return values


def _estimate_measurement_variances(model: Model, counts: Array) -> Array:
    """Return each column's variance about its true value, with the error of its parameters."""
    # A column's loadings and offset come from a regression on `counts` rows.
    coefficient_count = len(model.loadings) + 1
    inflation = 1 + coefficient_count / np.maximum(counts - coefficient_count - 1, 1)
    # The variance of Student's t is its squared scale over this.
    student = model.variances * inflation / (1 - 2 * min(model.inverse_dof, 0.25))
    # `deviations` also covers heavier tails and ties, but includes a typical error of the scores.
    observed_fraction = max(1 - model.missing_fraction, 1e-3)
    typical = model._replace(variances=model.variances / observed_fraction)
    leverages = (typical.compute_score_posterior() @ model.loadings * model.loadings).sum(0)
    complements = np.maximum(1 - leverages / typical.variances, 1e-4)
    measured = model.deviations**2 * complements / (complements + leverages / model.variances)
    # A row's variance is estimated too, which gives Student's t with these degrees of freedom.
    dof = model.row_prior_count + max(observed_fraction * len(counts) - coefficient_count, 0)
    variances = np.maximum(student, measured) * dof / (dof - 2)
    return np.where(model.deviations > 0, variances, model.variances)
