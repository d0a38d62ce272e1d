"""The default method against ground truth: a subset of the accuracy benchmark."""

import numpy as np
import pytest

import fastrpca
from benches.families import EXACT_FAMILIES, FLOAT64_ONLY_FAMILIES, NOISY_FAMILIES
from fastrpca.datasets import make_clip, make_matrix
from tests.helpers import compute_relative_error

SEEDS = [2000, 2001, 2002]


@pytest.mark.parametrize("family", EXACT_FAMILIES)
@pytest.mark.parametrize("seed", SEEDS)
def test_decompose_recovers_exact_families(family, seed):
    problem = EXACT_FAMILIES[family](np.random.default_rng(seed))
    result = fastrpca.decompose(problem.M)
    assert result.rank == problem.rank
    assert problem.compute_error(result.low_rank) < problem.bound
    assert not result.noise.any()
    if family not in FLOAT64_ONLY_FAMILIES:
        result = fastrpca.decompose(problem.M.astype(np.float32))
        assert result.rank == problem.rank
        assert problem.compute_error(result.low_rank) < 1e-4


@pytest.mark.parametrize("family", NOISY_FAMILIES)
@pytest.mark.parametrize("seed", SEEDS)
def test_decompose_approaches_oracle_on_noisy_families(family, seed):
    problem = NOISY_FAMILIES[family](np.random.default_rng(seed))
    result = fastrpca.decompose(problem.M)
    assert result.rank == problem.rank
    assert np.linalg.norm(result.low_rank - problem.L) < 1.25 * problem.compute_oracle_error()
    if family.startswith("Gaussian"):
        assert np.median(result.noise / problem.deviation) == pytest.approx(1, abs=0.15)
        assert problem.compute_outlier_f1(result.outliers) > 0.95


def test_decompose_recovers_low_poisson_rates():
    random = np.random.default_rng(0)
    rates = random.gamma(1, size=(600, 3)) @ random.gamma(1, size=(3, 300)) / 6
    result = fastrpca.decompose(random.poisson(rates))
    assert result.rank == 3
    assert compute_relative_error(result.low_rank, rates) < 0.25


def test_decompose_handles_column_offsets_and_scales():
    problem = make_matrix(800, 30, rank=2, outliers=0.03)
    random = np.random.default_rng(1)
    scales = 10 ** random.uniform(-2, 2, 30)
    offsets = scales * 10 ** random.uniform(-1, 3, 30)
    result = fastrpca.decompose(problem.M * scales + offsets)
    assert result.rank == 3
    assert compute_relative_error((result.low_rank - offsets) / scales, problem.low_rank) < 1e-5


@pytest.mark.parametrize(("lighting", "rank"), [(0, 1), (0.3, 2)])
def test_video_rank_matches_lighting_rank(lighting, rank):
    video = make_clip(80, 60, 80, colour=False, lighting=lighting)
    result = fastrpca.decompose(video.frames.reshape(80, -1))
    assert result.rank == rank
    assert np.abs(result.low_rank[0] - video.background.ravel()).mean() < 0.6


@pytest.mark.parametrize("rank", [1, 3, 6, 80])
def test_rank_option_sets_result_rank(problem, rank):
    result = fastrpca.decompose(problem.M, rank=rank)
    assert result.rank == len(result.s) == rank
    np.testing.assert_allclose(result.U.T @ result.U, np.eye(rank), atol=1e-10)
    if rank in (3, 6):
        assert compute_relative_error(result.low_rank, problem.low_rank) < 1e-6


@pytest.mark.parametrize("rank", [2, 3, 7])
def test_rank_option_gives_nonzero_components_on_noisy_data(noisy_problem, rank):
    assert np.count_nonzero(fastrpca.decompose(noisy_problem.M, rank=rank).s) == rank


def test_estimate_rank_matches_decompose(noisy_problem):
    assert fastrpca.estimate_rank(noisy_problem.M) == fastrpca.decompose(noisy_problem.M).rank == 3


def test_decompose_recovers_skewed_positive_factors():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        L = rng.lognormal(size=(200, 15)) @ rng.uniform(0.2, 1, (15, 100))
        result = fastrpca.decompose(L)
        assert result.rank == 15, seed
        np.testing.assert_allclose(result.low_rank, L, rtol=1e-5)


def test_decompose_finds_component_active_in_fifth_of_rows():
    failure_count = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        scores = rng.normal(size=(1000, 5))
        scores[:, -1] *= 3 * (rng.random(1000) < 0.2)
        failure_count += fastrpca.decompose(scores @ rng.normal(size=(5, 100))).rank != 5
    assert failure_count <= 3
