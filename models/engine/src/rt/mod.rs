//! The runtime's `rt`, on shuttle and a clock that a model moves. The transport's models mount it too.

#![allow(dead_code, unused_imports, reason = "each crate of models uses a part")]

mod clock;
#[path = "../../../../runtime/src/rt/latch.rs"]
mod latch;
#[path = "../../../../runtime/src/rt/pooled_box.rs"]
mod pooled_box;
mod runtime_handle;
mod stepped;
#[path = "../../../../runtime/src/rt/sync_ref_cell.rs"]
mod sync_ref_cell;
mod task_cell;
mod tasks;

use std::any::Any;
use std::task::Waker;

pub(crate) use shuttle::future::yield_now;
use shuttle::rand::{Rng, thread_rng};
pub(crate) use shuttle::sync::{Mutex, MutexGuard, atomic};
// Outside a runtime, a task's budget never runs out.
pub(crate) use tokio::task::coop;
pub(crate) use tokio::time::Instant;

pub(crate) use self::clock::{Sleep, Timer, advance_to, now, sleep, sleep_until, start, timeout};
pub(crate) use self::latch::Latch;
pub(crate) use self::pooled_box::{PooledBox, Spare};
pub(crate) use self::runtime_handle::{FallbackRuntime, RuntimeHandle};
pub(crate) use self::stepped::{
    AtomicWaker, Notify, OnceLock, OwnedSemaphorePermit, Semaphore, SetOnce, oneshot, step, watch,
};
pub(crate) use self::sync_ref_cell::SyncRefCell;
pub(crate) use self::task_cell::TaskCell;
pub(crate) use self::tasks::{
    AbortOnDropHandle, Handle, JoinHandle, TaskTracker, TaskTrackerToken, running_tasks, spawn,
};

thread_local! {
    /// How often the runtime's own code has taken a lock.
    pub(crate) static LOCKS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    LOCKS.set(LOCKS.get() + 1);
    lock_uncounted(mutex)
}

pub(crate) fn lock_uncounted<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

pub(crate) fn random() -> f64 {
    0.5
}

pub(crate) fn random_below(bound: usize) -> usize {
    thread_rng().gen_range(0..bound)
}

/// Consecutive tasks are on different lanes.
pub(crate) fn lanes() -> usize {
    2
}

/// Every execution begins with this.
pub(crate) fn reset() {
    clock::reset();
    tasks::reset();
}

pub(crate) fn unconstrained<T>(poll: impl FnOnce() -> T) -> T {
    poll()
}

/// It catches nothing, or a failed assertion in an interceptor would pass for an INTERNAL status.
pub(crate) fn catch_panic<T>(code: impl FnOnce() -> T) -> Result<T, Box<dyn Any + Send>> {
    Ok(code())
}

/// A waker that can be taken back, so that a stale one never hides a lost wake-up.
#[derive(Default)]
pub(crate) struct Registration(std::sync::Arc<Revocable>);

#[derive(Default)]
struct Revocable(SyncRefCell<Option<Waker>>);

impl Registration {
    pub(crate) fn renew(&self, waker: &Waker) -> Waker {
        let _earlier = self.0.0.borrow_mut().replace(waker.clone());
        std::sync::Arc::clone(&self.0).into()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let _revoked = self.0.0.borrow_mut().take();
    }
}

impl std::task::Wake for Revocable {
    fn wake(self: std::sync::Arc<Self>) {
        let waker = self.0.borrow_mut().take();
        waker.into_iter().for_each(Waker::wake);
    }
}
