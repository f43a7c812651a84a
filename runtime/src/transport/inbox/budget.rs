//! The bound on the unread bytes of one server or channel, over all its connections.

use std::sync::Arc;

use tonic::Status;

use super::Inbox;
use super::partial::PartialHolder;
use crate::error::{Error, require};
use crate::rt::atomic::{AtomicU64, AtomicUsize, Ordering};
use crate::transport::byte_budget::ByteBudget;

// Relaxed, both: the counts guard no data.
pub(crate) struct UnreadBudget {
    pub(super) bytes: ByteBudget<Inbox>,
    /// A server's budget for messages that have partly arrived. A channel's calls are the
    /// application's own, so it has none.
    pub(super) partial: Option<ByteBudget<PartialHolder>>,
    open_connections: AtomicUsize,
    next_connection: AtomicU64,
}

/// A charge that cannot be shed, and lasts until it is dropped.
pub(super) struct Reserved {
    budget: Arc<UnreadBudget>,
    bytes: usize,
}

impl Drop for Reserved {
    fn drop(&mut self) {
        self.budget.bytes.release(self.bytes);
    }
}

impl UnreadBudget {
    pub(crate) const DEFAULT: usize = 512 << 20;

    /// With less, one turn of a connection's reading could shed calls that keep up.
    pub(crate) fn validate(limit: usize) -> Result<(), Error> {
        require(limit >= 4 << 20, "max_unread_bytes", "at least 4 MiB", limit)
    }

    pub(crate) fn new(limit: usize) -> Arc<Self> {
        Self::with_partial(limit, None)
    }

    /// Messages that are still arriving get eight times the limit, since honest uploads have them too.
    pub(crate) fn for_server(limit: usize) -> Arc<Self> {
        Self::with_partial(
            limit,
            Some(ByteBudget::new(limit.saturating_mul(8).min(usize::MAX / 2))),
        )
    }

    fn with_partial(limit: usize, partial: Option<ByteBudget<PartialHolder>>) -> Arc<Self> {
        let bytes = ByteBudget::new(limit);
        Arc::new(Self { bytes, partial, open_connections: 0.into(), next_connection: 0.into() })
    }

    #[inline]
    pub(crate) fn held(&self) -> usize {
        self.bytes.held()
    }

    /// Counts a new connection, and returns its number.
    pub(super) fn add_connection(&self) -> u64 {
        self.open_connections.fetch_add(1, Ordering::Relaxed);
        self.next_connection.fetch_add(1, Ordering::Relaxed)
    }

    pub(super) fn remove_connection(&self) {
        self.open_connections.fetch_sub(1, Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn connections(&self) -> usize {
        self.open_connections.load(Ordering::Relaxed)
    }

    /// `None` if the bytes would take the budget past its first quarter.
    pub(super) fn reserve(self: &Arc<Self>, bytes: usize) -> Option<Reserved> {
        self.bytes.try_reserve(bytes).then(|| Reserved { budget: Arc::clone(self), bytes })
    }

    pub(super) fn refusal(&self) -> Status {
        let limit = self.bytes.limit();
        Status::resource_exhausted(format!(
            "the messages that wait to be read are over `max_unread_bytes` ({limit} bytes)"
        ))
    }
}
