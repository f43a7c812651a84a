//! Locks, wakers, channels, the clock, tasks and randomness. The models replace this module, so the
//! engine, the balancer and the transport take all of those from here. `tests/layout` checks that.

mod latch;
mod pooled_box;
mod runtime_handle;
mod sync_ref_cell;
mod task_cell;
mod timer;

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::PoisonError;
pub(crate) use std::sync::{Mutex, MutexGuard, OnceLock, atomic};
#[cfg(feature = "tls")]
pub(crate) use std::time::SystemTime;

pub(crate) use fastrand::f64 as random;
use futures_util::FutureExt;
pub(crate) use futures_util::task::AtomicWaker;
pub(crate) use tokio::runtime::Handle;
pub(crate) use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, SetOnce, oneshot, watch};
pub(crate) use tokio::task::{JoinHandle, coop, spawn, yield_now};
pub(crate) use tokio::time::{Instant, Sleep, sleep, sleep_until, timeout};
pub(crate) use tokio_util::task::task_tracker::TaskTrackerToken;
pub(crate) use tokio_util::task::{AbortOnDropHandle, TaskTracker};

pub(crate) use self::latch::Latch;
pub(crate) use self::pooled_box::{PooledBox, Spare};
pub(crate) use self::runtime_handle::{FallbackRuntime, RuntimeHandle};
pub(crate) use self::sync_ref_cell::SyncRefCell;
pub(crate) use self::task_cell::TaskCell;
pub(crate) use self::timer::Timer;

/// Locks past poison: users' panics are contained before they can leave our state half changed.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[inline]
pub(crate) fn now() -> Instant {
    Instant::now()
}

#[inline]
pub(crate) fn random_below(bound: usize) -> usize {
    fastrand::usize(..bound)
}

/// Twice the cores, since threads take lanes in turn and not all of them make calls.
pub(crate) fn lanes() -> usize {
    2 * std::thread::available_parallelism().map_or(1, usize::from)
}

#[inline]
pub(crate) fn catch_panic<T>(code: impl FnOnce() -> T) -> Result<T, Box<dyn Any + Send>> {
    std::panic::catch_unwind(AssertUnwindSafe(code))
}

/// Runs `poll` as if its task had not spent tokio's budget, which makes ready things look pending.
#[inline]
pub(crate) fn unconstrained<T>(poll: impl FnOnce() -> T) -> T {
    tokio::task::coop::unconstrained(async { poll() }).now_or_never().expect("it does not wait")
}
