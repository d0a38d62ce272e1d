import pickle
import tracemalloc

import numpy as np
import pytest

import fastrpca
from fastrpca.datasets import make_matrix
from tests.helpers import METHODS, SCALE_INVARIANT_METHODS, compute_relative_error


@pytest.mark.filterwarnings("ignore::fastrpca.ScaleWarning")
@pytest.mark.parametrize("method", METHODS)
def test_decomposition_sums_to_unmodified_input(method, noisy_problem):
    M = noisy_problem.M.copy()
    result = fastrpca.decompose(M, method=method)
    assert np.array_equal(M, noisy_problem.M)
    M[:] = 0
    L, S = result
    assert compute_relative_error(L + S, noisy_problem.M) < 1e-4
    assert compute_relative_error(result.U * result.s @ result.Vt, L) < 1e-12
    np.testing.assert_allclose(result.Vt @ result.Vt.T, np.eye(result.rank), atol=1e-12)
    assert (np.diff(result.s) <= 0).all()
    assert len(result.history) == result.n_iter
    assert np.broadcast_shapes(result.noise.shape, M.shape) == M.shape


@pytest.mark.parametrize("method", SCALE_INVARIANT_METHODS)
def test_sparse_is_zero_at_inliers(method, problem):
    result = fastrpca.decompose(problem.M, method=method)
    assert np.array_equal(result.sparse != 0, problem.sparse != 0)
    assert np.array_equal(result.outliers, problem.sparse != 0)


def test_low_rank_is_built_on_first_access():
    M = make_matrix(2000, 200).M
    tracemalloc.start()
    result = fastrpca.decompose(M)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * M.nbytes
    assert result.low_rank is result.low_rank


@pytest.mark.filterwarnings("ignore::fastrpca.ScaleWarning")
@pytest.mark.parametrize("method", METHODS)
def test_max_iter_returns_result_with_warning(method, problem):
    max_iter = 2 if method == "adaptive" else 6
    with pytest.warns(fastrpca.ConvergenceWarning, match=f"max_iter={max_iter}") as caught:
        result = fastrpca.decompose(problem.M, method=method, max_iter=max_iter)
    assert caught[0].filename == __file__
    assert (result.converged, result.n_iter) == (False, max_iter)
    assert compute_relative_error(result.low_rank, problem.low_rank) < 0.5
    assert compute_relative_error(result.low_rank + result.sparse, problem.M) < 1e-12


def test_callback_receives_iterations_and_stops_solve(problem):
    iterations = []
    result = fastrpca.decompose(
        problem.M, callback=lambda step: iterations.append(step) or step.number == 4
    )
    assert (result.n_iter, result.converged) == (4, False)
    assert [step.E_M for step in iterations] == result.history.E_M.tolist()


def test_callback_exception_propagates(problem):
    with pytest.raises(ZeroDivisionError):
        fastrpca.decompose(problem.M, callback=lambda _: 1 / 0)


def test_progress_bar_appears_only_on_request(problem, capsys):
    fastrpca.decompose(problem.M)
    assert capsys.readouterr() == ("", "")
    fastrpca.decompose(problem.M, progress=True)
    assert "fastrpca" in capsys.readouterr().err


def test_sampled_history_approximates_exact_history():
    M = make_matrix(90, 80).M
    with pytest.warns(fastrpca.ConvergenceWarning):
        second, third = (fastrpca.decompose(M, max_iter=count).low_rank for count in (2, 3))
    assert fastrpca.decompose(M).history.E_L[2] == pytest.approx(
        np.linalg.norm(third - second), rel=0.3
    )


def test_decomposition_survives_pickling(problem):
    result = fastrpca.decompose(problem.M)
    copy = pickle.loads(pickle.dumps(result))
    assert np.array_equal(copy.low_rank, result.low_rank)
    assert repr(copy).startswith(
        "<Decomposition 120 x 80 float64: rank 3, noise 0, 'adaptive' converged"
    )


@pytest.mark.parametrize(
    "M",
    [
        make_matrix(2000, 50).M,
        np.zeros((3, 3)),
        1j * make_matrix(60, 20, rank=2).M,
        1j * make_matrix(60, 20, rank=2, noise=0.1).M,
    ],
)
def test_plot_draws_all_panels(M):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    figure = fastrpca.decompose(M).plot()
    figure.canvas.draw()
    assert {"M", "S", "Singular values", "Convergence"} < {axes.get_title() for axes in figure.axes}
    pyplot.close(figure)


def test_outliers_preserves_numpy_error_state(problem):
    before = np.geterr()
    assert fastrpca.decompose(np.asfortranarray(problem.M)).outliers.any()
    assert np.geterr() == before


def test_editing_sparse_keeps_outliers(noisy_problem):
    result, expected = fastrpca.decompose(noisy_problem.M), fastrpca.decompose(noisy_problem.M)
    result.sparse[:] = 0
    for edited in pickle.loads(pickle.dumps(result)), result:
        np.testing.assert_array_equal(edited.outliers, expected.outliers)
