//! Keeps new requests out of h2 while cancelled ones are stuck there.
//!
//! h2 frees a cancelled request only as it writes. So once a call is given up behind a socket
//! that takes no bytes, later calls wait outside h2, where one that is cancelled leaves nothing.

use crate::rt::Notify;
use crate::rt::atomic::{AtomicU8, Ordering};

/// The socket took the last write.
const FLOWING: u8 = 0;
/// The socket is full.
const BLOCKED: u8 = 1;
/// The socket is full, and a call has been cancelled since it last made room.
const STALLED: u8 = 2;

// Relaxed, all: the state guards no data, and `Notify` orders a waiter's read after a clearing
// whose notification it has missed.
#[derive(Default)]
pub(crate) struct WriteStall {
    state: AtomicU8,
    cleared: Notify,
}

impl WriteStall {
    #[inline]
    pub(crate) fn is_stalled(&self) -> bool {
        self.state.load(Ordering::Relaxed) == STALLED
    }

    /// Whether the socket was full at the end of the connection's last turn.
    #[inline]
    pub(crate) fn is_blocked(&self) -> bool {
        self.state.load(Ordering::Relaxed) != FLOWING
    }

    /// Returns once the socket has taken something, or has gone.
    pub(crate) async fn cleared(&self) {
        let cleared = self.cleared.notified();
        if self.is_stalled() {
            cleared.await;
        }
    }

    #[inline]
    pub(crate) fn call_abandoned(&self) {
        if self.state.load(Ordering::Relaxed) == BLOCKED {
            _ = self.state.compare_exchange(BLOCKED, STALLED, Ordering::Relaxed, Ordering::Relaxed);
        }
    }

    /// Only the connection's task calls this, after each of its turns.
    #[inline]
    pub(super) fn observe(&self, is_blocked: bool, has_made_room: bool) {
        let (old, new) = (self.state.load(Ordering::Relaxed), u8::from(is_blocked) * BLOCKED);
        if old == new || (old != FLOWING && is_blocked && !has_made_room) {
            return;
        }
        if self.state.swap(new, Ordering::Relaxed) == STALLED {
            self.cleared.notify_waiters();
        }
    }
}
