"""Type aliases and defaults that several layers share."""

from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Mask = NDArray[np.bool_]
# Indices along one axis: a slice with a positive step, or an increasing array.
type Selection = slice | Array

# Frames per second of a source that stores no frame rate.
DEFAULT_FRAME_RATE = Fraction(25)
