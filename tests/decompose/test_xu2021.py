"""The paper's algorithm: its ranks, its iterates on video, and its warning."""

import numpy as np
import pytest

import fastrpca
from fastrpca import operators, reference
from fastrpca.datasets import make_matrix
from tests.helpers import compute_relative_error


def make_corridor_video(pixel_count=900, frame_count=140):
    """A static background, and two objects that move slowly enough to correlate many frames."""
    rng = np.random.default_rng(0)
    background = rng.uniform(60, 200, (pixel_count, 1))
    M = background + rng.normal(0, 1, (pixel_count, frame_count))
    pixels, frames = np.ogrid[:pixel_count, :frame_count]
    M[np.abs(pixels - 100 - 2 * frames) < 30] = 20
    M[np.abs(pixels - 850 + frames) < 20] = 240
    return M, background


def test_scaled_radii_keep_foreground_out_of_rank():
    M, background = make_corridor_video()
    assert operators.gerschgorin_rank(M) > operators.gerschgorin_rank(M, scaled=True) == 1
    result = fastrpca.decompose(M, method="xu2021")
    assert (result.rank, result.converged) == (1, True)
    assert np.abs(result.low_rank - background).mean() < 1


def test_figure_1_has_rank_3():
    M = 100 * make_matrix(10_000, 20, rank=3, outliers=0.05).M
    assert fastrpca.decompose(M, method="xu2021").rank == 3


@pytest.mark.parametrize("name", ["video", "rank 3"])
def test_sketched_iterates_match_exact_svd(name):
    """With this many columns, the core avoids the complete SVD wherever its error allows."""
    M = make_corridor_video()[0] if name == "video" else 50 * make_matrix(300, 140, rank=3).M
    expected = reference.decompose(M, method="xu2021")
    for order in "CF":
        result = fastrpca.decompose(np.asarray(M, order=order), method="xu2021")
        assert np.array_equal(result.history["rank"], expected.history["rank"])
        assert compute_relative_error(result.low_rank, expected.low_rank) < 1e-7


@pytest.mark.parametrize("module", [fastrpca, reference])
@pytest.mark.parametrize("max_value", [1, 65535])
def test_data_far_from_grey_levels_warns_and_names_default(module, max_value):
    M = make_corridor_video(200, 20)[0] / 255 * max_value
    with pytest.warns(fastrpca.ScaleWarning, match="0 to 255.*'adaptive'") as caught:
        module.decompose(M, method="xu2021", callback=lambda step: True)
    assert caught[0].filename == __file__
