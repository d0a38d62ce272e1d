from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._core.distributed import BlockExecutor
from ._core.model import Model
from ._core.options import SolverOptions
from ._core.sold import Prior, SoldOptions
from ._core.video import Background, Detector, FrameMatrix, OnlineState, UpdateRates
from ._utils.progress import IterationHook
from ._utils.tensor_problem import TensorOptions

__all__ = [
    "ORIENTATION_CORNER_LEN",
    "VERSION",
    "apply_soft_threshold",
    "apply_weighted_svt",
    "build_backgrounds",
    "build_model",
    "compare_textures",
    "compare_with_image",
    "compute_cell_means",
    "compute_factor_svd",
    "compute_gerschgorin_radii",
    "compute_masks",
    "compute_median_image",
    "compute_median_residual",
    "compute_predictive_ratios",
    "compute_sparse_weights",
    "count_components",
    "decompose",
    "estimate_gerschgorin_rank",
    "estimate_rank",
    "find_regions",
    "format_rows",
    "get_available_threads",
    "get_instruction_set",
    "label_regions",
    "measure_cell_residuals",
    "measure_pixel_noise",
    "prefers_transpose",
    "solve_block",
    "solve_blocks",
    "solve_rows",
    "solve_sold",
    "solve_tensor",
    "sum_residuals",
    "trace_iteration",
    "update_online_state",
    "validate_options",
    "validate_sold_options",
    "write_low_rank",
    "write_sparse",
]

type _Floats = NDArray[np.float64]
type _Singles = NDArray[np.float32]
type _Mask = NDArray[np.bool_] | None
type _Pair = tuple[_Floats, _Floats]

ORIENTATION_CORNER_LEN: int
VERSION: str

def get_instruction_set() -> str: ...
def get_available_threads() -> int: ...
def validate_options(options: SolverOptions, shape: tuple[int, ...]) -> None: ...
def decompose(
    values: NDArray[Any],
    observed: _Mask,
    options: SolverOptions,
    keeps_orientation: bool,
    callback: IterationHook,
) -> dict[str, Any]: ...
def estimate_rank(
    values: NDArray[Any], observed: _Mask, threads: int | None, callback: IterationHook
) -> tuple[int, bool, int, bool]: ...
def prefers_transpose(corner: _Floats) -> bool: ...
def solve_block(
    values: NDArray[Any], first_row: int, request: bytes, threads: int | None
) -> bytes: ...
def solve_blocks(
    executor: BlockExecutor,
    tall_shape: tuple[int, int],
    is_transposed: bool,
    epsilon: float,
    options: SolverOptions,
    callback: IterationHook,
) -> dict[str, Any]: ...
def validate_sold_options(options: SoldOptions, shape: tuple[int, ...], prior: Prior) -> None: ...
def solve_sold(
    samples: NDArray[Any], prior: Prior, options: SoldOptions, callback: IterationHook
) -> dict[str, Any]: ...
def build_model(
    offsets: _Floats, loadings: _Floats, deviations: _Floats, min_deviations: _Floats
) -> dict[str, Any]: ...
def solve_rows(
    values: NDArray[Any], observed: _Mask, model: Model, threads: int | None
) -> tuple[_Floats, _Floats, _Floats]: ...
def trace_iteration(
    values: _Floats,
    is_single_precision: bool,
    tolerance: float,
    warm_up_count: int,
    forced_count: int,
    is_annealing: bool,
) -> dict[str, Any]: ...
def compute_predictive_ratios(
    values: NDArray[Any], model: Model, threads: int | None
) -> _Floats: ...
def count_components(
    signal: _Floats, variance_fractions: _Floats, shape: tuple[float, float], min_rank: int
) -> int: ...
def sum_residuals(
    values: NDArray[Any],
    observed: _Mask,
    factors: _Pair,
    mean: _Floats,
    deviations: _Floats,
    threads: int | None,
) -> _Floats: ...
def compute_factor_svd(factors: _Pair) -> tuple[_Floats, _Floats, _Floats]: ...
def write_low_rank(factors: _Pair, output: NDArray[Any], threads: int | None) -> None: ...
def write_sparse(
    factors: _Pair,
    values: NDArray[Any],
    observed: _Mask,
    zero_tolerance: _Pair,
    output: NDArray[Any],
    threads: int | None,
) -> None: ...
def apply_weighted_svt(matrix: _Floats, rank: int) -> _Floats: ...
def solve_tensor(
    values: _Floats,
    shape: tuple[int, ...],
    is_complex: bool,
    weights: _Floats | None,
    options: TensorOptions,
) -> tuple[_Floats, _Floats, list[float], bool]: ...
def compute_gerschgorin_radii(matrix: _Floats, is_scaled: bool) -> _Floats: ...
def estimate_gerschgorin_rank(radii: _Floats, sample_count: int) -> int: ...
def apply_soft_threshold(values: _Floats, thresholds: _Floats) -> _Floats: ...
def compute_sparse_weights(sparse: _Floats, mu: float, lam: float, epsilon: float) -> _Floats: ...
def format_rows(values: _Floats) -> str: ...
def compute_cell_means(frames: FrameMatrix, indices: list[int]) -> _Singles: ...
def compare_with_image(
    frames: FrameMatrix, indices: list[int], image: _Singles, row_step: int
) -> _Singles: ...
def compare_textures(
    frames: FrameMatrix, image: _Singles, min_changes: _Singles, tolerances: _Singles
) -> _Singles: ...
def compute_median_image(
    frames: FrameMatrix, indices: NDArray[np.uintp], gains: _Singles
) -> _Singles: ...
def compute_median_residual(
    frames: FrameMatrix, indices: list[int], background: Background
) -> _Singles: ...
def build_backgrounds(
    frames: FrameMatrix, indices: list[int], background: Background
) -> _Singles: ...
def measure_cell_residuals(
    frames: FrameMatrix, indices: list[int], background: Background
) -> _Singles: ...
def measure_pixel_noise(
    frames: FrameMatrix,
    indices: list[int],
    background: Background,
    weights: _Singles,
    limits: _Singles,
) -> _Singles: ...
def compute_masks(
    frames: FrameMatrix, indices: list[int], background: Background, detector: Detector
) -> NDArray[np.bool_]: ...
def update_online_state(
    frames: FrameMatrix, state: OnlineState, mask: NDArray[np.bool_], rates: UpdateRates
) -> None: ...
def label_regions(mask: NDArray[np.bool_]) -> NDArray[np.uintp]: ...
def find_regions(mask: NDArray[np.bool_]) -> NDArray[np.uintp]: ...
