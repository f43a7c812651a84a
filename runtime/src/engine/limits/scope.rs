//! One scope's counts, and one arm's settings for them.

use std::sync::Arc;

use tonic::Status;

use super::Arm;
use super::auto::{Auto, Run};
use super::key_source::{KeyParts, KeySource};
use super::keys::{Entrant, KeyHold, Keys};
use super::permits::{NO_LIMIT, Permits};
use super::queue::{Bound, Share};
use super::rate::{Buckets, Spending};
use super::refusal::Refusal;
use crate::interceptor::Side;
use crate::policy::{KeyedLimits, Limits};
use crate::rt::atomic::{AtomicU64, Ordering};
use crate::rt::{self, Instant};

/// The scope of the limits that are in no rule.
pub(in crate::engine) const TOP: &str = "*";

/// The counts of one scope: the top, or a rule.
pub(in crate::engine) struct Limiter {
    pub(super) scope: Arc<str>,
    pub(super) permits: Permits,
    pub(super) spent: [Spending; 2],
    pub(super) auto: Auto,
    pub(super) keys: Keys,
    refused: AtomicU64,
}

impl Limiter {
    pub(super) fn new(scope: Arc<str>) -> Self {
        let (permits, spent, keys, refused) = Default::default();
        Self { scope, permits, spent, auto: Auto::new(), keys, refused }
    }

    pub(in crate::engine) fn admit_waiters(&self) {
        self.permits.admit_waiters();
    }

    pub(super) fn refused(&self) -> u64 {
        // Relaxed: a statistic that orders nothing.
        self.refused.load(Ordering::Relaxed)
    }
}

/// How long a call counts as running.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Counted {
    Never,
    ToHeaders,
    ToEnd,
}

/// How an arm finds a call's key, and what both arms allow each key.
pub(super) struct Keying {
    pub(super) source: KeySource,
    pub(super) settings: Arc<[Option<KeyedLimits>; 2]>,
    /// Only the other arm has a key. This limit then counts the call by it, and takes nothing else.
    pub(super) only_counts: bool,
}

/// A limiter, with the settings of one arm of one generation.
#[derive(Clone)]
pub(in crate::engine) struct ScopeLimit {
    pub(super) limiter: Arc<Limiter>,
    pub(super) arm: Arm,
    pub(super) settings: Limits,
    pub(super) buckets: Buckets,
    pub(super) counted: Counted,
    /// One of the arms has `auto`, which learns from the calls of both.
    pub(super) is_timed: bool,
    pub(super) keying: Option<Arc<Keying>>,
}

/// Tokens, and a key's caps. Each method's `hold` is what [`Self::take_tokens`] gave for a key.
impl ScopeLimit {
    #[inline]
    pub(super) fn take_tokens(&self, parts: Option<KeyParts<'_>>) -> Result<KeyHold, Refusal> {
        let Self { limiter, arm, buckets, .. } = self;
        let Some((keying, parts)) = self.keying.as_ref().zip(parts) else {
            let has_token = buckets.try_take(*arm, &limiter.spent, 0.0, rt::now);
            return has_token.then(KeyHold::default).ok_or(Refusal::Rate);
        };
        let (settings, scope_rate, now) = (&*keying.settings, buckets.rate(*arm), rt::now());
        keying.source.read(parts, |key| {
            let call = Entrant { key, arm: *arm, settings, scope_rate, now };
            limiter
                .keys
                .enter(call, |reserve| buckets.try_take(*arm, &limiter.spent, reserve, || now))
        })
    }

    /// Takes the call's tokens in the other arm of a rollout too, now that it is sure to run.
    #[inline]
    pub(super) fn charge_other_arm(&self, hold: KeyHold) {
        let other = self.arm.other();
        self.buckets.try_take(other, &self.limiter.spent, 0.0, rt::now);
        if self.keying.as_ref().is_some_and(|it| it.settings[other as usize].is_some()) {
            self.limiter.keys.charge(hold, other, rt::now());
        }
    }

    pub(super) fn refund(&self, hold: KeyHold, is_refused: bool) {
        if self.buckets.rate(self.arm).is_some() {
            self.limiter.spent[self.arm as usize].give_back();
        }
        if self.keying.is_some() {
            self.limiter.keys.withdraw(hold, self.arm, is_refused);
        }
    }
}

