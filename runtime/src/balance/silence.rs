//! Tells an endpoint that has hung from one that is only busy.
//!
//! An endpoint wins every pick against a failing one, however many calls it has open. So from such
//! a pick its silence is timed, until it next answers any call. No other pick reads the clock.

use std::time::Duration;

use crate::rt::Instant;
use crate::rt::atomic::AtomicU64;
use crate::rt::atomic::Ordering::Relaxed;

/// No shorter silence is too long.
const SHORTEST_LIMIT: Duration = Duration::from_millis(10);

const NOT_TIMED: u64 = 0;

// Relaxed throughout: these only steer picks, and the next answer mends a lost update.
pub(super) struct Silence {
    origin: Instant,
    /// When the timing began, as a [`Self::stamp`].
    since: AtomicU64,
    /// The longest recent silence that ended in an answer, in microseconds.
    usual: AtomicU64,
}

impl Silence {
    pub(super) fn new(now: Instant) -> Self {
        Self { origin: now, since: AtomicU64::new(NOT_TIMED), usual: AtomicU64::new(0) }
    }

    /// Starts the timing, unless it has begun already.
    pub(super) fn start(&self, now: impl FnOnce() -> Instant) {
        if self.since.load(Relaxed) == NOT_TIMED {
            self.since.store(self.stamp(now()), Relaxed);
        }
    }

    /// The endpoint has answered a call. The limit at most doubles each time, so one hang teaches
    /// little, and slow bursts soon teach enough.
    #[inline]
    pub(super) fn end(&self, now: impl FnOnce() -> Instant) {
        if let Some(length) = self.length(now) {
            self.since.store(NOT_TIMED, Relaxed);
            let usual = self.usual.load(Relaxed);
            self.usual.store(length.min(self.limit()).max(usual - usual / 16), Relaxed);
        }
    }

    #[inline]
    pub(super) fn is_too_long(&self, now: impl FnOnce() -> Instant) -> bool {
        self.length(now).is_some_and(|length| length > self.limit())
    }

    #[inline]
    fn length(&self, now: impl FnOnce() -> Instant) -> Option<u64> {
        let since = self.since.load(Relaxed);
        (since != NOT_TIMED).then(|| self.stamp(now()).saturating_sub(since))
    }

    fn limit(&self) -> u64 {
        (2 * self.usual.load(Relaxed)).max(SHORTEST_LIMIT.as_micros() as u64)
    }

    /// Microseconds from the origin, counted from 1.
    fn stamp(&self, now: Instant) -> u64 {
        1 + now.saturating_duration_since(self.origin).as_micros() as u64
    }
}
