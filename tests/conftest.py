import importlib.util

import pytest

from fastrpca.datasets import make_matrix

if importlib.util.find_spec("hypothesis"):
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
    settings.load_profile("seeded")


@pytest.fixture
def problem():
    return make_matrix(120, 80, rank=3, outliers=0.08, seed=1)


@pytest.fixture
def noisy_problem():
    return make_matrix(150, 90, rank=3, outliers=0.08, noise=0.05, seed=2)
