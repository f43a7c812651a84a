//! One address of the target: its connections, its dial, and what it waits for.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::endpoint_stats::EndpointStats;
use super::health::Health;
use super::redial::{Pace, Redial};
use crate::policy::{BreakerState, EndpointReport, EndpointState};

/// How long calls wait for a dial whose predecessor failed. A host that drops packets would
/// otherwise hold each of them for the whole connect timeout.
const REDIAL_PATIENCE: Duration = Duration::from_secs(1);

/// With no call to ask for it, a lost connection is replaced no sooner than this after its dial.
const MIN_REDIAL: Duration = Duration::from_millis(100);

/// A connection that ends this soon, its server having taken no call, is a *flap*.
const FLAP: Duration = Duration::from_secs(1);

/// From this many flaps in a row each counts as a failed dial, so that none is redialled in a loop.
const MAX_FLAPS: u32 = 3;

pub(super) struct Endpoint {
    address: String,
    pub(super) stats: Arc<EndpointStats>,
    pub(super) connections: u32,
    /// All its connections are at their stream limit, and it may have another.
    pub(super) wants_more: bool,
    /// It has streams free, but a socket that takes no writes.
    pub(super) is_stalled: bool,
    pub(super) health: Health,
    dial: Dial,
    /// Why its last dial failed.
    failure: Option<String>,
    /// No dial has succeeded since one failed, even if that has been forgiven.
    is_doubted: bool,
    redial: Redial,
    connected_at: Instant,
    flaps: u32,
}

/// The latest dial.
struct Dial {
    /// Its place among all the subchannel states's dials.
    number: u64,
    began: Instant,
    was_asked: bool,
    /// It began before an outage, so its failure says nothing of the present.
    is_stale: bool,
    state: DialState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum DialState {
    /// Calls wait for it.
    Awaited,
    /// Calls wait for it until then.
    Doubted(Instant),
    /// Calls no longer wait for it.
    Overdue,
    Over,
}

impl Endpoint {
    pub(super) fn new(address: String, bit: u64, pace: Pace, health: Health, now: Instant) -> Self {
        Self {
            address,
            stats: Arc::new(EndpointStats::new(bit, now)),
            connections: 0,
            wants_more: false,
            is_stalled: false,
            health,
            dial: Dial {
                number: 0,
                began: now,
                was_asked: false,
                is_stale: false,
                state: DialState::Over,
            },
            failure: None,
            is_doubted: false,
            redial: Redial::new(pace, now),
            connected_at: now,
            flaps: 0,
        }
    }

    pub(super) fn is_dialling(&self) -> bool {
        self.dial.state != DialState::Over
    }

    /// From when a call has it dialled.
    pub(super) fn due(&self) -> Option<Instant> {
        let wants_one = self.connections == 0 || self.wants_more;
        (wants_one && !self.is_dialling()).then_some(self.redial.earliest)
    }

    /// When it next has something to do by itself.
    pub(super) fn timer(&self) -> Option<Instant> {
        match self.dial.state {
            DialState::Doubted(until) => Some(until),
            DialState::Over if self.connections == 0 => self.redial.latest,
            _ => None,
        }
    }

    /// The number of its dial, if calls wait for that.
    pub(super) fn awaited_dial(&self) -> Option<u64> {
        (!matches!(self.dial.state, DialState::Overdue | DialState::Over))
            .then_some(self.dial.number)
    }

    /// It is connected, and healthy or yet to say.
    pub(super) fn may_serve(&self) -> bool {
        self.connections > 0 && !matches!(self.health, Health::Unwell(_))
    }

    pub(super) fn begin_dial(&mut self, number: u64, was_asked: bool, now: Instant) {
        self.dial =
            Dial { number, began: now, was_asked, is_stale: false, state: self.patience(now) };
    }

    fn patience(&self, now: Instant) -> DialState {
        if self.is_doubted { DialState::Doubted(now + REDIAL_PATIENCE) } else { DialState::Awaited }
    }

    pub(super) fn lose_patience(&mut self) {
        self.dial.state = DialState::Overdue;
    }

    pub(super) fn connected(&mut self, pace: Pace, now: Instant) {
        // A first connection has yet to show that it is no flap.
        if self.connections > 0 && self.flaps == 0 {
            self.redial = Redial::new(pace, now);
        }
        self.connections += 1;
        (self.dial.state, self.failure, self.is_doubted) = (DialState::Over, None, false);
        (self.connected_at, self.wants_more, self.is_stalled) = (now, false, false);
    }

    /// Returns whether the failure counts, which a stale one does not.
    pub(super) fn dial_failed(&mut self, reason: &str, now: Instant) -> bool {
        let counts = !self.dial.is_stale;
        (self.dial.state, self.is_doubted) = (DialState::Over, true);
        if counts {
            self.fail(reason);
        } else {
            self.redial.latest = Some(now);
        }
        counts
    }

    /// Returns whether the loss counts as a failed dial.
    pub(super) fn lost(&mut self, was_used: bool, pace: Pace, now: Instant) -> bool {
        self.connections -= 1;
        let is_flap = !was_used && now < self.connected_at + FLAP;
        self.flaps = if is_flap { self.flaps.saturating_add(1) } else { 0 };
        if self.flaps >= MAX_FLAPS {
            self.fail("it closes each connection as soon as it opens");
            return true;
        }
        let pace = if is_flap { self.redial.pace } else { pace };
        self.redial = Redial { pace, earliest: now, latest: Some(self.dial.began + MIN_REDIAL) };
        (self.failure, self.is_doubted) = (None, false);
        false
    }

    fn fail(&mut self, reason: &str) {
        self.failure = Some(format!("cannot connect to {}: {reason}", self.address));
        self.is_doubted = true;
        self.redial.failed(self.dial.began, self.dial.was_asked);
    }

    /// Leaves the next dial to a call.
    pub(super) fn rest(&mut self) {
        self.redial.latest = None;
    }

    /// Lets the next call dial it, whatever its backoff, and wait for the result.
    pub(super) fn forgive(&mut self, now: Instant) {
        (self.failure, self.redial.earliest) = (None, now);
        if self.is_dialling() {
            (self.dial.state, self.dial.is_stale) = (self.patience(now), true);
        }
    }

    /// Why it takes no calls, if that is known.
    pub(super) fn trouble(&self) -> Option<String> {
        match &self.health {
            _ if self.connections == 0 => self.failure.clone(),
            Health::Unwell(why) => Some(format!("{} is unhealthy: {why}", self.address)),
            _ => None,
        }
    }

    /// What a call that waits for it is waiting for.
    pub(super) fn hold_up(&self) -> String {
        self.trouble().unwrap_or_else(|| match self.connections {
            0 => format!("{} has not answered the dial", self.address),
            _ => format!("{} has not answered the health check", self.address),
        })
    }

    pub(super) fn report(&self) -> EndpointReport {
        let state = match (self.connections, &self.health) {
            (0, _) if self.failure.is_some() => EndpointState::Failed,
            (0, _) if !self.is_dialling() => EndpointState::Idle,
            (0, _) | (_, Health::Unknown) => EndpointState::Connecting,
            (_, Health::Serving) => EndpointState::Ready,
            (_, Health::Unwell(_)) => EndpointState::Unhealthy,
        };
        let EndpointStats { load, breaker, .. } = &*self.stats;
        EndpointReport {
            address: self.address.clone(),
            state,
            error: self.trouble(),
            connections: self.connections,
            load: load.calls(),
            suspect: load.is_suspect(),
            breaker: if breaker.is_open() { BreakerState::Open } else { BreakerState::Closed },
            failures: breaker.failures(),
        }
    }
}
