"""Optional dependencies."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into an ImportError that names the ``extra`` to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(
            f"this feature requires {error.name}, which comes with fastrpca's {extra!r} extra: "
            f'run pip install ".[{extra}]" in its source directory',
            name=error.name,
        ) from error


def is_instance(value: object, module: str, name: str) -> bool:
    """``isinstance`` for the class ``name`` of an optional ``module``, without importing it."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))
