"""Imputes the missing third of a matrix in which a tenth of the observed entries are outliers."""

import numpy as np

import fastrpca

M, ground_truth, _ = fastrpca.datasets.make_matrix(500, 200, rank=4, outliers=0.1, missing=1 / 3)
is_missing = np.isnan(M)

result = fastrpca.decompose(M)
imputed = np.where(is_missing, result.low_rank, M)

max_error = np.abs(imputed - ground_truth)[is_missing].max()
print(f"imputed {is_missing.sum():,} entries at rank {result.rank}; max error {max_error:.0e}")
