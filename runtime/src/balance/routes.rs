//! All that picks read: the target's endpoints at one moment, with a table for each routing in use.

use std::sync::Arc;

use super::endpoint_stats::EndpointStats;
use super::ring::Ring;
use super::table::Table;
use crate::policy::{Endpoint, Routing};
use crate::rt::OnceLock;
use crate::rt::atomic::AtomicUsize;

/// Tables are kept for this many routings. A rollout needs two, and earlier generations' calls the
/// rest.
const MAX_TABLES: usize = 8;

/// An endpoint of the target.
pub(crate) trait Subchannel {
    /// As the target lists it.
    fn endpoint(&self) -> &Arc<Endpoint>;
    fn stats(&self) -> &EndpointStats;
    fn is_connected(&self) -> bool;
}

pub(crate) struct Routes<S> {
    /// In the target's order.
    pub(super) subchannels: Arc<[S]>,
    /// The newest is last.
    tables: Vec<Arc<Table>>,
    /// It depends only on the addresses, and is made once something hashes.
    ring: Arc<OnceLock<Ring>>,
    /// The next position in a round robin. Relaxed: it orders nothing.
    pub(super) turn: Arc<AtomicUsize>,
}

impl<S: Subchannel> Routes<S> {
    /// Routes with no table yet, which carry on from `previous`.
    pub(crate) fn new(subchannels: Arc<[S]>, previous: Option<&Self>) -> Self {
        let has_same_addresses =
            |previous: &&Self| addresses(&previous.subchannels).eq(addresses(&subchannels));
        let ring = previous.filter(has_same_addresses).map(|it| Arc::clone(&it.ring));
        let turn = previous.map(|it| Arc::clone(&it.turn)).unwrap_or_default();
        Self { subchannels, tables: Vec::new(), ring: ring.unwrap_or_default(), turn }
    }

    /// The same routes with a table for each of `routings`, or `None` if they lack none. Only the
    /// tables of other routings make way.
    pub(crate) fn with_tables<'a>(
        &self,
        routings: impl Iterator<Item = &'a Routing> + Clone,
    ) -> Option<Self> {
        if routings.clone().all(|it| self.has_table(it)) {
            return None;
        }
        let wanted = routings.clone().map(|routing| {
            self.table(routing).cloned().unwrap_or_else(|| {
                let listed = self.subchannels.iter().map(S::endpoint);
                Arc::new(Table::new(routing, listed, |at| self.subchannels[at].is_connected()))
            })
        });
        let is_other = |table: &&Arc<Table>| routings.clone().all(|it| it.id != table.routing_id);
        let mut tables: Vec<_> =
            self.tables.iter().filter(is_other).cloned().chain(wanted).collect();
        tables.drain(..tables.len().saturating_sub(MAX_TABLES));
        let (ring, turn) = (Arc::clone(&self.ring), Arc::clone(&self.turn));
        Some(Self { subchannels: Arc::clone(&self.subchannels), tables, ring, turn })
    }

    /// Makes the ring now, so that no call has to.
    pub(crate) fn prepare_to_hash(&self) {
        self.ring();
    }

    #[inline]
    pub(crate) fn has_table(&self, routing: &Routing) -> bool {
        self.table(routing).is_some()
    }

    #[inline]
    pub(super) fn table(&self, routing: &Routing) -> Option<&Arc<Table>> {
        self.tables.iter().rfind(|table| table.routing_id == routing.id)
    }

    pub(super) fn ring(&self) -> &Ring {
        self.ring.get_or_init(|| Ring::new(addresses(&self.subchannels)))
    }
}

fn addresses<S: Subchannel>(subchannels: &[S]) -> impl Iterator<Item = &str> {
    subchannels.iter().map(|it| it.endpoint().address.as_str())
}
