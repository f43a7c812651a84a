//! The limit on a server's connections. At the limit, an idle connection makes room for a new one.

use std::sync::Arc;
use std::time::Duration;

use slab::Slab;

use super::call_limit::ConnectionCalls;
use crate::rt::{Instant, Latch, Mutex, OwnedSemaphorePermit, Semaphore, lock};

/// A connection that has had no call open for this long may be evicted.
const MIN_IDLE: Duration = Duration::from_secs(10);

pub(super) struct ConnectionLimit {
    permits: Arc<Semaphore>,
    open: Mutex<Slab<Arc<Evictable>>>,
}

struct Evictable {
    calls: Arc<ConnectionCalls>,
    evicted: Latch,
}

/// Counts one connection until it is dropped.
pub(super) struct ConnectionPermit<'a> {
    limit: &'a ConnectionLimit,
    key: usize,
    entry: Arc<Evictable>,
    _permit: OwnedSemaphorePermit,
}

impl ConnectionLimit {
    pub(super) fn new(limit: u32) -> Self {
        let permits = Semaphore::new((limit as usize).min(Semaphore::MAX_PERMITS));
        Self { permits: Arc::new(permits), open: Mutex::default() }
    }

    pub(super) fn open(&self) -> usize {
        lock(&self.open).len()
    }

    pub(super) fn try_acquire(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.permits).try_acquire_owned().ok()
    }

    /// Waits for the permit that an evicted connection is about to give up.
    pub(super) async fn acquire(&self) -> OwnedSemaphorePermit {
        Arc::clone(&self.permits).acquire_owned().await.expect("the semaphore is never closed")
    }

    /// Tells the connection that has been idle longest to close. Returns whether there was one.
    pub(super) fn evict_idlest(&self, now: Instant) -> bool {
        let open = lock(&self.open);
        let candidates = open.iter().map(|(_, entry)| entry).filter(|it| !it.evicted.is_set());
        let idlest = candidates
            .filter_map(|entry| Some((entry.calls.idle_since()?, entry)))
            .min_by_key(|(since, _)| *since)
            .filter(|(since, _)| *since + MIN_IDLE <= now);
        idlest.inspect(|(_, entry)| entry.evicted.set()).is_some()
    }

    pub(super) fn register(
        &self,
        permit: OwnedSemaphorePermit,
        calls: &Arc<ConnectionCalls>,
    ) -> ConnectionPermit<'_> {
        let entry = Arc::new(Evictable { calls: Arc::clone(calls), evicted: Latch::default() });
        let key = lock(&self.open).insert(Arc::clone(&entry));
        ConnectionPermit { limit: self, key, entry, _permit: permit }
    }
}

impl ConnectionPermit<'_> {
    /// Set once a new connection waits for this permit.
    pub(super) fn evicted(&self) -> &Latch {
        &self.entry.evicted
    }
}

impl Drop for ConnectionPermit<'_> {
    fn drop(&mut self) {
        lock(&self.limit.open).remove(self.key);
    }
}
