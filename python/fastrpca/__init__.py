"""Robust PCA with no rank to supply and nothing to tune: ``L, S = fastrpca.decompose(M)``."""

import lazy_loader

from ._core.runtime import VERSION
from ._utils.migrations import register_removed_modules

__version__ = VERSION

# The names in __init__.pyi load on first use, so that importing the package needs no extra.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
# A star import must not need scikit-learn.
_ESTIMATORS = {"RobustImputer", "RobustPCA", "SubspaceClustering"}
__all__ = [*sorted(set(_names) - _ESTIMATORS), "__version__"]

register_removed_modules()
