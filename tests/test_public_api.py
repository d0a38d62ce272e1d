"""Released names keep their import paths, and every public name is documented."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

from tests.helpers import PUBLIC_MODULES

RELEASED_NAMES = {
    "fastrpca": """
        decompose estimate_rank sold instruction_set Decomposition LazyDecomposition Iteration
        RobustPCA SubspaceClustering SoldFit ConvergenceWarning MissingDataWarning StructureWarning
    """,
    "fastrpca.video": "separate segment Separation BackgroundSubtractor",
    "fastrpca.metrics": "background_scores",
    "fastrpca.datasets": "make_matrix make_subspaces make_clip Matrix Subspaces Clip",
    "fastrpca.operators": """
        gerschgorin_radii gerschgorin_rank soft_threshold sparse_weights weighted_svt
    """,
    "fastrpca.reference": """
        decompose sold gerschgorin_radii gerschgorin_rank soft_threshold sparse_weights weighted_svt
    """,
    "fastrpca.compat": "pcp rpca_pcp_ialm PCP R_pca RobustPCA",
}


def get_public_objects(module_name):
    module = importlib.import_module(module_name)
    # A lazy module's `__all__` omits the names that need an extra.
    names = dir(module) if "__dir__" in vars(module) else module.__all__
    return {name: value for name in names if callable(value := getattr(module, name))}


@pytest.mark.parametrize("module_name", RELEASED_NAMES)
def test_released_names_keep_import_paths(module_name):
    assert set(RELEASED_NAMES[module_name].split()) <= get_public_objects(module_name).keys()


@pytest.mark.parametrize("module_name", PUBLIC_MODULES)
def test_api_reference_lists_every_public_name(module_name):
    page = (Path(__file__).parents[1] / "docs/api.md").read_text("utf-8")
    documented = set(re.findall(r"fastrpca[.\w]+", page))
    assert {f"{module_name}.{name}" for name in get_public_objects(module_name)} <= documented


@pytest.mark.parametrize("module_name", PUBLIC_MODULES)
def test_public_signatures_are_inspectable(module_name):
    """An unquoted annotation that is imported only for type checking raises NameError here."""
    for value in get_public_objects(module_name).values():
        for member in [value, *vars(value).values()]:
            if inspect.isfunction(member):
                assert isinstance(inspect.signature(member), inspect.Signature)
