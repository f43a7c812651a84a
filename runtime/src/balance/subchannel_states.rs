//! All of a channel's endpoints, as a state machine. Its owner tells it what has happened and the
//! time, and asks it what to do. No event costs more than a few tree look-ups, apart from the
//! start of an outage and a change of health check, which visit each endpoint once.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;

use super::endpoint::Endpoint;
use super::endpoint_stats::EndpointStats;
use super::health::Health;
use super::redial::RedialPolicy;
use crate::policy::EndpointReport;
use crate::rt::Instant;

/// How many endpoints an error describes.
const REASONS: usize = 3;

/// Names one endpoint, and is never reused. Events about one that has gone are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct EndpointId(u64);

/// What the channel task must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Open a connection, and report the result.
    Dial(EndpointId),
    /// Look the target's names up again soon.
    LookUp,
    /// End every health watch, and start those that [`SubchannelStates::health_check`] now asks for.
    Rewatch,
}

/// Whether an endpoint's connections can take another call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Capacity {
    Free,
    /// All are at the server's limit on streams, so a further one would help.
    Full,
    /// Each connection with a stream free has a socket that takes no writes.
    Stalled,
}

/// How far the target has been turned into addresses.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lookup {
    /// Every name, or the application's discovery, has answered once.
    pub(crate) is_complete: bool,
    pub(crate) failure: Option<String>,
}

/// Marks when a call began to wait. The call waits for the dials that had begun by then.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival(u64);

pub(crate) struct SubchannelStates {
    redial_policy: RedialPolicy,
    max_connections: u32,
    health_check: Option<Arc<str>>,
    lookup: Lookup,
    /// Boxed, since a tree's node has room for eleven and most channels have one.
    endpoints: BTreeMap<EndpointId, Box<Endpoint>>,
    index: Index,
    /// How many endpoints have each bit of a call's history.
    bits: [u32; 64],
    /// The last number that was given to an endpoint or a dial.
    serial: u64,
    /// Every waiting call counts as having arrived no earlier than this. It is `None` from the loss
    /// of what they were waiting for until the next demand begins new dials.
    arrival_floor: Option<u64>,
    actions: VecDeque<Action>,
    wants_lookup: bool,
}

/// The endpoints, sorted by their state. [`SubchannelStates::edit`] keeps this up to date.
#[derive(Default)]
struct Index {
    timers: BTreeSet<(Instant, EndpointId)>,
    due: BTreeSet<(Instant, EndpointId)>,
    awaited_dials: BTreeSet<u64>,
    connected: BTreeSet<EndpointId>,
    may_serve: BTreeSet<EndpointId>,
    serving: BTreeSet<EndpointId>,
}

impl Index {
    fn set(&mut self, id: EndpointId, endpoint: &Endpoint, is_in: bool) {
        fn set<T: Ord>(index: &mut BTreeSet<T>, key: Option<T>, is_in: bool) {
            _ = key.map(|key| if is_in { index.insert(key) } else { index.remove(&key) });
        }
        set(&mut self.timers, endpoint.timer().map(|at| (at, id)), is_in);
        set(&mut self.due, endpoint.due().map(|at| (at, id)), is_in);
        set(&mut self.awaited_dials, endpoint.awaited_dial(), is_in);
        set(&mut self.connected, (endpoint.connections > 0).then_some(id), is_in);
        set(&mut self.may_serve, endpoint.may_serve().then_some(id), is_in);
        set(&mut self.serving, endpoint.is_serving().then_some(id), is_in);
    }
}

/// Events.
impl SubchannelStates {
    pub(crate) fn new(redial_policy: RedialPolicy, max_connections: u32) -> Self {
        Self {
            redial_policy,
            max_connections,
            health_check: None,
            lookup: Lookup::default(),
            endpoints: BTreeMap::new(),
            index: Index::default(),
            bits: [0; 64],
            serial: 0,
            arrival_floor: None,
            actions: VecDeque::new(),
            wants_lookup: false,
        }
    }

    /// Forgets every endpoint, and keeps the settings.
    pub(crate) fn clear(&mut self) {
        let (health_check, serial) = (self.health_check.take(), self.serial);
        *self =
            Self { health_check, serial, ..Self::new(self.redial_policy, self.max_connections) };
    }

    /// Adds an endpoint, and dials it.
    pub(crate) fn add(
        &mut self,
        address: String,
        now: Instant,
    ) -> (EndpointId, Arc<EndpointStats>) {
        let bit = (0..64).min_by_key(|bit| self.bits[*bit]).unwrap_or_default();
        self.bits[bit] += 1;
        self.serial += 1;
        let endpoint =
            Endpoint::new(address, 1 << bit, self.redial_policy, self.first_health(), now);
        let (id, stats) = (EndpointId(self.serial), Arc::clone(&endpoint.stats));
        self.endpoints.insert(id, Box::new(endpoint));
        self.dial(id, true, now);
        self.arrival_floor = None;
        (id, stats)
    }

