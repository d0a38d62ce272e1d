//! The centre and the scale of each column. They condition the arithmetic and start the fit.

use ndarray::{Array1, ArrayView1, ArrayView2, Axis};
use serde::{Deserialize, Serialize};

use super::params::PARAMS;
use crate::parallel::WorkerPool;
use crate::stats::select_median;

/// The standard deviation of a normal distribution over its median absolute deviation.
pub const MAD_TO_DEVIATION: f64 = 1.4826;
/// An entry of S is zero up to this multiple of the minimum noise deviation.
pub const ZERO_TOLERANCE_DEVIATIONS: f64 = 30.0;

/// A smaller job takes less time than starting a thread.
const JOB_ENTRIES: usize = 32_000;

/// The accuracy at which a fit counts as exact.
#[derive(Debug, Clone, Copy)]
pub struct Accuracy {
    /// Relative to each column's scale.
    pub tolerance: f64,
    /// The rounding unit of the input.
    pub epsilon: f64,
}

impl Accuracy {
    /// Returns the variance of an exact column whose `center` is given in units of its scale.
    pub fn compute_min_variance(self, center: f64) -> f64 {
        let rounding_error = (center.abs() + 4.0) * 2.0 * self.epsilon;
        rounding_error.max(self.tolerance / ZERO_TOLERANCE_DEVIATIONS).powi(2)
    }
}

/// Maps an entry x of column j to `(x - centers[j]) / scales[j]`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Standardization {
    /// The medians.
    pub centers: Array1<f64>,
    /// The robust standard deviations.
    pub scales: Array1<f64>,
    /// False for a column that is constant but for rare entries.
    pub is_varying: Array1<bool>,
    /// The fraction of entries that differ from the median.
    pub untied_fractions: Array1<f64>,
    /// The variances of an exact fit, in standardised units.
    pub min_variances: Array1<f64>,
}

impl Standardization {
    /// Returns the identity for data that is standardised already.
    pub(super) fn new_identity(min_variances: Array1<f64>) -> Self {
        let column_count = min_variances.len();
        Self {
            centers: Array1::zeros(column_count),
            scales: Array1::ones(column_count),
            is_varying: Array1::from_elem(column_count, true),
            untied_fractions: Array1::ones(column_count),
            min_variances,
        }
    }

    /// Estimates it from `values`, where NaN is missing. Ties count with their `row_weights`.
    pub(super) fn estimate(
        values: ArrayView2<f64>,
        row_weights: &[f64],
        accuracy: Accuracy,
        threads: Option<usize>,
    ) -> Self {
        let (mut columns, job_len) = (Vec::new(), JOB_ENTRIES.div_ceil(values.nrows()));
        let measure = |block: ArrayView2<f64>, buffer: &mut Vec<f64>| {
            Ok(Vec::from_iter(
                block
                    .columns()
                    .into_iter()
                    .map(|column| measure_column(column, row_weights, buffer)),
            ))
        };
        WorkerPool::new(threads, values.ncols() / job_len)
            .map_reduce(
                values.axis_chunks_iter(Axis(1), job_len),
                measure,
                |part| columns.extend(part),
                &mut || false,
            )
            .expect("no job fails");
        let varying = columns.iter().filter(|column| column.is_varying);
        let typical_scale = select_median(&mut Vec::from_iter(varying.map(|column| column.scale)));
        let get_scale = |column: &ColumnStats| match column.is_varying {
            true => column.scale,
            false => [column.center.abs(), typical_scale.unwrap_or(0.0), column.scale]
                .into_iter()
                .find(|&scale| scale > 0.0)
                .unwrap_or(1.0),
        };
        let centers = Array1::from_iter(columns.iter().map(|column| column.center));
        let scales = Array1::from_iter(columns.iter().map(get_scale));
        Self {
            is_varying: columns.iter().map(|column| column.is_varying).collect(),
            untied_fractions: columns.iter().map(|column| column.untied_fraction).collect(),
            min_variances: (&centers / &scales)
                .mapv(|center| accuracy.compute_min_variance(center)),
            centers,
            scales,
        }
    }

    pub(super) fn select_columns(&self, columns: &[usize]) -> Self {
        Self {
            centers: self.centers.select(Axis(0), columns),
            scales: self.scales.select(Axis(0), columns),
            is_varying: self.is_varying.select(Axis(0), columns),
            untied_fractions: self.untied_fractions.select(Axis(0), columns),
            min_variances: self.min_variances.select(Axis(0), columns),
        }
    }

    pub(super) fn count_varying(&self) -> usize {
        self.is_varying.iter().filter(|&&is_varying| is_varying).count()
    }

    /// Returns the entries of `values` that belong to varying columns.
    pub(super) fn select_varying(&self, values: impl IntoIterator<Item = f64>) -> Vec<f64> {
        values.into_iter().zip(&self.is_varying).filter(|pair| *pair.1).map(|pair| pair.0).collect()
    }
}

struct ColumnStats {
    center: f64,
    scale: f64,
    untied_fraction: f64,
    is_varying: bool,
}

fn measure_column(
    column: ArrayView1<f64>,
    row_weights: &[f64],
    buffer: &mut Vec<f64>,
) -> ColumnStats {
    buffer.clear();
    buffer.extend(column.iter().filter(|value| !value.is_nan()));
    let observed_count = buffer.len() as f64;
    let center = select_median(buffer).unwrap_or(0.0);
    buffer.retain_mut(|value| {
        *value = (*value - center).abs();
        *value > 0.0
    });
    let untied_count = buffer.len() as f64;
    // The median always equals one entry, which is not a tie.
    let untied_fraction = if untied_count + 1.0 >= observed_count {
        1.0
    } else {
        let observed = column.iter().zip(row_weights).filter(|pair| !pair.0.is_nan());
        let (untied, total) = observed.fold((0.0, 0.0), |(untied, total), (&value, weight)| {
            (if value == center { untied } else { untied + weight }, total + weight)
        });
        untied / total
    };
    let is_varying = untied_count > 0.0
        && (2.0 * untied_count >= observed_count
            || untied_count > 1.0 + PARAMS.min_support_fraction * observed_count / 2.0);
    let deviation = select_median(buffer).unwrap_or(0.0);
    ColumnStats {
        center,
        scale: (MAD_TO_DEVIATION * deviation * untied_fraction.sqrt()).min(f64::MAX),
        untied_fraction: if is_varying { untied_fraction } else { 1.0 },
        is_varying,
    }
}
