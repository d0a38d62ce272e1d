//! The partial SVD of Z from the sums of one data pass, and the right factor of L.
//!
//! At low rank, a pass is one step of subspace iteration. It multiplies Z by a basis, which gives
//! the sketch A, and then Zᵀ by A. The tiles keep A, so L is `(change_of_basis · Aᵀ)ᵀ · right`.
//! At high rank, a pass sums Zᵀ Z instead, and the next pass projects Z onto its eigenvectors.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, concatenate, s};

use super::exact_sketch::{self, ExactSketchControl, estimate_sketch_error};
use super::tile::PassSums;
use crate::error::Result;
use crate::linalg::{self, Cholesky, Svd, divide_or_zero};

/// The minimum number of basis vectors beyond the rank of L.
const MIN_OVERSAMPLING: usize = 5;
/// A Gram matrix resolves singular values down to this fraction of the first. Below it, the error
/// of L is about the machine epsilon times the first value, divided by the fraction.
const MIN_GRAM_VALUE_RATIO: f64 = 1e-6;
/// A Gram matrix is cheaper than a sketch once the basis has this fraction of the columns.
const MAX_SKETCH_FRACTION: f64 = 0.25;
/// The same for a Gram matrix in `f32`, plus this multiple of n / m for its eigenproblem.
const MAX_SINGLE_SKETCH_FRACTION: f64 = 0.05;
const EIGH_COST_FACTOR: f64 = 2.0;
/// A column of the sketch is dependent if its squared pivot is below this many rounding errors.
const PIVOT_TOLERANCE_FACTOR: f64 = 100.0;

/// What the tiles need to rebuild L and to multiply Z.
pub(super) struct Basis {
    /// Orthonormal rows: the right factor of L, then the oversampling vectors.
    pub vectors: Array2<f64>,
    pub coefficients: Coefficients,
    /// Whether the pass sums a Gram matrix rather than a sketch.
    pub uses_gram: bool,
    /// Whether the tiles keep the sketch, rather than the coefficients of L.
    pub stores_sketch: bool,
}

/// How a tile computes the transposed left factor of L.
pub(super) enum Coefficients {
    /// As this matrix times the Aᵀ of the previous pass.
    FromSketch(Array2<f64>),
    /// As this matrix times Zᵀ.
    FromTarget(Array2<f64>),
}

/// The leading singular values and vectors of Z.
pub(super) struct PartialSvd {
    /// The left vectors are the rows of `left · Aᵀ`. Without them, L is a projection of Z.
    left: Option<Array2<f64>>,
    pub values: Array1<f64>,
    pub right: Array2<f64>,
}

pub(super) struct Subspace {
    change_of_basis: Array2<f64>,
    /// The right singular vectors of L, as rows.
    right: Array2<f64>,
    /// The estimates of the next right singular vectors of Z.
    oversampling: Array2<f64>,
    oversampling_count: usize,
    /// If L is a projection of Z: each singular value of L divided by that of Z.
    shrinkage_ratios: Option<Array1<f64>>,
    uses_gram: bool,
    /// Present if the rule requires exact iterates.
    exact_control: Option<ExactSketchControl>,
    rng: fastrand::Rng,
}

impl Subspace {
    /// Starts from L = 0. With `max_error`, every L has at most that relative error.
    pub fn new(column_count: usize, expected_rank: usize, max_error: Option<f64>) -> Self {
        let mut subspace = Self {
            change_of_basis: Array2::zeros((0, 0)),
            right: Array2::zeros((0, column_count)),
            oversampling: Array2::zeros((0, column_count)),
            oversampling_count: 0,
            shrinkage_ratios: None,
            uses_gram: true,
            exact_control: max_error.map(ExactSketchControl::new),
            rng: fastrand::Rng::with_seed(0),
        };
        if max_error.is_none() {
            subspace.select_product(expected_rank + 2 * MIN_OVERSAMPLING, true);
        }
        subspace
    }

