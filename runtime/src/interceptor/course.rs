//! What all the stages of one call share: the call at their centre, and how far in they must halt.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Poll};

use retune_core::completion::Completion;
use tonic::Status;

use super::{Call, Outcome};
use crate::rt::RuntimeHandle;

/// The call that a chain runs around.
pub(crate) trait Centre: Sync {
    /// Takes what an interceptor has left on the call.
    fn accept(&self, call: &mut Call);
    /// The first poll brings the call.
    fn poll(&self, call: Option<Call>, cx: &mut Context<'_>) -> Poll<Outcome>;
    /// Drops the call before it has ended.
    fn abort(&self, status: &Status);
    fn runtime(&self) -> &RuntimeHandle;
    /// The status of a call that something other than its reply has ended.
    fn interruption(&self) -> Option<Status>;
}

/// An interior's *depth* is the number of interceptors inside it.
pub(crate) struct Course<'a, C: ?Sized = dyn Centre + 'a> {
    completion: &'a Completion,
    /// An interceptor gave up on the interiors of less than this depth, before any interruption.
    abandoned_below: AtomicUsize,
    /// The time for unwinding is up.
    pub(crate) is_overdue: AtomicBool,
    pub(super) centre: C,
}

impl<'a, C> Course<'a, C> {
    pub(crate) fn new(completion: &'a Completion, centre: C) -> Self {
        Self { completion, abandoned_below: 0.into(), is_overdue: false.into(), centre }
    }
}

// Relaxed throughout: only the driver uses these. They are atomic so that its futures are `Send`.
impl Course<'_> {
    /// Halts the interior at `depth` and those inside it.
    pub(super) fn abandon(&self, depth: usize) {
        if !self.completion.is_interrupted() {
            self.abandoned_below.fetch_max(depth + 1, Ordering::Relaxed);
        }
    }

    #[inline]
    pub(super) fn is_halted(&self, depth: usize) -> bool {
        depth < self.abandoned_below.load(Ordering::Relaxed) || self.completion.is_interrupted()
    }

    /// The status with which a halted interior must end.
    #[cold]
    pub(super) fn reason(&self, depth: usize) -> Status {
        let is_abandoned = depth < self.abandoned_below.load(Ordering::Relaxed);
        let interruption = self.centre.interruption().filter(|_| !is_abandoned);
        interruption.unwrap_or_else(|| Status::cancelled("an outer interceptor ended the call"))
    }
}
