//! Who polls a call's driver.

use crate::sync::{AtomicU8, Ordering};

/// The caller polls the driver.
const CALLER: u8 = 0;
/// The caller polls the driver, and a waker that it was parked with has been woken meanwhile.
const WOKEN: u8 = 1;
/// Nobody polls the driver, and a wake spawns a task. A quiet stream stays here.
const PARKED: u8 = 2;
/// A task polls the driver to its end.
const TASK: u8 = 3;

/// Gives a driver to one poller at a time, starting with the caller.
///
/// A caller that may never poll again *parks* the driver: it polls once with a waker that calls
/// [`wake`](Self::wake), and then calls [`park`](Self::park). Whenever either returns `true`, a task
/// must be spawned, which begins with [`claim`](Self::claim).
///
/// ```
/// let poller = retune_core::chain::Poller::default();
/// assert!(!poller.park());
/// assert!(poller.wake(), "a task must be spawned");
/// assert!(poller.claim());
/// assert!(!poller.reclaim(), "the task keeps the driver");
/// ```
#[derive(Debug, Default)]
pub struct Poller(AtomicU8);

impl Poller {
    /// Takes the driver for the caller, who must then poll it. Returns `false` if a task has it.
    #[inline]
    pub fn reclaim(&self) -> bool {
        let reclaim = |state| matches!(state, WOKEN | PARKED).then_some(CALLER);
        // Relaxed: a task never gives the driver back, so the caller was the last to touch it.
        self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, reclaim) != Err(TASK)
    }

    /// The caller, who has the driver, lets go of it. Returns whether a wake has come since
    /// [`reclaim`](Self::reclaim).
    #[must_use]
    pub fn park(&self) -> bool {
        // Release: pairs with `claim`, so the task sees all that the caller's polls did.
        self.0.swap(PARKED, Ordering::Release) == WOKEN
    }

    /// Notes a wake of a waker that the driver was parked with. Returns whether it is parked now.
    #[must_use]
    pub fn wake(&self) -> bool {
        // Relaxed: no data travels with a wake. Whatever holds the waker orders its own event
        // against the poll that registers the next waker.
        let (success, failure) = (Ordering::Relaxed, Ordering::Relaxed);
        self.0.compare_exchange(CALLER, WOKEN, success, failure) == Err(PARKED)
    }

    /// Takes a parked driver for a task. On `false` the task must exit: someone else has taken the
    /// driver since the wake, and polls it.
    #[must_use]
    pub fn claim(&self) -> bool {
        // Acquire: pairs with `park`.
        self.0.compare_exchange(PARKED, TASK, Ordering::Acquire, Ordering::Relaxed).is_ok()
    }

    /// The caller, who has the driver, gives it to a task that it is about to spawn. That task need
    /// not claim it.
    pub fn detach(&self) {
        // Relaxed: spawning the task orders the caller's polls before the task's.
        self.0.swap(TASK, Ordering::Relaxed);
    }
}
