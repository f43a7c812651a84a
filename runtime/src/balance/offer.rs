//! The endpoints that one pick may choose from, and the built-in ways to choose.

use std::time::Duration;

use super::endpoint_stats::EndpointStats;
use super::least_loaded;
use super::routes::{Routes, Subchannel};
use super::table::{Group, Table, sample};
use crate::policy::{Balancer, Choice, Endpoint, Offer};
use crate::rt::Instant;
use crate::rt::atomic::Ordering::Relaxed;

/// A key leaves an endpoint that has this many open calls more than twice the others'.
const SPILL_MARGIN: u32 = 8;

/// The members of `group` that fit.
pub(super) struct Usable<'a, S, F, N> {
    pub(super) routes: &'a Routes<S>,
    pub(super) table: &'a Table,
    pub(super) group: &'a Group,
    pub(super) fits: F,
    /// An endpoint that fits although its breaker is open is due a trial.
    pub(super) allows_trials: bool,
    pub(super) now: N,
}

impl<S: Subchannel, F: Fn(usize) -> bool, N> Usable<'_, S, F, N> {
    fn stats(&self, index: usize) -> &EndpointStats {
        self.routes.subchannels[index].stats()
    }

    fn round_robin(&self) -> Option<usize> {
        let next = |_| self.group.at_turn(self.routes.turn.fetch_add(1, Relaxed));
        let mut turns = self.group.members.iter().map(next);
        // Other threads, or a heavy endpoint that does not fit, may have every one of those turns.
        turns.find(|it| (self.fits)(*it)).or_else(|| self.group.draw(&self.fits))
    }

    /// Whether the endpoint is far busier than the rest, for its weight.
    fn is_overloaded(&self, index: usize) -> bool {
        let Some(excess @ 1..) = self.stats(index).load.calls().checked_sub(SPILL_MARGIN) else {
            return false;
        };
        let (mut calls, mut weight) = (0.0, 0.0);
        for other in sample(&self.group.members).filter(|it| *it != index && (self.fits)(*it)) {
            calls += f64::from(self.stats(other).load.calls());
            weight += self.group.weight(other);
        }
        f64::from(excess) * weight > 2.0 * calls * self.group.weight(index)
    }
}

impl<S: Subchannel, F: Fn(usize) -> bool, N: Fn() -> Instant> Offer for Usable<'_, S, F, N> {
    fn members(&self) -> &[usize] {
        &self.group.members
    }

    fn includes(&self, index: usize) -> bool {
        (self.fits)(index)
    }

    fn endpoint(&self, index: usize) -> &Endpoint {
        &self.table.endpoints[index]
    }

    fn weight(&self, index: usize) -> f64 {
        self.group.weight(index)
    }

    fn load(&self, index: usize) -> u32 {
        self.stats(index).load.calls()
    }

    fn latency(&self, index: usize) -> Option<Duration> {
        self.stats(index).recent.latency().typical()
    }

    fn balance(&self, balancer: Balancer) -> Option<Choice> {
        match balancer {
            Balancer::LeastLoaded => {
                let is_on_trial = |it| self.allows_trials && self.stats(it).breaker.is_open();
                least_loaded::pick(
                    self.group,
                    |it| self.stats(it),
                    &self.fits,
                    is_on_trial,
                    &self.now,
                )
            }
            Balancer::RoundRobin => self.round_robin().map(Choice::of),
            Balancer::PickFirst => {
                self.members().iter().copied().find(|it| self.includes(*it)).map(Choice::of)
            }
        }
    }

    fn hash(&self, key: &[u8]) -> Option<Choice> {
        let find = |may_spill: bool| {
            let accepts = |it| self.includes(it) && !(may_spill && self.is_overloaded(it));
            self.routes.ring().find(key, self.group.heaviest, |it| self.weight(it), accepts)
        };
        // Loads change while they are read, so each endpoint may look busier than the rest.
        find(true).or_else(|| find(false)).map(Choice::of)
    }
}
