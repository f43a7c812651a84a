//! The stop gate counts calls in flight, refuses new ones once closed, and reports the drain.
//!
//! While the gate is open, a call touches only its own lane. Closing moves the lanes' counts into
//! one counter, and whoever takes that to zero wakes the waiters.
//!
//! ```
//! use std::task::{Context, Waker};
//! use retune_core::{gate::Gate, lanes::Lanes};
//!
//! let mut cx = Context::from_waker(Waker::noop());
//! let gate = Gate::new(Lanes::at_least(4), || ());
//! let call = gate.enter();
//! gate.close();
//! assert!(gate.enter().is_none());
//! assert!(gate.poll_drained(&mut cx).is_pending());
//! drop(call);
//! assert!(gate.poll_drained(&mut cx).is_ready());
//! ```

use std::ops::Deref;
use std::sync::PoisonError;
use std::task::{Context, Poll, Waker};
use std::{fmt, mem};

use crate::lanes::{Lanes, Padded};
use crate::sync::{Arc, AtomicUsize, Mutex, MutexGuard, Ordering};

/// Bit 0 of a lane's counter says that it is closed, and the bits above count calls.
const CLOSED: usize = 1;
const CALL: usize = 2;

/// Keeps `remaining` above zero while calls leave lanes whose counts have not been moved yet.
const BIAS: usize = usize::MAX;

/// Admits calls until it is closed. Each lane carries a `T` that its calls can reach.
pub struct Gate<T> {
    lanes: Lanes,
    table: Box<[Arc<Padded<Lane<T>>>]>,
    drain: Arc<Drain>,
}

struct Lane<T> {
    calls: AtomicUsize,
    drain: Arc<Drain>,
    value: T,
}

struct Drain {
    remaining: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    closed: bool,
    drained: bool,
    waiters: Vec<Waker>,
}

/// One admitted call. It dereferences to its lane's value, and leaves the gate when dropped.
pub struct Pass<T>(Arc<Padded<Lane<T>>>);

impl<T> Gate<T> {
    /// Makes an open gate, calling `value` once per lane.
    pub fn new(lanes: Lanes, mut value: impl FnMut() -> T) -> Self {
        let drain = Arc::new(Drain {
            remaining: AtomicUsize::new(BIAS),
            state: Mutex::new(State::default()),
        });
        let table = lanes.fill(|| {
            let (calls, drain) = (AtomicUsize::new(0), Arc::clone(&drain));
            Arc::new(Padded(Lane { calls, drain, value: value() }))
        });
        Self { lanes, table, drain }
    }

    /// Admits a call, unless the gate is closed.
    #[inline]
    pub fn enter(&self) -> Option<Pass<T>> {
        let lane = &self.table[self.lanes.current()];
        // Relaxed: this and `close` modify one atomic, so exactly one of them sees the other.
        // A refused call need not undo its step, since nothing reads a closed lane's count.
        let open = lane.calls.fetch_add(CALL, Ordering::Relaxed) & CLOSED == 0;
        open.then(|| Pass(Arc::clone(lane)))
    }

    /// Refuses every call that starts after this returns. Closing again changes nothing.
    pub fn close(&self) {
        let mut state = self.drain.lock();
        if mem::replace(&mut state.closed, true) {
            return;
        }
        // Acquire: pairs with a pass's exit, so the work of calls that left precedes the drain.
        let close = |lane: &Lane<T>| lane.calls.fetch_or(CLOSED, Ordering::Acquire) / CALL;
        let admitted: usize = self.table.iter().map(|lane| close(lane)).sum();
        let surplus = BIAS - admitted;
        // Acquire: the same for calls that left a closed lane before this point. No Release:
        // a call that finishes the drain takes the lock that this thread holds.
        if self.drain.remaining.fetch_sub(surplus, Ordering::Acquire) == surplus {
            finish(state);
        }
    }

    /// Ready once the gate is closed and every admitted call has left. All that those calls did
    /// happens before.
    pub fn poll_drained(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.drain.lock();
        if state.drained {
            return Poll::Ready(());
        }
        if !state.waiters.iter().any(|waiter| waiter.will_wake(cx.waker())) {
            state.waiters.push(cx.waker().clone());
        }
        Poll::Pending
    }

    /// Calls in flight. Lanes are read in turn, so it is exact only while none enters or leaves.
    pub fn in_flight(&self) -> usize {
        let state = self.drain.lock();
        // Relaxed, both: a statistic that orders nothing.
        if state.closed {
            return self.drain.remaining.load(Ordering::Relaxed);
        }
        self.table.iter().map(|lane| lane.calls.load(Ordering::Relaxed) / CALL).sum()
    }

    /// Every lane's value.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.table.iter().map(|lane| &lane.value)
    }
}

impl Drain {
    fn lock(&self) -> MutexGuard<'_, State> {
        // Only a waker's clone can panic under this lock, and that leaves the state whole.
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[cold]
    fn leave(&self) {
        // AcqRel: each call releases its work here, and the last one acquires all of it.
        if self.remaining.fetch_sub(1, Ordering::AcqRel) == 1 {
            finish(self.lock());
        }
    }
}

fn finish(mut state: MutexGuard<'_, State>) {
    state.drained = true;
    let waiters = mem::take(&mut state.waiters);
    drop(state);
    waiters.into_iter().for_each(Waker::wake);
}

impl<T> Deref for Pass<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T> Drop for Pass<T> {
    #[inline]
    fn drop(&mut self) {
        // Release: pairs with `close`, which does not wait for a call that has already left.
        if self.0.calls.fetch_sub(CALL, Ordering::Release) & CLOSED != 0 {
            self.0.drain.leave();
        }
    }
}

impl<T> fmt::Debug for Gate<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Pass<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pass").finish_non_exhaustive()
    }
}
