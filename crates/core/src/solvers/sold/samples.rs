//! The samples, and the pass over them that gives B by equation 4 and E by equation 13.

use ndarray::{Array1, Array2, ArrayView2, ArrayViewMut2, Axis, Zip, s};
use pulp::Simd;

use super::Dictionary;
use super::parallel_gemm::{BLOCK_LEN, ParallelGemm, split_blocks};
use crate::error::{Error, Result, require, try_with_capacity};
use crate::linalg::try_zeros;
use crate::matrix::{Layout, Matrix, Span};
use crate::operators::clip_magnitude;
use crate::pass::accumulate_array;
use crate::simd::{Lanes, Real, get_arch};

pub(super) struct Samples<T> {
    /// A power of two near the maximum magnitude of X. The arrays are divided by it.
    pub scale: f64,
    pub x: Array2<T>,
    /// X - E, which unlike E itself loses no precision at a large outlier.
    pub cleaned: Array2<T>,
    b: Array2<T>,
}

/// The terms of J after a pass, and those of the convergence test.
#[derive(Default)]
pub(super) struct UpdateSums {
    /// ‖X - X A B - E‖².
    pub squared_residual: f64,
    /// ‖E‖₁.
    pub e_l1_norm: f64,
    /// gamma tr((A B)ᵀ Q).
    pub prior: f64,
    /// The squared norms of the rows of B, which are orthogonal.
    pub b_squares: Array1<f64>,
    /// The squared norms of the change in E, and of X - E.
    pub squared_e_change: f64,
    pub squared_cleaned: f64,
}

impl UpdateSums {
    fn merge(&mut self, other: Self) {
        self.squared_residual += other.squared_residual;
        self.e_l1_norm += other.e_l1_norm;
        self.prior += other.prior;
        accumulate_array(&mut self.b_squares, other.b_squares);
        self.squared_e_change += other.squared_e_change;
        self.squared_cleaned += other.squared_cleaned;
    }
}

impl<T: Real> Samples<T> {
    pub fn read(matrix: &Matrix<T>, rank: usize) -> Result<Self> {
        require!(!matrix.is_transposed(), "samples must be created by Matrix::from_rows");
        let (n, d) = matrix.get_shape();
        let (mut x, b) = (try_zeros::<T>(n, d)?, try_zeros(n, rank)?);
        let mut max_magnitude = T::min_positive_value();
        for (row, mut sample) in x.outer_iter_mut().enumerate() {
            let sample = sample.as_slice_mut().expect("a contiguous row");
            matrix.read_span(Span { layout: Layout::RowMajor, row, column: 0, len: d }, sample);
            if let Some(feature) = sample.iter().position(|value| !value.is_finite()) {
                let value = sample[feature];
                return Err(Error::InvalidArgument(format!(
                    "X must be finite, but X[{feature}, {row}] is {value}"
                )));
            }
            max_magnitude = sample
                .iter()
                .fold(max_magnitude, |max_magnitude, value| max_magnitude.max(value.abs()));
        }
        let is_zero = max_magnitude == T::min_positive_value();
        let scale =
            if is_zero { 1.0 } else { max_magnitude.as_f64().log2().floor().min(1023.0).exp2() };
        x.mapv_inplace(|value| T::from_f64(value.as_f64() * scale.recip()));
        let mut cleaned = try_with_capacity(x.len())?;
        cleaned.extend_from_slice(x.as_slice().expect("contiguous rows"));
        let cleaned = Array2::from_shape_vec((n, d), cleaned).expect("the shape of X");
        Ok(Self { scale, x, cleaned, b })
    }

    /// Returns |X - X A B|, with the B of equation 4.
    pub fn compute_residuals(
        &self,
        dictionary: &Dictionary,
        gemm: &mut ParallelGemm,
    ) -> Result<Vec<T>> {
        let (atoms, x, cleaned) =
            (dictionary.atoms.mapv(T::from_f64), self.x.view(), self.cleaned.view());
        let mut magnitudes = try_with_capacity(x.len())?;
        let run_job = |(job, (x, cleaned)): (usize, (ArrayView2<T>, _))| {
            let b = compute_b(cleaned, &atoms, dictionary.slice_prior_term(job));
            Ok((&x - b.dot(&atoms.t())).abs())
        };
        let jobs = split_blocks(&x, 0).zip(split_blocks(&cleaned, 0)).enumerate();
        gemm.map_reduce(jobs, run_job, |partial| {
            magnitudes.extend(partial.into_raw_vec_and_offset().0)
        })?;
        Ok(magnitudes)
    }

