//! A Cholesky factorisation that tolerates dependent columns.

use ndarray::{Array2, ArrayView2, ShapeBuilder, s};

use super::divide_or_zero;

/// The Cholesky factor of a Gram matrix that may be singular.
///
/// `dpotrf` fails at a dependent column. This factorisation gives it a zero row, so that solving with the
/// factor ignores it.
pub(crate) struct Cholesky {
    /// Upper triangular, with `factorᵀ factor` equal to the Gram matrix.
    pub factor: Array2<f64>,
}

impl Cholesky {
    /// A column is dependent if its squared pivot is at most `pivot_tolerance` times its diagonal.
    pub fn new(gram: ArrayView2<f64>, pivot_tolerance: f64) -> Self {
        let order = gram.nrows();
        let mut factor = Array2::zeros((order, order).f());
        let columns = factor.as_slice_memory_order_mut().expect("a new array is contiguous");
        for j in 0..order {
            let (finished, column) = columns.split_at_mut(j * order);
            for i in 0..j {
                let earlier = &finished[i * order..][..=i];
                if earlier[i] > 0.0 {
                    column[i] = (gram[(i, j)] - compute_dot(&earlier[..i], column)) / earlier[i];
                }
            }
            let pivot = gram[(j, j)] - compute_dot(&column[..j], column);
            column[j] = if pivot > pivot_tolerance * gram[(j, j)] { pivot.sqrt() } else { 0.0 };
        }
        Self { factor }
    }

    /// Returns the transposed inverse of the factor, which orthonormalises the Gram matrix's vectors.
    pub fn compute_whitening(&self) -> Array2<f64> {
        let mut inverse = Array2::eye(self.factor.nrows());
        for (j, mut row) in inverse.outer_iter_mut().enumerate() {
            self.back_substitute(row.slice_mut(s![..=j]).into_slice().expect("a contiguous row"));
        }
        inverse
    }

    fn back_substitute(&self, x: &mut [f64]) {
        for j in (0..x.len()).rev() {
            let column = self.get_column(j);
            let solved = divide_or_zero(x[j], column[j]);
            x[j] = solved;
            x[..j].iter_mut().zip(column).for_each(|(x, r)| *x -= r * solved);
        }
    }

    fn get_column(&self, j: usize) -> &[f64] {
        let order = self.factor.nrows();
        &self.factor.as_slice_memory_order().expect("a contiguous factor")[j * order..][..order]
    }
}

pub(super) fn compute_dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
