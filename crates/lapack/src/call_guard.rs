//! Counts the threads that are inside OpenBLAS, which needs two protections.
//!
//! Each running routine takes a buffer from a pool. The pool grows by `mmap`, and exits the process
//! if that fails, so a routine waits for a free buffer unless the address space allows another.
//! The pool also has a lock that a forked child would inherit, so a fork waits for all routines.

use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::{Condvar, Mutex, MutexGuard, Once, PoisonError};

use crate::routines::cblas_dsyrk;
use crate::{AllocationError, use_one_thread};

/// The `BUFFER_SIZE` of scipy-openblas32, with its alignment.
const BUFFER_BYTES: usize = 33 << 20;
/// Another thread may allocate between a probe and the routine: glibc maps 128 MB for a new arena.
const CONCURRENT_MARGIN_BYTES: usize = 128 << 20;
/// A computation also makes small allocations, which abort the process if they fail.
const MIN_FREE_BYTES: usize = 16 << 20;

struct State {
    running_count: usize,
    pending_fork_count: usize,
    waiting_count: usize,
    has_buffer: bool,
    is_address_space_limited: bool,
}

static STATE: Mutex<State> = Mutex::new(State {
    running_count: 0,
    pending_fork_count: 0,
    waiting_count: 0,
    has_buffer: false,
    is_address_space_limited: false,
});
static STATE_CHANGED: Condvar = Condvar::new();

thread_local! {
    /// The lock that the forking thread holds across the fork.
    static FORK_LOCK: Cell<Option<MutexGuard<'static, State>>> = const { Cell::new(None) };
}

fn lock_state() -> MutexGuard<'static, State> {
    static REGISTRATION: Once = Once::new();
    // SAFETY: the handlers are functions of this library, and glibc removes them if it is unloaded.
    REGISTRATION.call_once(|| unsafe {
        libc::pthread_atfork(Some(prepare_fork), Some(resume_parent), Some(resume_child));
    });
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn wait_while(
    mut state: MutexGuard<'static, State>,
    condition: impl FnMut(&mut State) -> bool,
) -> MutexGuard<'static, State> {
    state.waiting_count += 1;
    state = STATE_CHANGED.wait_while(state, condition).unwrap_or_else(PoisonError::into_inner);
    state.waiting_count -= 1;
    state
}

/// Exists while the calling thread is inside a routine.
pub(crate) struct CallGuard;

impl CallGuard {
    pub(crate) fn enter() -> Self {
        let mut state = wait_while(lock_state(), |state| {
            let may_need_buffer = state.is_address_space_limited && state.running_count > 0;
            let bytes = state.running_count * BUFFER_BYTES + CONCURRENT_MARGIN_BYTES;
            state.pending_fork_count > 0 || (may_need_buffer && !can_map(bytes))
        });
        state.running_count += 1;
        use_one_thread();
        Self
    }
}

impl Drop for CallGuard {
    fn drop(&mut self) {
        let mut state = lock_state();
        state.running_count -= 1;
        // A notification is a system call.
        if state.waiting_count > 0 {
            STATE_CHANGED.notify_all();
        }
    }
}

extern "C" fn prepare_fork() {
    let mut state = STATE.lock().unwrap_or_else(PoisonError::into_inner);
    state.pending_fork_count += 1;
    FORK_LOCK.set(Some(wait_while(state, |state| state.running_count > 0)));
}

extern "C" fn resume_parent() {
    if let Some(mut state) = FORK_LOCK.take() {
        state.pending_fork_count -= 1;
        STATE_CHANGED.notify_all();
    }
}

extern "C" fn resume_child() {
    if let Some(mut state) = FORK_LOCK.take() {
        (state.pending_fork_count, state.waiting_count) = (0, 0);
    }
}

/// Makes the pool hold one buffer, so that a routine can always run once the others have finished.
pub(crate) fn reserve_buffer() -> Result<(), AllocationError> {
    let is_limited = [libc::RLIMIT_AS, libc::RLIMIT_DATA].into_iter().any(|resource| {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
        // SAFETY: `limit` is valid for writing.
        unsafe { libc::getrlimit(resource, &mut limit) };
        limit.rlim_cur != libc::RLIM_INFINITY
    });
    let mut state = lock_state();
    state.is_address_space_limited = is_limited;
    let bytes = MIN_FREE_BYTES + if state.has_buffer { 0 } else { BUFFER_BYTES };
    if (is_limited || !state.has_buffer) && !can_map(bytes) {
        return Err(AllocationError(bytes));
    }
    if !state.has_buffer {
        allocate_buffer();
        state.has_buffer = true;
    }
    Ok(())
}

/// OpenBLAS does not export its allocator, but `dsyrk` uses it for any but the smallest operands.
fn allocate_buffer() {
    const ORDER: i32 = 128;
    const COLUMN_MAJOR: i32 = 102;
    const UPPER: i32 = 121;
    const NO_TRANSPOSE: i32 = 111;
    let input = vec![0.0; (ORDER * ORDER) as usize];
    let mut output: Vec<f64> = input.clone();
    let (a, c, n) = (input.as_ptr().cast(), output.as_mut_ptr().cast_const().cast(), ORDER);
    use_one_thread();
    // SAFETY: both matrices are n x n. The caller holds the lock, so no fork is in progress.
    unsafe {
        cblas_dsyrk::call_unguarded(COLUMN_MAJOR, UPPER, NO_TRANSPOSE, n, n, 1.0, a, n, 0.0, c, n)
    };
}

/// Whether a mapping like the pool's would succeed. It touches no page.
fn can_map(bytes: usize) -> bool {
    let (access, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is new, and is removed without being used.
    unsafe {
        let address = libc::mmap(null_mut(), bytes, access, flags, -1, 0);
        address != libc::MAP_FAILED && libc::munmap(address, bytes) == 0
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::time::Duration;

    use super::*;

    #[test]
    fn test_fork_waits_for_running_routine() {
        let (barrier, is_running) = (Barrier::new(2), AtomicBool::new(true));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let _guard = CallGuard::enter();
                barrier.wait();
                std::thread::sleep(Duration::from_millis(50));
                is_running.store(false, Ordering::SeqCst);
            });
            barrier.wait();
            let mut status = -1;
            // SAFETY: the child only uses the guard, which the fork handlers leave consistent.
            unsafe {
                let child = libc::fork();
                if child == 0 {
                    libc::alarm(10);
                    drop(CallGuard::enter());
                    libc::_exit(is_running.load(Ordering::SeqCst).into());
                }
                libc::waitpid(child, &mut status, 0);
            }
            assert_eq!(status, 0);
            drop(CallGuard::enter());
        });
    }
}
