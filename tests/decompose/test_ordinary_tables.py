"""The default method on the kinds of table that people have, each with a known answer."""

import numpy as np
import pytest

import fastrpca
from tests.helpers import compute_relative_error

NOISE = 0.1


@pytest.fixture(params=range(3))
def random(request):
    return np.random.default_rng([request.param, 13])


def draw_readings(random, shape, factor_count):
    """Return noisy sensors that share factors. Their baselines add one to the rank."""
    gains = random.uniform(2, 7, (factor_count, shape[1]))
    gains[random.random(gains.shape) < 0.5] *= -1
    signal = random.standard_normal((shape[0], factor_count)) @ gains
    return signal + random.uniform(20, 1500, shape[1]) + random.normal(0, NOISE, shape)


def draw_spikes(random, shape, count, first_column=0):
    """Return a mask with ``count`` entries, in different rows."""
    is_spike = np.zeros(shape, bool)
    rows = random.permutation(shape[0])[:count]
    is_spike[rows, random.integers(first_column, shape[1], count)] = True
    return is_spike


def assert_detected(flagged, expected, max_false_rate=0.002):
    assert flagged[expected].mean() >= 0.9
    assert flagged[~expected].mean() <= max_false_rate


@pytest.mark.parametrize(
    ("shape", "factor_count", "spike_count"),
    [((800, 5), 1, 3), ((36, 9), 1, 2), ((900, 24), 9, 80), ((28, 500), 3, 16)],
    ids=["few_sensors", "few_rows", "many_factors", "wide"],
)
def test_sensor_table_gives_rank_and_spikes(random, shape, factor_count, spike_count):
    is_spike = draw_spikes(random, shape, spike_count)
    result = fastrpca.decompose(draw_readings(random, shape, factor_count) + 6 * is_spike)
    assert result.rank == factor_count + 1
    assert_detected(result.outliers, is_spike)


@pytest.mark.parametrize("weights", [np.ones(7), np.eye(7)[0]], ids=["total", "copy"])
def test_derived_column_leaves_ordinary_rows_unflagged(random, weights):
    is_spike = draw_spikes(random, (900, 7), 12, first_column=1)
    M = draw_readings(random, (900, 7), 1) + 8 * is_spike
    result = fastrpca.decompose(np.column_stack([M, M @ weights]).round(2))
    assert_detected(result.outliers.any(1), is_spike.any(1), 0.01)


def test_pattern_in_few_rows_is_an_anomaly(random):
    M = draw_readings(random, (1200, 40), 2)
    M[300:308] += random.normal(0, 4, 40)
    result = fastrpca.decompose(M)
    assert result.rank == 3
    assert result.outliers[300:308].mean() > 0.5


def test_pattern_in_many_rows_is_a_component(random):
    M = draw_readings(random, (1200, 40), 2)
    M[-150:] += random.normal(0, 4, (150, 1)) * random.standard_normal(40)
    result = fastrpca.decompose(M)
    assert result.rank == 4
    assert result.outliers.mean() < 0.002


def test_one_hot_columns_are_not_outliers(random):
    one_hot = random.integers(8, size=(900, 1)) == np.arange(8)
    result = fastrpca.decompose(np.hstack([draw_readings(random, (900, 14), 2), one_hot]))
    assert result.outliers.any(1).mean() < 0.02


def test_coarse_sensor_is_not_flagged(random):
    is_spike = draw_spikes(random, (900, 12), 12, first_column=1)
    M = draw_readings(random, (900, 12), 2) + 6 * is_spike
    M[:, 0] = M[:, 0].round(-1)
    assert_detected(fastrpca.decompose(M).outliers, is_spike)


def test_columns_that_start_late_are_imputed(random):
    expected = random.standard_normal((1500, 3)) @ random.standard_normal((3, 18))
    M = expected + random.normal(0, 0.01, expected.shape)
    M[:800, -4:] = np.nan
    result = fastrpca.decompose(M)
    assert result.rank == 3
    assert compute_relative_error(result.low_rank[:800, -4:], expected[:800, -4:]) < 0.01


def test_low_rank_stays_in_range_of_nearly_binary_data(random):
    is_on = random.standard_normal((140, 2)) @ random.standard_normal((2, 50)) > 0
    low_rank = fastrpca.decompose(is_on + random.normal(0, 1e-5, is_on.shape)).low_rank
    assert np.abs(low_rank).max() < 3


def test_rounding_errors_of_periodic_series_are_not_outliers(random):
    days = random.uniform(2, 20) * np.cos(np.arange(28 * 48) * np.pi / 24).reshape(28, 48)
    is_spike = draw_spikes(random, days.shape, 1)
    np.testing.assert_array_equal(fastrpca.decompose(days + 7 * is_spike).outliers, is_spike)


def test_adjacent_spikes_at_end_of_trend_are_flagged(random):
    weeks = random.normal(np.arange(84.0)).reshape(12, 7)
    weeks[-1, 2:4] += 35
    assert fastrpca.decompose(weeks).outliers[-1, 2:4].all()


def test_sparse_counts_give_their_rates(random):
    rates = random.exponential(size=(500, 2)) @ random.exponential(0.125, (2, 220))
    result = fastrpca.decompose(random.poisson(rates))
    assert compute_relative_error(result.low_rank, rates) < 0.4
    assert result.outliers.mean() < 0.01


def test_unverifiable_rank_warns_unless_it_is_given(random):
    M = random.standard_normal((300, 1)) * [1, 2] + 0.02 * random.standard_normal((300, 2))
    with pytest.warns(fastrpca.StructureWarning, match="2 noisy features are too few"):
        fastrpca.decompose(M)
    assert fastrpca.decompose(M, rank=1).rank == 1


def test_duplicate_columns_have_no_outliers(random):
    assert not fastrpca.decompose(np.tile(draw_readings(random, (500, 10), 2), 2)).outliers.any()


def test_dependent_columns_do_not_misplace_outliers(random):
    """A total and its terms agree exactly, so an outlier in one could be assigned to any."""
    M = draw_readings(random, (1000, 12), 2)
    M = np.c_[M, M[:, :3].sum(1), M[:, 3:6].sum(1)]
    is_outlier = random.random(M.shape) < 0.02
    errors = fastrpca.decompose(M + is_outlier * 10 * M.std(0)).low_rank - M
    assert np.abs(errors / M.std(0)).max() < 1


def test_columns_that_are_active_together_form_a_component(random):
    """Ten columns are 100 times their usual spread in a quarter of the rows."""
    M = draw_readings(random, (800, 120), 2)
    M[:, :10] *= 0.1
    M[::4, :10] += random.uniform(5, 15, (200, 1)) * random.uniform(1, 2, 10)
    assert fastrpca.decompose(M).outliers[::4, :10].mean() < 0.01
