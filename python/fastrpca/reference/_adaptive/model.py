"""The parameters that are shared between rows."""

from dataclasses import dataclass

import numpy as np

from ..._utils.types import Array, Mask
from .numerics import Values
from .params import PARAMS

NEGLIGIBLE_VARIANCE = 1e-4


@dataclass
class Model:
    """Row i of M is ``centers + scales * (offsets + scores[i] @ loadings + noise)``.

    ``scores[i]`` is normal with the variances ``score_variances * prior_scales[i]``. ``noise`` is
    Student's t with the variances ``variances * row_variances[i]``. ``model.rs`` has each field.
    """

    centers: Array
    scales: Array
    is_varying: Mask
    sample_untied_fractions: Array
    min_variances: Array
    offsets: Array
    loadings: Array
    variances: Array
    score_variances: Array
    loading_variances: Array
    untied_fractions: Array
    deviations: Array
    missing_fraction: float = 0.0
    outlier_fraction: float = 0.0
    inverse_dof: float = 1 / PARAMS.min_dof
    row_prior_count: float = PARAMS.min_prior_count
    row_prior_exponent: float = 0.0
    typical_row_square: float = 1.0
    max_row_ratio: float = 1.0

    @property
    def rank(self) -> int:
        """The number of components, without the offsets."""
        return len(self.loadings)

    def is_exact(self) -> bool:
        return not self.deviations.any()

    def find_relevant_columns(self) -> Values:
        """Return False for a column that is constant, or is so but for outliers."""
        total_variances = self.score_variances @ self.loadings**2 + self.variances
        return self.is_varying & (total_variances > NEGLIGIBLE_VARIANCE)

    def compute_mean_untied_fraction(self) -> float:
        is_relevant = self.find_relevant_columns()
        return float(self.untied_fractions @ is_relevant / max(is_relevant.sum(), 1))

    def get_restart_ratio(self) -> float:
        return max(
            np.nan_to_num(self.max_row_ratio, posinf=0).item(), PARAMS.restart_variance_ratio
        )

    def stack_coefficients(self) -> Array:
        return np.vstack([self.loadings, self.offsets])

    def compute_right_factor(self) -> Array:
        """Return the loadings, and the means as a last row, in the units of M."""
        return np.vstack([self.loadings * self.scales, self.centers + self.offsets * self.scales])

    def count_ties_as_inliers(self) -> bool:
        """If most entries are ties, let the others be outliers. Return whether that is so."""
        is_tied = self.untied_fractions < 0.5
        if is_mostly_tied := bool(is_tied.any() and is_tied[self.is_varying].all()):
            self.untied_fractions = np.ones(len(is_tied))
        return is_mostly_tied


def create_model(scales: Array, min_variances: Array) -> Model:
    """Return the model without components, whose noise is the whole of each column."""
    count = len(scales)
    return Model(
        centers=np.zeros(count),
        scales=scales,
        is_varying=np.ones(count, bool),
        sample_untied_fractions=np.ones(count),
        min_variances=min_variances,
        offsets=np.zeros(count),
        loadings=np.zeros((0, count)),
        variances=np.ones(count),
        score_variances=np.zeros(0),
        loading_variances=np.zeros(0),
        untied_fractions=np.ones(count),
        deviations=np.zeros(count),
    )
