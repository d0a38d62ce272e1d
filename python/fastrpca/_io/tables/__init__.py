"""Reads and writes tables with Polars, and infers which of their rows and columns are data."""

from ..._utils.optional import require_extra

with require_extra("tables"):
    import polars  # noqa: F401
