//! One address of the target: its connections, its dial, and its health.

use std::sync::Arc;
use std::time::Duration;

use super::endpoint_stats::EndpointStats;
use super::health::{Health, WATCHES};
use super::redial::{Redial, RedialPolicy};
use crate::policy::{self, BreakerState, EndpointReport, EndpointState, Routing};
use crate::rt::Instant;

/// How long calls wait for a dial whose predecessor failed. A host that drops packets would
/// otherwise hold each of them for the whole connect timeout.
const REDIAL_WAIT: Duration = Duration::from_secs(1);

/// Unless a call needs it, a lost connection is replaced no sooner than this after its dial.
const MIN_REDIAL: Duration = Duration::from_millis(100);

/// A connection is *short-lived* if it ends this soon and its server has taken no call.
const SHORT_LIVED: Duration = Duration::from_secs(1);

/// From this many short-lived connections in a row, each counts as a failed dial. That keeps the
/// endpoint from being redialled in a loop.
const MAX_SHORT_LIVED: u32 = 3;

pub(super) struct Endpoint {
    /// As the target lists it.
    pub(super) listed: Arc<policy::Endpoint>,
    pub(super) stats: Arc<EndpointStats>,
    pub(super) connections: u32,
    /// Every connection is at its stream limit, and the endpoint may have another.
    pub(super) wants_more: bool,
    /// A connection has streams free, but its socket takes no writes.
    pub(super) is_stalled: bool,
    /// What each watch says.
    pub(super) health: [Health; WATCHES],
    dial: Dial,
    /// Why the last dial failed. Calls fail with this until the backoff is reset.
    failure: Option<String>,
    /// Unlike `failure`, this outlives a reset of the backoff.
    last_dial_failed: bool,
    redial: Redial,
    connected_at: Instant,
    short_lived: u32,
}

/// The latest dial.
struct Dial {
    /// The dial's position among all of the channel's dials.
    number: u64,
    began: Instant,
    was_on_demand: bool,
    /// The dial began before an outage, so its failure says nothing of the present.
    is_stale: bool,
    state: DialState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum DialState {
    /// Calls wait for the dial.
    Awaited,
    /// Calls wait for the dial until this time.
    AwaitedUntil(Instant),
    /// The dial goes on, but calls no longer wait for it.
    Overdue,
    Over,
}

impl Endpoint {
    pub(super) fn new(
        listed: Arc<policy::Endpoint>,
        bit: u64,
        policy: RedialPolicy,
        health: [Health; WATCHES],
        now: Instant,
    ) -> Self {
        Self {
            listed,
            stats: Arc::new(EndpointStats::new(bit, now)),
            connections: 0,
            wants_more: false,
            is_stalled: false,
            health,
            dial: Dial {
                number: 0,
                began: now,
                was_on_demand: false,
                is_stale: false,
                state: DialState::Over,
            },
            failure: None,
            last_dial_failed: false,
            redial: Redial::new(policy, now),
            connected_at: now,
            short_lived: 0,
        }
    }

    pub(super) fn address(&self) -> &str {
        &self.listed.address
    }

    pub(super) fn is_dialling(&self) -> bool {
        self.dial.state != DialState::Over
    }

    /// The time from which a call causes a dial.
    pub(super) fn due(&self) -> Option<Instant> {
        let wants_one = self.connections == 0 || self.wants_more;
        (wants_one && !self.is_dialling()).then_some(self.redial.earliest)
    }

    /// When the endpoint next dials, or stops making calls wait for its dial.
    pub(super) fn timer(&self) -> Option<Instant> {
        match self.dial.state {
            DialState::AwaitedUntil(until) => Some(until),
            DialState::Over if self.connections == 0 => self.redial.latest,
            _ => None,
        }
    }

    /// The number of the dial, if calls wait for it.
    pub(super) fn awaited_dial(&self) -> Option<u64> {
        (!matches!(self.dial.state, DialState::Overdue | DialState::Over))
            .then_some(self.dial.number)
    }

    /// Whether the endpoint is connected, and has not said NOT_SERVING to this watch.
    pub(super) fn may_serve(&self, watch: usize) -> bool {
        self.connections > 0 && self.health[watch] != Health::NotServing
    }

    pub(super) fn is_serving(&self, watch: usize) -> bool {
        self.connections > 0 && self.health[watch] == Health::Serving
    }

    pub(super) fn begin_dial(&mut self, number: u64, was_on_demand: bool, now: Instant) {
        self.dial = Dial {
            number,
            began: now,
            was_on_demand,
            is_stale: false,
            state: self.new_dial_state(now),
        };
    }

    fn new_dial_state(&self, now: Instant) -> DialState {
        if self.last_dial_failed {
            DialState::AwaitedUntil(now + REDIAL_WAIT)
        } else {
            DialState::Awaited
        }
    }

