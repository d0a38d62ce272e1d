//! The prior Q, in the three forms that it may take.

use ndarray::{Array2, ArrayView2};

use super::parallel_gemm::ParallelGemm;
use crate::error::{Result, require};
use crate::linalg;

/// Q of equation 1, n x n. A large entry penalises the link between two samples.
#[derive(Debug, Clone)]
pub enum Prior<'a> {
    /// Every entry.
    Dense(ArrayView2<'a, f64>),
    /// The nonzero entries, each once.
    Sparse {
        /// The numbers of rows and columns.
        shape: (usize, usize),
        /// The row of each entry.
        rows: &'a [usize],
        /// Its column.
        columns: &'a [usize],
        /// Its value.
        values: &'a [f64],
    },
    /// The product of an n x q and a q x n matrix.
    Factors(ArrayView2<'a, f64>, ArrayView2<'a, f64>),
}

/// Returns the Euclidean norm, without overflow in the squares.
fn compute_scaled_norm<'a>(values: impl IntoIterator<Item = &'a f64> + Copy) -> f64 {
    let max_magnitude =
        values.into_iter().fold(f64::MIN_POSITIVE, |max, value| max.max(value.abs()));
    max_magnitude
        * values.into_iter().map(|value| (value / max_magnitude).powi(2)).sum::<f64>().sqrt()
}

impl Prior<'_> {
    pub(super) fn validate(&self, n: usize) -> Result<()> {
        let is_all_finite = |values: &ArrayView2<f64>| values.iter().all(|value| value.is_finite());
        let (shape, is_finite) = match self {
            Self::Dense(values) => (values.dim(), is_all_finite(values)),
            &Self::Sparse { shape, rows, columns, values } => {
                let are_valid = |indices: &[usize], bound| {
                    indices.len() == values.len() && indices.iter().all(|&index| index < bound)
                };
                let is_consistent = are_valid(rows, shape.0) && are_valid(columns, shape.1);
                require!(
                    is_consistent,
                    "a sparse prior of shape {shape:?} needs {} row and column indices within that shape",
                    values.len()
                );
                (shape, values.iter().all(|value| value.is_finite()))
            }
            Self::Factors(left, right) => {
                let shapes = (left.dim(), right.dim());
                require!(
                    left.ncols() == right.nrows(),
                    "prior's factors must have shapes ({n}, q) and (q, {n}), got {shapes:?}"
                );
                ((left.nrows(), right.ncols()), is_all_finite(left) && is_all_finite(right))
            }
        };
        require!(
            shape == (n, n),
            "prior must have shape ({n}, {n}), since X has {n} columns, got {shape:?}"
        );
        require!(is_finite, "prior has entries that are not finite");
        Ok(())
    }

    /// Returns the Frobenius norm.
    pub(super) fn compute_norm(&self) -> f64 {
        match self {
            Self::Dense(values) => compute_scaled_norm(values),
            Self::Sparse { values, .. } => compute_scaled_norm(*values),
            Self::Factors(left, right) => {
                let norms = [compute_scaled_norm(left), compute_scaled_norm(right)]
                    .map(|norm| norm.max(f64::MIN_POSITIVE));
                let (left, right) = (left / norms[0], right / norms[1]);
                let square = (left.t().dot(&left) * right.dot(&right.t())).sum();
                square.max(0.0).sqrt() * norms[0] * norms[1]
            }
        }
    }

    /// Returns `Q · vectors`, or `Qᵀ · vectors` if `is_transposed`.
    pub(super) fn multiply(
        &self,
        vectors: ArrayView2<f64>,
        is_transposed: bool,
        gemm: &mut ParallelGemm,
    ) -> Result<Array2<f64>> {
        match *self {
            Self::Dense(values) => {
                gemm.multiply(if is_transposed { values.reversed_axes() } else { values }, vectors)
            }
            Self::Factors(left, right) => {
                let (outer, inner) = match is_transposed {
                    false => (left, right),
                    true => (right.reversed_axes(), left.reversed_axes()),
                };
                let coefficients = gemm.multiply(inner, vectors)?;
                gemm.multiply(outer, coefficients.view())
            }
            Self::Sparse { rows, columns, values, .. } => {
                let (targets, sources) =
                    if is_transposed { (columns, rows) } else { (rows, columns) };
                let vectors = vectors.as_standard_layout();
                let mut product = linalg::try_zeros(vectors.nrows(), vectors.ncols())?;
                for ((&target, &source), &value) in targets.iter().zip(sources).zip(values) {
                    product.row_mut(target).scaled_add(value, &vectors.row(source));
                }
                Ok(product)
            }
        }
    }
}
