//! What picks know about an endpoint, and what each call adds to that.

use std::num::NonZeroU32;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;
use tonic::Code;

use super::breaker::Breaker;
use super::load::{Calls, Load};

/// It belongs to the endpoint, so it outlives connections and policy updates.
pub(crate) struct Standing {
    /// The one bit that stands for this endpoint in a call's history.
    pub(crate) bit: u64,
    pub(super) load: Load,
    pub(super) breaker: Breaker,
    /// Its health allows calls. Relaxed: a call that reads a stale `false` then takes the
    /// roster's lock, and one that reads a stale `true` has merely crossed the news.
    pub(super) is_serving: AtomicBool,
}

impl Standing {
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
enum Stage {
    Unsent,
    Sent,
    /// It has its response's headers.
    Answered,
}

/// One call's part in an endpoint's standing. Each method takes the standing that it came from.
pub(crate) struct Claim {
    began: Calls,
    /// How many failures open the breaker, if the call has one.
    limit: Option<NonZeroU32>,
    role: Role,
    stage: Stage,
    /// Its result has been counted. Relaxed: only the call's owner touches it.
    is_judged: AtomicBool,
}

impl Claim {
    #[inline]
    pub(super) fn new(standing: &Standing, role: Role, limit: Option<u32>) -> Self {
        if role == Role::Probe {
            standing.load.probe_began();
        }
        Self {
            began: standing.load.begin(),
            limit: limit.and_then(NonZeroU32::new),
            role,
            stage: Stage::Unsent,
            is_judged: AtomicBool::new(role == Role::Forced),
        }
    }

    #[inline]
    pub(crate) fn sent(&mut self) {
        self.stage = Stage::Sent;
    }

    /// The response's headers have come, and more will follow them.
    #[inline]
    pub(crate) fn answered(&mut self, standing: &Standing) {
        self.stage = Stage::Answered;
        standing.load.answered();
        if self.role == Role::Probe {
            standing.load.probe_settled();
        }
    }

    /// Whether the call's result is still wanted.
    #[inline]
    pub(crate) fn awaits_result(&self) -> bool {
        !self.is_judged.load(Relaxed)
    }

    /// Counts the call's result. `now` is asked only for a failure.
    pub(crate) fn judge(&self, standing: &Standing, code: Code, now: impl FnOnce() -> Instant) {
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
            standing.breaker.failed(self.limit.map(NonZeroU32::get), now());
        } else {
            standing.breaker.succeeded();
        }
        if is_broken || is_unable {
            return standing.load.failed();
        }
        standing.load.succeeded();
        if self.role == Role::Probe {
            standing.load.forget_overtaken(self.began);
        }
    }

    /// Ends the claim. A call that ends with no result met silence if it had no response at all,
    /// or if it `is_overdue`. That counts as load, and not towards the breaker.
    #[inline]
    pub(crate) fn release(&self, standing: &Standing, is_overdue: impl FnOnce() -> bool) {
        standing.load.end(self.began);
        if self.role != Role::Forced {
            self.settle(standing, is_overdue);
        }
    }

    fn settle(&self, standing: &Standing, is_overdue: impl FnOnce() -> bool) {
        match (self.role, self.stage) {
            (Role::Trial, Stage::Unsent) => standing.breaker.return_trial(),
            (Role::Probe, Stage::Unsent | Stage::Sent) => standing.load.probe_settled(),
            _ => {}
        }
        let met_silence = self.awaits_result()
            && match self.stage {
                Stage::Unsent => false,
                Stage::Sent => true,
                Stage::Answered => is_overdue(),
            };
        if met_silence {
            standing.load.failed();
        }
    }
}
