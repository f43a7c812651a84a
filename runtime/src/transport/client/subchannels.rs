//! The I/O behind each endpoint: its dial, its connections and its health watch.

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;

use super::connected::{PooledConnection, PooledEndpoint};
use super::connection::Connection;
use super::pool::Pool;
use super::resolve::Change;
use super::subscriptions::{Subscription, Subscriptions};
use super::target::{Destination, Entry};
use super::{dial, health};
use crate::balance::endpoint_stats::EndpointStats;
use crate::balance::subchannel_states::{Capacity, EndpointId};
use crate::policy::Endpoint;
use crate::rt::atomic::{AtomicBool, Ordering};
use crate::rt::{self, AbortOnDropHandle, Instant, sleep};

/// Events are taken this many at a time, so that one publication covers them all.
const BATCH: usize = 256;

/// A further connection is closed once it has been idle for one whole such period.
const IDLE_PERIOD: Duration = Duration::from_secs(60);

pub(super) struct Subchannels {
    pool: Arc<Pool>,
    subchannels: BTreeMap<EndpointId, Box<Subchannel>>,
    /// The target's order.
    order: Vec<EndpointId>,
    events: Subscriptions<(EndpointId, Event)>,
    last_connection_id: u64,
    /// [`Pool::routes`] is out of date.
    has_changed: bool,
}

/// Dropping a subchannel ends its dial and its health watch, and lets its connections drain.
struct Subchannel {
    destination: Destination,
    listed: Arc<Endpoint>,
    stats: Arc<EndpointStats>,
    is_saturated: Arc<AtomicBool>,
    dial: Option<Subscription>,
    connections: Vec<WatchedConnection>,
}

struct WatchedConnection {
    pooled: Arc<PooledConnection>,
    _end: Subscription,
    capacity: Option<Subscription>,
    /// The health watches, which one of an endpoint's connections carries.
    health: Option<Subscription>,
    /// The idle timer, which every connection but an endpoint's first has.
    idle_timer: Option<Subscription>,
}

enum Event {
    Dialled(Result<Arc<Connection>, String>),
    /// The connection with this id takes no more calls.
    Retired(u64),
    /// The connection with this id has a stream free.
    StreamFree(u64),
    /// The idle timer of the connection with this id has fired.
    IdleTimer(u64),
}

impl Subchannel {
    fn watch_capacity(&mut self, id: EndpointId, events: &mut Subscriptions<(EndpointId, Event)>) {
        for watched in self.connections.iter_mut().filter(|watched| watched.capacity.is_none()) {
            let pooled = Arc::clone(&watched.pooled);
            watched.capacity = Some(events.once(async move {
                if pooled.connection.acquire().await.is_none() {
                    std::future::pending::<()>().await;
                }
                (id, Event::StreamFree(pooled.id))
            }));
        }
    }
}

impl Subchannels {
    pub(super) fn new(pool: Arc<Pool>) -> Self {
        let (subchannels, order, events) = Default::default();
        Self { pool, subchannels, order, events, last_connection_id: 0, has_changed: false }
    }

    /// Adds the target's new addresses, and drains those that have left it.
    pub(super) fn follow(&mut self, Change { endpoints, lookup }: Change) {
        let (mut state, now) = (self.pool.state(), rt::now());
        if let Some(lookup) = lookup {
            state.states.looked_up(lookup);
        }
        let Some(endpoints) = endpoints else { return };
        let mut old = mem::take(&mut self.subchannels);
        let mut ids: HashMap<_, _> =
            old.iter().map(|(id, it)| (it.destination.clone(), *id)).collect();
        self.order.clear();
        for Entry { destination, listed } in endpoints {
            let (id, subchannel) = match ids.get(&destination).map(|id| old.remove_entry(id)) {
                Some(Some((id, kept))) => {
                    state.states.relist(id, Arc::clone(&listed));
                    (id, Box::new(Subchannel { listed, ..*kept }))
                }
                // The target lists it twice.
                Some(None) => continue,
                None => {
                    let (id, stats) = state.states.add(Arc::clone(&listed), now);
                    ids.insert(destination.clone(), id);
                    let (is_saturated, dial, connections) = Default::default();
                    (
                        id,
                        Box::new(Subchannel {
                            destination,
                            listed,
                            stats,
                            is_saturated,
                            dial,
                            connections,
                        }),
                    )
                }
            };
            self.subchannels.insert(id, subchannel);
            self.order.push(id);
        }
        old.keys().for_each(|id| state.states.remove(*id, now));
        drop(state);
        self.has_changed = true;
    }

