"""Outlying rows beside other detectors, prediction intervals, and the cost of each call."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.covariance import MinCovDet
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

from fastrpca import RobustImputer, RobustPCA, decompose
from fastrpca._utils.types import Array
from fastrpca.datasets import make_matrix

from .measure import (
    Rows,
    build_parser,
    describe_hardware,
    format_duration,
    measure_best_time,
    print_table,
)

# A name, the training rows, the rows to score, and which of those are anomalies.
type LabelledRows = tuple[str, Array, Array, Array]

NEIGHBOUR_COUNT = 20
SKAB_TRAINING_ROWS = 400
# The file, the columns, the number of components, and the published and the borderline rows.
PUBLISHED_OUTLIERS = {
    "hbk.csv": (slice(None), None, range(14), []),
    "octane.csv": (slice(1, None), None, [24, 25, *range(35, 39)], []),
    "philips.csv": (slice(None), None, range(490, 565), []),
    "glass.csv.gz": (
        slice(500),
        3,
        [*range(56, 63), *range(73, 76), *range(142, 179)],
        [21, 22, 29, 179],
    ),
}
TIMED_SHAPES = (200, 20), (5000, 500), (200_000, 50)


def standardize_columns(train: Array, test: Array) -> tuple[Array, Array]:
    scaler = StandardScaler().fit(train)
    return scaler.transform(train), scaler.transform(test)


def score_min_cov_det(train: Array, test: Array) -> Array:
    train, test = standardize_columns(train, test)
    return MinCovDet(random_state=0).fit(train).mahalanobis(test)


def score_neighbours(train: Array, test: Array) -> Array:
    """The distance to the last neighbour. A training row is not its own."""
    is_training = test is train
    train, test = standardize_columns(train, test)
    neighbours = NearestNeighbors(n_neighbors=NEIGHBOUR_COUNT).fit(train)
    return neighbours.kneighbors(None if is_training else test)[0][:, -1]


# A higher score is more anomalous.
DETECTORS: dict[str, Callable[[Array, Array], Array]] = {
    "RobustPCA": lambda train, test: -RobustPCA().fit(train).score_samples(test),
    "MinCovDet": score_min_cov_det,
    "IsolationForest": lambda train, test: (
        -IsolationForest(random_state=0).fit(train).score_samples(test)
    ),
    "Nearest neighbours": score_neighbours,
}


def load_anomaly_sets(data_directory: Path) -> Iterator[LabelledRows]:
    for path in sorted((data_directory / "anomaly").glob("*.npz")):
        with np.load(path) as archive:
            X, labels = archive["X"].astype(float), archive["y"]
            if "train_row_count" in archive:
                count = int(archive["train_row_count"])
                yield path.stem, X[:count], X[count:], labels[count:]
            else:
                yield path.stem, X, X, labels


def load_held_out_sets(data_directory: Path | None) -> Iterator[LabelledRows]:
    """Sets that no default was chosen on: classes of scikit-learn's data sets, and SKAB."""
    random = np.random.default_rng(0)
    cases = [
        ("wine, class 0", datasets.load_wine, [1, 2], [0], 10),
        ("wine, class 2", datasets.load_wine, [0, 1], [2], 20),
        ("breast cancer, 6% malignant", datasets.load_breast_cancer, [1], [0], 21),
        ("breast cancer, 20% malignant", datasets.load_breast_cancer, [1], [0], 90),
        ("digit 0 among the others", datasets.load_digits, range(1, 10), [0], 50),
        ("digit 8 among 3", datasets.load_digits, [3], [8], 25),
        ("other digits among 0", datasets.load_digits, [0], range(1, 10), 20),
        ("iris, class 0", datasets.load_iris, [1, 2], [0], 15),
    ]
    for name, load, normal_classes, anomalous_classes, count in cases:
        X, classes = load(return_X_y=True)
        anomalies = random.choice(np.flatnonzero(np.isin(classes, anomalous_classes)), count, False)
        rows = np.r_[np.flatnonzero(np.isin(classes, normal_classes)), anomalies]
        X = X[rows]
        yield name, X, X, np.isin(rows, anomalies)
    for path in sorted((data_directory / "skab").glob("*.csv")) if data_directory else ():
        table = pd.read_csv(path, sep=";", index_col=0)
        X, count = table.drop(columns=["anomaly", "changepoint"]).to_numpy(), SKAB_TRAINING_ROWS
        yield f"SKAB {path.stem}", X[:count], X[count:], table["anomaly"].to_numpy()[count:]


