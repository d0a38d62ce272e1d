"""The tuning parameters. ``params.rs`` gives the reason for each."""

from typing import NamedTuple


class Params(NamedTuple):
    outlier_threshold: float = 4.25
    min_dof: float = 4.0
    min_annealing_dof: float = 0.7
    annealing_dof: float = 2.5
    min_inlier_fraction: float = 0.2
    weight_damping: float = 0.3
    min_prior_count: float = 8.0
    min_variance_ratio: float = 0.02
    max_variance_range: float = 1e6
    max_support_variance_range: float = 100.0
    min_information: float = 0.05
    max_row_spread: float = 1.3
    noise_edge_margin: float = 1.1
    band_ratio: float = 0.25
    min_gap: float = 3.0
    min_energy_fraction: float = 0.45
    min_variance_fraction: float = 0.006
    min_support_fraction: float = 0.03
    max_gapless_rank: int = 128
    stall_ratio: float = 0.9
    step_tolerance: float = 0.03
    restart_variance_ratio: float = 16.0
    restart_count: int = 8
    samples_per_component: int = 12
    max_full_hessian_rank: int = 48


PARAMS = Params()
