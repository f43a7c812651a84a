//! Caps on the bytes that are held so that a request can be sent again.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

const PER_CALL: usize = 4 << 20;
const PER_CHANNEL: usize = 64 << 20;

/// tonic encodes into a buffer of this size, and the smallest frame keeps all of it alive.
const ENCODE_BUFFER: usize = 8 << 10;

/// The bytes that one channel holds for retries and resends.
#[derive(Default)]
pub(crate) struct ReplayBudget(AtomicUsize);

// Relaxed throughout: the count is the only data.
impl ReplayBudget {
    pub(crate) fn held(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    /// Opens an account for one request or one reply.
    pub(crate) fn open(self: &Arc<Self>) -> Charge {
        Charge { budget: Arc::clone(self), bytes: 0 }
    }
}

/// A share of a [`ReplayBudget`], returned on drop.
pub(crate) struct Charge {
    budget: Arc<ReplayBudget>,
    bytes: usize,
}

impl Charge {
    /// Pays for holding one frame of a request. Returns whether both caps allow it.
    pub(crate) fn hold_sent(&mut self, length: usize) -> bool {
        self.hold(length.max(ENCODE_BUFFER))
    }

    pub(crate) fn hold(&mut self, bytes: usize) -> bool {
        let add = |held: usize| Some(held + bytes).filter(|total| *total <= PER_CHANNEL);
        let allowed = self.bytes + bytes <= PER_CALL
            && self.budget.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_ok();
        if allowed {
            self.bytes += bytes;
        }
        allowed
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.0.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
