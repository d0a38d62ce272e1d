"""The core's number formatting."""

from .. import _native
from .._utils.types import Array


def format_rows(values: Array) -> str:
    """Return each row of float64 ``values`` as a line of CSV. NaN is an empty field."""
    return _native.format_rows(values)
