//! A low-rank matrix in factored form.

use ndarray::{Array2, ArrayView1, Axis, CowArray, Ix2, concatenate};

use crate::error::Result;
use crate::linalg::{self, Svd};

/// Entries within this ratio of a vector's maximum magnitude are tied for the choice of its sign.
const SIGN_TIE_RATIO: f64 = 0.999;

/// An m x n matrix, stored as the product `left · right`.
#[derive(Debug, Clone)]
pub struct Factors<'a> {
    /// m x rank.
    pub left: CowArray<'a, f64, Ix2>,
    /// rank x n.
    pub right: CowArray<'a, f64, Ix2>,
}

pub(super) fn find_max_magnitude(values: ArrayView1<f64>) -> f64 {
    values.fold(0.0, |max: f64, value| max.max(value.abs()))
}

impl Factors<'_> {
    /// Returns the number of components.
    pub fn get_rank(&self) -> usize {
        self.right.nrows()
    }

    /// Returns the thin SVD. The entry of maximum magnitude of each right vector is positive.
    pub fn compute_svd(&self) -> Result<Svd> {
        let (left_q, left_r) = linalg::compute_qr(self.left.view())?;
        let (right_q, right_r) = linalg::compute_qr(self.right.t())?;
        let core = linalg::compute_svd(left_r.dot(&right_r.t()).view())?;
        let (mut u, mut vt) = (left_q.dot(&core.u), core.vt.dot(&right_q.t()));
        for (mut left, mut right) in u.columns_mut().into_iter().zip(vt.rows_mut()) {
            // The first tied entry decides, so that rounding errors cannot flip a sign.
            let threshold = SIGN_TIE_RATIO * find_max_magnitude(right.view());
            if let Some(&entry) = right.iter().find(|entry| entry.abs() >= threshold)
                && entry < 0.0
            {
                left *= -1.0;
                right *= -1.0;
            }
        }
        Ok(Svd { u, s: core.s, vt })
    }

    /// Returns the maximum magnitude of an entry of any single component.
    pub(super) fn find_max_component_entry(&self) -> f64 {
        let components = self.left.columns().into_iter().zip(self.right.rows());
        components.map(|(u, v)| find_max_magnitude(u) * find_max_magnitude(v)).fold(0.0, f64::max)
    }

    /// Appends zero components until there are at least `min_rank`.
    pub(super) fn pad_to_rank(&mut self, min_rank: usize) {
        let count = min_rank.saturating_sub(self.get_rank());
        if count > 0 {
            let left_padding = Array2::zeros((self.left.nrows(), count));
            let right_padding = Array2::zeros((count, self.right.ncols()));
            self.left = concatenate![Axis(1), self.left, left_padding].into();
            self.right = concatenate![Axis(0), self.right, right_padding].into();
        }
    }
}
