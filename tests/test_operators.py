import numpy as np
import pytest

from fastrpca import operators, reference


@pytest.fixture(params=[(30, 12), (12, 30), (15, 15), (5, 1)])
def matrix(request):
    return np.random.default_rng(0).standard_normal(request.param)


@pytest.mark.parametrize("order", "CF")
def test_operators_match_reference(matrix, order):
    matrix = np.asarray(matrix, order=order)
    calls = [
        ("weighted_svt", 0),
        ("weighted_svt", 1),
        ("weighted_svt", min(matrix.shape)),
        ("soft_threshold", 0.5),
        ("soft_threshold", np.abs(matrix[:1])),
        ("sparse_weights", 2.0, 0.1, 1e-3),
        ("gerschgorin_radii",),
        ("gerschgorin_radii", True),
        ("gerschgorin_rank",),
        ("gerschgorin_rank", True),
    ]
    for name, *arguments in calls:
        actual, expected = (
            getattr(module, name)(matrix, *arguments) for module in (operators, reference)
        )
        np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-10, err_msg=name)


@pytest.mark.parametrize("module", [operators, reference])
def test_operators_match_known_values(module):
    np.testing.assert_allclose(
        module.weighted_svt(np.diag([5.0, 4, 2]), 2), np.diag([4.2, 3, 0]), atol=1e-14
    )
    np.testing.assert_allclose(module.soft_threshold([-3, 0.5, 2], [1, 1, 0.5]), [-2, 0, 1.5])
    np.testing.assert_allclose(module.sparse_weights(np.array([0, -3.0]), 2, 4, 1), [0.5, 0.125])
    # The covariance is [[9, 0, 3], [0, 4, -4], [3, -4, 6]]: its minor is already diagonal.
    matrix = np.array([[3.0, 0, 1], [0, 2, -2], [0, 0, 1]])
    np.testing.assert_allclose(module.gerschgorin_radii(matrix), [3, 4])
    np.testing.assert_allclose(
        module.gerschgorin_radii(matrix, scaled=True), np.array([3 * 9, 4 * 4]) / np.hypot(9, 4)
    )


def test_gerschgorin_rank_finds_noise_free_rank():
    random = np.random.default_rng(3)
    assert (
        operators.gerschgorin_rank(random.normal(size=(500, 3)) @ random.normal(size=(3, 40))) == 3
    )


def test_weighted_svt_preserves_float32(matrix):
    assert operators.weighted_svt(matrix.astype(np.float32), 1).dtype == np.float32


@pytest.mark.parametrize("module", [operators, reference])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda module: module.weighted_svt(np.eye(3), 4), "between 0 and 3, got 4"),
        (lambda module: module.weighted_svt([[1, np.inf]], 1), "Y must be finite, got inf"),
        (lambda module: module.soft_threshold([1.0], -1), "threshold must not be negative"),
        (lambda module: module.sparse_weights([1.0], lam=0), "lam must be positive"),
        (lambda module: module.gerschgorin_radii(np.ones(3)), "must be 2-D"),
    ],
)
def test_operators_reject_invalid_arguments(module, call, message):
    with pytest.raises(ValueError, match=message):
        call(module)
