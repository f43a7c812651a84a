//! The I/O behind each endpoint of the roster: its dial, its connections and its health watch.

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
use crate::balance::roster::{EndpointId, Room};
use crate::balance::standing::Standing;

/// Events are taken this many at a time, so that one publication covers them all.
const BATCH: usize = 256;

/// A further connection is closed once it has been idle from one such tick to the next.
const IDLE_TICK: Duration = Duration::from_secs(60);

pub(super) struct Members {
    pool: Arc<Pool>,
    members: BTreeMap<EndpointId, Box<Member>>,
    /// The target's order.
    order: Vec<EndpointId>,
    events: Watches<(EndpointId, Event)>,
    last_link: u64,
    /// [`Pool::connected`] is out of date.
    has_changed: bool,
}

/// Dropping it ends its dial and watches, and lets its connections drain.
struct Member {
    endpoint: Endpoint,
    standing: Arc<Standing>,
    is_crowded: Arc<AtomicBool>,
    dial: Option<Watch>,
    links: Vec<Held>,
}

struct Held {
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

impl Member {
    fn watch_for_room(&mut self, id: EndpointId, events: &mut Watches<(EndpointId, Event)>) {
        for held in self.links.iter_mut().filter(|held| held.room.is_none()) {
            let link = Arc::clone(&held.link);
            held.room = Some(events.once(async move {
                if link.connection.slot().await.is_none() {
                    std::future::pending::<()>().await;
                }
                (id, Event::Room(link.number))
            }));
        }
    }
}

impl Members {
    pub(super) fn new(pool: Arc<Pool>) -> Self {
        let (members, order, events) = Default::default();
        Self { pool, members, order, events, last_link: 0, has_changed: false }
    }

    /// Adds the target's new addresses, and drains those that have left it.
    pub(super) fn follow(&mut self, Change { endpoints, lookup }: Change) {
        let (mut state, now) = (self.pool.state(), Instant::now());
        if let Some(lookup) = lookup {
            state.roster.looked_up(lookup);
        }
        let Some(endpoints) = endpoints else { return };
        let mut old = mem::take(&mut self.members);
        let mut ids: HashMap<_, _> =
            old.iter().map(|(id, it)| (it.endpoint.clone(), *id)).collect();
        self.order.clear();
        for endpoint in endpoints {
            let (id, member) = match ids.get(&endpoint).map(|id| old.remove_entry(id)) {
                Some(Some(kept)) => kept,
                // The target lists it twice.
                Some(None) => continue,
                None => {
                    let (id, standing) = state.roster.add(endpoint.place.to_string(), now);
                    ids.insert(endpoint.clone(), id);
                    let (is_crowded, dial, links) = Default::default();
                    (id, Box::new(Member { endpoint, standing, is_crowded, dial, links }))
                }
            };
            self.members.insert(id, member);
            self.order.push(id);
        }
        old.keys().for_each(|id| state.roster.remove(*id, now));
        drop(state);
        self.has_changed = true;
    }

