import pickle

import numpy as np
import pytest

import fastrpca
from fastrpca.datasets import make_matrix

pytest.importorskip("sklearn")
from sklearn.exceptions import NotFittedError

from fastrpca import RobustPCA

ROWS, COLUMNS, RANK = 12_400, 40, 3


def make_stream(noise=0.05, **options):
    X, clean, _ = make_matrix(ROWS, COLUMNS, RANK, noise=noise, **options)
    return X, np.linalg.svd(clean[:50])[2][:RANK]


def fit_in_batches(X, batch=500, model=None, **options):
    model = model or RobustPCA(**options)
    for start in range(0, len(X), batch):
        model.partial_fit(X[start : start + batch])
    return model


def compute_subspace_error(components, ground_truth):
    """Return the sine of the largest principal angle."""
    assert components.shape == ground_truth.shape
    estimated, expected = (
        np.linalg.qr(rows.T.astype(float))[0] for rows in (components, ground_truth)
    )
    return np.linalg.norm(expected - estimated @ (estimated.T @ expected), 2)


def compute_batch_error(X, ground_truth, **options):
    return compute_subspace_error(RobustPCA(**options).fit(X).components_, ground_truth)


@pytest.mark.parametrize(
    "options", [{}, {"missing": 0.4}, {"magnitude": 1e12}, {"noise": 0.3}, {"condition": 20}]
)
def test_partial_fit_approaches_batch_accuracy(options):
    X, ground_truth = make_stream(**options)
    model, batch = fit_in_batches(X), RobustPCA().fit(X)
    assert compute_subspace_error(model.components_, ground_truth) < 1.5 * compute_subspace_error(
        batch.components_, ground_truth
    )
    assert model.singular_values_ == pytest.approx(batch.singular_values_, rel=0.05)
    assert model.noise_ == pytest.approx(batch.noise_, rel=0.2)
    assert model.score_samples(X[:50]) == pytest.approx(batch.score_samples(X[:50]), rel=0.2)


def test_partial_fit_recovers_exact_stream():
    X, ground_truth = make_stream(noise=0, missing=0.1)
    assert compute_subspace_error(fit_in_batches(X).components_, ground_truth) < 1e-7


def test_partial_fit_is_independent_of_batch_size():
    X = make_stream()[0][:4096]
    components = [fit_in_batches(X, batch).components_ for batch in (1, 77, len(X))]
    assert np.array_equal(components[0], components[1])
    assert np.array_equal(components[0], components[2])


def test_partial_fit_accepts_single_first_row():
    X, ground_truth = make_stream()
    model = RobustPCA(RANK).partial_fit(X[:1])
    assert model.transform(X[:5]).shape == (5, RANK)
    assert (
        compute_subspace_error(fit_in_batches(X[1:200], 1, model).components_, ground_truth) < 0.05
    )


def test_partial_fit_state_has_bounded_size():
    X = make_stream()[0]
    model = fit_in_batches(X)
    size = len(pickle.dumps(model))
    assert size < X.nbytes / 4
    assert len(pickle.dumps(fit_in_batches(np.tile(X, (4, 1)), model=model))) < 1.01 * size


def test_partial_fit_resumes_after_pickling():
    X = make_stream()[0]
    model = pickle.loads(pickle.dumps(fit_in_batches(X[:3000])))
    assert np.array_equal(
        fit_in_batches(X[3000:], model=model).components_, fit_in_batches(X).components_
    )


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_partial_fit_handles_column_scales(scale):
    X, ground_truth = make_stream()
    scales = scale * 10 ** np.random.default_rng(0).uniform(-4, 4, COLUMNS)
    assert compute_subspace_error(
        fit_in_batches(X * scales).components_ / scales, ground_truth
    ) < 1.5 * compute_batch_error(X, ground_truth)


@pytest.mark.parametrize("columns", [COLUMNS, 10])
def test_partial_fit_increases_rank(columns):
    X, ground_truth = make_stream()
    random, new_component = np.random.default_rng(0), np.zeros((1, COLUMNS))
    new_component[0, :columns] = random.choice([-3, 3], columns)
    model = fit_in_batches(X[:8000])
    assert model.n_components_ == RANK
    fit_in_batches(X[8000:] + random.standard_normal((ROWS - 8000, 1)) * new_component, model=model)
    assert (
        compute_subspace_error(model.components_, np.vstack([ground_truth, new_component])) < 0.01
    )


