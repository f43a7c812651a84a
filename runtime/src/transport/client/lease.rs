//! One call's share of a backend's load and, once it has one, its stream.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tonic::Code;

use super::backend::Backend;
use super::connection::{Connection, Slot};

/// A connection that takes calls, and whose it is.
#[derive(Clone)]
pub(super) struct Ready {
    pub(super) backend: Arc<Backend>,
    pub(super) connection: Arc<Connection>,
}

/// A call that has picked a backend.
pub(super) struct Picked(Arc<Backend>);

// Relaxed, both: the load only steers picks.
impl Picked {
    fn new(backend: &Arc<Backend>) -> Self {
        backend.load.fetch_add(1, Ordering::Relaxed);
        if let Some(breaker) = &backend.breaker {
            breaker.picked();
        }
        Self(Arc::clone(backend))
    }
}

impl Drop for Picked {
    fn drop(&mut self) {
        self.0.load.fetch_sub(1, Ordering::Relaxed);
    }
}

pub(super) struct Lease {
    picked: Picked,
    slot: Slot,
}

/// A pick whose connection has no stream free.
pub(super) struct Queued(Picked, Arc<Connection>);

impl Lease {
    pub(super) fn new(ready: &Ready) -> Result<Self, Queued> {
        let picked = Picked::new(&ready.backend);
        match ready.connection.try_slot() {
            Some(slot) => Ok(Self { picked, slot }),
            None => Err(Queued(picked, Arc::clone(&ready.connection))),
        }
    }

    pub(super) fn slot(&self) -> &Slot {
        &self.slot
    }

    pub(super) fn backend(&self) -> &Backend {
        &self.picked.0
    }

    /// Tells the backend's breaker, if it has one, how the call ended.
    pub(super) fn report(&self, code: impl FnOnce() -> Code) {
        if let Some(breaker) = &self.backend().breaker {
            breaker.record(code());
        }
    }
}

impl Queued {
    /// Returns `None` if the connection retires first.
    pub(super) async fn wait(self) -> Option<Lease> {
        Some(Lease { slot: self.1.slot().await?, picked: self.0 })
    }
}
