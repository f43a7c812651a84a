//! Publishes the routes that picks read, as the endpoints and the policy change.

use std::sync::Arc;

use retune_core::cell::{Capture, Cell};
use retune_core::lanes::Lanes;

use super::connected::PooledEndpoint;
use crate::balance::routes::Routes;
use crate::policy::{Policy, Routing};
use crate::rt::{Mutex, lock};

pub(super) struct RouteCell {
    /// It is never closed, so no publish can be refused.
    cell: Cell<Routes<PooledEndpoint>>,
    /// Each publish builds on the one before, under this lock.
    needs: Mutex<Needs>,
}

/// What the policies that new calls get will ask of the routes.
#[derive(Default)]
struct Needs {
    /// `None` stands for the target's own weights.
    routings: Vec<Option<Arc<Routing>>>,
    ring: bool,
}

impl RouteCell {
    pub(super) fn new() -> Self {
        Self { cell: Cell::new(Lanes::at_least(8), None), needs: Mutex::default() }
    }

    /// The current routes, which have a table for `routing` unless there are none.
    #[inline]
    pub(super) fn capture(&self, routing: &Routing) -> Capture<Routes<PooledEndpoint>> {
        let routes = self.cell.capture();
        match routes.get() {
            Some(routes) if !routes.has_table(routing) => self.add_table(routing),
            _ => routes,
        }
    }

    /// For a call whose generation was replaced before the endpoints last changed. The tables that
    /// new calls need are kept, so none of those comes here.
    #[cold]
    fn add_table(&self, routing: &Routing) -> Capture<Routes<PooledEndpoint>> {
        let needs = lock(&self.needs);
        let routings = [routing].into_iter().chain(needs.routings());
        if let Some(routes) = self.cell.capture().get().and_then(|it| it.with_tables(routings)) {
            _ = self.cell.publish(Some(routes));
        }
        self.cell.capture()
    }

    pub(super) fn follow<'a>(&self, policies: impl Iterator<Item = &'a Policy> + Clone) {
        let mut needs = lock(&self.needs);
        needs.ring = policies.clone().any(Policy::hashes);
        needs.routings = policies.map(Policy::routing).collect();
        needs.routings.dedup_by_key(|routing| routing.as_ref().map(|it| it.id));
        if let Some(routes) = self.cell.capture().get().and_then(|routes| needs.meet(routes)) {
            _ = self.cell.publish(Some(routes));
        }
    }

    pub(super) fn set_endpoints(&self, endpoints: Arc<[PooledEndpoint]>) {
        let needs = lock(&self.needs);
        let routes = Routes::new(endpoints, self.cell.capture().get());
        _ = self.cell.publish(Some(needs.meet(&routes).unwrap_or(routes)));
    }

    pub(super) fn clear(&self) {
        let _publishing = lock(&self.needs);
        _ = self.cell.publish(None);
    }
}

impl Needs {
    /// `routes` with the tables that it lacks, if there are any.
    fn meet(&self, routes: &Routes<PooledEndpoint>) -> Option<Routes<PooledEndpoint>> {
        if self.ring {
            routes.prepare_to_hash();
        }
        routes.with_tables(self.routings())
    }

    fn routings(&self) -> impl Iterator<Item = &Routing> + Clone {
        self.routings.iter().map(|it| it.as_deref().unwrap_or(Routing::NONE))
    }
}
