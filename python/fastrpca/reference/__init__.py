"""The solvers in plain NumPy, with dense arrays and exact SVDs, to be read beside the papers.

They make no call to the Rust core. The parity tests compare the core with them.
"""

from .._utils import operator_arguments as arguments
from . import operators
from ._decompose import decompose
from ._sold import sold
from ._tensor import robust_pca
from ._validation import add_validation

gerschgorin_radii = add_validation(
    operators.gerschgorin_radii, arguments.validate_gerschgorin_arguments
)
gerschgorin_rank = add_validation(
    operators.gerschgorin_rank, arguments.validate_gerschgorin_arguments
)
soft_threshold = add_validation(operators.soft_threshold, arguments.validate_threshold_arguments)
sparse_weights = add_validation(operators.sparse_weights, arguments.validate_weight_arguments)
weighted_svt = add_validation(operators.weighted_svt, arguments.validate_svt_arguments)

__all__ = [
    "decompose",
    "gerschgorin_radii",
    "gerschgorin_rank",
    "robust_pca",
    "soft_threshold",
    "sold",
    "sparse_weights",
    "weighted_svt",
]
