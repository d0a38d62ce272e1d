//! The parameters of the model: everything that is shared between rows.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, Zip};
use serde::{Deserialize, Serialize};

use super::likelihood::NoiseShape;
use super::params::PARAMS;
use super::standardization::Standardization;
use crate::error::{Result, require};
use crate::matrix::Matrix;
use crate::simd::Real;

/// The median of the square of a standard normal variable.
pub const GAUSSIAN_MEDIAN_SQUARE: f64 = 0.455;
/// A standardised variance below this is negligible beside the column's own.
pub const NEGLIGIBLE_VARIANCE: f64 = 1e-4;

/// In standardised units, row i of M is `offsets + scores[i] · loadings + noise`, where
///
/// - `scores[i, k]` is normal with variance `score_variances[k] · prior_scale[i]`, and
/// - `noise[j]` has the shape `noise_shape` and the variance `variances[j] · row_variance[i]`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Model {
    /// The units that the other fields are in.
    pub standardization: Standardization,
    /// The means of the columns.
    pub offsets: Array1<f64>,
    /// One row per component.
    pub loadings: Array2<f64>,
    /// The noise variance of each column, in a row of variance 1.
    pub variances: Array1<f64>,
    /// The prior variance of each component's scores.
    pub score_variances: Array1<f64>,
    /// The prior variance of each component's loadings (automatic relevance determination).
    pub loading_variances: Array1<f64>,
    /// The tails of the noise.
    pub noise_shape: NoiseShape,
    /// The distribution of the row variances.
    pub row_prior: RowPrior,
    /// The fraction of each column that is not tied at its median, or 1 if the rest are outliers.
    pub untied_fractions: Array1<f64>,
    /// The deviation of an entry about its prediction from the others. Zero for an exact column.
    pub deviations: Array1<f64>,
    /// The fraction of missing entries in the sample.
    pub missing_fraction: f64,
    /// The fraction of outliers in a typical column.
    pub outlier_fraction: f64,
}

/// The distribution of the row variances.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct RowPrior {
    /// The weight of the prior, as a number of observations.
    pub count: f64,
    /// The prior's centre is `(mean square of the row / typical_square)^exponent`.
    pub exponent: f64,
    /// The median of the rows' mean squares.
    pub typical_square: f64,
    /// A row whose variance exceeds the centre by more than this factor is anomalous. It may be infinite.
    pub max_ratio: f64,
}

impl Default for RowPrior {
    fn default() -> Self {
        Self { count: PARAMS.min_prior_count, exponent: 0.0, typical_square: 1.0, max_ratio: 1.0 }
    }
}

impl RowPrior {
    /// Returns the ratio to the centre above which a row may be in a local minimum.
    pub(super) fn get_restart_ratio(&self) -> f64 {
        PARAMS.restart_variance_ratio.max(if self.max_ratio.is_finite() {
            self.max_ratio
        } else {
            0.0
        })
    }
}

impl Model {
    /// Returns the model without components, whose noise is the whole of each column.
    pub(super) fn new(standardization: Standardization, missing_fraction: f64) -> Self {
        let column_count = standardization.centers.len();
        Self {
            offsets: Array1::zeros(column_count),
            loadings: Array2::zeros((0, column_count)),
            variances: Zip::from(&standardization.is_varying)
                .and(&standardization.min_variances)
                .map_collect(|&is_varying, &min| if is_varying { 1.0 } else { min }),
            score_variances: Array1::zeros(0),
            loading_variances: Array1::zeros(0),
            noise_shape: NoiseShape::from_dof(PARAMS.min_dof),
            row_prior: RowPrior::default(),
            untied_fractions: standardization.untied_fractions.clone(),
            deviations: Array1::zeros(column_count),
            standardization,
            missing_fraction,
            outlier_fraction: 0.0,
        }
    }

    /// Returns the model with these parameters, which are in the units of M.
    ///
    /// `loadings` belong to scores of zero mean and unit variance. A column is exact if its entry of
    /// `deviations` is at most that of `min_deviations`, which must be positive.
    pub fn from_factors(
        offsets: ArrayView1<f64>,
        loadings: ArrayView2<f64>,
        deviations: ArrayView1<f64>,
        min_deviations: ArrayView1<f64>,
    ) -> Result<Self> {
        let lengths = [offsets.len(), loadings.ncols(), deviations.len(), min_deviations.len()];
        require!(
            lengths == [lengths[0]; 4],
            "offsets, loadings, deviations and min_deviations must have equally many columns, got {lengths:?}"
        );
        let noise = Zip::from(deviations)
            .and(min_deviations)
            .map_collect(|deviation, &min| deviation.max(min));
        let scales = Zip::from(&noise)
            .and(loadings.columns())
            .map_collect(|&noise, column| column.fold(noise, |norm, &loading| norm.hypot(loading)));
        let identity = Standardization::new_identity((&min_deviations / &scales).pow2());
        let model = Self {
            loadings: &loadings / &scales,
            variances: (noise / &scales).pow2(),
            score_variances: Array1::ones(loadings.nrows()),
            loading_variances: Array1::ones(loadings.nrows()),
            deviations: Zip::from(deviations).and(min_deviations).and(&scales).map_collect(
                |&deviation, &min, scale| if deviation > min { deviation / scale } else { 0.0 },
            ),
            row_prior: RowPrior { typical_square: GAUSSIAN_MEDIAN_SQUARE, ..RowPrior::default() },
            ..Self::new(Standardization { centers: offsets.to_owned(), scales, ..identity }, 0.0)
        };
        model.validate().map(|()| model)
    }

