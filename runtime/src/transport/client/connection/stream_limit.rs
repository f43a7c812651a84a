//! Counts a connection's open streams against the server's limit.
//!
//! A call waits here and not in h2's queue. So until it has a stream it can move to another
//! connection, and it leaves no trace if it is cancelled.

use crate::rt::Notify;
use crate::rt::atomic::{AtomicU64, Ordering};

// Relaxed, all: the limit and the count are one word, whose changes have one order. `Notify`
// orders a waiter's read after a change whose notification it has missed.
#[derive(Default)]
pub(super) struct StreamLimit {
    /// The limit in the high half, and the open streams in the low half. A lowered limit therefore
    /// binds the very next call, however many streams are still open.
    word: AtomicU64,
    has_capacity: Notify,
}

#[inline]
fn is_full(word: u64) -> bool {
    word as u32 >= (word >> 32) as u32
}

impl StreamLimit {
    /// Counts a stream, if the limit allows one. The caller must [`release`](Self::release) it.
    #[inline]
    pub(super) fn try_acquire(&self) -> bool {
        let add = |word| (!is_full(word)).then(|| word + 1);
        self.word.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_ok()
    }

    pub(super) async fn acquire(&self) {
        loop {
            let has_capacity = self.has_capacity.notified();
            if self.try_acquire() {
                return;
            }
            has_capacity.await;
        }
    }

    #[inline]
    pub(super) fn release(&self) {
        if is_full(self.word.fetch_sub(1, Ordering::Relaxed)) {
            self.has_capacity.notify_waiters();
        }
    }

    pub(super) fn is_full(&self) -> bool {
        is_full(self.word.load(Ordering::Relaxed))
    }

    /// Only the connection's task calls this.
    #[inline]
    pub(super) fn set_limit(&self, limit: u32) {
        let set = |word: u64| {
            let new = u64::from(limit) << 32 | u64::from(word as u32);
            (new != word).then_some(new)
        };
        if self.word.fetch_update(Ordering::Relaxed, Ordering::Relaxed, set).is_ok() {
            self.has_capacity.notify_waiters();
        }
    }
}
