"""What is kept of many rows once they are solved. No row can be recovered from it."""

from typing import Any, NamedTuple, Self

import numpy as np

from ..._core.factors import compute_factor_svd
from ..._utils.types import Array
from ..components import Axes, Components, build_components, find_axes
from ..distances import ResidualSample
from ..factor_fit import FactorFit, build_noise_model, fit_linear_factors
from ..moments import Moments, estimate_moments
from ..subspace import Noise
from ..training import Training, TrainingSettings, compute_linear_svd

# Enough rows to estimate the quantiles of the distances within a few percent.
SAMPLE_ROWS = 1024
# A row's weight falls beyond these multiples of the upper quartile of the rows' norms, and of
# the median of their noise.
MAX_NORM_RATIO, MAX_NOISE_RATIO = 4.0, 2.0
# Below this fraction of the first component, a component is rounding error.
ROUNDING_ERROR = 1e-14
# The lower bound of a forgetting factor, so that the scores of old rows stay finite.
MIN_WEIGHT_FACTOR = 1e-12
# A sampled row is at most this many deviations out, so that it is finite in float32.
MAX_SAMPLE_DISTANCE = 1e6


class Summary(NamedTuple):
    """``rows`` have the Gram matrix of L less ``mean``. Each has the noise of one row of X."""

    # Zero without centring.
    mean: Array
    rows: Array
    # The leading rows that are components. The others may yet become some.
    rank: int
    # The mean rank of the blocks behind it.
    block_rank: float
    # The number of rows behind it, after forgetting. `noise` has that of each column's entries.
    weight: float
    noise: Noise
    # ``mean + sample @ rows`` are random rows with the distances of real ones, in float32.
    sample: Array
    residuals: ResidualSample

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        residuals = ResidualSample(**fields["residuals"])
        return cls(**fields)._replace(noise=Noise(**fields["noise"]), residuals=residuals)

    def to_fields(self) -> dict[str, Any]:
        return self._asdict() | {
            "noise": self.noise._asdict(),
            "residuals": self.residuals._asdict(),
        }

    def scale_weight(self, factor: float) -> Self:
        """Return it with each row behind it counting ``factor`` times as much."""
        factor = max(factor, MIN_WEIGHT_FACTOR)
        return self._replace(
            rows=self.rows * np.sqrt(factor),
            weight=self.weight * factor,
            noise=self.noise._replace(observed_counts=self.noise.observed_counts * factor),
            sample=self.sample / float(np.sqrt(factor)),
        )

    def build_components(self, settings: TrainingSettings) -> tuple[Axes, Components]:
        rows, sample = self.rows[: self.rank], self.sample[:, : self.rank].astype(float)
        scale, linear_svd = np.sqrt(self.weight), None
        if settings.center:
            model = build_noise_model(self.mean, rows / scale, self.noise)
            fit = FactorFit(model, self.noise, None, sample * scale, self.weight)
        else:
            if self.mean.any():
                rows, sample = (
                    np.vstack([rows, scale * self.mean]),
                    np.c_[sample, np.full(len(sample), 1 / scale)],
                )
            fit = fit_linear_factors(sample, rows, self.noise, self.weight, None)
            linear_svd = compute_linear_svd((np.eye(len(rows)), rows), settings.rank)
        posterior, sums = fit.model.compute_score_posterior(), self.residuals.sums.astype(float)
        moments = estimate_moments(fit.scores, np.arange(len(sample)), sums, posterior)[0]
        if moments.is_clean and settings.center:
            # The moments of all rows are more accurate than those of the sample.
            moments = Moments(np.zeros(len(rows)), np.eye(len(rows)) + posterior, self.weight, True)
        moments = moments._replace(row_count=max(1, min(moments.row_count, self.weight)))
        axes = find_axes(fit, moments, settings.n_components, linear_svd)
        # The blocks' residual scales already include the components that are left out.
        noise = axes.subspace.noise._replace(residual_scales=self.noise.residual_scales)
        axes = axes._replace(subspace=axes.subspace._replace(noise=noise))
        scores = axes.convert_scores(fit.scores, moments)
        return axes, build_components(axes, moments, scores, self.residuals._replace(sums=sums))


def summarize_training(training: Training) -> Summary:
    fit, moments = training.fit, training.moments
    noise = fit.noise._replace(residual_scales=training.axes.subspace.noise.residual_scales)
    U, s, Vt = compute_factor_svd((np.eye(len(fit.loadings)), fit.loadings / noise.scales))
    # In these coordinates, the norm of a row is that of its fit in noise deviations.
    transform, origin = U * s, moments.mean if fit.origin is None else fit.origin
    coordinates = (fit.scores - origin) @ transform
    row_noise = training.solution.noise[0][training.score_rows]
    weights = _compute_row_weights((fit.scores - moments.mean) @ transform / (s[0] or 1), row_noise)
    center = np.zeros(len(s)) if fit.origin is not None else weights @ coordinates
    weighted = (coordinates - center) * np.sqrt(weights * fit.row_count)[:, None]
    _, values, axes = compute_factor_svd((weighted, np.eye(len(s))))
    rank = max(1, int(np.count_nonzero(values > ROUNDING_ERROR * values[0])))
    values, axes = values[:rank], axes[:rank]

    positions = np.linspace(0, len(training.sample_indices) - 1, SAMPLE_ROWS).astype(int)
    scores = _randomize_scores(fit.scores[training.sample_indices[positions]], moments)
    sample = (
        ((scores - origin) @ transform - center) @ axes.T / np.where(values > 0, values, np.inf)
    )
    mean = fit.offsets + origin @ fit.loadings + center @ Vt * noise.scales
    sums = training.residuals.sums[positions].astype(np.float32)
    return Summary(
        mean if fit.origin is None else np.zeros_like(mean),
        values[:, None] * axes @ Vt * noise.scales,
        rank,
        rank,
        fit.row_count,
        noise,
        np.clip(sample, -MAX_SAMPLE_DISTANCE, MAX_SAMPLE_DISTANCE).astype(np.float32),
        training.residuals._replace(sums=sums),
    )


def _compute_row_weights(coordinates: Array, row_noise: Array) -> Array:
    """The solver gave a far or noisy row little weight in the loadings, so it gets little here."""
    norms = np.hypot.reduce(np.abs(coordinates), 1)
    bounds = MAX_NORM_RATIO * np.quantile(norms, 0.75), MAX_NOISE_RATIO * np.median(row_noise)
    weights = np.ones(len(norms))
    for values, bound in zip((norms, row_noise), bounds, strict=True):
        if bound > 0:
            weights = np.minimum(weights, np.square(np.square(bound / np.maximum(values, bound))))
    return np.asarray(weights / weights.sum())


def _randomize_scores(scores: Array, moments: Moments) -> Array:
    """Keep each row's score distance, and replace its direction by a random one."""
    distances = np.hypot.reduce(np.abs((scores - moments.mean) @ moments.compute_whitening()), 1)
    directions = np.random.default_rng(0).standard_normal(scores.shape)
    # Opposite pairs keep the mean.
    directions[1::2] = -directions[::2]
    lengths = np.minimum(distances, MAX_SAMPLE_DISTANCE) / np.linalg.norm(directions, axis=1)
    return np.asarray(moments.mean + directions * lengths[:, None] @ moments.compute_root())