    pub(super) fn has_connected(&self) -> bool {
        self.last_connection_id > 0
    }

    pub(super) fn dial(&mut self, id: EndpointId) {
        let Some(subchannel) = self.subchannels.get_mut(&id) else { return };
        let (pool, destination) = (Arc::clone(&self.pool), subchannel.destination.clone());
        // A task of its own, since a connector or a TLS handshake may take a thread's time.
        let task = self.pool.tasks.spawn(async move {
            let opened = dial::open(&destination, &pool.settings, &pool.connector).await;
            let address = &destination.address;
            opened.inspect_err(|error| tracing::debug!(%address, error, "a dial failed"))
        });
        let task = AbortOnDropHandle::new(task);
        let dialled = async move {
            match task.await {
                Ok(opened) => (id, Event::Dialled(opened)),
                Err(error) if error.is_panic() => (id, Event::Dialled(Err(error.to_string()))),
                // The runtime is ending, and this task with it.
                Err(_) => std::future::pending().await,
            }
        };
        subchannel.dial = Some(self.events.once(dialled));
    }

    /// Asks to be told when a saturated endpoint has a stream free, and dials a further connection
    /// if that would help.
    pub(super) fn watch_capacity(&mut self, id: EndpointId) {
        let Some(subchannel) = self.subchannels.get_mut(&id) else { return };
        subchannel.watch_capacity(id, &mut self.events);
        let is_full =
            subchannel.connections.iter().all(|watched| watched.pooled.connection.is_full());
        let mut state = self.pool.state();
        state.states.set_capacity(id, if is_full { Capacity::Full } else { Capacity::Stalled });
        state.states.demand(rt::now());
    }

    pub(super) fn rewatch_health(&mut self) {
        for id in self.order.clone() {
            let connections =
                self.subchannels.get_mut(&id).into_iter().flat_map(|it| &mut it.connections);
            connections.for_each(|watched| watched.health = None);
            self.watch_health(id);
        }
    }

    fn watch_health(&mut self, id: EndpointId) {
        let is_unwatched = |subchannel: &&mut Box<Subchannel>| {
            !subchannel.connections.is_empty()
                && subchannel.connections.iter().all(|watched| watched.health.is_none())
        };
        let Some(subchannel) = self.subchannels.get_mut(&id).filter(is_unwatched) else { return };
        let services = self.pool.state().states.watched().to_vec();
        if services.is_empty() {
            return;
        }
        let Some(watched) =
            subchannel.connections.iter_mut().find(|watched| !watched.pooled.connection.is_full())
        else {
            // The watch starts on the first connection to have a stream free. Calls open no further
            // connection to an unhealthy endpoint, so for such an endpoint this code does.
            let is_doubted =
                |service: &&Arc<str>| !self.pool.state().states.presume_health(id, service);
            if services.iter().filter(is_doubted).count() == 0 {
                return subchannel.watch_capacity(id, &mut self.events);
            }
            return self.watch_capacity(id);
        };
        let (pool, pooled) = (Arc::clone(&self.pool), Arc::clone(&watched.pooled));
        watched.health = Some(self.events.once(async move {
            join_all(services.iter().map(|service| health::watch(&pooled, service, &pool, id)))
                .await;
            unreachable!("a watch never ends")
        }));
    }

