//! An ordered map-reduce on rayon: the thread count does not affect the result.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::error::{Error, Result};

/// Returns the number of CPUs that this process may use: the minimum of its affinity, its cgroup's
/// quota and `OMP_NUM_THREADS`, which joblib and Dask set in their workers.
pub fn get_available_threads() -> usize {
    let cpu_count = std::thread::available_parallelism().map_or(1, usize::from);
    if let Ok(limits) = std::env::var("OMP_NUM_THREADS")
        && let Some(Ok(limit @ 1..)) = limits.split(',').next().map(|first| first.trim().parse())
    {
        return cpu_count.min(limit);
    }
    cpu_count
}

/// The calling thread and its worker threads, each with a workspace that is reused between jobs.
pub(crate) struct WorkerPool<Workspace> {
    workers: Option<ThreadPool>,
    workspaces: Vec<Workspace>,
}

impl<Workspace: Default + Send> WorkerPool<Workspace> {
    /// Creates a pool for batches of `job_count` jobs. A single job starts no thread.
    pub fn new(max_threads: Option<usize>, job_count: usize) -> Self {
        let thread_count = match job_count {
            0 | 1 => 1,
            _ => max_threads.unwrap_or_else(get_available_threads).min(job_count),
        };
        // If the process cannot start more threads, the calling thread runs every job.
        let workers = (thread_count > 1)
            .then(|| ThreadPoolBuilder::new().num_threads(thread_count - 1).build().ok())
            .flatten();
        Self { workers, workspaces: (0..thread_count).map(|_| Workspace::default()).collect() }
    }

    /// Applies `map` to every job, and passes the outputs to `reduce` in the order of the jobs.
    ///
    /// The calling thread runs jobs too, and polls `is_interrupted` before each of them.
    pub fn map_reduce<Job: Send, Output: Send>(
        &mut self,
        jobs: impl Iterator<Item = Job> + Send,
        map: impl Fn(Job, &mut Workspace) -> Result<Output> + Sync,
        reduce: impl FnMut(Output) + Send,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        let queue = Mutex::new(Some(jobs.enumerate()));
        let reducer =
            OrderedReducer { pending: BTreeMap::new(), next_index: 0, reduce, error: None };
        let reducer = Mutex::new(reducer);
        let run_jobs = |workspace: &mut Workspace, is_interrupted: &mut dyn FnMut() -> bool| loop {
            let Some((index, job)) = lock_mutex(&queue).as_mut().and_then(Iterator::next) else {
                break;
            };
            let output =
                if is_interrupted() { Err(Error::Interrupted) } else { map(job, workspace) };
            if output.is_err() {
                *lock_mutex(&queue) = None;
            }
            lock_mutex(&reducer).push_output(index, output);
        };
        let (caller_workspace, worker_workspaces) =
            self.workspaces.split_first_mut().expect("thread_count is at least 1");
        match &self.workers {
            None => run_jobs(caller_workspace, is_interrupted),
            Some(workers) => workers.in_place_scope(|scope| {
                for workspace in worker_workspaces {
                    scope.spawn(|_| run_jobs(workspace, &mut || false));
                }
                run_jobs(caller_workspace, is_interrupted);
            }),
        }
        lock_mutex(&reducer).error.take().map_or(Ok(()), Err)
    }
}

fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Buffers outputs that arrive out of order, and keeps the error of the lowest job index.
struct OrderedReducer<Output, Reduce> {
    pending: BTreeMap<usize, Result<Output>>,
    next_index: usize,
    reduce: Reduce,
    error: Option<Error>,
}

impl<Output, Reduce: FnMut(Output)> OrderedReducer<Output, Reduce> {
    fn push_output(&mut self, index: usize, output: Result<Output>) {
        self.pending.insert(index, output);
        while let Some(output) = self.pending.remove(&self.next_index) {
            self.next_index += 1;
            match output {
                Ok(output) => (self.reduce)(output),
                Err(error) => self.error = self.error.take().or(Some(error)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn test_map_reduce_reduces_in_job_order() {
        let mut outputs = Vec::new();
        let map = |job: u64, _: &mut ()| {
            std::thread::sleep(std::time::Duration::from_micros(200 * (job % 3)));
            Ok(job)
        };
        let mut pool = WorkerPool::new(Some(4), 50);
        pool.map_reduce(0..50, map, |job| outputs.push(job), &mut || false).unwrap();
        assert_eq!(outputs, Vec::from_iter(0..50));
    }

    #[test]
    fn test_map_reduce_returns_error_of_lowest_job_index() {
        let map = |row, _: &mut ()| match row {
            0..7 => Ok(()),
            _ => Err(Error::InfiniteEntry { row, column: 0 }),
        };
        let result = WorkerPool::new(Some(4), 50).map_reduce(0..50, map, drop, &mut || false);
        assert_eq!(result, Err(Error::InfiniteEntry { row: 7, column: 0 }));
    }

    #[test]
    fn test_map_reduce_stops_when_interrupted() {
        let mut pool = WorkerPool::new(Some(1), 50);
        let result = pool.map_reduce(0..50, |_, ()| Ok(()), drop, &mut || true);
        assert_eq!(result, Err(Error::Interrupted));
    }
}
