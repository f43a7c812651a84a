//! Tells an endpoint that has hung from one that is only busy.
//!
//! A hung endpoint can still win picks: against a failing one, against another hung one, or by its
//! labels. So once it has a few calls open its silence is timed, until it next answers any call.

use crate::rt::Instant;
use crate::rt::atomic::Ordering::Relaxed;
use crate::rt::atomic::{AtomicU32, AtomicU64};

/// With fewer calls unanswered than this, an endpoint's silence may be just a long poll or two.
pub(super) const MIN_SILENT_CALLS: u32 = 4;

const NOT_TIMED: u64 = 0;

/// No silence under `SHORTEST_MS` is too long.
// Relaxed throughout: these only steer picks, and the next answer mends a lost update.
pub(super) struct Silence<const SHORTEST_MS: u64> {
    origin: Instant,
    /// When the timing began, as a [`Self::stamp`].
    since: AtomicU64,
    /// The longest recent silence that ended in an answer, in microseconds.
    usual: AtomicU64,
}

impl<const SHORTEST_MS: u64> Silence<SHORTEST_MS> {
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
        (2 * self.usual.load(Relaxed)).max(SHORTEST_MS * 1_000)
    }

    /// Microseconds from the origin, counted from 1.
    fn stamp(&self, now: Instant) -> u64 {
        1 + now.saturating_duration_since(self.origin).as_micros() as u64
    }
}

/// The silence of a preferred endpoint. Its limit is longer than any other's, since calls
/// that leave their zone have a cost.
pub(super) struct PreferredSilence {
    /// The calls that it has won since its last answer. Relaxed, as in [`Silence`].
    unanswered: AtomicU32,
    silence: Silence<1_000>,
}

impl PreferredSilence {
    pub(super) fn new(now: Instant) -> Self {
        Self { unanswered: AtomicU32::new(0), silence: Silence::new(now) }
    }

    /// The endpoint has won a pick by its labels.
    pub(super) fn won(&self, now: impl FnOnce() -> Instant) {
        if self.unanswered.fetch_add(1, Relaxed) >= MIN_SILENT_CALLS - 1 {
            self.silence.start(now);
        }
    }

    #[inline]
    pub(super) fn end(&self, now: impl FnOnce() -> Instant) {
        if self.unanswered.load(Relaxed) != 0 {
            self.unanswered.store(0, Relaxed);
        }
        self.silence.end(now);
    }

    #[inline]
    pub(super) fn is_too_long(&self, now: impl FnOnce() -> Instant) -> bool {
        self.silence.is_too_long(now)
    }
}
