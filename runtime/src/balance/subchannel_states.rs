//! All of a channel's endpoints, as a state machine. Its owner tells it what has happened and the
//! time, and asks it what to do. No event costs more than a few tree look-ups, apart from the
//! start of an outage and a change of health check, which visit each endpoint once.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::{array, mem};

use super::endpoint::Endpoint;
use super::endpoint_stats::EndpointStats;
use super::health::{Health, Verdict, WATCHES};
use super::redial::RedialPolicy;
use crate::policy::{self, EndpointReport, HealthCheck, PickOptions};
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
    /// End every health watch, and start those that [`SubchannelStates::watched`] now asks for.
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
    /// The services whose health is watched. An index here is a *watch*.
    watched: Vec<Arc<str>>,
    /// What stands for the second of them.
    second_check: Option<HealthCheck>,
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
    may_serve: [BTreeSet<EndpointId>; WATCHES],
    serving: [BTreeSet<EndpointId>; WATCHES],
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
        for watch in 0..WATCHES {
            set(&mut self.may_serve[watch], endpoint.may_serve(watch).then_some(id), is_in);
            set(&mut self.serving[watch], endpoint.is_serving(watch).then_some(id), is_in);
        }
    }
}

/// Events.
impl SubchannelStates {
    pub(crate) fn new(redial_policy: RedialPolicy, max_connections: u32) -> Self {
        Self {
            redial_policy,
            max_connections,
            watched: Vec::new(),
            second_check: None,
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
        let Self { second_check, serial, .. } = *self;
        let (watched, new) =
            (mem::take(&mut self.watched), Self::new(self.redial_policy, self.max_connections));
        *self = Self { watched, second_check, serial, ..new };
    }

    /// Adds an endpoint, and dials it.
    pub(crate) fn add(
        &mut self,
        listed: Arc<policy::Endpoint>,
        now: Instant,
    ) -> (EndpointId, Arc<EndpointStats>) {
        let bit = (0..64).min_by_key(|bit| self.bits[*bit]).unwrap_or_default();
        self.bits[bit] += 1;
        self.serial += 1;
        let endpoint =
            Endpoint::new(listed, 1 << bit, self.redial_policy, self.first_health(), now);
        let (id, stats) = (EndpointId(self.serial), Arc::clone(&endpoint.stats));
        self.endpoints.insert(id, Box::new(endpoint));
        self.dial(id, true, now);
        self.arrival_floor = None;
        (id, stats)
    }

    /// The target gives an endpoint another weight or other labels.
    pub(crate) fn relist(&mut self, id: EndpointId, listed: Arc<policy::Endpoint>) {
        self.edit(id, |endpoint| endpoint.listed = listed);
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
        let failed = |it: &mut Endpoint| (it.error(0).is_none(), it.dial_failed(reason, now));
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
            for (health, first) in endpoint.health.iter_mut().zip(health) {
                // With no watch to ask again, NOT_SERVING outlasts the connection.
                let stays = *health == Health::NotServing && first == Health::Unwatched;
                if endpoint.connections == 1 && !stays {
                    *health = first;
                }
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

    /// Sets the services whose health is watched. One that was watched before keeps its verdicts.
    pub(crate) fn watch<'a>(&mut self, services: impl IntoIterator<Item = &'a str>) {
        let mut services: Vec<Arc<str>> =
            services.into_iter().take(WATCHES).map(Arc::from).collect();
        services.dedup();
        if self.watched == services {
            return;
        }
        let earlier: [_; WATCHES] = array::from_fn(|watch| self.watch_of(services.get(watch)?));
        self.second_check = services.get(1).map(|service| HealthCheck::of(service));
        self.watched = services;
        let first = self.first_health();
        self.edit_all(|Endpoint { health, .. }| {
            *health = array::from_fn(|watch| match (earlier[watch], &health[watch]) {
                (Some(earlier), _) => health[earlier].clone(),
                // When the watches end, their last verdicts stay for the calls that still check.
                (None, last @ (Health::Serving | Health::NotServing))
                    if first[0] == Health::Unwatched =>
                {
                    last.clone()
                }
                (None, _) => first[watch].clone(),
            });
        });
        if !self.actions.contains(&Action::Rewatch) {
            self.actions.push_back(Action::Rewatch);
        }
    }

    /// A watch of `service` has reported `health`.
    pub(crate) fn set_health(&mut self, id: EndpointId, service: &str, health: Health) {
        let Some(watch) = self.watch_of(service) else { return };
        self.edit(id, |endpoint| {
            // NOT_SERVING stands until there is another verdict.
            if endpoint.health[watch] != Health::NotServing || health.verdict() != Verdict::Fallback
            {
                endpoint.health[watch] = health;
            }
        });
        self.arrival_floor = None;
    }

    /// The endpoint has no stream free for a watch of `service`. It is serving all the calls that
    /// it allows, so it counts as healthy unless it has said otherwise. Returns whether it does.
    pub(crate) fn presume_health(&mut self, id: EndpointId, service: &str) -> bool {
        let is_unhealthy =
            self.endpoints.get(&id).zip(self.watch_of(service)).is_some_and(|(it, watch)| {
                matches!(it.health[watch], Health::NotServing | Health::NoVerdict(_))
            });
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

    fn first_health(&self) -> [Health; WATCHES] {
        array::from_fn(
            |watch| if watch < self.watched.len() { Health::Unknown } else { Health::Unwatched },
        )
    }

    fn watch_of(&self, service: &str) -> Option<usize> {
        self.watched.iter().position(|watched| **watched == *service)
    }

    fn edit<T>(&mut self, id: EndpointId, edit: impl FnOnce(&mut Endpoint) -> T) -> Option<T> {
        let endpoint = self.endpoints.get_mut(&id)?;
        self.index.set(id, endpoint, false);
        let output = edit(endpoint);
        self.index.set(id, endpoint, true);
        endpoint.stats.set_health(&endpoint.health, self.second_check);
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

    pub(crate) fn watched(&self) -> &[Arc<str>] {
        &self.watched
    }

    /// Whether some endpoint is connected, and another has yet to be found, dialled or checked.
    pub(crate) fn is_partly_connected(&self) -> bool {
        let is_unchecked = |id| self.endpoints[id].health.contains(&Health::Unknown);
        !self.index.connected.is_empty()
            && (!self.lookup.is_complete
                || !self.index.awaited_dials.is_empty()
                || self.index.connected.iter().any(is_unchecked))
    }

    /// Why a call that does not wait for ready must fail, if nothing is left for it to wait for.
    /// Dials that began after it do not count, or those of many endpoints could hold it for ever.
    pub(crate) fn fail_fast_reason(&self, arrival: Arrival, call: &PickOptions) -> Option<String> {
        let usable =
            self.watch_for(call).map_or(&self.index.connected, |it| &self.index.may_serve[it]);
        let arrival = arrival.0.max(self.arrival_floor?);
        let awaits_dial = self.index.awaited_dials.first().is_some_and(|dial| *dial <= arrival);
        let has_usable = self.undrained(usable, call).next().is_some();
        let may_succeed = !self.lookup.is_complete || has_usable || awaits_dial;
        (!may_succeed).then(|| self.reasons(call))
    }

    /// What a call that found no stream is waiting for.
    pub(crate) fn wait_reason(&self, call: &PickOptions) -> String {
        let mut connected = self.undrained(&self.index.connected, call);
        match connected.find(|it| self.is_usable(it, call)) {
            Some(stalled) if stalled.is_stalled => {
                let address = stalled.address();
                format!("waiting for a stream: the connection to {address} takes no writes")
            }
            Some(full) => {
                let (address, connections) = (full.address(), full.connections);
                format!(
                    "waiting for a stream: {address} has none free on {connections} connection(s)"
                )
            }
            None => format!("waiting for a connection: {}", self.reasons(call)),
        }
    }

    /// The watch that a call obeys, if it checks health.
    fn watch_for(&self, call: &PickOptions) -> Option<usize> {
        call.health_check.map(|check| usize::from(Some(check) == self.second_check))
    }

    /// Those of `ids` that the call's routing gives a weight, or all if it gives none a weight.
    fn undrained<'a>(
        &'a self,
        ids: impl IntoIterator<Item = &'a EndpointId>,
        call: &'a PickOptions,
    ) -> impl Iterator<Item = &'a Endpoint> {
        let is_drained = |it: &Endpoint| call.routing().weight_of(&it.listed) == 0.0;
        let are_all_drained = self.endpoints.values().all(|it| is_drained(it));
        ids.into_iter()
            .map(|id| &*self.endpoints[id])
            .filter(move |it| are_all_drained || !is_drained(it))
    }

    /// Whether the endpoint's health allows the call.
    fn is_usable(&self, endpoint: &Endpoint, call: &PickOptions) -> bool {
        self.watch_for(call).is_none_or(|watch| match endpoint.health[watch].verdict() {
            Verdict::Serving => true,
            Verdict::Fallback => self.undrained(&self.index.serving[watch], call).next().is_none(),
            Verdict::Unusable => false,
        })
    }

    fn reasons(&self, call: &PickOptions) -> String {
        let pending =
            (!self.lookup.is_complete).then(|| "the target is still being resolved".into());
        let undrained = || self.undrained(self.endpoints.keys(), call);
        let watch = self.watch_for(call).unwrap_or(0);
        let endpoints = undrained().take(REASONS).map(|it| it.wait_reason(watch));
        let count = call.routing.as_ref().map_or(0, |_| self.endpoints.len() - undrained().count());
        let drained = (count > 0).then(|| format!("{count} more endpoint(s) are drained"));
        let reasons: Vec<_> =
            endpoints.chain(drained).chain(self.lookup.failure.clone()).chain(pending).collect();
        if reasons.is_empty() {
            "the target has no endpoints".to_owned()
        } else {
            reasons.join("; ")
        }
    }

    /// The endpoints as the stable policy sees them, and then the addresses that only it has.
    pub(crate) fn report(&self, stable: &PickOptions) -> Vec<EndpointReport> {
        let (routing, checks_health) = (stable.routing(), stable.health_check.is_some());
        let endpoints = self.endpoints.values();
        let known: BTreeSet<_> = endpoints.clone().flat_map(|it| it.listed.keys()).collect();
        let absent = routing
            .overrides
            .iter()
            .filter(|(key, _)| self.lookup.is_complete && !known.contains(key));
        let present =
            endpoints.map(|it| it.report(routing, checks_health, self.is_usable(it, stable)));
        present.chain(absent.map(|(key, it)| EndpointReport::absent(key, it))).collect()
    }
}
