//! How busy an endpoint is, and whether its calls have been failing.
//!
//! An endpoint that keeps losing picks is sent a *probe*: one ordinary call, whose result shows
//! whether it should go on losing. The interval between probes is counted in lost picks and not in
//! time, so a broken endpoint gets the same share at any rate of calls.

use crate::rt::atomic::Ordering::Relaxed;
use crate::rt::atomic::{AtomicBool, AtomicU32, AtomicU64};

/// The picks that a busy endpoint loses before a probe.
const BUSY_PROBE_INTERVAL: u32 = 16;
/// For a slow one that is multiplied by its slowdown, up to this, so that callers lose about as much
/// time to probes however slow it is.
const MAX_SLOWDOWN: f64 = 8.0;
/// The picks that a suspect one loses, after one failure and after each further one in a row.
const SUSPECT_PROBE_INTERVALS: [u32; 4] = [4, 8, 16, 32];
/// The same for one that keeps returning errors. It then gets two thirds of an even share.
const ERRING_PROBE_INTERVAL: u32 = 2;
/// From this many of the application's own errors in a row, an endpoint is *erring*.
const ERRING_AFTER: u32 = 4;
/// From this many failures in a row, an endpoint does not count as well.
const UNWELL_AFTER: u32 = 3;
/// Each unanswered probe doubles the interval, up to this many times.
const MAX_DOUBLINGS: u32 = 12;

// Relaxed throughout: these only steer picks, and a lost update costs one pick at most.
#[derive(Default)]
pub(crate) struct Load {
    /// A packed [`Calls`].
    calls: AtomicU64,
    /// Picks lost, less picks won, since the last probe.
    losses: AtomicU32,
    unanswered_probes: AtomicU32,
    /// Calls that have failed in a row.
    failures: AtomicU32,
    /// Calls that have ended with one of the application's own errors since the last OK.
    errors: AtomicU32,
    /// The endpoint has answered no call since its last failure.
    is_suspect: AtomicBool,
}

/// An endpoint's calls at one moment.
#[derive(Clone, Copy)]
pub(super) struct Calls {
    open: u32,
    /// How many calls have ended. The count wraps.
    ended: u16,
    /// Advances when the open calls are forgotten, so that their ends are not counted. It wraps.
    epoch: u16,
}

impl Calls {
    #[inline]
    fn unpack(word: u64) -> Self {
        Self { open: word as u32, ended: (word >> 32) as u16, epoch: (word >> 48) as u16 }
    }

    /// Whether a call that began now is one of the sixteenth that stand for the rest. The choice has
    /// no period, so it cannot fall in step with a pattern of failures.
    #[inline]
    pub(super) fn is_sampled(self) -> bool {
        self.ended.wrapping_add(self.open as u16).wrapping_mul(40_503) < u16::MAX / 16
    }

    #[inline]
    fn pack(self) -> u64 {
        u64::from(self.open) | u64::from(self.ended) << 32 | u64::from(self.epoch) << 48
    }
}

impl Load {
    /// The open calls, apart from those that a probe has shown to be idle.
    pub(crate) fn calls(&self) -> u32 {
        Calls::unpack(self.calls.load(Relaxed)).open
    }

    #[inline]
    pub(crate) fn is_suspect(&self) -> bool {
        self.is_suspect.load(Relaxed)
    }

    #[inline]
    pub(super) fn is_erring(&self) -> bool {
        self.errors.load(Relaxed) >= ERRING_AFTER
    }

    pub(super) fn keeps_failing(&self) -> bool {
        self.is_suspect() && self.failures.load(Relaxed) >= UNWELL_AFTER
    }

    /// Counts a call, which hands the result back to [`end`](Self::end).
    #[inline]
    pub(super) fn begin(&self) -> Calls {
        Calls::unpack(self.calls.fetch_add(1, Relaxed))
    }

    #[inline]
    pub(super) fn end(&self, began: Calls) {
        self.edit(|now| {
            let open = now.open.saturating_sub((now.epoch == began.epoch).into());
            Some(Calls { open, ended: now.ended.wrapping_add(1), ..now })
        });
    }

    /// A probe has succeeded. If no other call ended while it ran, the others are not waiting for
    /// a slow server. They are idle streams or long polls, and stop counting.
    pub(super) fn forget_idle_calls(&self, began: Calls) {
        let forget = |now: Calls| {
            (now.ended == began.ended).then(|| Calls {
                open: 0,
                epoch: now.epoch.wrapping_add(1),
                ..now
            })
        };
        if self.edit(forget) {
            self.unanswered_probes.store(0, Relaxed);
        }
    }

    #[inline]
    fn edit(&self, edit: impl Fn(Calls) -> Option<Calls>) -> bool {
        let edit = |word| edit(Calls::unpack(word)).map(Calls::pack);
        self.calls.fetch_update(Relaxed, Relaxed, edit).is_ok()
    }

    pub(super) fn won(&self) {
        _ = self.losses.fetch_update(Relaxed, Relaxed, |losses| losses.checked_sub(1));
    }

    /// Counts a lost pick. Returns `true` if the endpoint should get the call after all, as a
    /// probe. `slowdown` is how many times slower than the winner it is.
    pub(super) fn lose_or_probe(&self, slowdown: f64) -> bool {
        let interval = if self.is_suspect() {
            let further = self.failures.load(Relaxed).saturating_sub(1) as usize;
            SUSPECT_PROBE_INTERVALS[further.min(SUSPECT_PROBE_INTERVALS.len() - 1)]
        } else if self.is_erring() {
            ERRING_PROBE_INTERVAL
        } else {
            BUSY_PROBE_INTERVAL * slowdown.min(MAX_SLOWDOWN) as u32
        };
        let interval = interval << self.unanswered_probes.load(Relaxed).min(MAX_DOUBLINGS);
        let lose = |losses| Some(if losses < interval { losses + 1 } else { 0 });
        self.losses.fetch_update(Relaxed, Relaxed, lose).is_ok_and(|losses| losses >= interval)
    }

    pub(super) fn probe_began(&self) {
        self.unanswered_probes.fetch_add(1, Relaxed);
    }

    /// A probe has its response's headers, or has ended without them.
    pub(super) fn probe_settled(&self) {
        _ = self.unanswered_probes.fetch_update(Relaxed, Relaxed, |probes| probes.checked_sub(1));
    }

    /// A call has its response's headers, which is all that a long stream may ever show.
    #[inline]
    pub(super) fn answered(&self) {
        if self.is_suspect() {
            self.is_suspect.store(false, Relaxed);
        }
    }

    /// A call has ended with OK, or with one of the application's own errors.
    pub(super) fn completed(&self, is_ok: bool) {
        self.answered();
        let count = |errors: u32| {
            let new = if is_ok { 0 } else { ERRING_AFTER.min(errors + 1) };
            (new != errors).then_some(new)
        };
        _ = self.errors.fetch_update(Relaxed, Relaxed, count);
        if self.failures.load(Relaxed) != 0 {
            self.failures.store(0, Relaxed);
        }
    }

    pub(super) fn failed(&self) {
        _ = self.failures.fetch_update(Relaxed, Relaxed, |failures| failures.checked_add(1));
        if !self.is_suspect.swap(true, Relaxed) {
            self.losses.store(0, Relaxed);
        }
    }
}
