"""Translates the failures of other libraries into errors that name the cause."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from .types import Array

OVERFLOW_MESSAGE = "the values are too large or too small for their dtype; scale them towards 1"


class DecoderError(ValueError):
    """A file is damaged, or is not of the format that its name implies."""


@contextmanager
def translate_decoder_errors(path: Path) -> Iterator[None]:
    """Raise DecoderError for any failure to decode ``path``.

    On a damaged file the decoders raise arbitrary types, from zlib.error to IndexError.
    """
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise DecoderError(
            f"{path} is damaged or is not a {path.suffix} file of numbers: {error}"
        ) from None


@contextmanager
def raise_on_overflow() -> Iterator[None]:
    """Raise ValueError where NumPy would warn and return infinity or NaN. Also a decorator."""
    try:
        with np.errstate(over="raise", invalid="raise", divide="raise"):
            yield
    except (FloatingPointError, np.linalg.LinAlgError) as error:
        raise ValueError(f"{OVERFLOW_MESSAGE} ({error})") from None


def cast_finite(values: Array, dtype: DTypeLike) -> Array:
    """Cast ``values`` to ``dtype``, and raise ValueError if any is not finite."""
    with np.errstate(over="ignore"):
        values = values.astype(dtype, copy=False)
    if not np.isfinite(values).all():
        raise ValueError(OVERFLOW_MESSAGE)
    return values