def test_partial_fit_merges_components_of_different_blocks():
    X, ground_truth = make_stream()
    scores = np.random.default_rng(0).standard_normal((ROWS, 1))
    X = (
        X
        - make_matrix(ROWS, COLUMNS, RANK).low_rank
        + 10 * scores * ground_truth[np.arange(ROWS) // 2048 % 3]
    )
    assert compute_subspace_error(fit_in_batches(X).components_, ground_truth) < 0.01


@pytest.mark.parametrize("rows", [slice(0, 7000), slice(3000, None), slice(2500, 9000)])
def test_partial_fit_handles_intermittent_columns(rows):
    X, ground_truth = make_stream()
    X[rows, :10] = np.nan
    assert compute_subspace_error(
        fit_in_batches(X).components_, ground_truth
    ) < 1.5 * compute_batch_error(X, ground_truth)


@pytest.mark.parametrize("start", [0, 4500])
@pytest.mark.parametrize("fault", ["stuck", "garbage", "zeros", "missing"])
@pytest.mark.parametrize("center", [True, False])
def test_partial_fit_recovers_from_transient_fault(center, fault, start):
    X, ground_truth = make_stream()
    X, ground_truth = (
        X + 50,
        ground_truth if center else np.vstack([ground_truth, np.ones(COLUMNS)]),
    )
    bound, rows = (
        2 * compute_batch_error(X, ground_truth, center=center),
        slice(start, start + 2100),
    )
    if fault == "stuck":
        X[rows, 3] = -9999
    else:
        garbage = 1e4 * np.random.default_rng(0).standard_normal(X[rows].shape)
        X[rows] = {"garbage": garbage, "zeros": 0, "missing": np.nan}[fault]
    model = fit_in_batches(X, center=center)
    # The zeros fill a fifth of the next block too, so they are a component, as in `fit`.
    if center and fault == "zeros" and model.n_components_ > RANK:
        assert model.explained_variance_ratio_[RANK] < 1e-3
        model.components_ = model.components_[:RANK]
    assert compute_subspace_error(model.components_, ground_truth) < bound
    assert model.mean_ == pytest.approx(np.full(COLUMNS, 50 * center), abs=0.2)


def test_half_life_tracks_drift():
    X, first = make_stream()
    clean, last = make_matrix(ROWS, COLUMNS, RANK).low_rank, make_stream(seed=1)[1]
    angles = np.linspace(0, np.pi / 2, ROWS)[:, None]
    X += (np.cos(angles) - 1) * clean + np.sin(angles) * (clean @ first.T @ last)
    assert compute_subspace_error(fit_in_batches(X, half_life=200).components_, last) < 0.06
    assert fit_in_batches(X).n_components_ == 2 * RANK


def test_half_life_discards_old_subspace():
    new, ground_truth = make_stream(seed=1)
    model = RobustPCA(half_life=300).fit(make_matrix(ROWS, COLUMNS, 6, noise=0.05).M)
    assert (
        compute_subspace_error(fit_in_batches(new[:4000], model=model).components_, ground_truth)
        < 0.01
    )


def test_partial_fit_continues_fit_and_fit_resets():
    X, ground_truth = make_stream()
    model = RobustPCA().fit(X[:10_000]).partial_fit(X[10_000:])
    assert compute_subspace_error(model.components_, ground_truth) < 1.3 * compute_batch_error(
        X, ground_truth
    )
    with pytest.raises(AttributeError, match="only fit sets low_rank_"):
        _ = model.low_rank_
    other, ground_truth = make_stream(seed=1)
    assert (
        compute_subspace_error(
            model.fit(other[:500]).partial_fit(other[500:]).components_, ground_truth
        )
        < 0.01
    )


def test_partial_fit_preserves_dtype_and_reads_masks():
    X = make_stream()[0][:3000]
    assert fit_in_batches(X.astype("f4")).components_.dtype == np.float32
    is_missing = np.random.default_rng(0).random(X.shape) < 0.1
    masked = fit_in_batches(np.ma.masked_array(np.where(is_missing, np.inf, X), is_missing))
    assert np.array_equal(
        masked.components_, fit_in_batches(np.where(is_missing, np.nan, X)).components_
    )


def test_rejected_batch_leaves_state_unchanged():
    X = make_stream()[0]
    model, bad = fit_in_batches(X[:100]), X[:3000].copy()
    bad[2500, 7] = np.inf
    with pytest.raises(ValueError, match=r"X\[2500, 7\] is infinite"):
        model.partial_fit(bad)
    with pytest.raises(ValueError, match="has 39 features"):
        model.partial_fit(X[:5, 1:])
    assert np.array_equal(
        fit_in_batches(X[100:], model=model).components_, fit_in_batches(X).components_
    )


def test_partial_fit_reports_invalid_input_and_non_convergence():
    X = make_stream()[0][:300]
    with pytest.raises(NotFittedError):
        RobustPCA().partial_fit(X * np.nan).transform(X)
    with pytest.raises(ValueError, match="half_life must be"):
        RobustPCA(half_life=0).partial_fit(X)
    with pytest.warns(fastrpca.ConvergenceWarning) as caught:
        RobustPCA(max_iter=2).partial_fit(X)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("n_components", [None, 2, 0.7])
def test_partial_fit_matches_batch_pca(n_components):
    random = np.random.default_rng(0)
    axes = np.linalg.qr(random.normal(size=(COLUMNS, 3)))[0].T
    X = random.normal(size=(8192, 3)) * [6, 4, 2] @ axes + random.normal(0, 0.1, (8192, COLUMNS))
    X += random.uniform(100, 200, COLUMNS)
    model, batch = fit_in_batches(X, n_components=n_components), RobustPCA(n_components).fit(X)
    assert model.mean_ == pytest.approx(batch.mean_, abs=0.02)
    assert model.explained_variance_ == pytest.approx(batch.explained_variance_, rel=0.03)
    assert model.explained_variance_ratio_ == pytest.approx(
        batch.explained_variance_ratio_, abs=0.01
    )
    assert ((model.components_ * batch.components_).sum(1) > 0.999).all()
    assert (model.predict(X) == -1).mean() < 0.01


def test_partial_fit_flags_block_of_similar_outliers():
    X = make_stream(outliers=0)[0]
    is_outlier = np.arange(ROWS) // 2048 == 3
    X[is_outlier] += 2 * make_matrix(ROWS, COLUMNS, RANK).low_rank[np.abs(X).sum(1).argmax()]
    labels = fit_in_batches(X).predict(X)
    assert (labels[is_outlier] == -1).mean() > 0.9
    assert (labels[~is_outlier] == -1).mean() < 0.01


def test_pickle_holds_only_pending_rows():
    X = make_stream()[0][:2100]
    data = pickle.dumps(fit_in_batches(X))
    assert [row for row in range(len(X)) if X[row].tobytes() in data] == [*range(2048, 2100)]
