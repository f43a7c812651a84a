//! Bounds how often a rule's denials are logged, since any caller can cause them.

use crate::rt::atomic::{AtomicU64, Ordering};
use crate::rt::{self, Instant};

const INTERVAL_MILLIS: u64 = 1_000;

// Relaxed, both: they count log lines, and order nothing.
#[derive(Debug)]
pub(super) struct Denials {
    start: Instant,
    /// When the next line may be written, in milliseconds from `start`.
    quiet_until: AtomicU64,
    unlogged: AtomicU64,
}

impl Default for Denials {
    fn default() -> Self {
        Self { start: rt::now(), quiet_until: 0.into(), unlogged: 0.into() }
    }
}

impl Denials {
    /// Counts one. If a line is due, returns how many denials that line stands for.
    pub(super) fn count(&self) -> Option<u64> {
        let now = rt::now().saturating_duration_since(self.start).as_millis() as u64;
        let claim = |until| (now >= until).then_some(now + INTERVAL_MILLIS);
        if self.quiet_until.fetch_update(Ordering::Relaxed, Ordering::Relaxed, claim).is_ok() {
            return Some(self.unlogged.swap(0, Ordering::Relaxed) + 1);
        }
        self.unlogged.fetch_add(1, Ordering::Relaxed);
        None
    }
}