    /// Updates B by equation 4 and E by equation 13.
    pub fn update_b_and_e(
        &mut self,
        dictionary: &Dictionary,
        lam: f64,
        gemm: &mut ParallelGemm,
    ) -> Result<UpdateSums> {
        type Block<'a, T> = (ArrayView2<'a, T>, (ArrayViewMut2<'a, T>, ArrayViewMut2<'a, T>));
        let (atoms, x) = (dictionary.atoms.mapv(T::from_f64), self.x.view());
        let run_job = |(job, (x, (mut cleaned, mut b))): (usize, Block<T>)| {
            let prior_term = dictionary.slice_prior_term(job);
            b.assign(&compute_b(cleaned.view(), &atoms, prior_term));
            let fit = b.dot(&atoms.t());
            let fit = fit.as_standard_layout();
            let [x, fit] =
                [x.to_slice(), fit.as_slice()].map(|slice| slice.expect("contiguous rows"));
            let [squared_residual, e_l1_norm, squared_e_change, squared_cleaned] = update_cleaned(
                x,
                fit,
                cleaned.as_slice_mut().expect("contiguous rows"),
                T::from_f64(lam),
            );
            let b = b.mapv(T::as_f64);
            let prior = prior_term.map_or(0.0, |prior_term| (&prior_term * &b).sum());
            let b_squares = b.pow2().sum_axis(Axis(0));
            Ok(UpdateSums {
                squared_residual,
                e_l1_norm,
                prior,
                b_squares,
                squared_e_change,
                squared_cleaned,
            })
        };
        let mut total = UpdateSums::default();
        let outputs = (self.cleaned.axis_chunks_iter_mut(Axis(0), BLOCK_LEN))
            .zip(self.b.axis_chunks_iter_mut(Axis(0), BLOCK_LEN));
        gemm.map_reduce(split_blocks(&x, 0).zip(outputs).enumerate(), run_job, |sums| {
            total.merge(sums)
        })?;
        Ok(total)
    }

    /// Returns Bᵀ and Eᵀ.
    pub fn into_factors(mut self) -> (Array2<T>, Array2<T>) {
        let scale = T::from_f64(self.scale);
        Zip::from(&mut self.x)
            .and(&self.cleaned)
            .for_each(|x, &cleaned| *x = (*x - cleaned) * scale);
        (self.b, self.x)
    }
}

impl Dictionary {
    fn slice_prior_term(&self, job: usize) -> Option<ArrayView2<'_, f64>> {
        let prior_term = self.prior_term.as_ref()?;
        Some(
            prior_term
                .slice(s![job * BLOCK_LEN..prior_term.nrows().min((job + 1) * BLOCK_LEN), ..]),
        )
    }
}

/// Equations 4 and 5: Bᵀ = (X - E)ᵀ X A - gamma Qᵀ A.
fn compute_b<T: Real>(
    cleaned: ArrayView2<T>,
    atoms: &Array2<T>,
    prior_term: Option<ArrayView2<f64>>,
) -> Array2<T> {
    let mut b = cleaned.dot(atoms);
    if let Some(prior_term) = prior_term {
        b.zip_mut_with(&prior_term, |b, &prior_term| *b -= T::from_f64(prior_term));
    }
    b
}

/// Equation 13, as X - E. Returns ‖X - X A B - E‖², ‖E‖₁, ‖ΔE‖² and ‖X - E‖².
#[pulp::with_simd(update_cleaned = get_arch())]
#[inline(always)]
fn update_cleaned_entries<'a, S: Simd, T: Real>(
    simd: S,
    x: &'a [T],
    fit: &'a [T],
    cleaned: &'a mut [T],
    lam: T,
) -> [f64; 4] {
    let head_len = x.len() - x.len() % Lanes::<T, S>::WIDTH;
    let (head, tail) = cleaned.split_at_mut(head_len);
    let head_sums = update_cleaned_registers(simd, &x[..head_len], &fit[..head_len], head, lam);
    let tail_sums =
        update_cleaned_registers(pulp::Scalar, &x[head_len..], &fit[head_len..], tail, lam);
    std::array::from_fn(|index| head_sums[index] + tail_sums[index])
}

#[inline(always)]
fn update_cleaned_registers<S: Simd, T: Real>(
    simd: S,
    x: &[T],
    fit: &[T],
    cleaned: &mut [T],
    lam: T,
) -> [f64; 4] {
    let (load, lam) = (|raw| Lanes::<T, S>::new(simd, raw), Lanes::splat(simd, lam));
    let mut sums = [lam.splat_constant(0.0); 4];
    let inputs = Lanes::<T, S>::as_registers(x).iter().zip(Lanes::<T, S>::as_registers(fit));
    for ((&x, &fit), cleaned) in inputs.zip(Lanes::<T, S>::as_registers_mut(cleaned)) {
        let residual = load(x) - load(fit);
        let clipped = clip_magnitude(residual, lam);
        // Selecting X where E is zero makes X - cleaned exactly zero there.
        let next = lam.select_if_less(residual.abs(), load(fit) + clipped, load(x));
        let change = next - load(*cleaned);
        *cleaned = next.raw;
        sums[0] = clipped.mul_add(clipped, sums[0]);
        sums[1] = sums[1] + (residual - clipped).abs();
        sums[2] = change.mul_add(change, sums[2]);
        sums[3] = next.mul_add(next, sums[3]);
    }
    sums.map(|sum| sum.sum().as_f64())
}
