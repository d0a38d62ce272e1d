//! Writes L or S as a dense matrix, from the factors.

use ndarray::{Array1, ArrayView1, ArrayView2, ArrayViewMut2, Axis, aview1, s};

use super::{Factors, SeparableScale};
use crate::error::{Result, require};
use crate::matrix::{Layout, Matrix, RowBlock};
use crate::parallel::WorkerPool;
use crate::simd::{Panel, Real, gemm, run_vectorized};

/// Large enough for a thread to own whole huge pages of a row-major output.
const JOB_ENTRIES: usize = 1 << 18;
const MAX_JOB_ROWS: usize = 4096;
/// A column-major job needs spans of this length to stream.
const MIN_COLUMN_MAJOR_JOB_ROWS: usize = 2048;
/// L is computed about this many entries at a time, so that they stay in the L1 cache.
const PRODUCT_ENTRIES: usize = 1536;
/// Shorter rows are written as columns, since a row's overhead exceeds that of strided access.
const MIN_ROW_SPAN_LEN: usize = 8;
/// Shorter spans are consecutive rows, which the hardware prefetches.
const MIN_PREFETCHED_LEN: usize = 64;

/// The inputs that turn L into S, in the tall view of M.
struct SparseInputs<'a, 'm, T> {
    matrix: &'a Matrix<'m, T>,
    row_tolerance: ArrayView1<'a, f64>,
    column_tolerance: ArrayView1<'a, f64>,
}

impl Factors<'_> {
    /// Writes L into `output`.
    pub fn write_low_rank<T: Real>(
        &self,
        output: ArrayViewMut2<T>,
        threads: Option<usize>,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        self.write_dense(None, output, threads, is_interrupted)
    }

    /// Writes S = M - L into `output`, with zeros where M is missing or |S| <= `zero_tolerance`.
    pub fn write_sparse<T: Real>(
        &self,
        matrix: &Matrix<T>,
        zero_tolerance: &SeparableScale,
        output: ArrayViewMut2<T>,
        threads: Option<usize>,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        let SeparableScale { rows, columns } = zero_tolerance;
        let (shape, output_shape) = (matrix.get_shape(), output.dim());
        let tolerance_shape = (rows.len(), columns.len());
        require!(
            [shape, tolerance_shape] == [output_shape; 2],
            "output has shape {output_shape:?}, but M has shape {shape:?} and zero_tolerance has shape {tolerance_shape:?}"
        );
        let (row_tolerance, column_tolerance) =
            matrix.to_input_order((rows.view(), columns.view()));
        let inputs = SparseInputs { matrix, row_tolerance, column_tolerance };
        self.write_dense(Some(inputs), output, threads, is_interrupted)
    }

    /// Writes S if `sparse` is given, and L otherwise.
    fn write_dense<T: Real>(
        &self,
        sparse: Option<SparseInputs<T>>,
        output: ArrayViewMut2<T>,
        threads: Option<usize>,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        let (shape, output_shape) = ((self.left.nrows(), self.right.ncols()), output.dim());
        require!(
            output_shape == shape,
            "output has shape {output_shape:?}, but L has shape {shape:?}"
        );
        let sparse = sparse.as_ref();
        let is_transposed =
            sparse.map_or(shape.0 < shape.1, |inputs| inputs.matrix.is_transposed());
        let (row_factor, column_factor, mut output) = match is_transposed {
            false => (self.left.t(), self.right.view(), output),
            true => (self.right.view(), self.left.t(), output.reversed_axes()),
        };
        let has_row_spans = output.is_standard_layout() && output.ncols() >= MIN_ROW_SPAN_LEN;
        let layout =
            if has_row_spans { Layout::RowMajor } else { Layout::from_view(output.view()) };
        let block = RowBlock::new(output.dim(), layout);
        let balance = compute_balance::<T>(row_factor, column_factor)?.insert_axis(Axis(1));
        let column_factor = Panel::<T>::from_array((&column_factor / &balance).view())?;
        let column_tolerance = sparse.map(|inputs| inputs.column_tolerance.mapv(T::from_f64));

        let (span_axis, min_job_rows) = match block.layout {
            Layout::RowMajor => (Axis(0), 1),
            Layout::ColumnMajor => (Axis(1), MIN_COLUMN_MAJOR_JOB_ROWS),
        };
        let job_rows = (JOB_ENTRIES / block.column_count).clamp(min_job_rows, MAX_JOB_ROWS);
        let write_job = |(job, mut output): (usize, ArrayViewMut2<T>),
                         [products, buffer]: &mut [Panel<T>; 2]| {
            let rows = job * job_rows..job * job_rows + output.nrows();
            let row_factor = &row_factor.slice(s![.., rows.clone()]) * &balance;
            let row_factor = Panel::<T>::from_array(row_factor.view())?;
            let row_tolerance =
                sparse.map(|inputs| inputs.row_tolerance.slice(s![rows.clone()]).mapv(T::from_f64));
            let (inner, outer) = block.layout.order_inner_outer(&row_factor, &column_factor);
            let tolerances = block.layout.order_inner_outer(&row_tolerance, &column_tolerance);
            let (span_count, span_len) = block.get_tile_shape(rows.len());
            buffer.reshape(1, span_len)?;
            let batch_len = (PRODUCT_ENTRIES / span_len).max(1).next_multiple_of(3);
            let mut spans = output.axis_iter_mut(span_axis);
            for start in (0..span_count).step_by(batch_len) {
                let indices = start..span_count.min(start + batch_len);
                products.reshape(indices.len(), span_len)?;
                let coefficients = outer.view().slice_move(s![.., indices.clone()]);
                gemm(products.as_rows_mut(), coefficients.t(), inner.as_rows());
                run_vectorized(
                    #[inline(always)]
                    || {
                        for ((index, entries), mut span) in
                            indices.zip(products.iterate_rows_mut()).zip(&mut spans)
                        {
                            let entries = &mut entries[..span_len];
                            if let Some(SparseInputs { matrix, .. }) = sparse
                                && let (Some(inner_tolerance), Some(outer_tolerance)) = tolerances
                            {
                                if span_len >= MIN_PREFETCHED_LEN {
                                    matrix
                                        .locate_span(block.get_span(&rows, index + 1))
                                        .prefetch_span(span_len);
                                }
                                let values = matrix
                                    .borrow_span(block.get_span(&rows, index), &mut buffer[0]);
                                let inner_tolerance =
                                    inner_tolerance.as_slice().expect("contiguous");
                                threshold_residuals(
                                    values,
                                    entries,
                                    inner_tolerance,
                                    outer_tolerance[index],
                                );
                            }
                            match span.as_slice_mut() {
                                Some(span) => span.copy_from_slice(entries),
                                None => span.assign(&aview1(entries)),
                            }
                        }
                    },
                );
            }
            Ok(())
        };
        let job_count = (output.len() / JOB_ENTRIES).min(block.row_count.div_ceil(job_rows));
        let jobs = output.axis_chunks_iter_mut(Axis(0), job_rows).enumerate();
        WorkerPool::new(threads, job_count).map_reduce(jobs, write_job, drop, is_interrupted)
    }
}