    pub(super) fn mark_dial_overdue(&mut self) {
        self.dial.state = DialState::Overdue;
    }

    pub(super) fn connected(&mut self, policy: RedialPolicy, now: Instant) {
        // A first connection may yet be short-lived, so only a further one resets the backoff.
        if self.connections > 0 && self.short_lived == 0 {
            self.redial = Redial::new(policy, now);
        }
        self.connections += 1;
        (self.dial.state, self.failure, self.last_dial_failed) = (DialState::Over, None, false);
        (self.connected_at, self.wants_more, self.is_stalled) = (now, false, false);
    }

    /// Returns whether the failure counts. That of a stale dial does not.
    pub(super) fn dial_failed(&mut self, reason: &str, now: Instant) -> bool {
        let counts = !self.dial.is_stale;
        (self.dial.state, self.last_dial_failed) = (DialState::Over, true);
        if counts {
            self.fail(reason);
        } else {
            self.redial.latest = Some(now);
        }
        counts
    }

    /// Returns whether the loss counts as a failed dial.
    pub(super) fn lost(&mut self, was_used: bool, policy: RedialPolicy, now: Instant) -> bool {
        self.connections -= 1;
        let is_short_lived = !was_used && now < self.connected_at + SHORT_LIVED;
        self.short_lived = if is_short_lived { self.short_lived.saturating_add(1) } else { 0 };
        if self.short_lived >= MAX_SHORT_LIVED {
            self.fail("it closes each connection as soon as it opens");
            return true;
        }
        let policy = if is_short_lived { self.redial.policy } else { policy };
        self.redial = Redial { policy, earliest: now, latest: Some(self.dial.began + MIN_REDIAL) };
        (self.failure, self.last_dial_failed) = (None, false);
        false
    }

    fn fail(&mut self, reason: &str) {
        self.failure = Some(format!("cannot connect to {}: {reason}", self.address()));
        self.last_dial_failed = true;
        self.redial.failed(self.dial.began, self.dial.was_on_demand);
    }

    /// Leaves the next dial to a call.
    pub(super) fn stay_idle(&mut self) {
        self.redial.latest = None;
    }

    /// Lets the next call dial the endpoint at once, and wait for the result.
    pub(super) fn reset_backoff(&mut self, now: Instant) {
        (self.failure, self.redial.earliest) = (None, now);
        if self.is_dialling() {
            (self.dial.state, self.dial.is_stale) = (self.new_dial_state(now), true);
        }
    }

    /// What is wrong with the endpoint, if that is known.
    pub(super) fn error(&self, watch: usize) -> Option<String> {
        match &self.health[watch] {
            _ if self.connections == 0 => self.failure.clone(),
            Health::NotServing => Some(format!(
                "{} is unhealthy: its health service says NOT_SERVING",
                self.address()
            )),
            Health::NoVerdict(why) => {
                Some(format!("{} gives no verdict on its health: {why}", self.address()))
            }
            _ => None,
        }
    }

    /// Describes the endpoint to a call that is waiting for it.
    pub(super) fn wait_reason(&self, watch: usize) -> String {
        self.error(watch).unwrap_or_else(|| match self.connections {
            0 => format!("{} has not answered the dial", self.address()),
            _ => format!("{} has not answered the health check", self.address()),
        })
    }

    /// `is_usable` says whether the endpoint's health allows calls.
    pub(super) fn report(
        &self,
        routing: &Routing,
        checks_health: bool,
        is_usable: bool,
    ) -> EndpointReport {
        let state = match (self.connections, &self.health[0]) {
            (0, _) if self.failure.is_some() => EndpointState::Failed,
            (0, _) if !self.is_dialling() => EndpointState::Idle,
            (0, _) => EndpointState::Connecting,
            (_, Health::Unknown) if checks_health => EndpointState::Connecting,
            _ if is_usable => EndpointState::Ready,
            _ => EndpointState::Unhealthy,
        };
        let EndpointStats { load, breaker, recent, .. } = &*self.stats;
        let policy::Endpoint { address, weight, labels, .. } =
            Arc::unwrap_or_clone(routing.apply(&self.listed));
        EndpointReport {
            address,
            state,
            error: self.error(0).filter(|_| checks_health || self.connections == 0),
            unverified: checks_health && matches!(self.health[0], Health::NoVerdict(_)),
            connections: self.connections,
            load: load.calls(),
            suspect: load.is_suspect(),
            breaker: if breaker.is_open() { BreakerState::Open } else { BreakerState::Closed },
            failures: breaker.failures(),
            failure_rate: recent.failure_rate(),
            latency: recent.latency().typical(),
            weight,
            labels,
        }
    }
}
