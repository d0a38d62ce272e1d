"""Seeded test problems with ground truth."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ._utils.errors import raise_on_overflow
from ._utils.types import Array
from ._utils.validation import validate_integer, validate_real

__all__ = ["Clip", "Matrix", "Subspaces", "make_clip", "make_matrix", "make_subspaces"]

type Seed = int | np.random.Generator | None


class Matrix(NamedTuple):
    """A named tuple of ``M, low_rank, sparse``.

    ``M`` is ``low_rank + sparse`` plus any noise, and NaN where it is missing.
    """

    M: Array
    low_rank: Array
    sparse: Array


class Subspaces(NamedTuple):
    """A named tuple of ``X``, with a sample per row, and ``labels``, with each one's subspace."""

    X: Array
    labels: Array


class Clip(NamedTuple):
    """A named tuple of ``frames, background, masks``.

    ``frames`` is uint8, ``background`` is the scene without the lamp, and ``masks`` marks the
    foreground.
    """

    frames: Array
    background: Array
    masks: Array


def _build_generator(seed: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except TypeError, ValueError:
        raise ValueError(
            f"seed must be a non-negative integer or a Generator, got {seed!r}"
        ) from None


def _validate_fraction(value: float, name: str) -> float:
    if not 0 <= validate_real(value, name) <= 1:
        raise ValueError(f"{name} must be a fraction between 0 and 1, got {value}")
    return value


def _validate_at_least(value: float, name: str, minimum: float = 0) -> float:
    if not minimum <= validate_real(value, name) < np.inf:
        raise ValueError(f"{name} must be finite and at least {minimum}, got {value}")
    return value


@raise_on_overflow()
def make_matrix(
    rows: int = 200,
    columns: int = 100,
    rank: int = 5,
    outliers: float = 0.1,
    *,
    magnitude: float = 5.0,
    noise: float = 0.0,
    missing: float = 0.0,
    condition: float = 1.0,
    seed: Seed = 0,
) -> Matrix:
    """A product of Gaussian factors with outliers at random positions.

    Parameters
    ----------
    rows, columns, rank : int
        The shape and the rank of L.
    outliers, missing : float
        The fractions of entries that are corrupted and that are NaN.
    magnitude : float
        Outliers are uniform within this many times the mean magnitude of L.
    noise : float
        The standard deviation of Gaussian noise on every entry, relative to that of L.
    condition : float
        The ratio of the first component's scale to the last one's.
    seed : int or numpy.random.Generator
        The source of randomness.
    """
    shape = validate_integer(rows, "rows"), validate_integer(columns, "columns")
    if validate_integer(rank, "rank") > min(shape):
        raise ValueError(f"rank must be at most {min(shape)} for shape {shape}, got {rank}")
    random = _build_generator(seed)
    scales = np.geomspace(1, 1 / _validate_at_least(condition, "condition", 1), rank)
    low_rank = (random.standard_normal((rows, rank)) * scales) @ random.standard_normal(
        (rank, columns)
    )
    amplitude = _validate_at_least(magnitude, "magnitude") * np.abs(low_rank).mean()
    sparse = random.uniform(-amplitude, amplitude, shape)
    sparse[random.random(shape) >= _validate_fraction(outliers, "outliers")] = 0
    matrix = low_rank + sparse
    if _validate_at_least(noise, "noise"):
        matrix += noise * low_rank.std() * random.standard_normal(shape)
    if _validate_fraction(missing, "missing"):
        is_missing = random.random(shape) < missing
        matrix[is_missing], sparse[is_missing] = np.nan, 0
    return Matrix(matrix, low_rank, sparse)


@raise_on_overflow()
def make_subspaces(
    samples: int = 300,
    features: int = 30,
    subspaces: int = 3,
    dimension: int = 4,
    *,
    outliers: float = 0.0,
    noise: float = 0.0,
    seed: Seed = 0,
) -> Subspaces:
    """Samples from a union of random subspaces, with entries of variance about 1.

    ``outliers`` is the fraction of entries that get a uniform error in [-5, 5], and ``noise`` the
    standard deviation of Gaussian noise on all entries.
    """
    shape = validate_integer(samples, "samples"), validate_integer(features, "features")
    random = _build_generator(seed)
    labels = random.permutation(np.arange(samples) % validate_integer(subspaces, "subspaces"))
    points = _validate_at_least(noise, "noise") * random.standard_normal(shape)
    for label in range(subspaces):
        basis = random.standard_normal((validate_integer(dimension, "dimension"), features))
        coefficients = random.standard_normal((np.count_nonzero(labels == label), dimension))
        points[labels == label] += coefficients @ basis / np.sqrt(dimension)
    corrupted = random.random(shape) < _validate_fraction(outliers, "outliers")
    points[corrupted] += random.uniform(-5, 5, np.count_nonzero(corrupted))
    return Subspaces(points, labels)


@raise_on_overflow()
def make_clip(
    frames: int = 100,
    height: int = 120,
    width: int = 160,
    *,
    colour: bool = True,
    objects: int = 3,
    noise: float = 2.0,
    lighting: float = 0.0,
    seed: Seed = 0,
) -> Clip:
    """Discs that bounce in front of a static street scene.

    ``noise`` is in grey levels. ``lighting`` is the fraction by which a lamp brightens the left
    side in the second half of the video, which gives the background rank 2.
    """
    shape = (
        validate_integer(frames, "frames"),
        validate_integer(height, "height"),
        validate_integer(width, "width"),
    )
    random = _build_generator(seed)
    if not isinstance(colour, bool | np.bool_):
        raise TypeError(f"colour must be True or False, got {colour!r}")
    y, x = np.meshgrid(np.linspace(0, 1, height), np.linspace(0, 1, width), indexing="ij")
    background = _draw_street_scene(y, x, random)
    lamp = _validate_at_least(lighting, "lighting") * np.clip(1.2 - 2 * x, 0, 1)[..., None]
    starts, speeds = random.random((2, validate_integer(objects, "objects", 0), 2))
    colours = random.permuted(np.tile([250.0, 10.0, 10.0], (objects, 1)), axis=1)
    channels = np.eye(3) if colour else np.array([0.299, 0.587, 0.114])

    video = np.empty((*shape, 3) if colour else shape, np.uint8)
    masks = np.zeros(shape, bool)
    for frame, time in enumerate(np.linspace(0, 1, frames)):
        image = background * (1 + lamp * (time > 0.5))
        centres = np.abs((2 * starts + (2 + 2 * speeds) * time) % 2 - 1)
        for (centre_y, centre_x), disc_colour in zip(centres, colours, strict=True):
            disc = np.hypot(y - centre_y, (x - centre_x) * width / height) < 0.09
            image[disc], masks[frame][disc] = disc_colour, True
        image = image @ channels
        image += _validate_at_least(noise, "noise") * random.standard_normal(image.shape)
        video[frame] = np.clip(np.rint(image), 0, 255)
    return Clip(video, np.rint(background @ channels).astype(np.uint8), masks)


def _draw_street_scene(y: Array, x: Array, random: np.random.Generator) -> Array:
    """Return an RGB image of sky, houses with windows, and a road."""
    image: Array = np.array([120.0, 155.0, 190.0]) + 30 * y[..., None]
    edges = np.linspace(0, 1, 8)
    windows = (np.sin(88 * x) > 0.3) & (np.sin(60 * y) > 0.3)
    for left, right in pairwise(edges):
        house = (x >= left) & (x <= right) & (y > random.uniform(0.15, 0.5))
        image[house] = random.uniform(110, 170, 3)
        image[house & windows] += 35
    image[y > 0.75] = 110
    image[(np.abs(y - 0.88) < 0.012) & (np.sin(30 * x) > 0)] = 200
    return image
