//! What picks know about an endpoint, and what each call adds to that.

use std::num::NonZeroU32;

use tonic::Code;

use super::breaker::Breaker;
use super::health::{Health, Verdict, WATCHES};
use super::load::{Calls, Load};
use super::recent::{Recent, Stamp};
use super::silence::{MIN_SILENT_CALLS, PreferredSilence, Silence};
use crate::policy::HealthCheck;
use crate::rt::Instant;
use crate::rt::atomic::Ordering::Relaxed;
use crate::rt::atomic::{AtomicBool, AtomicU64};

/// The bits of [`EndpointStats::health`] that hold its two verdicts.
const VERDICTS: u64 = 0b1111;

/// These belong to the endpoint, so they outlive connections and policy updates.
pub(crate) struct EndpointStats {
    /// The one bit that stands for this endpoint in a call's history.
    pub(crate) bit: u64,
    pub(super) load: Load,
    pub(super) breaker: Breaker,
    pub(super) recent: Recent,
    silence: Silence<10>,
    pub(super) preferred_silence: PreferredSilence,
    /// The server has refused a request, and answered none since. Relaxed: this only paces dials.
    is_refusing: AtomicBool,
    /// A [`Verdict`] for each watch, below the rest of the second watch's [`HealthCheck`]. They
    /// share a word so that no call takes one service's verdict for the other's.
    ///
    /// Relaxed: a call that finds no endpoint then takes the pool's lock, and any other stale read
    /// began before the change could be known.
    health: AtomicU64,
}

impl EndpointStats {
    pub(super) fn new(bit: u64, now: Instant) -> Self {
        let (load, is_refusing, health) = Default::default();
        Self {
            bit,
            load,
            breaker: Breaker::new(now),
            recent: Recent::new(now),
            silence: Silence::new(now),
            preferred_silence: PreferredSilence::new(now),
            is_refusing,
            health,
        }
    }

    /// What a call that makes this check must go by. One whose service is no longer watched obeys
    /// the first watch.
    #[inline]
    pub(super) fn verdict(&self, check: Option<HealthCheck>) -> Verdict {
        let Some(HealthCheck(check)) = check else { return Verdict::Serving };
        let word = self.health.load(Relaxed);
        let is_second = (word ^ check.get()) & !VERDICTS == 0;
        match (if is_second { word >> 2 } else { word }) & 0b11 {
            0 => Verdict::Unusable,
            1 => Verdict::Fallback,
            _ => Verdict::Serving,
        }
    }

    pub(super) fn set_health(&self, health: &[Health; WATCHES], second: Option<HealthCheck>) {
        let check = second.map_or(0, |HealthCheck(check)| check.get() & !VERDICTS);
        let [first, second] = health.each_ref().map(|it| it.verdict() as u64);
        self.health.store(check | second << 2 | first, Relaxed);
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
    pub(super) fn rank(&self, now: impl Fn() -> Instant) -> Rank {
        let is_hung = || {
            self.load.calls() >= MIN_SILENT_CALLS && self.silence.is_too_long(&now)
                || self.preferred_silence.is_too_long(&now)
        };
        if self.load.is_suspect() || is_hung() {
            Rank::Suspect
        } else if self.load.is_erring() {
            Rank::Erring
        } else {
            Rank::Sound
        }
    }

    /// Whether its recent calls give no reason to leave its zone.
    pub(super) fn is_well(&self, now: impl FnOnce() -> Instant) -> bool {
        !self.load.keeps_failing() && !self.preferred_silence.is_too_long(now)
    }

    #[inline]
    fn end_silence(&self, now: impl Fn() -> Instant) {
        self.silence.end(&now);
        self.preferred_silence.end(&now);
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
    /// There was no other endpoint, and the call is one of those that its report goes by.
    Sample,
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
    sent_at: Stamp,
    /// The result has been recorded, or is not wanted. Relaxed: only the call's owner touches this.
    has_result: AtomicBool,
}

impl PickGuard {
    #[inline]
    pub(super) fn new(stats: &EndpointStats, kind: PickKind, limit: Option<u32>) -> Self {
        if kind == PickKind::Probe {
            stats.load.probe_began();
        }
        let began = stats.load.begin();
        let kind = match kind {
            PickKind::OnlyChoice if began.is_sampled() || !stats.recent.is_uneventful() => {
                PickKind::Sample
            }
            kind => kind,
        };
        Self {
            began,
            limit: limit.and_then(NonZeroU32::new),
            kind,
            progress: Progress::Unsent,
            sent_at: Stamp::default(),
            has_result: AtomicBool::new(kind == PickKind::OnlyChoice),
        }
    }

    #[inline]
    pub(crate) fn sent(&mut self, stats: &EndpointStats, now: impl FnOnce() -> Instant) {
        if self.kind != PickKind::OnlyChoice {
            let now = now();
            self.sent_at = stats.recent.stamp(now);
            if self.kind != PickKind::Sample && stats.load.calls() > MIN_SILENT_CALLS {
                stats.silence.start(|| now);
            }
        }
        self.progress = Progress::Sent;
    }

    /// The response's headers have come, and more will follow them.
    #[inline]
    pub(crate) fn answered(&mut self, stats: &EndpointStats, now: impl FnOnce() -> Instant) {
        let now = now();
        stats.end_silence(|| now);
        stats.recent.record_latency(self.sent_at, self.kind == PickKind::Probe, now);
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
        stats.recent.record_result(code != Code::Ok);
        if self.kind == PickKind::Sample {
            return;
        }
        stats.end_silence(&now);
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
            stats.recent.record_result(true);
        }
        if met_silence && self.kind != PickKind::Sample {
            stats.load.failed();
        }
    }
}
