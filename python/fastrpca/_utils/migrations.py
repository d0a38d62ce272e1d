"""Everything that is needed to load the pickles of earlier releases.

Version 0 is release 0.1.0. Its state has no version key, and it names private modules that no
longer exist. tests/fixtures/pickles holds the pickles of each release.
"""

import pickle
import pkgutil
import sys
from collections import namedtuple
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from .lazy_array import LazyArray

type State = dict[str, Any]

VERSION_KEY = "_fastrpca_state_version"


def add_version(kind: str, state: State) -> State:
    return state | {VERSION_KEY: len(MIGRATIONS[kind])}


def migrate_state(kind: str, state: State) -> State:
    """Return ``state`` in the current version of the class ``kind``, without its version key."""
    state, steps = dict(state), MIGRATIONS[kind]
    version = state.pop(VERSION_KEY, 0)
    if version > len(steps):
        raise pickle.UnpicklingError(
            f"this {kind} has state version {version}, but the installed fastrpca reads versions "
            f"up to {len(steps)}; upgrade fastrpca"
        )
    for migrate in steps[version:]:
        state = migrate(state)
    return state


# Version 0 pickled these private named tuples by position. The fields have their version 1 names.
SolutionV0 = namedtuple(
    "SolutionV0", "left right noise zero_tolerance empty_rows empty_columns history converged gap"
)
LabelsV0 = namedtuple("LabelsV0", "index columns")
SummaryV0 = namedtuple(
    "SummaryV0", "rows rank block_rank weight column_weights terms noise resolution sample"
)
FramesV0 = namedtuple("FramesV0", "rows height width channels cell threads")
LightingV0 = namedtuple("LightingV0", "coefficients basis_images")


class StreamV0:
    """Receives the attributes of the row buffer behind ``RobustPCA.partial_fit``."""


class LazyArrayV0(LazyArray):
    """Becomes the ``masks`` or ``backgrounds`` of the Separation that it was pickled with."""

    def __setstate__(self, state: State) -> None:
        separation_state, attribute = state["_build"]
        separation = object.__new__(pkgutil.resolve_name("fastrpca.video:Separation"))
        separation.__setstate__(separation_state)
        vars(self).update(vars(getattr(separation, attribute)))
        self.__class__ = LazyArray  # type: ignore[assignment]


def keep_state(state: State) -> State:
    return state


def migrate_decomposition_v0(state: State) -> State:
    labels = state["_labels"] and state["_labels"]._asdict()
    return state | {"_solution": state["_solution"]._asdict(), "_labels": labels}


def migrate_r_pca_v0(state: State) -> State:
    return {"Y": np.zeros(state["S"].shape), "mu_inv": 1 / state["mu"]} | state


def migrate_robust_pca_v0(state: State) -> State:
    # It builds a model, which needs the core.
    migrate = pkgutil.resolve_name("fastrpca._estimators.released_state:migrate_state")
    return dict(migrate(state))


def migrate_separation_v0(state: State) -> State:
    frames = state["_frames"]
    # The thresholds of the masks were 6 deviations.
    thresholds = state["_thresholds"].reshape(frames.height, frames.width, frames.channels)
    noise = np.stack([thresholds[..., 0] / 6, np.zeros_like(thresholds[..., 0])], axis=1)
    scene = {
        "background": state["_lighting"]._asdict(),
        "statistics": {
            "noise": noise,
            "floors": np.zeros(2),
            "contrasts": np.zeros(2),
            "correlation_area": 1.0,
        },
        "noise_factors": np.ones(len(frames.rows), np.float32),
        "cell_noise": state["_noise"],
        "visible_fraction": 1.0,
    }
    state = {
        "rate": state["rate"],
        "_frames": frames._asdict(),
        "_shots": [{"length": len(frames.rows), "scene": scene, "alignment": None}],
        "_options": {"threshold": None, "min_area": 1, "roi": None},
        "_released_thresholds": thresholds,
    }
    # A pickled lazy array looks these two attributes up, and hands the value to LazyArrayV0.
    versioned = state | {VERSION_KEY: 1}
    return state | {f"_{name}": (versioned, name) for name in ("masks", "backgrounds")}


# Step i of a class turns state version i into version i + 1. Released steps never change.
MIGRATIONS: dict[str, list[Callable[[State], State]]] = {
    "BackgroundSubtractor": [],
    "Decomposition": [migrate_decomposition_v0],
    "PCP": [keep_state],
    "R_pca": [migrate_r_pca_v0],
    "RobustImputer": [keep_state],
    "RobustPCA": [migrate_robust_pca_v0],
    "Separation": [migrate_separation_v0],
    "SoldFit": [keep_state],
    "SubspaceClustering": [keep_state],
}

# What the removed modules of version 0 held: a class above, or the path of a public one.
REMOVED_MODULES: dict[str, dict[str, type | str]] = {
    "fastrpca._clustering": {"SubspaceClustering": "fastrpca:SubspaceClustering"},
    "fastrpca._estimator": {"RobustPCA": "fastrpca:RobustPCA"},
    "fastrpca._inputs": {"Labels": LabelsV0},
    "fastrpca._lazy": {"LazyArray": LazyArrayV0},
    "fastrpca._progress": {"Iteration": "fastrpca:Iteration"},
    "fastrpca._result": {"Decomposition": "fastrpca:Decomposition", "Solution": SolutionV0},
    "fastrpca._stream.blocks": {"Stream": StreamV0},
    "fastrpca._stream.summary": {"Summary": SummaryV0},
    "fastrpca._warnings": {
        name: f"fastrpca:{name}"
        for name in ("ConvergenceWarning", "MissingDataWarning", "StructureWarning")
    },
    "fastrpca.video._frames": {"Frames": FramesV0},
    "fastrpca.video._lighting": {"Lighting": LightingV0},
    "fastrpca.video._separation": {"Separation": "fastrpca.video:Separation"},
}


class RemovedModule(ModuleType):
    """Resolves names on access, so that an extra is imported only if a pickle needs it."""

    def __getattr__(self, name: str) -> Any:
        target = REMOVED_MODULES.get(self.__name__, {}).get(name)
        if target is None:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return pkgutil.resolve_name(target) if isinstance(target, str) else target


def register_removed_modules() -> None:
    """Let pickle import the removed modules, and the removed package above two of them."""
    for name in "fastrpca._stream", *REMOVED_MODULES:
        sys.modules[name] = RemovedModule(name)
