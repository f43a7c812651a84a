//! The I/O behind each endpoint of the subchannel states: its dial, its connections and its health watch.

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::connection::Connection;
use super::link::{Connected, Link};
use super::pool::Pool;
use super::resolve::Change;
use super::target::Endpoint;
use super::watches::{Watch, Watches};
use super::{dial, health};
use crate::balance::endpoint_stats::EndpointStats;
use crate::balance::subchannel_states::{EndpointId, Room};

/// Events are taken this many at a time, so that one publication covers them all.
const BATCH: usize = 256;

/// A further connection is closed once it has been idle from one such tick to the next.
const IDLE_TICK: Duration = Duration::from_secs(60);

pub(super) struct Subchannels {
    pool: Arc<Pool>,
    subchannels: BTreeMap<EndpointId, Box<Subchannel>>,
    /// The target's order.
    order: Vec<EndpointId>,
    events: Watches<(EndpointId, Event)>,
    last_link: u64,
    /// [`Pool::connected`] is out of date.
    has_changed: bool,
}

/// Dropping it ends its dial and watches, and lets its connections drain.
struct Subchannel {
    endpoint: Endpoint,
    stats: Arc<EndpointStats>,
    is_crowded: Arc<AtomicBool>,
    dial: Option<Watch>,
    links: Vec<WatchedLink>,
}

struct WatchedLink {
    link: Arc<Link>,
    _end: Watch,
    room: Option<Watch>,
    /// On one of an endpoint's connections.
    health: Option<Watch>,
    /// On all but an endpoint's first.
    tick: Option<Watch>,
}

enum Event {
    Dialled(Result<Arc<Connection>, String>),
    /// The link with this number takes no more calls.
    Retired(u64),
    /// The link with this number has a stream free.
    Room(u64),
    /// It is time to see whether the link with this number is idle.
    Tick(u64),
}

impl Subchannel {
    fn watch_for_room(&mut self, id: EndpointId, events: &mut Watches<(EndpointId, Event)>) {
        for watched in self.links.iter_mut().filter(|watched| watched.room.is_none()) {
            let link = Arc::clone(&watched.link);
            watched.room = Some(events.once(async move {
                if link.connection.acquire().await.is_none() {
                    std::future::pending::<()>().await;
                }
                (id, Event::Room(link.number))
            }));
        }
    }
}

impl Subchannels {
    pub(super) fn new(pool: Arc<Pool>) -> Self {
        let (subchannels, order, events) = Default::default();
        Self { pool, subchannels, order, events, last_link: 0, has_changed: false }
    }

    /// Adds the target's new addresses, and drains those that have left it.
    pub(super) fn follow(&mut self, Change { endpoints, lookup }: Change) {
        let (mut state, now) = (self.pool.state(), Instant::now());
        if let Some(lookup) = lookup {
            state.states.looked_up(lookup);
        }
        let Some(endpoints) = endpoints else { return };
        let mut old = mem::take(&mut self.subchannels);
        let mut ids: HashMap<_, _> =
            old.iter().map(|(id, it)| (it.endpoint.clone(), *id)).collect();
        self.order.clear();
        for endpoint in endpoints {
            let (id, subchannel) = match ids.get(&endpoint).map(|id| old.remove_entry(id)) {
                Some(Some(kept)) => kept,
                // The target lists it twice.
                Some(None) => continue,
                None => {
                    let (id, stats) = state.states.add(endpoint.place.to_string(), now);
                    ids.insert(endpoint.clone(), id);
                    let (is_crowded, dial, links) = Default::default();
                    (id, Box::new(Subchannel { endpoint, stats, is_crowded, dial, links }))
                }
            };
            self.subchannels.insert(id, subchannel);
            self.order.push(id);
        }
        old.keys().for_each(|id| state.states.remove(*id, now));
        drop(state);
        self.has_changed = true;
    }