    pub(crate) fn remove(&mut self, id: EndpointId, now: Instant) {
        let Some(endpoint) = self.endpoints.remove(&id) else { return };
        self.index.set(id, &endpoint, false);
        self.bits[endpoint.stats.bit.trailing_zeros() as usize] -= 1;
        self.arrival_floor = None;
        if endpoint.connections > 0 && self.index.connected.is_empty() {
            self.begin_outage(now);
        }
    }

    pub(crate) fn looked_up(&mut self, lookup: Lookup) {
        self.lookup = lookup;
    }

    pub(crate) fn connected(&mut self, id: EndpointId, now: Instant) {
        let redial_policy = self.redial_policy;
        self.edit(id, |endpoint| endpoint.connected(redial_policy, now));
    }

    pub(crate) fn dial_failed(&mut self, id: EndpointId, reason: &str, now: Instant) {
        let failed = |it: &mut Endpoint| (it.error().is_none(), it.dial_failed(reason, now));
        let Some((is_first_failure, counts)) = self.edit(id, failed) else { return };
        self.wants_lookup |= is_first_failure || self.index.connected.is_empty();
        if !counts {
            self.arrival_floor = None;
        }
    }

    /// A connection takes no more calls. `was_used` says whether its server ever took one.
    pub(crate) fn lost(&mut self, id: EndpointId, was_used: bool, now: Instant) {
        let (redial_policy, health) = (self.redial_policy, self.first_health());
        let has_failed = self.edit(id, |endpoint| {
            // With no watch to ask again, NOT_SERVING outlasts the connection.
            let stays = endpoint.health == Health::NotServing && health == Health::Unwatched;
            if endpoint.connections == 1 && !stays {
                endpoint.health = health;
            }
            endpoint.lost(was_used, redial_policy, now)
        });
        self.wants_lookup = true;
        if has_failed == Some(false) {
            self.arrival_floor = None;
            if self.index.connected.is_empty() {
                // A last server that has just gone is probably not back yet.
                self.edit(id, Endpoint::stay_idle);
                self.begin_outage(now);
            }
        }
    }

    /// One of several connections was closed for being idle.
    pub(crate) fn closed_spare(&mut self, id: EndpointId) {
        self.edit(id, |endpoint| endpoint.connections -= 1);
    }

    /// In a rolling restart, the servers that failed earlier are back by the time the last one
    /// goes. Calls must not fail on their old errors.
    fn begin_outage(&mut self, now: Instant) {
        self.edit_all(|endpoint| endpoint.reset_backoff(now));
    }

    pub(crate) fn set_capacity(&mut self, id: EndpointId, capacity: Capacity) {
        let max = self.max_connections;
        self.edit(id, |endpoint| {
            endpoint.wants_more = capacity == Capacity::Full && endpoint.connections < max;
            endpoint.is_stalled = capacity == Capacity::Stalled;
        });
    }

    /// Sets the service whose health is watched.
    pub(crate) fn set_health_check(&mut self, service: Option<Arc<str>>) {
        if self.health_check != service {
            self.health_check = service;
            let health = self.first_health();
            self.edit_all(|endpoint| {
                // When the watches end, their last verdicts stay for the calls that still check.
                let has_verdict = matches!(endpoint.health, Health::Serving | Health::NotServing);
                if !(has_verdict && health == Health::Unwatched) {
                    endpoint.health = health.clone();
                }
            });
            if !self.actions.contains(&Action::Rewatch) {
                self.actions.push_back(Action::Rewatch);
            }
        }
    }

    /// A watch of `service` has reported `health`.
    pub(crate) fn set_health(&mut self, id: EndpointId, service: &str, health: Health) {
        if self.health_check.as_deref() == Some(service) {
            self.edit(id, |endpoint| {
                // NOT_SERVING stands until there is another verdict.
                if endpoint.health != Health::NotServing || !health.is_fallback() {
                    endpoint.health = health;
                }
            });
            self.arrival_floor = None;
        }
    }

    /// The endpoint has no stream free for a watch of `service`. It is serving all the calls that
    /// it allows, so it counts as healthy unless it has said otherwise. Returns whether it does.
    pub(crate) fn presume_health(&mut self, id: EndpointId, service: &str) -> bool {
        let is_unhealthy = self
            .endpoints
            .get(&id)
            .is_some_and(|it| matches!(it.health, Health::NotServing | Health::NoVerdict(_)));
        if !is_unhealthy {
            self.set_health(id, service, Health::Serving);
        }
        !is_unhealthy
    }

