"""``robust_pca`` against tensorly and against the reference."""

import inspect

import numpy as np
import pytest

from fastrpca import ConvergenceWarning, compat, reference
from tests.helpers import compute_relative_error

original = pytest.importorskip("tensorly.decomposition").robust_pca

OPTIONS = {"reg_E": 0.3, "learning_rate": 1.3, "n_iter_max": 200, "verbose": 0}


def make_tensor(shape, noise=0.0, seed=0):
    """Return X and its part of rank 1."""
    rng = np.random.default_rng(seed)
    low_rank = np.ones(())
    for size in shape:
        low_rank = np.multiply.outer(low_rank, rng.uniform(0.5, 1.5, size))
    return low_rank + 5 * (rng.random(shape) < 0.03) + noise * rng.normal(size=shape), low_rank


def test_signature_matches_tensorly():
    signatures = [
        [
            (name, parameter.default)
            for name, parameter in inspect.signature(call).parameters.items()
        ]
        for call in (original, compat.robust_pca, reference.robust_pca)
    ]
    assert signatures[0] == signatures[1] == signatures[2]


@pytest.mark.parametrize(
    "shape", [(9,), (40, 15), (8, 30), (10, 12, 14), (60, 4, 3), (3, 50, 2), (6, 7, 1, 8, 3)]
)
@pytest.mark.parametrize("variant", ["exact", "noisy", "masked", "weighted", "complex"])
def test_iterates_match_tensorly(shape, variant):
    X = make_tensor(shape, noise=0.1 * (variant != "exact"))[0]
    rng = np.random.default_rng(1)
    mask = {"masked": rng.random(shape) > 0.2, "weighted": rng.uniform(0, 2, shape[-1])}.get(
        variant
    )
    X = X + 1j * make_tensor(shape, seed=2)[0] if variant == "complex" else X
    expected = original(X, mask, return_errors=True, **OPTIONS)
    for module in compat, reference:
        actual = module.robust_pca(X, mask, return_errors=True, **OPTIONS)
        for actual_part, expected_part in zip(actual, expected, strict=True):
            np.testing.assert_allclose(actual_part, np.real_if_close(expected_part), 0, 1e-7)


@pytest.mark.parametrize("shape", [(30, 40, 50), (9000, 2, 3), (2, 3, 9000)])
def test_unfoldings_of_several_blocks_match_reference(shape):
    X = np.asfortranarray(make_tensor(shape, noise=0.1)[0])
    with pytest.warns(ConvergenceWarning, match="n_iter_max=4"):
        results = [
            m.robust_pca(X, reg_E=0.1, mu_init=0.1, n_iter_max=4) for m in (compat, reference)
        ]
    np.testing.assert_allclose(*results, rtol=0, atol=1e-10)


def test_absolute_tolerance_is_reached_on_large_values():
    """``tol`` is 1e-13 of the first singular value, which one Gram matrix cannot resolve."""
    X = 1e5 * make_tensor((15, 14, 13), noise=1e-9)[0]
    actual, expected = (solve(X, **OPTIONS) for solve in (compat.robust_pca, original))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)


def test_nan_is_missing_and_float32_is_kept(capsys):
    X, expected = make_tensor((20, 18, 16))
    X[::3, 2, ::2] = np.nan
    low_rank, sparse = compat.robust_pca(X.astype(np.float32), reg_E=0.15, n_iter_max=np.inf)
    assert low_rank.dtype == sparse.dtype == np.float32
    assert compute_relative_error(low_rank, expected) < 1e-5
    assert not sparse[np.isnan(X)].any()
    assert capsys.readouterr().out.startswith("converged in")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": [[1, np.inf]]}, r"X\[0, 1\] is infinite"),
        ({"X": 1.0}, "at least one axis"),
        ({"mask": np.ones(3)}, r"mask has shape \(3,\), but X has shape \(2, 2\)"),
        ({"mask": [1, -1]}, "mask must be finite and not negative, got -1"),
        ({"reg_E": -1}, "reg_E must be finite and not negative"),
        ({"mu_init": 0}, "mu_init must be positive"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        compat.robust_pca(**{"X": np.eye(2)} | arguments)
