"""The reference makes no call to the core."""

import numpy as np
import pytest

from fastrpca import _native, reference  # noqa: TID251
from fastrpca.datasets import make_subspaces
from tests.helpers import METHODS


@pytest.fixture(autouse=True)
def remove_native_functions(monkeypatch):
    for name in _native.__all__:
        monkeypatch.delattr(_native, name)


@pytest.mark.parametrize("method", METHODS)
def test_decompose_runs_without_core(problem, method):
    result = reference.decompose(100 * problem.M, method=method)
    np.testing.assert_allclose(result.U * result.s @ result.Vt, result.low_rank, atol=1e-8)
    assert result.outliers.any()


def test_sold_runs_without_core():
    assert reference.sold(make_subspaces(30, 10, 2, 2).X.T, 4, prior=np.eye(30)).converged


def test_robust_pca_runs_without_core():
    low_rank, _ = reference.robust_pca(np.ones((3, 4, 5)), n_iter_max=500)
    np.testing.assert_allclose(low_rank, 1, atol=1e-5)


def test_operators_run_without_core(problem):
    assert reference.gerschgorin_rank(problem.low_rank) <= 3
    assert np.linalg.matrix_rank(reference.weighted_svt(Y=problem.M, rank=2)) == 2
