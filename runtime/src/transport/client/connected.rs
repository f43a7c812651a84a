//! The endpoints and their connections, as picks see them.

use std::sync::Arc;

use super::connection::Connection;
use crate::balance::endpoint_stats::EndpointStats;
use crate::balance::routes::Subchannel;
use crate::balance::subchannel_states::EndpointId;
use crate::engine::EndpointName;
use crate::policy::Endpoint;
use crate::rt::atomic::{AtomicBool, Ordering};

/// A connection, with its endpoint's stats and a note of its use.
pub(super) struct PooledConnection {
    /// Unique among all the connections that the channel has or has had.
    pub(super) id: u64,
    pub(super) connection: Arc<Connection>,
    pub(super) name: Arc<EndpointName>,
    pub(super) stats: Arc<EndpointStats>,
    // Relaxed, all: these flags only decide when the connection is redialled or closed.
    was_sent_to: AtomicBool,
    has_answered: AtomicBool,
    /// A call has been sent since [`Self::has_stayed_idle`] was last called.
    is_recent: AtomicBool,
}

impl PooledConnection {
    pub(super) fn new(id: u64, connection: Arc<Connection>, stats: Arc<EndpointStats>) -> Self {
        let (was_sent_to, has_answered, is_recent) = Default::default();
        let name = EndpointName::new(connection.name());
        Self { id, connection, name, stats, was_sent_to, has_answered, is_recent }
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
        self.stats.set_refusing(false);
        if !self.has_answered.load(Ordering::Relaxed) {
            self.has_answered.store(true, Ordering::Relaxed);
        }
    }

    /// Whether the server has answered a call, or has said in its GOAWAY that it took one. A
    /// server may still refuse a call after that, so the GOAWAY of one that does counts for nothing.
    pub(super) fn was_used(&self) -> bool {
        self.has_answered.load(Ordering::Relaxed)
            || self.was_sent_to.load(Ordering::Relaxed)
                && self.connection.go_away_covers_calls()
                && !self.stats.is_refusing()
    }

    /// Whether the connection has had no call since this was last called.
    pub(super) fn has_stayed_idle(&self) -> bool {
        !self.is_recent.swap(false, Ordering::Relaxed) && self.connection.is_idle()
    }
}

/// An endpoint with its connections, oldest first.
pub(super) struct PooledEndpoint {
    pub(super) id: EndpointId,
    pub(super) listed: Arc<Endpoint>,
    pub(super) stats: Arc<EndpointStats>,
    pub(super) connections: Vec<Arc<PooledConnection>>,
    /// A pick found no stream free here, and told the channel task. That task clears the flag once
    /// a stream is free.
    ///
    /// Relaxed: the channel task clears the flag before it serves the queue, and hears of each
    /// setting through a lock. A call that reads a stale `true` joins that queue.
    pub(super) is_saturated: Arc<AtomicBool>,
}

impl PooledEndpoint {
    /// Whether the endpoint may have a stream free.
    #[inline]
    pub(super) fn has_capacity(&self) -> bool {
        !self.is_saturated.load(Ordering::Relaxed)
    }
}

impl Subchannel for PooledEndpoint {
    fn endpoint(&self) -> &Arc<Endpoint> {
        &self.listed
    }

    #[inline]
    fn stats(&self) -> &EndpointStats {
        &self.stats
    }

    fn is_connected(&self) -> bool {
        !self.connections.is_empty()
    }
}
