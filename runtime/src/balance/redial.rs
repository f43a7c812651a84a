//! When an endpoint whose dial failed is dialled again.

use std::time::Duration;

use crate::rt::{self, Instant};

/// No delay is longer, so that adding one to an instant cannot overflow.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

/// Delays that grow as in gRPC's connection backoff document: times 1.6 each, with 20% jitter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    next: Duration,
    max: Duration,
}

impl Backoff {
    pub(crate) const fn new(initial: Duration, max: Duration) -> Self {
        Self { next: initial, max }
    }

    pub(crate) fn next(&mut self) -> Duration {
        let base = self.next.min(LONGEST);
        self.next = (base * 8 / 5).min(self.max);
        base.mul_f64(0.8 + 0.4 * rt::random())
    }
}

/// How soon a failed dial is repeated.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RedialPolicy {
    /// The backoff of the dials that happen whether or not a call comes.
    pub(crate) background: Backoff,
    /// The backoff of the dials that calls cause. `None` if calls cause no earlier dial.
    pub(crate) on_demand: Option<Backoff>,
    /// How often a dial that gets no answer at all starts a parallel try.
    pub(crate) parallel_tries: Option<Duration>,
}

impl RedialPolicy {
    /// The user's own backoff.
    pub(crate) fn fixed(initial: Duration, max: Duration) -> Self {
        Self { background: Backoff::new(initial, max), on_demand: None, parallel_tries: None }
    }
}

impl Default for RedialPolicy {
    /// gRPC's times while no call comes. For calls, the first pause is shorter than the default
    /// retry's first, and the longest stays under a second with its jitter.
    fn default() -> Self {
        let ms = Duration::from_millis;
        Self {
            background: Backoff::new(ms(1_000), ms(120_000)),
            on_demand: Some(Backoff::new(ms(25), ms(820))),
            parallel_tries: Some(ms(900)),
        }
    }
}

/// One endpoint's position in a [`RedialPolicy`].
pub(super) struct Redial {
    pub(super) policy: RedialPolicy,
    /// From this time, a call causes a dial.
    pub(super) earliest: Instant,
    /// At this time the endpoint is dialled, with or without a call.
    pub(super) latest: Option<Instant>,
}

impl Redial {
    pub(super) fn new(policy: RedialPolicy, now: Instant) -> Self {
        Self { policy, earliest: now, latest: None }
    }

    /// A failed background dial does not delay the dials that calls cause. So the first call after
    /// a quiet time never fails on an old error.
    pub(super) fn failed(&mut self, began: Instant, was_on_demand: bool) {
        let latest = began + self.policy.background.next();
        self.latest = Some(latest);
        match &mut self.policy.on_demand {
            Some(on_demand) if was_on_demand => self.earliest = began + on_demand.next(),
            Some(_) => {}
            None => self.earliest = latest,
        }
    }
}
