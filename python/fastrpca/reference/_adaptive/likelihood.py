"""The distribution of a standardised residual z: Student's t, truncated where outliers begin."""

from typing import NamedTuple, Self

import numpy as np

from ..._utils.types import Array
from .numerics import Values, divide_guarded
from .params import PARAMS

# The core statistic is 1 / (1 + z² / CORE_WIDTH), which measures the density near zero.
CORE_WIDTH = 0.25
GAUSSIAN_CORE_MEAN = 0.438
PEAKEDNESS_PER_INVERSE_DOF = 1.8
MAX_SQUARE = 1e18
MAX_WEIGHT_GATE = 1e8
MIN_WEIGHT_INFORMATION = 1e-4


def get_tail_factor(inverse_dof: Values) -> Values:
    """Return 1 / (dof + 1): Student's weight is 1 / (1 + tail_factor z²)."""
    return inverse_dof / (1 + inverse_dof)


def get_variance_gate(inverse_dof: Values) -> Values:
    """Return the z² beyond which an entry is excluded from the variances."""
    return PARAMS.outlier_threshold**2 * (1 + 3 * inverse_dof)


def get_weight_gate(inverse_dof: Values) -> Values:
    """Return the z² that is as rare under Student's t as ``outlier_threshold`` under the normal."""
    exponent = PARAMS.outlier_threshold**2 * np.maximum(inverse_dof, 1e-6)
    gate = get_variance_gate(inverse_dof) * np.expm1(exponent) / exponent
    return np.minimum(gate, MAX_WEIGHT_GATE)


def apply_gate(squares: Array, gate: Values) -> Values:
    return np.clip(1.5 - squares / gate, 0, 1)


def compute_weights(squares: Array, information: Array, inverse_dof: Values) -> Values:
    """Return the regression weights. The denominator stops an outlier of high leverage."""
    information = np.where(information > 0, information.clip(MIN_WEIGHT_INFORMATION), 0)
    gate = apply_gate(squares, get_weight_gate(inverse_dof))
    weights = gate / (1 + get_tail_factor(inverse_dof) * squares)
    penalty = (1 - weights) ** 3 * (1 - information)
    return divide_guarded(weights * information, information + penalty)


class ScaleSums(NamedTuple):
    """Sums over each row or each column. Each term is weighted by the entry's information."""

    total: Values
    core: Values
    inliers: Values
    inlier_squares: Values
    weights: Values
    weighted_squares: Values

    @classmethod
    def sum_entries(
        cls, squares: Array, untied: Array, information: Array, inverse_dof: Values, axis: int
    ) -> Self:
        """``untied`` is each column's untied fraction, which widens its thresholds."""
        tied_squares = squares * untied
        core = information / (1 + tied_squares / CORE_WIDTH)
        inliers = information * apply_gate(tied_squares, get_variance_gate(inverse_dof))
        weights = inliers / (1 + get_tail_factor(inverse_dof) * tied_squares)
        terms = information, core, inliers, inliers * squares, weights, weights * squares
        return cls(*(term.sum(1)[:, None] if axis else term.sum(0) for term in terms))

    def pool_columns(self, factors: Array) -> Self:
        return type(self)(*(sums @ factors for sums in self))

    def estimate_variance_ratio(self, tail_factor: Values) -> Values:
        """Return the factor that takes the variance to Student's maximum-likelihood scale."""
        return divide_guarded(self.weighted_squares, self.weights) * (1 - tail_factor)

    def estimate_min_variance_ratio(self) -> Values:
        """Return the least factor that leaves ``min_inlier_fraction`` of the entries near zero."""
        core_mean = PARAMS.min_inlier_fraction * GAUSSIAN_CORE_MEAN
        return divide_guarded(self.total - self.core, self.core) * core_mean / (1 - core_mean)

    def get_outlier_fraction(self) -> Values:
        return np.maximum(divide_guarded(self.total - self.inliers, self.total), 0)

    def estimate_trimmed_variance(self) -> Values:
        return divide_guarded(self.inlier_squares, self.inliers)

    def estimate_inverse_dof(self) -> float:
        """Compare the inliers' variance with that of the normal distribution of the same core."""
        odds = max(divide_guarded(self.inliers - self.core, self.core), 0)
        core_variance = CORE_WIDTH * odds * (1 + odds * (1.571 + 0.429 / (1 + 3.25 * odds)))
        ratio = divide_guarded(self.estimate_trimmed_variance(), core_variance)
        return float(np.log(max(ratio, 1)) / PEAKEDNESS_PER_INVERSE_DOF)
