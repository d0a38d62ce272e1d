//! The SVD of a tiny square matrix by one-sided Jacobi rotations.
//!
//! At these sizes LAPACK spends most of its time in setup, and a small solve needs an SVD in every
//! iteration. `benches/kernels.rs` compares this with LAPACK and faer.

use ndarray::{Array1, Array2, ArrayView2};

use super::Svd;
use super::cholesky::compute_dot;

const MAX_ORDER: usize = 8;
const MAX_SWEEPS: usize = 12;

/// Returns `None` if the order exceeds `MAX_ORDER`, or a singular value is zero or extreme.
pub(super) fn compute_jacobi_svd(matrix: ArrayView2<f64>) -> Option<Svd> {
    let order = matrix.nrows();
    if order > MAX_ORDER || !matrix.is_square() {
        return None;
    }
    // Rotating the rows of [matrix, identity] until the left block's are orthogonal leaves
    // [diag(s) · vt, uᵀ].
    let mut rows = [[0.0; 2 * MAX_ORDER]; MAX_ORDER];
    for ((i, j), &value) in matrix.indexed_iter() {
        (rows[i][j], rows[i][order + i]) = (value, 1.0);
    }
    let rows = &mut rows[..order];
    (0..MAX_SWEEPS).find(|_| !rotate_all_pairs(rows))?;

    let square = |row: &[f64]| compute_dot(&row[..order], row);
    rows.sort_unstable_by(|a, b| square(b).total_cmp(&square(a)));
    let s = Array1::from_iter(rows.iter().map(|row| square(row).sqrt()));
    s.iter().all(|value| (1e-70..1e70).contains(value)).then(|| Svd {
        u: Array2::from_shape_fn((order, order), |(i, j)| rows[j][order + i]),
        vt: Array2::from_shape_fn((order, order), |(i, j)| rows[i][j] / s[i]),
        s,
    })
}

/// Returns whether any pair was rotated.
fn rotate_all_pairs(rows: &mut [[f64; 2 * MAX_ORDER]]) -> bool {
    let (order, mut has_rotated) = (rows.len(), false);
    for j in 1..order {
        let (earlier, later) = rows.split_at_mut(j);
        let b = &mut later[0];
        for a in earlier {
            let (aa, bb, ab) = (
                compute_dot(&a[..order], a),
                compute_dot(&b[..order], b),
                compute_dot(&a[..order], b),
            );
            if ab * ab > (4.0 * f64::EPSILON).powi(2) * aa * bb {
                let cotangent = (bb - aa) / (2.0 * ab);
                let tangent =
                    cotangent.signum() / (cotangent.abs() + (1.0 + cotangent * cotangent).sqrt());
                let cosine = 1.0 / (1.0 + tangent * tangent).sqrt();
                for (a, b) in a[..2 * order].iter_mut().zip(b.iter_mut()) {
                    (*a, *b) = (cosine * (*a - tangent * *b), cosine * (*b + tangent * *a));
                }
                has_rotated = true;
            }
        }
    }
    has_rotated
}
