//! Which rows and columns the model is fitted to. The choice depends only on the shape and the rank.

use ndarray::{Array2, ArrayView1};

use super::params::PARAMS;
use super::standardization::{Accuracy, Standardization};

/// A pilot sample has this fraction of the entries, within `PILOT_ENTRY_RANGE`.
const PILOT_FRACTION: f64 = 1.0 / 256.0;
const PILOT_ENTRY_RANGE: (f64, f64) = (4096.0, 32768.0);
/// A sample of noisy data has this fraction of the entries, within `NOISY_ENTRY_RANGE` and
/// `NOISY_ROW_RANGE`. It determines the column variances and finds weak components.
const NOISY_FRACTION: f64 = 1.0 / 32.0;
const NOISY_ENTRY_RANGE: (f64, f64) = (262_144.0, 4_194_304.0);
const NOISY_ROW_RANGE: (usize, usize) = (256, 4096);
/// A row of one repeated value holds a fill value if it is this many times larger than other rows.
const FILL_VALUE_RATIO: f64 = 32.0;

/// Returns `count` increasing indices below `len`, one at random from each of `count` equal strata.
///
/// So sorted data is covered evenly, and periodic data cannot alias with the sample.
pub fn select_stratified(len: usize, count: usize) -> Vec<usize> {
    let (count, mut rng) = (count.min(len), fastrand::Rng::with_seed(len as u64));
    let get_bound = |stratum: usize| (stratum as u128 * len as u128 / count as u128) as u64;
    (0..count).map(|stratum| rng.u64(get_bound(stratum)..get_bound(stratum + 1)) as usize).collect()
}

/// The size of a sample of a matrix.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SampleSize {
    pub row_count: usize,
    pub column_count: usize,
    shape: (usize, usize),
}

impl SampleSize {
    /// A sample of most of an axis saves nothing, so it takes all.
    fn new(shape: (usize, usize), row_count: usize, column_count: usize) -> Self {
        let round_up =
            |count: usize, len: usize| if count.saturating_mul(3) > 2 * len { len } else { count };
        let (row_count, column_count) =
            (round_up(row_count, shape.0), round_up(column_count, shape.1));
        Self {
            row_count,
            column_count: if row_count == shape.0 { shape.1 } else { column_count },
            shape,
        }
    }

    /// Returns the size that suffices for exact data of this `rank`.
    pub fn for_pilot(shape: (usize, usize), rank: usize) -> Self {
        let entry_count = (shape.0 as f64 * shape.1 as f64 * PILOT_FRACTION)
            .clamp(PILOT_ENTRY_RANGE.0, PILOT_ENTRY_RANGE.1);
        let side = (entry_count.sqrt() as usize)
            .max(PARAMS.samples_per_component * rank)
            .next_multiple_of(16);
        Self::new(
            shape,
            side.max(entry_count as usize / side.min(shape.1)).next_multiple_of(16),
            side,
        )
    }

    /// Returns the size for noisy data of this `rank`. It has all columns.
    pub fn for_noisy_data(shape: (usize, usize), rank: usize) -> Self {
        let entry_count = (shape.0 as f64 * shape.1 as f64 * NOISY_FRACTION)
            .clamp(NOISY_ENTRY_RANGE.0, NOISY_ENTRY_RANGE.1);
        let row_count =
            (entry_count as usize / shape.1).clamp(NOISY_ROW_RANGE.0, NOISY_ROW_RANGE.1);
        Self::new(
            shape,
            row_count.max(PARAMS.samples_per_component * rank).next_multiple_of(32),
            shape.1,
        )
    }

    /// Returns the size with `factor` times the rows, and all columns.
    pub fn enlarge(self, factor: usize) -> Self {
        Self::new(self.shape, self.row_count * factor, self.shape.1)
    }

    /// Returns a larger size for exact data of at least this `rank`.
    pub fn enlarge_to_rank(self, rank: usize) -> Self {
        let larger = Self::for_pilot(self.shape, rank);
        if self.column_count < self.shape.1 {
            larger
        } else {
            self.enlarge(larger.row_count.div_ceil(self.row_count).max(2))
        }
    }

    pub fn is_whole(self) -> bool {
        (self.row_count, self.column_count) == self.shape
    }

    pub fn covers(self, other: Self) -> bool {
        self.row_count >= other.row_count && self.column_count >= other.column_count
    }