    /// Whether the sums of the next pass give the next L without another pass.
    pub fn stores_sketch(&self) -> bool {
        !self.uses_gram && self.exact_control.is_none()
    }

    /// Uses a Gram matrix from a smaller basis on, because it will be summed in `f32`.
    pub fn prefer_gram(&mut self, row_count: usize) {
        let (rank, column_count) = self.right.dim();
        let fraction =
            MAX_SINGLE_SKETCH_FRACTION + EIGH_COST_FACTOR * column_count as f64 / row_count as f64;
        self.uses_gram |= (rank + self.oversampling_count) as f64 > fraction * column_count as f64;
    }

    /// Returns `(change_of_basis, right)`. If L is a projection of Z, a pass must have run since.
    pub fn get_factors(&self) -> (ArrayView2<'_, f64>, ArrayView2<'_, f64>) {
        (self.change_of_basis.view(), self.right.view())
    }

    /// Returns the basis of the next pass, and describes L by the coefficients that it will store.
    pub fn prepare_basis(&mut self, forces_gram: bool) -> Result<Basis> {
        let uses_gram = self.uses_gram || forces_gram;
        let (rank, column_count) = self.right.dim();
        let extra_count =
            if uses_gram { 0 } else { self.oversampling_count.min(column_count - rank) };
        let known = self.oversampling.slice(s![..extra_count.min(self.oversampling.nrows()), ..]);
        let shape = (extra_count - known.nrows(), column_count);
        let random = Array2::from_shape_simple_fn(shape, || self.rng.f64_inclusive() - 0.5);
        let mut vectors = stack_rows(&[self.right.view(), known, random.view()]);
        let coefficients = if let Some(ratios) = self.shrinkage_ratios.take() {
            Coefficients::FromTarget(&self.right * &ratios.insert_axis(Axis(1)))
        } else {
            let triangle;
            (vectors, triangle) = linalg::orthonormalize_rows(vectors.view())?;
            self.split_vectors(vectors.clone(), rank);
            Coefficients::FromSketch(triangle.slice(s![..rank, ..rank]).dot(&self.change_of_basis))
        };
        self.change_of_basis = Array2::eye(rank);
        Ok(Basis {
            vectors,
            coefficients,
            uses_gram,
            stores_sketch: self.stores_sketch() && !uses_gram,
        })
    }

    /// `epsilon` is the precision in which the pass computed the sketch.
    pub fn compute_svd(&self, sums: &PassSums, epsilon: f64) -> Result<PartialSvd> {
        if self.uses_gram {
            let (squares, right) = linalg::compute_eigh(sums.gram.view())?;
            return Ok(PartialSvd {
                left: None,
                values: squares.mapv(|square| square.max(0.0).sqrt()),
                right,
            });
        }
        // Q = A · whiteningᵀ is orthonormal, and Z is approximated by Q Qᵀ Z.
        let rank = self.right.nrows();
        let cholesky = Cholesky::new(sums.sketch_gram.view(), PIVOT_TOLERANCE_FACTOR * epsilon);
        let whitening = cholesky.compute_whitening();
        // Outside the span of `right`, Qᵀ Z equals Qᵀ (Z - L). Inside, it is the Cholesky factor.
        let mut outside = whitening.dot(&sums.sketch_cross);
        outside -= &outside.dot(&self.right.t()).dot(&self.right);
        let inside = cholesky.factor.slice(s![..rank, ..rank]).dot(&self.right);
        let (leading, trailing) = outside.view().split_at(Axis(0), rank);
        let projected = concatenate![Axis(0), inside + leading, trailing];

        let (row_basis, triangle) = linalg::orthonormalize_rows(projected.view())?;
        let Svd { u, s, vt } = linalg::compute_svd(triangle.t())?;
        let left = self.stores_sketch().then(|| u.t().dot(&whitening));
        Ok(PartialSvd { left, values: s, right: vt.dot(&row_basis) })
    }

