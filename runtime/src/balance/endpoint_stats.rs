//! What picks know about an endpoint, and what each call adds to that.

use std::num::NonZeroU32;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;
use tonic::Code;

use super::breaker::Breaker;
use super::load::{Calls, Load};

/// It belongs to the endpoint, so it outlives connections and policy updates.
pub(crate) struct EndpointStats {
    /// The one bit that stands for this endpoint in a call's history.
    pub(crate) bit: u64,
    pub(super) load: Load,
    pub(super) breaker: Breaker,
    /// Its health allows calls. Relaxed: a call that reads a stale `false` then takes the
    /// subchannel states's lock, and one that reads a stale `true` has merely crossed the news.
    pub(super) is_serving: AtomicBool,
}

impl EndpointStats {
    pub(super) fn new(bit: u64, now: Instant) -> Self {
        let (load, is_serving) = Default::default();
        Self { bit, load, breaker: Breaker::new(now), is_serving }
    }

    #[inline]
    pub(super) fn is_serving(&self) -> bool {
        self.is_serving.load(Relaxed)
    }
}

/// Why a call was given to an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// There was no other, and there is nothing to learn from the call.
    Forced,
    Chosen,
    /// It tests an endpoint that has been losing picks.
    Probe,
    /// It tests an endpoint whose breaker is open.
    Trial,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Unsent,
    Sent,
    /// It has its response's headers.
    Answered,
}

/// One call's part in an endpoint's stats. Each method takes the stats that it came from.
pub(crate) struct PickGuard {
    began: Calls,
    /// How many failures open the breaker, if the call has one.
    limit: Option<NonZeroU32>,
    role: Role,
    progress: Progress,
    /// Its result has been counted. Relaxed: only the call's owner touches it.
    is_judged: AtomicBool,
}

impl PickGuard {
    #[inline]
    pub(super) fn new(stats: &EndpointStats, role: Role, limit: Option<u32>) -> Self {
        if role == Role::Probe {
            stats.load.probe_began();
        }
        Self {
            began: stats.load.begin(),
            limit: limit.and_then(NonZeroU32::new),
            role,
            progress: Progress::Unsent,
            is_judged: AtomicBool::new(role == Role::Forced),
        }
    }

    #[inline]
    pub(crate) fn sent(&mut self) {
        self.progress = Progress::Sent;
    }

    /// The response's headers have come, and more will follow them.
    #[inline]
    pub(crate) fn answered(&mut self, stats: &EndpointStats) {
        self.progress = Progress::Answered;
        stats.load.answered();
        if self.role == Role::Probe {
            stats.load.probe_settled();
        }
    }

    /// Whether the call's result is still wanted.
    #[inline]
    pub(crate) fn awaits_result(&self) -> bool {
        !self.is_judged.load(Relaxed)
    }

    /// Counts the call's result. `now` is asked only for a failure.
    pub(crate) fn judge(&self, stats: &EndpointStats, code: Code, now: impl FnOnce() -> Instant) {
        self.is_judged.store(true, Relaxed);
        let is_broken =
            matches!(code, Code::Unavailable | Code::Internal | Code::Unknown | Code::DataLoss);
        // Another endpoint may well do better, but these are too ordinary to open a breaker.
        let is_unable = matches!(
            code,
            Code::DeadlineExceeded
                | Code::Cancelled
                | Code::ResourceExhausted
                | Code::Unimplemented
        );
        if is_broken {
            stats.breaker.failed(self.limit.map(NonZeroU32::get), now());
        } else {
            stats.breaker.succeeded();
        }
        if is_broken || is_unable {
            return stats.load.failed();
        }
        stats.load.succeeded();
        if self.role == Role::Probe {
            stats.load.forget_overtaken(self.began);
        }
    }

    /// Ends the pick guard. A call that ends with no result met silence if it had no response at all,
    /// or if it `is_overdue`. That counts as load, and not towards the breaker.
    #[inline]
    pub(crate) fn release(&self, stats: &EndpointStats, is_overdue: impl FnOnce() -> bool) {
        stats.load.end(self.began);
        if self.role != Role::Forced {
            self.settle(stats, is_overdue);
        }
    }

    fn settle(&self, stats: &EndpointStats, is_overdue: impl FnOnce() -> bool) {
        match (self.role, self.progress) {
            (Role::Trial, Progress::Unsent) => stats.breaker.return_trial(),
            (Role::Probe, Progress::Unsent | Progress::Sent) => stats.load.probe_settled(),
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