    pub(super) fn dial(&mut self, id: EndpointId) {
        let Some(subchannel) = self.subchannels.get_mut(&id) else { return };
        let (pool, endpoint) = (Arc::clone(&self.pool), subchannel.endpoint.clone());
        // A task of its own, since a connector or a TLS handshake may take a thread's time.
        let task = self.pool.tasks.spawn(async move {
            let opened = dial::open(&endpoint, &pool.settings, &pool.connector).await;
            let address = &endpoint.place;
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

    /// A pick found the endpoint crowded.
    pub(super) fn watch_for_room(&mut self, id: EndpointId) {
        let Some(subchannel) = self.subchannels.get_mut(&id) else { return };
        subchannel.watch_for_room(id, &mut self.events);
        let is_full = subchannel.links.iter().all(|watched| watched.link.connection.is_full());
        let mut state = self.pool.state();
        state.states.set_room(id, if is_full { Room::Full } else { Room::Stalled });
        state.states.demand(Instant::now());
    }

    pub(super) fn rewatch_health(&mut self) {
        for id in self.order.clone() {
            let links = self.subchannels.get_mut(&id).into_iter().flat_map(|it| &mut it.links);
            links.for_each(|watched| watched.health = None);
            self.watch_health(id);
        }
    }

    fn watch_health(&mut self, id: EndpointId) {
        let is_unwatched = |subchannel: &&mut Box<Subchannel>| {
            !subchannel.links.is_empty()
                && subchannel.links.iter().all(|watched| watched.health.is_none())
        };
        let Some(subchannel) = self.subchannels.get_mut(&id).filter(is_unwatched) else { return };
        let Some(service) = self.pool.state().states.health_check().cloned() else { return };
        let Some(watched) =
            subchannel.links.iter_mut().find(|watched| !watched.link.connection.is_full())
        else {
            // It is asked on the first connection to have room. No call would open one to a server
            // that is unwell.
            if self.pool.state().states.presume_health(id, &service) {
                return subchannel.watch_for_room(id, &mut self.events);
            }
            self.pool.wake_task.notify_one();
            return self.watch_for_room(id);
        };
        let (pool, link) = (Arc::clone(&self.pool), Arc::clone(&watched.link));
        watched.health = Some(
            self.events
                .once(async move { match health::watch(&link, &service, &pool, id).await {} }),
        );
    }

    /// Tells the subchannel states what has happened to dials and connections. Ready if anything had.
    pub(super) fn poll_events(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut news = Poll::Pending;
        for _ in 0..BATCH {
            let Poll::Ready(Some((id, event))) = self.events.poll_next_unpin(cx) else { break };
            self.handle(id, event, Instant::now());
            news = Poll::Ready(());
        }
        news
    }

    fn handle(&mut self, id: EndpointId, event: Event, now: Instant) {
        let Some(subchannel) = self.subchannels.get_mut(&id) else { return };
        let position =
            |number| subchannel.links.iter().position(|watched| watched.link.number == number);
        match event {
            Event::Dialled(Err(reason)) => self.pool.state().states.dial_failed(id, &reason, now),
            Event::Dialled(Ok(connection)) => {
                subchannel.dial = None;
                self.last_link += 1;
                let (number, stats) = (self.last_link, Arc::clone(&subchannel.stats));
                let watched = Arc::clone(&connection);
                let end = self.events.once(async move {
                    watched.retired().await;
                    (id, Event::Retired(number))
                });
                let link = Arc::new(Link::new(number, connection, stats));
                let tick =
                    (!subchannel.links.is_empty()).then(|| self.events.once(tick(id, number)));
                subchannel.links.reserve_exact(1);
                subchannel.links.push(WatchedLink {
                    link,
                    _end: end,
                    room: None,
                    health: None,
                    tick,
                });
                // A new flag, which a pick that has yet to see this connection cannot set.
                subchannel.is_crowded = Arc::default();
                self.pool.state().states.connected(id, now);
                self.has_changed = true;
                self.watch_health(id);
            }
            Event::Retired(number) => {
                let Some(at) = position(number) else { return };
                let was_used = subchannel.links.remove(at).link.was_used();
                // The next pick finds out whether those that are left call for another.
                subchannel.is_crowded = Arc::default();
                self.pool.state().states.lost(id, was_used, now);
                self.has_changed = true;
                self.watch_health(id);
            }
            Event::Room(number) => {
                let Some(at) = position(number) else { return };
                subchannel.links[at].room = None;
                subchannel.is_crowded.store(false, Ordering::Relaxed);
                self.pool.state().states.set_room(id, Room::Free);
                self.watch_health(id);
            }
            Event::Tick(number) => {
                let Some(at) = position(number).filter(|at| *at > 0) else { return };
                if subchannel.links[at].health.is_some()
                    || !subchannel.links[at].link.has_stayed_idle()
                {
                    subchannel.links[at].tick = Some(self.events.once(tick(id, number)));
                    return;
                }
                // A call that has just picked it still finishes there, and then it closes.
                subchannel.links.remove(at);
                subchannel.is_crowded = Arc::default();
                self.pool.state().states.closed_spare(id);
                self.has_changed = true;
            }
        }
    }

    /// Shows picks the connections that there are now.
    pub(super) fn publish(&mut self) {
        if !mem::take(&mut self.has_changed) {
            return;
        }
        let subchannels = self.order.iter().map(|id| (*id, &self.subchannels[id]));
        let connected =
            subchannels.filter(|(_, it)| !it.links.is_empty()).map(|(id, it)| Connected {
                id,
                stats: Arc::clone(&it.stats),
                links: it.links.iter().map(|watched| Arc::clone(&watched.link)).collect(),
                is_crowded: Arc::clone(&it.is_crowded),
            });
        // This cell is never closed, so the publish cannot be refused.
        _ = self.pool.connected.publish(Some(connected.collect()));
    }
}

async fn tick(id: EndpointId, link: u64) -> (EndpointId, Event) {
    sleep(IDLE_TICK).await;
    (id, Event::Tick(link))
}
