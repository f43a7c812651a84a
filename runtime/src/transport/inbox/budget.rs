//! The bound on the unread bytes of one server or channel, over all its connections.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use tonic::Status;

use super::Inbox;
use crate::error::{Error, require};
use crate::rt::lock;

// Relaxed, both: counts that guard no data.
pub(crate) struct UnreadBudget {
    limit: usize,
    held: AtomicUsize,
    streams: AtomicU64,
    /// The inboxes that took bytes while over a quarter was held, by number. All other bytes
    /// are within that quarter, so calls share no lock until then.
    listed: Mutex<BTreeMap<u64, Weak<Inbox>>>,
}

/// A charge that lasts until it is dropped.
pub(super) struct Reserved {
    budget: Arc<UnreadBudget>,
    bytes: usize,
}

impl Drop for Reserved {
    fn drop(&mut self) {
        self.budget.refund(self.bytes);
    }
}

impl UnreadBudget {
    pub(crate) const DEFAULT: usize = 512 << 20;

    /// With less, one turn of a connection's reading could shed calls that keep up.
    pub(crate) fn validate(limit: usize) -> Result<(), Error> {
        require(limit >= 4 << 20, "max_unread_bytes", "at least 4 MiB", limit)
    }

    pub(crate) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, held: 0.into(), streams: 0.into(), listed: Mutex::default() })
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    #[inline]
    pub(super) fn held(&self) -> usize {
        self.held.load(Ordering::Relaxed)
    }

    pub(super) fn next_number(&self) -> u64 {
        self.streams.fetch_add(1, Ordering::Relaxed)
    }

    /// Returns whether the inbox must now be listed, and the budget enforced.
    pub(super) fn charge(&self, bytes: usize) -> bool {
        self.held.fetch_add(bytes, Ordering::Relaxed) + bytes > self.limit / 4
    }

    /// Charges bytes that cannot be shed, unless that would take it past the quarter.
    pub(super) fn reserve(self: &Arc<Self>, bytes: usize) -> Option<Reserved> {
        let reserved = Reserved { budget: Arc::clone(self), bytes };
        (!self.charge(bytes)).then_some(reserved)
    }

    pub(super) fn refund(&self, bytes: usize) {
        self.held.fetch_sub(bytes, Ordering::Relaxed);
    }

    pub(super) fn list(&self, inbox: &Arc<Inbox>) {
        lock(&self.listed).insert(inbox.number, Arc::downgrade(inbox));
    }

    pub(super) fn unlist(&self, inbox: &Inbox) {
        lock(&self.listed).remove(&inbox.number);
    }

    /// Sheds the newest streams until the rest fit. The caller holds no inbox's lock.
    pub(super) fn enforce(&self) {
        while self.held() > self.limit {
            let Some((_, newest)) = lock(&self.listed).pop_last() else { return };
            if let Some(newest) = newest.upgrade() {
                newest.shed();
            }
        }
    }

    pub(super) fn refusal(&self) -> Status {
        let limit = self.limit;
        Status::resource_exhausted(format!(
            "the messages that wait to be read are over `max_unread_bytes` ({limit} bytes)"
        ))
    }
}