    pub(super) fn dial(&mut self, id: EndpointId) {
        let Some(member) = self.members.get_mut(&id) else { return };
        let (pool, endpoint) = (Arc::clone(&self.pool), member.endpoint.clone());
        // A task of its own, since a connector or a TLS handshake may take a thread's time.
        let task = self.pool.tasks.spawn(async move {
            let opened = dial::open(&endpoint, &pool.settings, &pool.opener).await;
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
        member.dial = Some(self.events.once(dialled));
    }

    /// A pick found the endpoint crowded.
    pub(super) fn watch_for_room(&mut self, id: EndpointId) {
        let Some(member) = self.members.get_mut(&id) else { return };
        member.watch_for_room(id, &mut self.events);
        let is_full = member.links.iter().all(|held| held.link.connection.is_full());
        let mut state = self.pool.state();
        state.roster.set_room(id, if is_full { Room::Full } else { Room::Jammed });
        state.roster.demand(Instant::now());
    }

    pub(super) fn rewatch_health(&mut self) {
        for id in self.order.clone() {
            let links = self.members.get_mut(&id).into_iter().flat_map(|it| &mut it.links);
            links.for_each(|held| held.health = None);
            self.watch_health(id);
        }
    }

    fn watch_health(&mut self, id: EndpointId) {
        let is_unwatched = |member: &&mut Box<Member>| {
            !member.links.is_empty() && member.links.iter().all(|held| held.health.is_none())
        };
        let Some(member) = self.members.get_mut(&id).filter(is_unwatched) else { return };
        let Some(service) = self.pool.state().roster.health_check().cloned() else { return };
        let Some(held) = member.links.iter_mut().find(|held| !held.link.connection.is_full())
        else {
            // It is asked on the first connection to have room. No call would open one to a server
            // that is unwell.
            if self.pool.state().roster.presume_health(id, &service) {
                return member.watch_for_room(id, &mut self.events);
            }
            self.pool.wake_keeper.notify_one();
            return self.watch_for_room(id);
        };
        let (pool, link) = (Arc::clone(&self.pool), Arc::clone(&held.link));
        held.health = Some(
            self.events
                .once(async move { match health::watch(&link, &service, &pool, id).await {} }),
        );
    }

    /// Tells the roster what has happened to dials and connections. Ready if anything had.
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
        let Some(member) = self.members.get_mut(&id) else { return };
        let position = |number| member.links.iter().position(|held| held.link.number == number);
        match event {
            Event::Dialled(Err(reason)) => self.pool.state().roster.dial_failed(id, &reason, now),
            Event::Dialled(Ok(connection)) => {
                member.dial = None;
                self.last_link += 1;
                let (number, standing) = (self.last_link, Arc::clone(&member.standing));
                let watched = Arc::clone(&connection);
                let end = self.events.once(async move {
                    watched.retired().await;
                    (id, Event::Retired(number))
                });
                let link = Arc::new(Link::new(number, connection, standing));
                let tick = (!member.links.is_empty()).then(|| self.events.once(tick(id, number)));
                member.links.reserve_exact(1);
                member.links.push(Held { link, _end: end, room: None, health: None, tick });
                // A new flag, which a pick that has yet to see this connection cannot set.
                member.is_crowded = Arc::default();
                self.pool.state().roster.connected(id, now);
                self.has_changed = true;
                self.watch_health(id);
            }
            Event::Retired(number) => {
                let Some(at) = position(number) else { return };
                let was_used = member.links.remove(at).link.was_used();
                // The next pick finds out whether those that are left call for another.
                member.is_crowded = Arc::default();
                self.pool.state().roster.lost(id, was_used, now);
                self.has_changed = true;
                self.watch_health(id);
            }
            Event::Room(number) => {
                let Some(at) = position(number) else { return };
                member.links[at].room = None;
                member.is_crowded.store(false, Ordering::Relaxed);
                self.pool.state().roster.set_room(id, Room::Free);
                self.watch_health(id);
            }
            Event::Tick(number) => {
                let Some(at) = position(number).filter(|at| *at > 0) else { return };
                if member.links[at].health.is_some() || !member.links[at].link.has_stayed_idle() {
                    member.links[at].tick = Some(self.events.once(tick(id, number)));
                    return;
                }
                // A call that has just picked it still finishes there, and then it closes.
                member.links.remove(at);
                member.is_crowded = Arc::default();
                self.pool.state().roster.closed_spare(id);
                self.has_changed = true;
            }
        }
    }

    /// Shows picks the connections that there are now.
    pub(super) fn publish(&mut self) {
        if !mem::take(&mut self.has_changed) {
            return;
        }
        let members = self.order.iter().map(|id| (*id, &self.members[id]));
        let connected = members.filter(|(_, it)| !it.links.is_empty()).map(|(id, it)| Connected {
            id,
            standing: Arc::clone(&it.standing),
            links: it.links.iter().map(|held| Arc::clone(&held.link)).collect(),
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
