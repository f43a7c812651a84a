//! The connected endpoints, as picks see them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::connection::Connection;
use crate::balance::pick::Candidate;
use crate::balance::roster::EndpointId;
use crate::balance::standing::Standing;

/// A connection, and whose it is.
pub(super) struct Link {
    /// Tells it from every other connection that the channel has or has had.
    pub(super) number: u64,
    pub(super) connection: Arc<Connection>,
    pub(super) standing: Arc<Standing>,
    /// It has been sent a call. Relaxed: it only paces redials.
    pub(super) was_used: AtomicBool,
}

/// An endpoint with its connections, oldest first.
#[derive(Clone)]
pub(super) struct Connected {
    pub(super) id: EndpointId,
    pub(super) standing: Arc<Standing>,
    pub(super) links: Vec<Arc<Link>>,
    /// A pick found no stream free here. That pick tells the driver, which clears this when one is.
    ///
    /// Relaxed: the driver clears it before it serves the queue, and hears of each setting through
    /// a lock. A call that reads a stale `true` joins that queue.
    pub(super) is_crowded: Arc<AtomicBool>,
}

impl Candidate for Connected {
    #[inline]
    fn standing(&self) -> &Standing {
        &self.standing
    }

    #[inline]
    fn has_room(&self) -> bool {
        !self.is_crowded.load(Ordering::Relaxed)
    }
}
