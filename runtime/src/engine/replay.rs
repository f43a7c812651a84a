//! Caps on the bytes that are held so that a request can be sent again.

use std::sync::Arc;
use std::time::Duration;

use crate::rt::atomic::{AtomicU64, AtomicUsize, Ordering};
use crate::rt::{self, Instant, Mutex, lock};

pub(crate) const PER_CALL: usize = 4 << 20;

const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// What bytes are held for. Each purpose has its own cap, so neither can crowd out the other.
#[derive(Clone, Copy)]
enum Purpose {
    Retry,
    /// A request stream's frames after its first, in case the server refuses it.
    Upload,
}

impl Purpose {
    const fn cap(self) -> usize {
        match self {
            Self::Retry => 64 << 20,
            Self::Upload => 256 << 20,
        }
    }
}

/// The bytes that one channel holds for retries and resends.
#[derive(Default)]
pub(crate) struct ReplayBudget {
    held: [AtomicUsize; 2],
    lost: AtomicU64,
    logged_at: Mutex<Option<Instant>>,
}

// Relaxed throughout: the counts are the only data.
impl ReplayBudget {
    pub(crate) fn held(&self) -> usize {
        self.held.iter().map(|held| held.load(Ordering::Relaxed)).sum()
    }

    /// How many retries and resends the caps have prevented.
    pub(crate) fn lost(&self) -> u64 {
        self.lost.load(Ordering::Relaxed)
    }

    /// Counts a call that cannot be sent again because a cap kept it from being held.
    #[cold]
    pub(crate) fn note_lost_retry(&self) {
        self.lost.fetch_add(1, Ordering::Relaxed);
        let (now, mut logged_at) = (rt::now(), lock(&self.logged_at));
        if logged_at.is_some_and(|at| now < at + LOG_INTERVAL) {
            return;
        }
        *logged_at = Some(now);
        drop(logged_at);
        tracing::warn!(
            lost = self.lost(),
            held = self.held(),
            "a call lost its retry to a replay cap: {} MiB for one call, {} MiB for a channel's \
             retries, or {} MiB for its uploads",
            PER_CALL >> 20,
            Purpose::Retry.cap() >> 20,
            Purpose::Upload.cap() >> 20,
        );
    }

    /// Opens an account for one request or one reply of a call that may be retried.
    pub(crate) fn open(self: &Arc<Self>) -> Charge {
        Charge { budget: Arc::clone(self), purpose: Purpose::Retry, bytes: 0 }
    }

    /// Opens an account for a request stream that may have to be resent.
    pub(crate) fn open_upload(self: &Arc<Self>) -> Charge {
        Charge { budget: Arc::clone(self), purpose: Purpose::Upload, bytes: 0 }
    }
}

/// A share of a [`ReplayBudget`], returned on drop.
pub(crate) struct Charge {
    budget: Arc<ReplayBudget>,
    purpose: Purpose,
    bytes: usize,
}

impl Charge {
    /// [`hold`](Self::hold), where a refusal costs the call its retry.
    pub(crate) fn hold_for_retry(&mut self, bytes: usize) -> bool {
        let allowed = self.hold(bytes);
        if !allowed {
            self.budget.note_lost_retry();
        }
        allowed
    }

    /// Pays for holding more bytes. Returns whether both caps allow it.
    pub(crate) fn hold(&mut self, bytes: usize) -> bool {
        let add = |held: usize| Some(held + bytes).filter(|total| *total <= self.purpose.cap());
        let allowed = self.bytes + bytes <= PER_CALL
            && self.account().fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_ok();
        if allowed {
            self.bytes += bytes;
        }
        allowed
    }

    fn account(&self) -> &AtomicUsize {
        &self.budget.held[self.purpose as usize]
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account().fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
