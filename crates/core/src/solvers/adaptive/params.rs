//! The tuning parameters of the default method.

pub struct Params {
    /// An entry is an outlier beyond this many deviations. One normal entry in 50,000 is.
    pub outlier_threshold: f64,
    /// The lower bound of Student's degrees of freedom. Heavier tails lose efficiency on real data.
    pub min_dof: f64,
    /// The same while annealing. Below 1 the fit follows the mode, even with half of the entries wrong.
    pub min_annealing_dof: f64,
    /// A fit that stalls with fewer degrees of freedom than this is annealed: outliers are holding it.
    pub annealing_dof: f64,
    /// A variance leaves at least this fraction of a row or column near zero, so none is lost for good.
    pub min_inlier_fraction: f64,
    /// The fraction of the old weights that is kept. Without it, entries at the gate oscillate.
    pub weight_damping: f64,
    /// The least weight, in observations, of the priors on a row's variances. Short rows need it.
    pub min_prior_count: f64,
    /// The lower bound of a variance's factor per iteration, so that the fit can follow it.
    pub min_variance_ratio: f64,
    /// Standardised column variances span at most this, so that no column takes all the weight.
    pub max_variance_range: f64,
    /// The same among the most precise columns, two per component, which locate each other's outliers.
    pub max_support_variance_range: f64,
    /// A column whose noise is below this fraction of its predictive variance stops gaining weight.
    pub min_information: f64,
    /// Rows whose log magnitudes have a larger deviation than this are in different units.
    pub max_row_spread: f64,
    /// The factor on the Marchenko-Pastur edge, which covers its fluctuation in finite samples.
    pub noise_edge_margin: f64,
    /// Eigenvalues within this ratio of the largest form a band, and are added together.
    pub band_ratio: f64,
    /// A band that exceeds the next eigenvalue by this ratio is structure, however small.
    pub min_gap: f64,
    /// A band without a gap needs this fraction of the residual energy, over the rank so far.
    /// That keeps a video's foreground out of L.
    pub min_energy_fraction: f64,
    /// Or it needs this fraction of the variance of the standardised data.
    pub min_variance_fraction: f64,
    /// A pattern in a smaller fraction of the rows is an anomaly and not a component.
    pub min_support_fraction: f64,
    /// Above this rank only clear bands are added, which bounds the time on photographs.
    pub max_gapless_rank: usize,
    /// The fit has stalled once the noise falls by less than this factor per iteration.
    pub stall_ratio: f64,
    /// The fit has converged once it moves by less than this many deviations per iteration.
    pub step_tolerance: f64,
    /// A row or column whose variance is this many times the expected one gets a second start.
    pub restart_variance_ratio: f64,
    /// The number of random starts of such a row, before doubling for each component.
    pub restart_count: usize,
    /// The rows of a sample, or entries of a row, that determine one component despite outliers.
    pub samples_per_component: usize,
    /// Above this rank conjugate gradients are cheaper than inverting each Hessian.
    pub max_full_hessian_rank: usize,
}

pub const PARAMS: Params = Params {
    outlier_threshold: 4.25,
    min_dof: 4.0,
    min_annealing_dof: 0.7,
    annealing_dof: 2.5,
    min_inlier_fraction: 0.2,
    weight_damping: 0.3,
    min_prior_count: 8.0,
    min_variance_ratio: 0.02,
    max_variance_range: 1e6,
    max_support_variance_range: 100.0,
    min_information: 0.05,
    max_row_spread: 1.3,
    noise_edge_margin: 1.1,
    band_ratio: 0.25,
    min_gap: 3.0,
    min_energy_fraction: 0.45,
    min_variance_fraction: 0.006,
    min_support_fraction: 0.03,
    max_gapless_rank: 128,
    stall_ratio: 0.9,
    step_tolerance: 0.03,
    restart_variance_ratio: 16.0,
    restart_count: 8,
    samples_per_component: 12,
    max_full_hessian_rank: 48,
};
