//! The limit on a server's open calls, and each connection's part of the count.

use std::sync::Arc;
use std::time::Duration;

use tonic::Status;

use crate::rt::atomic::{AtomicU64, AtomicUsize, Ordering};
use crate::rt::{self, Instant};

/// A connection may have this many calls open for each that is still free. So no few connections
/// can take them all, and one with no call open is refused only at the limit itself.
const OPEN_PER_FREE: usize = 8;

// Relaxed, all in this file: the counts guard no data.
pub(super) struct CallLimit {
    limit: usize,
    open: AtomicUsize,
}

impl CallLimit {
    pub(super) fn new(limit: u32) -> Self {
        Self { limit: limit as usize, open: 0.into() }
    }

    pub(super) fn open(&self) -> usize {
        self.open.load(Ordering::Relaxed)
    }
}

/// The calls of one connection. A call is open until h2 has written its reply.
pub(super) struct ConnectionCalls {
    server: Arc<CallLimit>,
    open: AtomicUsize,
    resets: AtomicUsize,
    accepted_at: Instant,
    /// When the last call ended, in whole seconds from `accepted_at`, rounded up.
    idle_from: AtomicU64,
}

impl ConnectionCalls {
    pub(super) fn new(server: &Arc<CallLimit>) -> Self {
        let (open, resets, idle_from) = Default::default();
        Self { server: Arc::clone(server), open, resets, accepted_at: rt::now(), idle_from }
    }

    /// Counts a call until [`end`](Self::end). Only the connection's task calls this.
    #[inline]
    pub(super) fn try_begin(&self) -> bool {
        let (CallLimit { limit, open }, own) = (&*self.server, self.open());
        let add =
            |open: usize| (own < (limit - open).saturating_mul(OPEN_PER_FREE)).then_some(open + 1);
        let has_room = open.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_ok();
        if has_room {
            self.open.fetch_add(1, Ordering::Relaxed);
        }
        has_room
    }

    #[inline]
    pub(super) fn end(&self) {
        self.server.open.fetch_sub(1, Ordering::Relaxed);
        if self.open.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.idle_from.store((rt::now() - self.accepted_at).as_secs() + 1, Ordering::Relaxed);
        }
    }

    /// The answer to a request for which [`try_begin`](Self::try_begin) had no room.
    #[cold]
    pub(super) fn refusal(&self) -> Status {
        let limit = self.server.limit;
        Status::resource_exhausted(format!(
            "this connection has its share of the server's `max_open_calls` ({limit})"
        ))
    }

    #[inline]
    pub(super) fn open(&self) -> usize {
        self.open.load(Ordering::Relaxed)
    }

    /// When the connection last had a call open. `None` if it has one now.
    pub(super) fn idle_since(&self) -> Option<Instant> {
        let idle_from = Duration::from_secs(self.idle_from.load(Ordering::Relaxed));
        (self.open() == 0).then(|| self.accepted_at + idle_from)
    }

    /// Counts a stream that the server has reset, or has ended before its request did.
    pub(super) fn note_reset(&self) {
        self.resets.fetch_add(1, Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn resets(&self) -> usize {
        self.resets.load(Ordering::Relaxed)
    }
}