/// Returns, per component, the multiplier of `row_factor` and divisor of `column_factor` that
/// equalises their magnitudes, so that both fit the range of `T`. Both have a row per component.
fn compute_balance<T: Real>(
    row_factor: ArrayView2<f64>,
    column_factor: ArrayView2<f64>,
) -> Result<Array1<f64>> {
    let find_maxima = |factor: ArrayView2<f64>| {
        factor.fold_axis(Axis(1), 0.0, |max: &f64, value| {
            max.max(if value.is_nan() { f64::INFINITY } else { value.abs() })
        })
    };
    let (row_maxima, column_maxima) = (find_maxima(row_factor), find_maxima(column_factor));
    // The factor 2 leaves room for M - L.
    let (upper_bound, limit) = (row_maxima.dot(&column_maxima), T::max_value().as_f64() / 2.0);
    require!(
        upper_bound < limit,
        "the values are too large or too small for their dtype: the bound {upper_bound:.3e} on \
         abs(L) exceeds {limit:.3e}; scale them towards 1"
    );
    let ratios = column_maxima.sqrt() / row_maxima.sqrt();
    // Powers of two add no rounding, so a slice of the factors gives the same bits as the whole.
    Ok(ratios.mapv(|ratio| if ratio.is_normal() { ratio.log2().floor().exp2() } else { 1.0 }))
}

/// Replaces `entries` by `values - entries`, or by zero where that is NaN or its magnitude is at
/// most `tolerances * factor`.
#[inline(always)]
fn threshold_residuals<T: Real>(values: &[T], entries: &mut [T], tolerances: &[T], factor: T) {
    for ((entry, &value), &tolerance) in entries.iter_mut().zip(values).zip(tolerances) {
        let residual = value - *entry;
        *entry = if residual.abs() > tolerance * factor { residual } else { T::zero() };
    }
}