    /// Returns the largest number of components that it determines.
    pub fn get_capacity(self) -> usize {
        let sampled = [(self.row_count, self.shape.0), (self.column_count, self.shape.1)]
            .into_iter()
            .filter(|(count, len)| count < len);
        sampled
            .map(|(count, _)| 3 * count / (2 * PARAMS.samples_per_component))
            .min()
            .unwrap_or(usize::MAX)
    }

    /// Those of a pilot are among those for noisy data, so that one read of a file gives both.
    pub fn select_rows(self) -> Vec<usize> {
        let noisy = Self::for_noisy_data(self.shape, 0);
        if self.row_count >= noisy.row_count {
            return select_stratified(self.shape.0, self.row_count);
        }
        let candidates = select_stratified(self.shape.0, noisy.row_count);
        select_stratified(candidates.len(), self.row_count)
            .into_iter()
            .map(|index| candidates[index])
            .collect()
    }

    pub fn select_columns(self) -> Vec<usize> {
        select_stratified(self.shape.1, self.column_count)
    }
}

/// Rows of M with all their columns, and what a first look at them gives.
pub struct Sample {
    /// NaN is missing.
    pub values: Array2<f64>,
    /// Each row's weight in the noise statistics.
    pub row_weights: Vec<f64>,
    /// The rows that held a fill value, and are missing in `values`.
    pub fill_rows: Vec<usize>,
    pub standardization: Standardization,
    pub missing_fraction: f64,
}

impl Sample {
    pub fn new(mut values: Array2<f64>, accuracy: Accuracy, threads: Option<usize>) -> Self {
        let fill_rows = find_fill_rows(&values);
        fill_rows.iter().for_each(|&row| values.row_mut(row).fill(f64::NAN));
        let row_weights = weigh_duplicate_rows(&values);
        let standardization =
            Standardization::estimate(values.view(), &row_weights, accuracy, threads);
        let missing_fraction = values.fold(0, |count, value| count + usize::from(value.is_nan()))
            as f64
            / values.len() as f64;
        Self { values, row_weights, fill_rows, standardization, missing_fraction }
    }
}

/// Copies of a row share their noise, as when a machine is off or a logger is frozen. Together they
/// get the square root of their number, which still lets a matrix of few distinct rows be exact.
fn weigh_duplicate_rows(values: &Array2<f64>) -> Vec<f64> {
    // The factors are random, since rows of small counts would collide under evenly spaced ones.
    let mut rng = fastrand::Rng::with_seed(0);
    let factors = Vec::from_iter((0..values.ncols()).map(|_| rng.u64(..) | 1));
    let hash_row = |row: ArrayView1<f64>| {
        row.iter().zip(&factors).fold(0_u64, |hash, (value, &factor)| {
            hash.wrapping_add((value.to_bits() ^ (value.to_bits() >> 32)).wrapping_mul(factor))
        })
    };
    let mut hashes = Vec::from_iter(values.rows().into_iter().map(hash_row).zip(0..));
    hashes.sort_unstable();
    let mut weights = vec![1.0; hashes.len()];
    for copies in hashes.chunk_by(|a, b| a.0 == b.0).filter(|copies| copies.len() > 1) {
        copies.iter().for_each(|&(_, row): &(u64, usize)| {
            weights[row] = (copies.len() as f64).sqrt().recip()
        });
    }
    weights
}

/// Returns the rows that hold a value such as -9999 throughout. However many, they are no component.
fn find_fill_rows(values: &Array2<f64>) -> Vec<usize> {
    let get_constant = |row: ArrayView1<f64>| {
        let mut observed = row.into_iter().filter(|value| !value.is_nan());
        let first = *observed.next()?;
        (observed.next() == Some(&first) && observed.all(|&value| value == first))
            .then_some(first.abs())
    };
    let constants = Vec::from_iter(values.rows().into_iter().map(get_constant));
    let Some(max_constant) = constants.iter().flatten().copied().reduce(f64::max) else {
        return Vec::new();
    };
    let others = values.rows().into_iter().zip(&constants).filter(|pair| pair.1.is_none());
    let mut medians = others.filter_map(|(row, _)| {
        crate::stats::select_median(&mut Vec::from_iter(
            row.iter().filter(|value| !value.is_nan()).map(|value| value.abs()),
        ))
    });
    let max = medians.try_fold(0.0, |max: f64, median| {
        (max_constant > FILL_VALUE_RATIO * median).then(|| max.max(median))
    });
    let Some(max) = max.filter(|&max| max > 0.0) else { return Vec::new() };
    (0..constants.len())
        .filter(|&row| constants[row].is_some_and(|value| value > FILL_VALUE_RATIO * max))
        .collect()
}
