//! The runtime's `rt`, on shuttle and a clock that a model moves.

mod clock;
#[path = "../../../../runtime/src/rt/pooled_box.rs"]
mod pooled_box;
mod runtime_handle;
#[path = "../../../../runtime/src/rt/sync_ref_cell.rs"]
mod sync_ref_cell;
mod task_cell;

use std::any::Any;
use std::future::poll_fn;
use std::task::{Poll, Waker};

pub(crate) use shuttle::sync::{Mutex, MutexGuard, atomic};
pub(crate) use tokio::time::Instant;

pub(crate) use self::clock::{Timer, advance_to, now, start};
pub(crate) use self::pooled_box::{PooledBox, Spare};
pub(crate) use self::runtime_handle::{FallbackRuntime, RuntimeHandle};
pub(crate) use self::sync_ref_cell::SyncRefCell;
pub(crate) use self::task_cell::TaskCell;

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

pub(crate) fn lanes() -> usize {
    1
}

pub(crate) fn unconstrained<T>(poll: impl FnOnce() -> T) -> T {
    poll()
}

/// It catches nothing, or a failed assertion in an interceptor would pass for an INTERNAL status.
pub(crate) fn catch_panic<T>(code: impl FnOnce() -> T) -> Result<T, Box<dyn Any + Send>> {
    Ok(code())
}

#[derive(Default)]
pub(crate) struct Latch(Mutex<(bool, Vec<Waker>)>);

impl Latch {
    pub(crate) fn set(&self) {
        let (_, waiters) = std::mem::replace(&mut *lock_uncounted(&self.0), (true, Vec::new()));
        waiters.into_iter().for_each(Waker::wake);
    }

    pub(crate) fn is_set(&self) -> bool {
        lock_uncounted(&self.0).0
    }

    /// As with tokio's, only the latest poll's waker is woken, and none once the wait is dropped.
    pub(crate) fn wait(&self) -> impl Future<Output = ()> + Send {
        let registration = Registration::default();
        poll_fn(move |cx| {
            let (is_set, waiters) = &mut *lock_uncounted(&self.0);
            if *is_set {
                return Poll::Ready(());
            }
            waiters.push(registration.renew(cx.waker()));
            Poll::Pending
        })
    }
}

/// A waker that can be taken back, so that a stale one never hides a lost wake-up.
#[derive(Default)]
pub(crate) struct Registration(std::sync::Arc<Revocable>);

#[derive(Default)]
struct Revocable(SyncRefCell<Option<Waker>>);

impl Registration {
    pub(crate) fn renew(&self, waker: &Waker) -> Waker {
        let _earlier = self.0.0.borrow().replace(waker.clone());
        std::sync::Arc::clone(&self.0).into()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let _revoked = self.0.0.borrow().take();
    }
}

impl std::task::Wake for Revocable {
    fn wake(self: std::sync::Arc<Self>) {
        let waker = self.0.borrow().take();
        waker.into_iter().for_each(Waker::wake);
    }
}
