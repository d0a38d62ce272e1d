from ._result import Separation as Separation
from ._segment import segment as segment
from ._separate import separate as separate
from ._subtractor import BackgroundSubtractor as BackgroundSubtractor
