"""Warning categories, and functions that attribute a warning to the user's call."""

import sys
import warnings

from .pickling import set_module

# A context manager that decorates a function adds a contextlib frame to the stack.
INTERNAL_MODULE_PREFIXES = "fastrpca.", "contextlib"


@set_module("fastrpca")
class ConvergenceWarning(UserWarning):
    """The solver reached ``max_iter``. The result is its last iterate."""


@set_module("fastrpca")
class StructureWarning(UserWarning):
    """The data has no low-rank structure, or too few features to determine its rank."""


@set_module("fastrpca")
class MissingDataWarning(UserWarning):
    """A row or column has no observed entry, so L is NaN there."""


@set_module("fastrpca")
class ScaleWarning(UserWarning):
    """The method assumes values from 0 to 255, and M is far from that range."""


def emit_warning(message: str, category: type[Warning]) -> None:
    """Warn at the first caller outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(INTERNAL_MODULE_PREFIXES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def emit_convergence_warning(max_iter: int) -> None:
    message = f"stopped at max_iter={max_iter} before converging; raise max_iter or tol"
    emit_warning(message, ConvergenceWarning)
