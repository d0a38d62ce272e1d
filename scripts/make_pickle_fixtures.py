"""Pickles results and estimators of the installed release into tests/fixtures/pickles/VERSION.

Run it once per release, with that release's wheel installed. The tests then require every later
version to load these files with the values in expected.npz. It uses only public names.
"""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fastrpca
from fastrpca import compat, datasets, reference, video

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "tests/fixtures/pickles" / fastrpca.__version__
RESULT_ATTRIBUTES = "low_rank sparse outliers noise U s Vt history rank n_iter converged method"
ESTIMATOR_ATTRIBUTES = "components_ singular_values_ noise_ n_components_ n_features_in_ n_iter_"


def build_fixtures() -> tuple[dict[str, tuple[Any, str]], dict[str, Any]]:
    """Returns each object with the attributes to record, and further arrays to record."""
    X, clean, _ = datasets.make_matrix(400, 16, rank=2, outliers=0.03, noise=0.02, seed=1)
    M, new_rows = X[:60], X[300:]
    frame = pd.DataFrame(M, index=np.arange(60) * 2, columns=[f"sensor {n}" for n in range(16)])
    samples = datasets.make_subspaces(36, 10, subspaces=2, dimension=2, noise=0.02).X
    model = fastrpca.RobustPCA().fit(frame)
    # Blocks have 64 rows at this half-life, so three are solved and eight rows are buffered.
    stream = fastrpca.RobustPCA(half_life=128).partial_fit(X[:200])
    r_pca = compat.R_pca(M[:20])
    r_pca.fit()
    separation = video.separate(datasets.make_clip(12, 18, 24, colour=False).frames)
    iterations: list[fastrpca.Iteration] = []
    result = fastrpca.decompose(M, callback=iterations.append)
    fixtures = {
        "decomposition": (result, RESULT_ATTRIBUTES),
        "decomposition_dataframe": (fastrpca.decompose(frame), RESULT_ATTRIBUTES),
        "decomposition_pcp": (
            fastrpca.decompose(M.astype(np.float32), method="pcp"),
            RESULT_ATTRIBUTES + " gap",
        ),
        "decomposition_reference": (reference.decompose(M), RESULT_ATTRIBUTES),
        "iteration": (iterations[0], "number E_L E_S E_M rank"),
        "robust_pca": (model, ESTIMATOR_ATTRIBUTES + " low_rank_ sparse_"),
        "robust_pca_stream": (stream, ESTIMATOR_ATTRIBUTES + " half_life"),
        "robust_pca_unfitted": (fastrpca.RobustPCA(3, tol=1e-4), "n_components tol"),
        "sold_fit": (fastrpca.sold(samples.T, 4), "A B E objective lam beta gamma converged"),
        "subspace_clustering": (
            fastrpca.SubspaceClustering(2, 2).fit(samples),
            "labels_ subspace_dim_ n_clusters",
        ),
        "compat_r_pca": (r_pca, "D L S mu lmbda"),
        "compat_pcp": (compat.PCP().fit(M[:20]), "low_rank_ sparse_ n_iter_ tol"),
        "separation": (separation, "frames background backgrounds masks noise rank"),
        "separation_masks": (separation.masks, "shape"),
        # A pipeline or a task queue stores functions by reference.
        "functions": (
            [fastrpca.decompose, fastrpca.sold, reference.sold, video.separate, video.segment],
            "",
        ),
    }
    arrays = {
        "new_rows": new_rows,
        "new_rows_clean": clean[300:],
        "robust_pca_scores": model.transform(pd.DataFrame(new_rows, columns=frame.columns)),
        "robust_pca_stream_scores": stream.transform(new_rows),
    }
    return fixtures, arrays


def main() -> None:
    OUTPUT_DIRECTORY.mkdir(parents=True)
    fixtures, arrays = build_fixtures()
    for name, (value, attributes) in fixtures.items():
        (OUTPUT_DIRECTORY / f"{name}.pickle").write_bytes(pickle.dumps(value))
        arrays |= {f"{name}.{key}": np.asarray(getattr(value, key)) for key in attributes.split()}
    np.savez_compressed(OUTPUT_DIRECTORY / "expected.npz", **arrays)


if __name__ == "__main__":
    main()