/// Permits.
impl ScopeLimit {
    /// Takes a permit if this scope counts calls, or else joins its queue and returns its number there.
    #[inline]
    pub(super) fn take_or_join(&self, hold: KeyHold) -> Result<Option<u32>, Refusal> {
        if self.counted == Counted::Never {
            return Ok(None);
        }
        let Limiter { permits, keys, .. } = &*self.limiter;
        if self.takes_permit() && !permits.try_take(self.arm) {
            return self.join(hold).map(Some).ok_or(Refusal::Concurrency);
        }
        if self.keying.is_some() {
            permits.count(keys.share(hold));
        }
        Ok(None)
    }

    fn join(&self, hold: KeyHold) -> Option<u32> {
        let Limiter { permits, keys, auto, .. } = &*self.limiter;
        let (is_auto, queue) = (self.settings.is_auto(), self.settings.queue);
        let bound = if is_auto && queue == 0 {
            // Quiet keys need room to wait together, and only a flood waits for all of it.
            let waiting = if self.keying.is_some() {
                auto.queue().max(4).saturating_mul(2)
            } else {
                auto.queue()
            };
            Bound { waiting, evicts_excess: true }
        } else {
            Bound { waiting: queue, evicts_excess: false }
        };
        // Waiters of another arm or generation may have kept a free permit from `try_take`.
        let running = permits.running();
        if bound.waiting == 0 && self.keying.is_none() && running >= permits.limit(self.arm) {
            return None;
        }
        let share = if self.keying.is_some() { keys.share(hold) } else { Share::UNKEYED };
        let joined = permits.join(self.arm, share, bound);
        if is_auto {
            if joined.was_full {
                auto.note_overflow();
            }
            auto.tick(rt::now(), permits);
        }
        joined.arrival
    }

    pub(super) fn cancel(&self, hold: KeyHold, arrival: u32) {
        let flow = if self.keying.is_some() { hold.flow() } else { Share::UNKEYED.flow };
        self.limiter.permits.cancel(self.arm, flow, arrival);
    }

    #[inline]
    pub(super) fn give_back(&self, hold: KeyHold) {
        if self.keying.is_some() {
            self.limiter.permits.discount(hold.flow());
        }
        if self.takes_permit() {
            self.limiter.permits.give_back();
        }
    }

    #[inline]
    fn takes_permit(&self) -> bool {
        !self.keying.as_ref().is_some_and(|keying| keying.only_counts)
    }

    /// Whether this is an `auto` limit that has found overload.
    pub(super) fn is_overloaded(&self) -> bool {
        self.settings.is_auto() && self.limiter.permits.limit(self.arm) != NO_LIMIT
    }

    pub(super) fn note_run(&self, run: Run, now: Instant) {
        self.limiter.auto.note_run(run, now);
        self.limiter.auto.tick(now, &self.limiter.permits);
    }

    /// Counts a refusal, and words it. It never repeats the key, which is a caller's text.
    #[cold]
    pub(super) fn refuse(&self, refusal: Refusal, side: Side) -> Status {
        // Relaxed: a statistic that orders nothing.
        self.limiter.refused.fetch_add(1, Ordering::Relaxed);
        let scope = match (&*self.limiter.scope, side) {
            (TOP, Side::Server) => "the server",
            (TOP, Side::Client) => "the channel",
            (rule, _) => rule,
        };
        let Limits { concurrency, queue, queue_timeout, rate, .. } = self.settings;
        let (limit, rate) = (concurrency.unwrap_or_default(), rate.unwrap_or_default());
        Status::resource_exhausted(match refusal {
            Refusal::Rate => format!("{scope} is over its `rate` limit of {rate} calls a second"),
            Refusal::Concurrency if self.settings.is_auto() => {
                format!("{scope} is overloaded, and at its `auto` limit on `concurrency`")
            }
            Refusal::Concurrency if queue == 0 => {
                format!("{scope} is at its `concurrency` limit of {limit}")
            }
            Refusal::Concurrency => format!(
                "{scope} is at its `concurrency` limit of {limit}, and its `queue` of {queue} is full"
            ),
            Refusal::QueueTimeout => {
                let waited = queue_timeout.unwrap_or_default();
                format!("{scope} had no room within its `queue_timeout` of {waited:?}")
            }
            Refusal::KeyRate(rate) => {
                format!("{scope} limits this call's key to a `rate` of {rate} calls a second")
            }
            Refusal::KeyConcurrency(cap) => {
                format!("{scope} limits this call's key to a `concurrency` of {cap}")
            }
        })
    }
}
