//! S₁ = Xᵀ X + beta I of equation 5, through the thin SVD X = U diag(s) Vᵀ.

use ndarray::{Array1, Array2, ArrayView2, s};

use super::parallel_gemm::ParallelGemm;
use crate::error::Result;
use crate::linalg;
use crate::simd::Real;

/// A Gram matrix does not resolve eigenvalues below this fraction of the first.
const MIN_EIGENVALUE_RATIO: f64 = 1e-16;

pub(super) struct Spectrum {
    /// s², without its zeros.
    pub squares: Array1<f64>,
    /// V, if there are fewer samples than features. Otherwise it would be as large as X.
    v: Option<Array2<f64>>,
    /// X V, which is U diag(s).
    pub loadings: Array2<f64>,
}

impl Spectrum {
    /// Uses the Gram matrix of the smaller dimension. That squares the condition number, as S₁
    /// itself does.
    pub fn new<T: Real>(samples: ArrayView2<T>, gemm: &mut ParallelGemm) -> Result<Self> {
        let is_tall = samples.nrows() >= samples.ncols();
        let tall = if is_tall { samples } else { samples.reversed_axes() };
        let (squares, vectors) = linalg::compute_eigh(gemm.compute_gram(tall)?.view())?;
        let count = squares
            .iter()
            .take_while(|&&square| square > MIN_EIGENVALUE_RATIO * squares[0])
            .count();
        let squares = squares.slice_move(s![..count]);
        let vectors = vectors.slice_move(s![..count, ..]).reversed_axes();
        let (v, loadings) = match is_tall {
            true => (None, vectors * squares.sqrt()),
            false => (Some(vectors.clone()), gemm.multiply(tall, vectors.view())?),
        };
        Ok(Self { squares, v, loadings })
    }

    /// Returns `V · coordinates`.
    pub fn expand_coordinates<T: Real>(
        &self,
        coordinates: ArrayView2<f64>,
        samples: ArrayView2<T>,
        gemm: &mut ParallelGemm,
    ) -> Result<Array2<f64>> {
        match &self.v {
            Some(v) => gemm.multiply(v.view(), coordinates),
            None => {
                gemm.multiply(samples, (&self.loadings / &self.squares).dot(&coordinates).view())
            }
        }
    }
}

pub(super) struct Whitening {
    pub spectrum: Spectrum,
    /// The eigenvalues of S₁^-½ on V, and the one on the orthogonal complement.
    pub factors: Array1<f64>,
    pub complement_factor: f64,
    /// K, for which S₁^-½ Xᵀ = V K.
    pub reduction: Array2<f64>,
}

impl Whitening {
    pub fn new(spectrum: Spectrum, beta: f64) -> Self {
        let factors = (&spectrum.squares + beta).sqrt().recip();
        let reduction = (&spectrum.loadings * &factors).reversed_axes();
        Self { spectrum, factors, complement_factor: beta.sqrt().recip(), reduction }
    }
}
