"""Strategies for valid and invalid arguments, and the check of a call's outcome."""

import dis
import linecache
import traceback
import warnings
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

import fastrpca

PACKAGE_DIRECTORY = str(Path(fastrpca.__file__).parent)
FLOATS = ["f8", "f8", "f4", "f2", ">f8", "g"]
DTYPES = [*FLOATS, "u1", "i1", "u2", "i8", "u8", "?"]
INVALID_VALUES = [
    None,
    "",
    "3",
    b"3",
    True,
    -1,
    0,
    1.5,
    -0.5,
    1e-320,
    1e308,
    10**30,
    10**400,
    np.nan,
    np.inf,
]
INVALID_VALUES += [
    1j,
    [],
    [1, 2],
    (1, 2),
    {},
    np.ones(2),
    np.ones((2, 2)),
    np.float32(2),
    np.int8(3),
    ...,
]
INVALID_ARRAYS = [
    *INVALID_VALUES,
    [[1, 2], [3]],
    [["a", "b"], ["c", "d"]],
    [[None, 1], [2, 10**400]],
    np.ones((3, 3), complex),
    np.ones((3, 3), "M8[s]"),
    np.ones((3, 3), "f8,f8"),
    np.ones((0, 3)),
    np.ones((3, 0, 3)),
    np.ones((2, 2, 2, 2, 2)),
]
PATTERNS = {
    "noise": lambda random, shape: random.standard_normal(shape),
    "rank 1": lambda random, shape: np.multiply.outer(
        random.random(shape[0]), random.random(shape[1:])
    ),
    "constant": lambda random, shape: np.ones(shape),
    "zero": lambda random, shape: np.zeros(shape),
    "spikes": lambda random, shape: 1.0 * (random.random(shape) < 0.05),
    "any magnitude": lambda random, shape: 10 ** random.uniform(-30, 30, shape),
    "any column scale": lambda random, shape: (
        random.random(shape) * 10 ** random.uniform(-30, 30, shape[-1])
    ),
}
WRAPPERS = [
    np.asarray,
    np.asarray,
    np.asfortranarray,
    np.ndarray.tolist,
    lambda array: array[::-1],
    lambda array: np.broadcast_to(array[:1], array.shape),
]


def mask_first_value(array):
    return np.ma.masked_array(array, array == array.flat[0])


class Fuzzer:
    """Draws arguments and checks calls. If ``is_valid``, every call must succeed."""

    def __init__(self, data, is_valid):
        self.draw, self.is_valid = data.draw, is_valid

    def choose(self, valid, possibly_invalid=()):
        return self.draw(st.sampled_from([*valid, *(() if self.is_valid else possibly_invalid)]))

    def draw_ndarray(self, *lengths):
        """A length of None is drawn."""
        shape = tuple(length or self.choose([12, 30], [1, 2, 3, 5]) for length in lengths)
        random = np.random.default_rng(self.draw(st.integers(0, 99)))
        dtype = np.dtype(self.choose(DTYPES))
        if self.is_valid:
            return (3 + 100 * PATTERNS["rank 1"](random, shape) + random.random(shape)).astype(
                dtype
            )
        values = PATTERNS[self.choose(PATTERNS)](random, shape)
        limits = np.finfo(min(dtype, np.dtype(float))) if dtype.kind == "f" else np.iinfo("i8")
        high, tiny = float(limits.max), float(getattr(limits, "smallest_subnormal", 1))
        scale = self.choose([1, 1, 100, 100, high / 10, high**0.6, tiny**0.6, 100 * tiny])
        special_values = st.lists(st.sampled_from([np.nan, np.inf, high, -high, 0]), max_size=2)
        with np.errstate(all="ignore"):
            values = np.clip(values * scale, -high, high)
            for special in self.draw(special_values):
                masks = [random.random(shape) < fraction for fraction in (0.02, 0.5, 1)]
                values[self.choose([*masks, 0, (..., 0), (0,) * len(shape)])] = special
            return (values if dtype.kind == "f" else np.nan_to_num(values) % 2**40).astype(dtype)

    def draw_array_like(self, *lengths):
        if self.choose([False] * 9, [True]):
            return self.choose(INVALID_ARRAYS)
        return self.choose(WRAPPERS, [mask_first_value])(self.draw_ndarray(*lengths))

    def draw_options(self, **choices):
        """Choose a value for each option, and possibly replace one by an invalid value."""
        options = {name: self.choose(values) for name, values in choices.items()}
        if self.choose([False] * 3, [True]):
            options[self.choose(choices)] = self.choose(INVALID_VALUES)
        return options

    def check(self, call):
        return check_call(call, may_raise=not self.is_valid)


def is_raised_by_package(error):
    """Whether this package or scikit-learn's input validation raised ``error``."""
    innermost = error.__traceback__
    while innermost.tb_next:
        innermost = innermost.tb_next
    code = innermost.tb_frame.f_code
    if any(
        "sklearn/utils/validation" in f.filename for f in traceback.extract_tb(error.__traceback__)
    ):
        return True
    is_raise = dis.opname[code.co_code[innermost.tb_lasti]] in ("RAISE_VARARGS", "RERAISE")
    is_native = "_native." in linecache.getline(code.co_filename, innermost.tb_lineno)
    return code.co_filename.startswith(PACKAGE_DIRECTORY) and (is_raise or is_native)


def check_call(call, may_raise=True):
    """Require ``call`` to raise this package's error or return finite arrays, and return them.

    NaN needs a MissingDataWarning. NumPy's overflow warnings are errors, as in all tests.
    """
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            outputs = [np.asarray(output) for output in call()]
        except (ArithmeticError, MemoryError, OSError, TypeError, ValueError) as error:
            if may_raise and is_raised_by_package(error):
                return None
            raise
    has_missing_data = any(warning.category is fastrpca.MissingDataWarning for warning in caught)
    for index, output in enumerate(outputs):
        assert not np.isinf(output).any(), f"part {index} is infinite"
        assert has_missing_data or not np.isnan(output).any(), f"part {index} holds NaN"
    return outputs