    /// A call has come, or still waits. Dials every endpoint that is due.
    pub(crate) fn demand(&mut self, now: Instant) -> Arrival {
        while let Some(&(_, id)) = self.index.due.first().filter(|(at, _)| *at <= now) {
            self.dial(id, true, now);
        }
        self.wants_lookup |= self.lookup.failure.is_some() && self.index.connected.is_empty();
        self.arrival_floor.get_or_insert(self.serial);
        Arrival(self.serial)
    }

    /// Handles the timers that are due. [`next_timer`](Self::next_timer) says when to call this.
    pub(crate) fn advance(&mut self, now: Instant) {
        while let Some(&(_, id)) = self.index.timers.first().filter(|(at, _)| *at <= now) {
            if self.endpoints[&id].is_dialling() {
                self.edit(id, Endpoint::mark_dial_overdue);
            } else {
                self.dial(id, false, now);
            }
        }
    }

    fn dial(&mut self, id: EndpointId, was_on_demand: bool, now: Instant) {
        self.serial += 1;
        let number = self.serial;
        self.edit(id, |endpoint| endpoint.begin_dial(number, was_on_demand, now));
        self.actions.push_back(Action::Dial(id));
    }

    fn first_health(&self) -> Health {
        if self.health_check.is_some() { Health::Unknown } else { Health::Unwatched }
    }

    fn edit<T>(&mut self, id: EndpointId, edit: impl FnOnce(&mut Endpoint) -> T) -> Option<T> {
        let endpoint = self.endpoints.get_mut(&id)?;
        self.index.set(id, endpoint, false);
        let output = edit(endpoint);
        self.index.set(id, endpoint, true);
        endpoint.stats.set_health(&endpoint.health);
        Some(output)
    }

    fn edit_all(&mut self, edit: impl Fn(&mut Endpoint)) {
        for id in self.endpoints.keys().copied().collect::<Vec<_>>() {
            self.edit(id, &edit);
        }
    }
}

/// Questions.
impl SubchannelStates {
    pub(crate) fn next_action(&mut self) -> Option<Action> {
        let next = self.actions.pop_front();
        next.or_else(|| mem::take(&mut self.wants_lookup).then_some(Action::LookUp))
    }

    pub(crate) fn next_timer(&self) -> Option<Instant> {
        self.index.timers.first().map(|(at, _)| *at)
    }

    /// The time from which a [`demand`](Self::demand) would dial something.
    pub(crate) fn next_due(&self) -> Option<Instant> {
        self.index.due.first().map(|(at, _)| *at)
    }

    pub(crate) fn health_check(&self) -> Option<&Arc<str>> {
        self.health_check.as_ref()
    }

    /// Why a call that does not wait for ready must fail, if nothing is left for it to wait for.
    /// Dials that began after it do not count, or those of many endpoints could hold it for ever.
    pub(crate) fn fail_fast_reason(&self, arrival: Arrival, checks_health: bool) -> Option<String> {
        let usable = if checks_health { &self.index.may_serve } else { &self.index.connected };
        let arrival = arrival.0.max(self.arrival_floor?);
        let awaits_dial = self.index.awaited_dials.first().is_some_and(|dial| *dial <= arrival);
        let may_succeed = !self.lookup.is_complete || !usable.is_empty() || awaits_dial;
        (!may_succeed).then(|| self.reasons())
    }

    /// What a call that found no stream is waiting for.
    pub(crate) fn wait_reason(&self, checks_health: bool) -> String {
        let mut connected = self.index.connected.iter().map(|id| &self.endpoints[id]);
        match connected.find(|it| self.is_usable(it, checks_health)) {
            Some(stalled) if stalled.is_stalled => {
                let address = &stalled.address;
                format!("waiting for a stream: the connection to {address} takes no writes")
            }
            Some(full) => {
                let Endpoint { address, connections, .. } = &**full;
                format!(
                    "waiting for a stream: {address} has none free on {connections} connection(s)"
                )
            }
            None => format!("waiting for a connection: {}", self.reasons()),
        }
    }

    /// Whether the endpoint's health allows calls.
    fn is_usable(&self, endpoint: &Endpoint, checks_health: bool) -> bool {
        !checks_health
            || endpoint.health == Health::Serving
            || endpoint.health.is_fallback() && self.index.serving.is_empty()
    }

    fn reasons(&self) -> String {
        let pending =
            (!self.lookup.is_complete).then(|| "the target is still being resolved".into());
        let endpoints = self.endpoints.values().take(REASONS).map(|it| it.wait_reason());
        let reasons: Vec<_> = endpoints.chain(self.lookup.failure.clone()).chain(pending).collect();
        if reasons.is_empty() {
            "the target has no endpoints".to_owned()
        } else {
            reasons.join("; ")
        }
    }

    pub(crate) fn report(&self) -> Vec<EndpointReport> {
        let checks_health = self.health_check.is_some();
        self.endpoints
            .values()
            .map(|it| it.report(checks_health, self.is_usable(it, checks_health)))
            .collect()
    }
}
