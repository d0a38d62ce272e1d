//! Parallel matrix products with one large dimension. The blocks depend only on the shape.

use ndarray::linalg::general_mat_mul;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis};

use crate::error::Result;
use crate::linalg::{self, add_gram};
use crate::parallel::WorkerPool;
use crate::simd::Real;

/// The extent of one job along the large dimension.
pub(super) const BLOCK_LEN: usize = 256;
/// Data with fewer entries runs on one thread.
const MIN_PARALLEL_ENTRIES: usize = 30_000;

pub(super) struct ParallelGemm<'a> {
    pool: WorkerPool<()>,
    is_interrupted: &'a mut dyn FnMut() -> bool,
}

impl<'a> ParallelGemm<'a> {
    pub fn new(
        threads: Option<usize>,
        (n, d): (usize, usize),
        is_interrupted: &'a mut dyn FnMut() -> bool,
    ) -> Self {
        let job_count = if n * d < MIN_PARALLEL_ENTRIES { 1 } else { n.max(d).div_ceil(BLOCK_LEN) };
        Self { pool: WorkerPool::new(threads, job_count), is_interrupted }
    }

    pub fn map_reduce<Job: Send, Output: Send>(
        &mut self,
        jobs: impl Iterator<Item = Job> + Send,
        run_job: impl Fn(Job) -> Result<Output> + Sync,
        reduce: impl FnMut(Output) + Send,
    ) -> Result<()> {
        // Waking the worker threads takes longer than a small job.
        if jobs.size_hint().1 == Some(1) {
            return WorkerPool::new(None, 1).map_reduce(
                jobs,
                |job, ()| run_job(job),
                reduce,
                self.is_interrupted,
            );
        }
        self.pool.map_reduce(jobs, |job, ()| run_job(job), reduce, self.is_interrupted)
    }

    /// Returns `a · b`, computed in `f64` for any `T`.
    pub fn multiply<T: Real>(
        &mut self,
        a: ArrayView2<T>,
        b: ArrayView2<f64>,
    ) -> Result<Array2<f64>> {
        let mut product = linalg::try_zeros(a.nrows(), b.ncols())?;
        if a.nrows() >= a.ncols() {
            let run_job = |(a, mut output): (ArrayView2<T>, ArrayViewMut2<f64>)| {
                general_mat_mul(1.0, &linalg::upcast(a), &b, 0.0, &mut output);
                Ok(())
            };
            let jobs = split_blocks(&a, 0).zip(product.axis_chunks_iter_mut(Axis(0), BLOCK_LEN));
            self.map_reduce(jobs, run_job, drop)?;
        } else {
            let run_job = |(a, b)| Ok(linalg::upcast::<T>(a).dot::<ArrayView2<f64>>(&b));
            self.map_reduce(split_blocks(&a, 1).zip(split_blocks(&b, 0)), run_job, |partial| {
                product += &partial
            })?;
        }
        Ok(product)
    }

    /// Returns `aᵀ a`.
    pub fn compute_gram<T: Real>(&mut self, a: ArrayView2<T>) -> Result<Array2<f64>> {
        let order = a.ncols();
        let mut gram = linalg::try_zeros(order, order)?;
        let run_job = |block| {
            let mut partial = linalg::try_zeros(order, order)?;
            add_gram(&mut partial, linalg::upcast::<T>(block).view());
            Ok(partial)
        };
        self.map_reduce(a.axis_chunks_iter(Axis(0), BLOCK_LEN.max(order)), run_job, |partial| {
            gram += &partial
        })?;
        for (i, j) in (0..order).flat_map(|i| (0..i).map(move |j| (i, j))) {
            gram[(i, j)] = gram[(j, i)];
        }
        Ok(gram)
    }
}

pub(super) fn split_blocks<'a, T: Sync>(
    array: &'a ArrayView2<T>,
    axis: usize,
) -> impl Iterator<Item = ArrayView2<'a, T>> + Send {
    array.axis_chunks_iter(Axis(axis), BLOCK_LEN)
}