def benchmark_detectors(sets: Iterator[LabelledRows]) -> Rows:
    areas = []
    for name, train, test, labels in sets:
        areas.append([roc_auc_score(labels, score(train, test)) for score in DETECTORS.values()])
        yield [name, *(f"{area:.3f}" for area in areas[-1])]
    yield ["Mean", *(f"{area:.3f}" for area in np.mean(areas, 0))]


def benchmark_published(data_directory: Path) -> Rows:
    for name, (columns, n_components, expected, borderline) in PUBLISHED_OUTLIERS.items():
        X = pd.read_csv(data_directory / "published" / name).to_numpy()[:, columns]
        decisions = RobustPCA(n_components).fit(X).decision_function(X)
        is_expected = np.delete(np.isin(np.arange(len(X)), expected), borderline)
        decisions = np.delete(decisions, borderline)
        counts = (
            is_expected.sum(),
            is_expected[np.argsort(decisions)[: is_expected.sum()]].sum(),
            (decisions[is_expected] < 0).sum(),
            (decisions[~is_expected] < 0).sum(),
        )
        yield [f"{name.partition('.')[0]}, {X.shape[0]} x {X.shape[1]}", *map(str, counts)]


def benchmark_coverage(data_directory: Path) -> Rows:
    """A tenth of the entries are hidden at random."""
    coverages = []
    for path in sorted((data_directory / "tables").glob("*.npz")):
        with np.load(path) as archive:
            M = archive[archive.files[0]].astype(float)
        is_hidden = (np.random.default_rng(0).random(M.shape) < 0.1) & ~np.isnan(M)
        is_hidden &= np.nanstd(M, 0) > 0
        result = decompose(np.where(is_hidden, np.nan, M))
        is_covered = np.abs(result.low_rank - M) <= 1.96 * result.prediction_std
        coverages.append(is_covered[is_hidden].mean())
        yield [path.stem, f"{coverages[-1]:.1%}"]
    yield ["Mean", f"{np.mean(coverages):.1%}"]


def read_output(result: object, name: str) -> object:
    vars(result).pop(name, None)
    return getattr(result, name)


def time_calls(shape: tuple[int, int]) -> dict[str, float]:
    X = make_matrix(*shape, rank=5, outliers=0.02, noise=0.05, missing=0.02).M + 10
    model, imputer, result = RobustPCA().fit(X), RobustImputer().fit(X), decompose(X)
    calls = {
        "fit": partial(RobustPCA().fit, X),
        "decompose": partial(decompose, X),
        "transform": partial(model.transform, X),
        "predict": partial(model.predict, X),
        "RobustPCA.decompose": partial(model.decompose, X),
        "RobustImputer.fit": partial(RobustImputer().fit, X),
        "RobustImputer.transform": partial(imputer.transform, X),
        "z_scores": partial(read_output, result, "z_scores"),
        "prediction_std": partial(read_output, result, "prediction_std"),
    }
    return {name: measure_best_time(call, 3)[0] for name, call in calls.items()}


def benchmark_calls() -> Rows:
    columns = [time_calls(shape) for shape in TIMED_SHAPES]
    yield ["`fit`", *(format_duration(times["fit"]) for times in columns)]
    for name in [*columns[0]][1:]:
        yield [f"`{name}`", *(f"{times[name] / times['fit']:.2f}" for times in columns)]


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--only", choices=["rows", "intervals", "time"], help="run one part")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(describe_hardware(), end="\n\n")
    if options.only in (None, "rows"):
        header = ["ROC AUC", *DETECTORS]
        if options.data:
            print_table(header, benchmark_detectors(load_anomaly_sets(options.data)))
            titles = ["Data", "Published", "Among the worst as many", "Flagged", "Others flagged"]
            print_table(titles, benchmark_published(options.data))
        print_table(header, benchmark_detectors(load_held_out_sets(options.data)))
    if options.data and options.only in (None, "intervals"):
        print_table(["Table", "Coverage"], benchmark_coverage(options.data))
    if options.only in (None, "time"):
        shapes = [f"{rows:,} x {columns}" for rows, columns in TIMED_SHAPES]
        print_table(["Time over that of `fit`", *shapes], benchmark_calls())


if __name__ == "__main__":
    main()
