//! When an endpoint whose dial failed is dialled again.

use std::time::Duration;

use tokio::time::Instant;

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
        base.mul_f64(0.8 + 0.4 * fastrand::f64())
    }
}

/// How soon a failed dial is repeated.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    /// Whether or not any call comes.
    pub(crate) unasked: Backoff,
    /// For a call. `None` if calls hasten nothing.
    pub(crate) asked: Option<Backoff>,
    /// How often a dial that gets no answer at all tries afresh.
    pub(crate) fresh_tries: Option<Duration>,
}

impl Pace {
    /// The user's own backoff.
    pub(crate) fn fixed(initial: Duration, max: Duration) -> Self {
        Self { unasked: Backoff::new(initial, max), asked: None, fresh_tries: None }
    }
}

impl Default for Pace {
    /// gRPC's times while no call comes. For calls, the first pause is shorter than the default
    /// retry's first, and the longest stays under a second with its jitter.
    fn default() -> Self {
        let ms = Duration::from_millis;
        Self {
            unasked: Backoff::new(ms(1_000), ms(120_000)),
            asked: Some(Backoff::new(ms(25), ms(820))),
            fresh_tries: Some(ms(900)),
        }
    }
}

/// One endpoint's place in a [`Pace`].
pub(super) struct Redial {
    pub(super) pace: Pace,
    /// From this time, a call has it dialled.
    pub(super) earliest: Instant,
    /// At this time it is dialled, with or without a call.
    pub(super) latest: Option<Instant>,
}

impl Redial {
    pub(super) fn new(pace: Pace, now: Instant) -> Self {
        Self { pace, earliest: now, latest: None }
    }

    /// A dial that no call asked for delays none that a call does ask for. So the first call
    /// after a quiet time never fails on an old error.
    pub(super) fn failed(&mut self, began: Instant, was_asked: bool) {
        let latest = began + self.pace.unasked.next();
        self.latest = Some(latest);
        match &mut self.pace.asked {
            Some(asked) if was_asked => self.earliest = began + asked.next(),
            Some(_) => {}
            None => self.earliest = latest,
        }
    }
}
