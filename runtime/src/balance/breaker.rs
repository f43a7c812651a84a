//! One endpoint's circuit breaker. Its limits come with each call, so its state outlives them.

use std::time::Duration;

use crate::rt::Instant;
use crate::rt::atomic::Ordering::Relaxed;
use crate::rt::atomic::{AtomicU32, AtomicU64};

const CLOSED: u64 = 0;
/// Open, with a trial due whatever the time.
const DUE: u64 = 1;
/// From here up: open, and cooling down since this many microseconds after the origin.
const SINCE: u64 = 2;

// Relaxed throughout: neither word guards other data, and one exchange decides who gets a trial.
pub(super) struct Breaker {
    origin: Instant,
    state: AtomicU64,
    /// Failures in a row. They are also counted while the policy has no breaker.
    failures: AtomicU32,
}

impl Breaker {
    pub(super) fn new(now: Instant) -> Self {
        Self { origin: now, state: AtomicU64::new(CLOSED), failures: AtomicU32::new(0) }
    }

    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.state.load(Relaxed) != CLOSED
    }

    pub(super) fn failures(&self) -> u32 {
        self.failures.load(Relaxed)
    }

    pub(super) fn is_due(&self, cool_down: Duration, now: Instant) -> bool {
        self.has_cooled(self.state.load(Relaxed), cool_down, now)
    }

    /// Of all the calls that find a trial due, this returns `true` for one.
    pub(super) fn take_trial(&self, cool_down: Duration, now: Instant) -> bool {
        let take = |state| self.has_cooled(state, cool_down, now).then(|| self.since(now));
        self.state.fetch_update(Relaxed, Relaxed, take).is_ok()
    }

    /// The trial was never sent, so the next call may have it.
    pub(super) fn return_trial(&self) {
        _ = self.state.fetch_update(Relaxed, Relaxed, |state| (state != CLOSED).then_some(DUE));
    }

    pub(super) fn succeeded(&self) {
        if self.failures() != 0 || self.is_open() {
            self.failures.store(0, Relaxed);
            // A swap, since loom does not order a plain store against the exchanges above.
            self.state.swap(CLOSED, Relaxed);
        }
    }

    /// `limit` is how many failures open the breaker, if the call's policy has one.
    pub(super) fn failed(&self, limit: Option<u32>, now: Instant) {
        let count = self.failures.fetch_update(Relaxed, Relaxed, |count| count.checked_add(1));
        let failures = count.map_or(u32::MAX, |earlier| earlier + 1);
        if limit.is_some_and(|limit| failures >= limit) {
            self.state.store(self.since(now), Relaxed);
        }
    }

    fn has_cooled(&self, state: u64, cool_down: Duration, now: Instant) -> bool {
        match state {
            CLOSED => false,
            DUE => true,
            since => Duration::from_micros(self.since(now).saturating_sub(since)) >= cool_down,
        }
    }

    fn since(&self, now: Instant) -> u64 {
        SINCE + now.saturating_duration_since(self.origin).as_micros() as u64
    }
}