    /// Checks the shapes and the ranges of the fields.
    pub fn validate(&self) -> Result<()> {
        let Standardization { centers, scales, is_varying, untied_fractions, min_variances } =
            &self.standardization;
        let (rank, column_count) = self.loadings.dim();
        let per_column = [
            centers,
            scales,
            untied_fractions,
            min_variances,
            &self.offsets,
            &self.variances,
            &self.untied_fractions,
            &self.deviations,
        ];
        let has_consistent_shapes = per_column.iter().all(|values| values.len() == column_count)
            && is_varying.len() == column_count
            && self.score_variances.len() == rank;
        require!(
            has_consistent_shapes,
            "the model's fields do not match its loadings of shape ({rank}, {column_count})"
        );
        require!(
            per_column.into_iter().flatten().chain(&self.loadings).all(|value| value.is_finite()),
            "the model's fields must be finite"
        );
        require!(
            [scales, &self.variances, &self.score_variances]
                .into_iter()
                .flatten()
                .all(|&value| value > 0.0),
            "the model's scales and variances must be positive"
        );
        Ok(())
    }

    /// Checks that the rows of `block` can be solved with this model.
    pub(crate) fn validate_block<T: Real>(&self, block: &Matrix<T>) -> Result<()> {
        require!(!block.is_transposed(), "the matrix must come from Matrix::from_rows");
        let (actual, expected) = (block.get_shape().1, self.get_column_count());
        require!(
            actual == expected,
            "the matrix has {actual} columns, but the model has {expected}"
        );
        self.validate()
    }

    /// Returns the number of components, without the offsets.
    pub fn get_component_count(&self) -> usize {
        self.loadings.nrows()
    }

    /// Returns the number of columns.
    pub fn get_column_count(&self) -> usize {
        self.loadings.ncols()
    }

    /// Returns false for a column that is constant, or has turned out to be so but for outliers.
    pub(super) fn is_varying(&self, column: usize) -> bool {
        let signal = self
            .loadings
            .column(column)
            .into_iter()
            .zip(&self.score_variances)
            .map(|(loading, variance)| loading * loading * variance);
        self.standardization.is_varying[column]
            && signal.sum::<f64>() + self.variances[column] > NEGLIGIBLE_VARIANCE
    }

    /// If most entries are ties, lets the others be outliers. Returns whether that changed anything.
    pub(super) fn count_ties_as_inliers(&mut self) -> bool {
        let is_mostly_tied = self.untied_fractions.iter().any(|&fraction| fraction < 0.5)
            && self
                .standardization
                .select_varying(self.untied_fractions.iter().copied())
                .iter()
                .all(|&fraction| fraction < 0.5);
        if is_mostly_tied {
            self.untied_fractions.fill(1.0);
        }
        is_mostly_tied
    }

    /// Returns whether every column is fitted to the tolerance.
    pub fn is_exact(&self) -> bool {
        self.deviations.iter().all(|&deviation| deviation == 0.0)
    }

    /// Returns the loadings, and the offsets as a last row, in the units of M.
    pub fn compute_right_factor(&self) -> Array2<f64> {
        let Standardization { centers, scales, .. } = &self.standardization;
        let mut right = &self.loadings * scales;
        right.push(Axis(0), (centers + &self.offsets * scales).view()).expect("equal lengths");
        right
    }

    /// Expresses the same model in the units of `standardization`.
    pub(super) fn convert_units(mut self, standardization: Standardization) -> Self {
        let (old, new) = (&self.standardization, &standardization);
        let ratios = &old.scales / &new.scales;
        self.offsets = (&old.centers - &new.centers) / &new.scales + &self.offsets * &ratios;
        self.loadings *= &ratios;
        self.variances *= &ratios.pow2();
        self.variances
            .zip_mut_with(&new.min_variances, |variance, &min| *variance = variance.max(min));
        self.deviations *= &ratios;
        self.untied_fractions = new.untied_fractions.clone();
        Self { standardization, ..self }
    }
}