    /// Sets L to the leading vectors of `svd` with the singular values `shrunk`.
    ///
    /// Returns false if `svd` has too few values beyond them, is not accurate enough, or was not
    /// accepted by the rule.
    pub fn set_low_rank(
        &mut self,
        svd: PartialSvd,
        shrunk: ArrayView1<f64>,
        previous_rank: usize,
        is_accepted: bool,
        error_budget: f64,
    ) -> bool {
        let error = match self.exact_control {
            Some(_) if !is_accepted => f64::INFINITY,
            Some(_) if !self.uses_gram => {
                let extra = self.oversampling.slice(s![..self.oversampling_count, ..]);
                let basis = concatenate![Axis(0), self.right, extra];
                estimate_sketch_error(
                    svd.values.view(),
                    svd.right.view(),
                    basis.view(),
                    shrunk.len(),
                )
            }
            _ => 0.0,
        };
        let (PartialSvd { left, values, right }, rank) = (svd, shrunk.len());
        match left {
            Some(left) => {
                self.change_of_basis = &left.slice(s![..rank, ..]) * &shrunk.insert_axis(Axis(1))
            }
            None => self.shrinkage_ratios = Some(&shrunk / &values.slice(s![..rank])),
        }
        self.split_vectors(right, rank);
        if let Some(control) = &mut self.exact_control {
            let (is_exact, column_count) = (control.check_error(error), self.right.ncols());
            // Random vectors would not be orthogonal to the others.
            self.oversampling_count = exact_sketch::OVERSAMPLING.min(self.oversampling.nrows());
            self.uses_gram = control.requires_gram(column_count)
                || is_basis_large(rank + self.oversampling_count, column_count);
            return is_exact;
        }

        let is_gram_accurate = rank == 0 || {
            let ratio = divide_or_zero(values[rank - 1], values[0]);
            ratio > MIN_GRAM_VALUE_RATIO || f64::EPSILON * values[0] < ratio * error_budget
        };
        let is_accurate = !self.uses_gram || is_gram_accurate;
        let covers_rank =
            values.len() == self.right.ncols() || rank + MIN_OVERSAMPLING / 2 <= values.len();
        let oversampling_count = if covers_rank {
            MIN_OVERSAMPLING + rank / 8 + rank.saturating_sub(previous_rank) / 2
        } else {
            rank.max(2 * MIN_OVERSAMPLING)
        };
        self.select_product(oversampling_count, is_gram_accurate);
        covers_rank && is_accurate
    }

    /// Chooses between a sketch and a Gram matrix for the next pass.
    fn select_product(&mut self, oversampling_count: usize, is_gram_accurate: bool) {
        let (rank, column_count) = self.right.dim();
        let is_basis_large = is_basis_large(rank + oversampling_count, column_count);
        self.uses_gram = is_basis_large && is_gram_accurate;
        self.oversampling_count = if is_basis_large { column_count } else { oversampling_count };
    }

    fn split_vectors(&mut self, vectors: Array2<f64>, rank: usize) {
        self.right = vectors.slice(s![..rank, ..]).to_owned();
        self.oversampling = vectors.slice_move(s![rank.., ..]);
    }
}

fn is_basis_large(vector_count: usize, column_count: usize) -> bool {
    vector_count as f64 > MAX_SKETCH_FRACTION * column_count as f64
}

/// Returns the rows of all `blocks` as one row-major matrix.
fn stack_rows(blocks: &[ArrayView2<f64>; 3]) -> Array2<f64> {
    let row_count = blocks.iter().map(ArrayView2::nrows).sum();
    let (mut stacked, mut start) = (Array2::zeros((row_count, blocks[0].ncols())), 0);
    for block in blocks {
        stacked.slice_mut(s![start..start + block.nrows(), ..]).assign(block);
        start += block.nrows();
    }
    stacked
}
