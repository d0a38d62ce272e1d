"""Progress bars, and the hook through which the core reports each iteration."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Self

from .pickling import set_module

# By default, a shorter run shows no progress bar.
BAR_DELAY_SECONDS = 2.0


@set_module("fastrpca")
class Iteration(NamedTuple):
    """The argument of a ``callback``: a named tuple of ``number, E_L, E_S, E_M, rank``.

    ``number`` counts from 1, and the rest are the iteration's ``history`` record.
    """

    number: int
    E_L: float
    E_S: float
    E_M: float
    rank: int


type Callback = Callable[[Iteration], object]
# The core calls it with E_L, E_S, E_M and the rank. Returning True stops the solve.
type IterationHook = Callable[[float, float, float, int], bool] | None


def is_interactive() -> bool:
    """Whether the process runs in a terminal or a notebook."""
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


def get_bar_delay(progress: bool | None) -> float | None:
    """Return the seconds after which a bar appears, or None for no bar."""
    if hasattr(progress, "__len__") or progress not in (None, True, False):
        raise TypeError(f"progress must be True, False or None, got {progress!r}")
    if progress is None:
        return BAR_DELAY_SECONDS if is_interactive() else None
    return 0 if progress else None


def track_progress[Item](
    items: Iterable[Item], total: int, description: str, progress: bool | None
) -> Iterator[Item]:
    """Yield ``items``, with a progress bar if ``progress`` selects one."""
    if (delay := get_bar_delay(progress)) is None:
        yield from items
        return
    from tqdm import tqdm

    with tqdm(items, description, total, leave=False, delay=delay) as bar:
        yield from bar


class ProgressReporter:
    """Drives the progress bar and the user's callback for one solve.

    ``hook`` is None if there is neither, so that the core need not acquire the GIL.
    """

    def __init__(self, progress: bool | None, callback: Callback | None) -> None:
        delay = get_bar_delay(progress)
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be callable, got {callback!r}")
        self.stopped = False
        self._callback = callback
        self._iteration_count = 0
        self._bar: Any = None
        self._shows_bar = delay is not None
        self._bar_start_time = time.monotonic() + (delay or 0)

    @property
    def hook(self) -> IterationHook:
        return self._report_iteration if self._shows_bar or self._callback else None

    def _report_iteration(self, low_rank: float, sparse: float, residual: float, rank: int) -> bool:
        self._iteration_count += 1
        if self._shows_bar and time.monotonic() >= self._bar_start_time:
            if self._bar is None:
                from tqdm import tqdm

                self._bar = tqdm(desc="fastrpca", initial=self._iteration_count - 1, leave=False)
            self._bar.set_postfix(rank=rank, change=f"{low_rank:.1e}", refresh=False)
            self._bar.update()
        if self._callback is not None:
            iteration = Iteration(self._iteration_count, low_rank, sparse, residual, rank)
            self.stopped = bool(self._callback(iteration))
        return self.stopped

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
