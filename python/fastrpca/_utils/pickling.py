"""Pickles that name only public classes and carry a state version."""

from collections.abc import Callable
from typing import Any, ClassVar

from .migrations import State, add_version, migrate_state


def set_module[T](module: str) -> Callable[[T], T]:
    """Give a class or function its public ``module``, which is the path that pickle stores."""

    def decorate(value: T) -> T:
        value.__module__ = module
        return value

    return decorate


class VersionedState:
    """Pickles an object's attributes with a version, and migrates older versions on loading.

    A change to the stored attributes needs a step in `migrations.MIGRATIONS`. A subclass that
    holds instances of private classes converts them to dictionaries in the two hooks below.
    """

    # The class's key in `migrations.MIGRATIONS`.
    _STATE_KIND: ClassVar[str]

    def __getstate__(self) -> State:
        return add_version(self._STATE_KIND, self._export_state())

    def __setstate__(self, state: Any) -> None:
        self._import_state(migrate_state(self._STATE_KIND, state))

    def _export_state(self) -> State:
        return dict(vars(self))

    def _import_state(self, state: State) -> None:
        vars(self).update(state)
