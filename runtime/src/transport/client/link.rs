//! The connected endpoints, as picks see them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::connection::Connection;
use crate::balance::endpoint_stats::EndpointStats;
use crate::balance::pick::Candidate;
use crate::balance::subchannel_states::EndpointId;

/// A connection, and whose it is.
pub(super) struct Link {
    /// Tells it from every other connection that the channel has or has had.
    pub(super) number: u64,
    pub(super) connection: Arc<Connection>,
    pub(super) stats: Arc<EndpointStats>,
    // Relaxed, all: they only pace its redial and its closing.
    was_sent_to: AtomicBool,
    has_answered: AtomicBool,
    /// It has been sent a call since [`Self::has_stayed_idle`] was last asked.
    is_recent: AtomicBool,
}

impl Link {
    pub(super) fn new(number: u64, connection: Arc<Connection>, stats: Arc<EndpointStats>) -> Self {
        let (was_sent_to, has_answered, is_recent) = Default::default();
        Self { number, connection, stats, was_sent_to, has_answered, is_recent }
    }

    #[inline]
    pub(super) fn note_request(&self) {
        if !self.is_recent.load(Ordering::Relaxed) {
            self.is_recent.store(true, Ordering::Relaxed);
            self.was_sent_to.store(true, Ordering::Relaxed);
        }
    }

    #[inline]
    pub(super) fn note_answer(&self) {
        if !self.has_answered.load(Ordering::Relaxed) {
            self.has_answered.store(true, Ordering::Relaxed);
        }
    }

    /// Whether its server has answered a call, or has said in its GOAWAY that it took one.
    pub(super) fn was_used(&self) -> bool {
        self.has_answered.load(Ordering::Relaxed)
            || self.was_sent_to.load(Ordering::Relaxed) && self.connection.has_left_with_calls()
    }

    /// Whether it has had no call since this was last asked.
    pub(super) fn has_stayed_idle(&self) -> bool {
        !self.is_recent.swap(false, Ordering::Relaxed) && self.connection.is_idle()
    }
}

/// An endpoint with its connections, oldest first.
#[derive(Clone)]
pub(super) struct Connected {
    pub(super) id: EndpointId,
    pub(super) stats: Arc<EndpointStats>,
    pub(super) links: Vec<Arc<Link>>,
    /// A pick found no stream free here. That pick tells the channel task, which clears this when one is.
    ///
    /// Relaxed: the channel task clears it before it serves the queue, and hears of each setting through
    /// a lock. A call that reads a stale `true` joins that queue.
    pub(super) is_crowded: Arc<AtomicBool>,
}

impl Candidate for Connected {
    #[inline]
    fn stats(&self) -> &EndpointStats {
        &self.stats
    }

    #[inline]
    fn has_room(&self) -> bool {
        !self.is_crowded.load(Ordering::Relaxed)
    }
}
