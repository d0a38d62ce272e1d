"""Backgrounds, foreground masks and regions of videos."""

import lazy_loader

# The names in __init__.pyi load on first use, so that each needs only its own extras.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
