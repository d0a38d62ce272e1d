"""Other packages' entry points, on this core. Change the import and nothing else.

They solve the same convex problems as the originals. See docs/migrating.md for what differs.
"""

import lazy_loader

# The names in __init__.pyi load on first use.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
# A star import must not need scikit-learn.
__all__ = sorted(set(_names) - {"PCP"})
