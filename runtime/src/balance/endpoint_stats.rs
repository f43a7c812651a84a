//! What picks know about an endpoint, and what each call adds to that.

use std::num::NonZeroU32;

use tonic::Code;

use super::breaker::Breaker;
use super::health::Health;
use super::load::{Calls, Load};
use super::silence::Silence;
use crate::rt::Instant;
use crate::rt::atomic::Ordering::Relaxed;
use crate::rt::atomic::{AtomicBool, AtomicU8};

/// With fewer calls open than this, an endpoint's silence may be just a long poll or two.
const MIN_SILENT_CALLS: u32 = 4;

const UNUSABLE: u8 = 0;
const FALLBACK: u8 = 1;
const SERVING: u8 = 2;

/// These belong to the endpoint, so they outlive connections and policy updates.
pub(crate) struct EndpointStats {
    /// The one bit that stands for this endpoint in a call's history.
    pub(crate) bit: u64,
    pub(super) load: Load,
    pub(super) breaker: Breaker,
    silence: Silence,
    /// The server has refused a request, and answered none since. Relaxed: this only paces dials.
    is_refusing: AtomicBool,
    /// The endpoint's [`Health`], as far as picks need it. Relaxed: a call that finds no endpoint
    /// then takes the pool's lock, and any other stale read began before the change could be known.
    health: AtomicU8,
}

impl EndpointStats {
    pub(super) fn new(bit: u64, now: Instant) -> Self {
        let (load, is_refusing, health) = Default::default();
        Self {
            bit,
            load,
            breaker: Breaker::new(now),
            silence: Silence::new(now),
            is_refusing,
            health,
        }
    }

    #[inline]
    pub(super) fn is_serving(&self) -> bool {
        self.health.load(Relaxed) == SERVING
    }

    pub(super) fn is_fallback(&self) -> bool {
        self.health.load(Relaxed) == FALLBACK
    }

    pub(super) fn set_health(&self, health: &Health) {
        let health = match health {
            Health::Serving => SERVING,
            _ if health.is_fallback() => FALLBACK,
            _ => UNUSABLE,
        };
        self.health.store(health, Relaxed);
    }

    #[inline]
    pub(crate) fn is_refusing(&self) -> bool {
        self.is_refusing.load(Relaxed)
    }

    #[inline]
    pub(crate) fn set_refusing(&self, is_refusing: bool) {
        if self.is_refusing() != is_refusing {
            self.is_refusing.store(is_refusing, Relaxed);
        }
    }

    #[inline]
    pub(super) fn rank(&self, now: impl FnOnce() -> Instant) -> Rank {
        let is_hung = || self.load.calls() >= MIN_SILENT_CALLS && self.silence.is_too_long(now);
        if self.load.is_suspect() || is_hung() {
            Rank::Suspect
        } else if self.load.is_erring() {
            Rank::Erring
        } else {
            Rank::Sound
        }
    }

    /// The endpoint has won a pick by its rank, whatever its load.
    pub(super) fn outranked_another(&self, now: impl FnOnce() -> Instant) {
        if self.load.calls() >= MIN_SILENT_CALLS {
            self.silence.start(now);
        }
    }
}

/// How an endpoint's recent calls have gone, best first. A pick compares this before load, since
/// an endpoint that fails calls at once always looks idle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Sound,
    /// Its last few calls ended with the application's own errors, which may well be right.
    Erring,
    /// Its last call failed, or it has answered none of its open calls for too long.
    Suspect,
}

/// Why a call was given to an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PickKind {
    /// There was no other endpoint, so the call's result is not recorded.
    OnlyChoice,
    Balanced,
    /// The call tests an endpoint that has been losing picks.
    Probe,
    /// The call tests an endpoint whose breaker is open.
    BreakerTrial,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Unsent,
    Sent,
    /// The response's headers have come.
    Answered,
}

/// One call's part in an endpoint's stats. Each method takes the stats that it came from.
pub(crate) struct PickGuard {
    began: Calls,
    /// How many failures open the breaker, if the call has one.
    limit: Option<NonZeroU32>,
    kind: PickKind,
    progress: Progress,
    /// The result has been recorded, or is not wanted. Relaxed: only the call's owner touches this.
    has_result: AtomicBool,
}

impl PickGuard {
    #[inline]
    pub(super) fn new(stats: &EndpointStats, kind: PickKind, limit: Option<u32>) -> Self {
        if kind == PickKind::Probe {
            stats.load.probe_began();
        }
        Self {
            began: stats.load.begin(),
            limit: limit.and_then(NonZeroU32::new),
            kind,
            progress: Progress::Unsent,
            has_result: AtomicBool::new(kind == PickKind::OnlyChoice),
        }
    }

    #[inline]
    pub(crate) fn sent(&mut self) {
        self.progress = Progress::Sent;
    }

    /// The response's headers have come, and more will follow them.
    #[inline]
    pub(crate) fn answered(&mut self, stats: &EndpointStats, now: impl FnOnce() -> Instant) {
        stats.silence.end(now);
        self.progress = Progress::Answered;
        stats.load.answered();
        if self.kind == PickKind::Probe {
            stats.load.probe_settled();
        }
    }

    /// Whether the call's result is still wanted.
    #[inline]
    pub(crate) fn awaits_result(&self) -> bool {
        !self.has_result.load(Relaxed)
    }

    /// Records the call's result. `now` is seldom called.
    pub(crate) fn record_result(
        &self,
        stats: &EndpointStats,
        code: Code,
        now: impl Fn() -> Instant,
    ) {
        self.has_result.store(true, Relaxed);
        stats.silence.end(&now);
        let is_hard_failure =
            matches!(code, Code::Unavailable | Code::Internal | Code::Unknown | Code::DataLoss);
        // Another endpoint may well do better, but these are too ordinary to open a breaker.
        let is_soft_failure = matches!(
            code,
            Code::DeadlineExceeded
                | Code::Cancelled
                | Code::ResourceExhausted
                | Code::Unimplemented
        );
        if is_hard_failure {
            stats.breaker.failed(self.limit.map(NonZeroU32::get), now());
        } else {
            stats.breaker.succeeded();
        }
        if is_hard_failure || is_soft_failure {
            return stats.load.failed();
        }
        stats.load.completed(code == Code::Ok);
        if self.kind == PickKind::Probe {
            stats.load.forget_idle_calls(self.began);
        }
    }

    /// Stops counting the call. One with no result met silence if it had no response at all, or if
    /// it `is_overdue`. Silence makes the endpoint suspect, but does not count towards the breaker.
    #[inline]
    pub(crate) fn release(&self, stats: &EndpointStats, is_overdue: impl FnOnce() -> bool) {
        stats.load.end(self.began);
        if self.kind != PickKind::OnlyChoice {
            self.settle(stats, is_overdue);
        }
    }

    fn settle(&self, stats: &EndpointStats, is_overdue: impl FnOnce() -> bool) {
        match (self.kind, self.progress) {
            (PickKind::BreakerTrial, Progress::Unsent) => stats.breaker.return_trial(),
            (PickKind::Probe, Progress::Unsent | Progress::Sent) => stats.load.probe_settled(),
            _ => {}
        }
        let met_silence = self.awaits_result()
            && match self.progress {
                Progress::Unsent => false,
                Progress::Sent => true,
                Progress::Answered => is_overdue(),
            };
        if met_silence {
            stats.load.failed();
        }
    }
}
