"""The core and the reference each hold the default method's constants. The copies must be equal."""

import importlib
import pkgutil
import re
from pathlib import Path

from fastrpca.reference import _adaptive
from fastrpca.reference._adaptive.params import PARAMS

CORE_DIRECTORY = Path(__file__).parents[2] / "crates/core/src"
NUMBER = r"(\d[\d_.]*(?:e-?\d+)?)"


def test_params_equal_those_of_core():
    source = (CORE_DIRECTORY / "solvers/adaptive/params.rs").read_text()
    fields = re.findall(rf"^    (\w+): {NUMBER},$", source, re.MULTILINE)
    assert {name: float(value) for name, value in fields} == PARAMS._asdict()
    assert len(PARAMS) <= 25


def test_named_constants_equal_those_of_core():
    paths = [*CORE_DIRECTORY.glob("solvers/adaptive/*.rs"), CORE_DIRECTORY / "solution/mod.rs"]
    source = "".join(path.read_text() for path in paths)
    constants = re.findall(rf"const (\w+): \w+ = {NUMBER};", source)
    # In the core this one depends on the precision.
    expected = {name: float(value) for name, value in constants} | {"MAX_ROW_VARIANCE": 1e200}
    actual = {
        name: value
        for module in pkgutil.iter_modules(_adaptive.__path__, f"{_adaptive.__name__}.")
        for name, value in vars(importlib.import_module(module.name)).items()
        if name.isupper() and isinstance(value, int | float)
    }
    assert len(actual) > 20
    assert actual == {name: expected.get(name) for name in actual}