    /// Passes the events of dials and connections to the subchannel states. Ready if there were
    /// any.
    pub(super) fn poll_events(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut news = Poll::Pending;
        for _ in 0..BATCH {
            let Poll::Ready(Some((id, event))) = self.events.poll_next_unpin(cx) else { break };
            self.handle(id, event, rt::now());
            news = Poll::Ready(());
        }
        news
    }

    fn handle(&mut self, id: EndpointId, event: Event, now: Instant) {
        let Some(subchannel) = self.subchannels.get_mut(&id) else { return };
        let position = |connection_id| {
            subchannel.connections.iter().position(|watched| watched.pooled.id == connection_id)
        };
        match event {
            Event::Dialled(Err(reason)) => self.pool.state().states.dial_failed(id, &reason, now),
            Event::Dialled(Ok(connection)) => {
                subchannel.dial = None;
                self.last_connection_id += 1;
                let (connection_id, stats) =
                    (self.last_connection_id, Arc::clone(&subchannel.stats));
                let retiring = Arc::clone(&connection);
                let end = self.events.once(async move {
                    retiring.retired().await;
                    (id, Event::Retired(connection_id))
                });
                let pooled = Arc::new(PooledConnection::new(connection_id, connection, stats));
                let idle_timer = (!subchannel.connections.is_empty())
                    .then(|| self.events.once(idle_timer(id, connection_id)));
                subchannel.connections.reserve_exact(1);
                subchannel.connections.push(WatchedConnection {
                    pooled,
                    _end: end,
                    capacity: None,
                    health: None,
                    idle_timer,
                });
                // A new flag, which a pick that has yet to see this connection cannot set.
                subchannel.is_saturated = Arc::default();
                self.pool.state().states.connected(id, now);
                self.has_changed = true;
                self.watch_health(id);
            }
            Event::Retired(connection_id) => {
                let Some(at) = position(connection_id) else { return };
                let was_used = subchannel.connections.remove(at).pooled.was_used();
                // The next pick finds out whether those that are left call for another.
                subchannel.is_saturated = Arc::default();
                self.pool.state().states.lost(id, was_used, now);
                self.has_changed = true;
                self.watch_health(id);
            }
            Event::StreamFree(connection_id) => {
                let Some(at) = position(connection_id) else { return };
                subchannel.connections[at].capacity = None;
                subchannel.is_saturated.store(false, Ordering::Relaxed);
                self.pool.state().states.set_capacity(id, Capacity::Free);
                self.watch_health(id);
            }
            Event::IdleTimer(connection_id) => {
                let Some(at) = position(connection_id).filter(|at| *at > 0) else { return };
                if subchannel.connections[at].health.is_some()
                    || !subchannel.connections[at].pooled.has_stayed_idle()
                {
                    subchannel.connections[at].idle_timer =
                        Some(self.events.once(idle_timer(id, connection_id)));
                    return;
                }
                // A call that has just picked the connection still finishes there before it closes.
                subchannel.connections.remove(at);
                subchannel.is_saturated = Arc::default();
                self.pool.state().states.closed_spare(id);
                self.has_changed = true;
            }
        }
    }

    /// Publishes the current connections for picks to read.
    pub(super) fn publish(&mut self) {
        if !mem::take(&mut self.has_changed) {
            return;
        }
        let subchannels = self.order.iter().map(|id| (*id, &self.subchannels[id]));
        let endpoints = subchannels.map(|(id, it)| PooledEndpoint {
            id,
            listed: Arc::clone(&it.listed),
            stats: Arc::clone(&it.stats),
            connections: it.connections.iter().map(|watched| Arc::clone(&watched.pooled)).collect(),
            is_saturated: Arc::clone(&it.is_saturated),
        });
        self.pool.routes.set_endpoints(endpoints.collect());
    }
}

async fn idle_timer(id: EndpointId, connection_id: u64) -> (EndpointId, Event) {
    sleep(IDLE_PERIOD).await;
    (id, Event::IdleTimer(connection_id))
}
