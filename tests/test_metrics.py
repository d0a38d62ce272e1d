"""The six scores against known values, and MS-SSIM against its definition."""

from math import log10

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fastrpca.metrics import background_scores


def compute_psnr(mean_square):
    return 10 * log10(255**2 / mean_square)


def test_scores_match_known_grey_errors():
    estimate = np.full((10, 10), 100, np.uint8)
    estimate[2:5, 2:6] = 70  # 12 errors, of which the inner 2 have four neighbours in error
    estimate[7, 7] = 121  # an error by itself
    estimate[9, :4] = 120  # exactly 20 is no error
    scores = background_scores(np.full((10, 10), 100, np.uint8), estimate)
    assert scores["age"] == pytest.approx((12 * 30 + 21 + 4 * 20) / 100)
    assert (scores["peps"], scores["pceps"]) == pytest.approx((13, 2))
    assert scores["psnr"] == pytest.approx(compute_psnr((12 * 900 + 441 + 4 * 400) / 100))
    assert scores["cqm"] == scores["psnr"]


def test_pceps_excludes_border_pixels():
    assert background_scores(np.zeros((4, 5)), np.full((4, 5), 99))["pceps"] == pytest.approx(30)


def test_scores_match_known_colour_errors():
    ground_truth, estimate = (
        np.tile(np.uint8(rgb), (20, 20, 1)) for rgb in ([200, 50, 10], [20, 90, 251])
    )
    scores = background_scores(ground_truth, estimate)
    # Grey: 90.29 and 87.424. Y: 77 and 112. U: 150 and -70. V: -40 and 161.
    assert scores["age"] == 3
    assert scores["psnr"] == pytest.approx(compute_psnr(3**2))
    chroma = (compute_psnr(220**2) + compute_psnr(201**2)) / 2
    assert scores["cqm"] == pytest.approx(0.9449 * compute_psnr(35**2) + 0.0551 * chroma)
    # With no contrast, only the brightness at the coarsest scale is left.
    brightness = (2 * 90 * 87 + 2.55**2) / (90**2 + 87**2 + 2.55**2)
    assert scores["msssim"] == pytest.approx(brightness**0.1333, abs=1e-10)


def test_grey_conversion_rounds_half_up():
    blue = np.tile(np.uint8([0, 0, 250]), (2, 2, 1))
    assert background_scores(blue, 0 * blue)["age"] == 29


def compute_msssim_directly(x, y, size):
    """Use 2-D windows and central moments, neither of which the package uses."""
    offsets = np.arange(size) - (size - 1) / 2
    weights = np.exp(-(offsets[:, None] ** 2 + offsets**2) / 4.5)
    weights /= weights.sum()
    score = 1.0
    for exponent in 0.0448, 0.2856, 0.3001, 0.2363, 0.1333:
        a, b = (np.lib.stride_tricks.sliding_window_view(z, (size, size)) for z in (x, y))
        mean_a, mean_b = ((weights * z).sum((2, 3), keepdims=True) for z in (a, b))
        a, b = a - mean_a, b - mean_b
        covariance, variances = ((weights * z).sum((2, 3)) for z in (a * b, a * a + b * b))
        term = (2 * covariance + 7.65**2) / (variances + 7.65**2)
        if exponent == 0.1333:
            term *= ((2 * mean_a * mean_b + 2.55**2) / (mean_a**2 + mean_b**2 + 2.55**2))[..., 0, 0]
        score *= term.mean() ** exponent
        corners = [(i, j) for i in range(0, x.shape[0], 2) for j in range(0, x.shape[1], 2)]
        columns = (x.shape[1] + 1) // 2
        x, y = (
            np.reshape([z[i : i + 2, j : j + 2].mean() for i, j in corners], (-1, columns))
            for z in (x, y)
        )
    return score


@pytest.mark.parametrize(("shape", "window"), [((176, 187), 11), ((75, 101), 4)])
def test_msssim_matches_definition(shape, window):
    rng = np.random.default_rng(0)
    ground_truth = np.rint(
        120 + 60 * np.sin(np.indices(shape).sum(0) / 9) + rng.uniform(-20, 20, shape)
    )
    estimate = np.rint(0.8 * ground_truth + rng.uniform(0, 40, shape))
    estimate[20:50, 30:60] = 30
    expected = compute_msssim_directly(ground_truth, estimate, window)
    assert 0.5 < expected < 0.95
    assert background_scores(ground_truth, estimate)["msssim"] == pytest.approx(expected, abs=1e-10)


@settings(max_examples=30)
@given(arrays(np.uint8, st.tuples(st.just(2), st.integers(1, 40), st.integers(1, 40), st.just(3))))
def test_scores_are_symmetric_and_independent_of_dtype(pair):
    a, b = pair
    scores = background_scores(a, b)
    assert 0 <= scores["pceps"] <= scores["peps"] <= 100
    assert 0 <= scores["msssim"] <= 1 + 1e-9
    assert background_scores(b.astype(np.float32), a.astype(np.uint16) * 257) == scores
    assert [*background_scores(a, a).values()] == pytest.approx([0, 0, 0, np.inf, 1, np.inf])


@pytest.mark.parametrize(
    ("estimate", "message"),
    [
        (np.zeros((4, 5)), "4 wide and 4 high, but estimate is grey, 5 wide"),
        (np.zeros((4, 4, 2)), r"shape \(H, W\)"),
        (np.full((4, 4), np.nan), "not finite"),
        (np.linspace(0, 1.02, 16).reshape(4, 4), "multiply it by 255"),
        (np.full((4, 4), 4000), "reaches 4000"),
        (np.ma.masked_equal(np.eye(4), 1), "masked"),
    ],
)
def test_scores_reject_invalid_images(estimate, message):
    with pytest.raises(ValueError, match=message):
        background_scores(np.zeros((4, 4)), estimate)
