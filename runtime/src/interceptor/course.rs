//! What all the stages of one call share: the call at their centre, and how far in they must halt.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};

use tonic::Status;

use super::{Call, Outcome};
use crate::rt::Flag;

/// The call that a chain runs around.
pub(crate) trait Centre: Sync {
    /// Takes what an interceptor has left on the call.
    fn accept(&self, call: &mut Call);
    /// The first poll brings the call.
    fn poll(&self, call: Option<Call>, cx: &mut Context<'_>) -> Poll<Outcome>;
    /// Drops the call before it has ended.
    fn abort(&self, status: &Status);
    /// The status of a call that something other than its reply has ended.
    fn interruption(&self) -> Option<Status>;
}

/// A link's *depth* is the number of interceptors inside it.
pub(crate) struct Course<C: ?Sized> {
    /// Links of less than this depth must end, because of the next field or an interruption.
    halted_below: AtomicUsize,
    /// An interceptor gave up on those of less than this depth, before any interruption.
    abandoned_below: AtomicUsize,
    /// The time for unwinding is up.
    pub(crate) is_overdue: Flag,
    pub(super) centre: C,
}

impl<C> Course<C> {
    #[inline]
    pub(crate) fn new(centre: C) -> Self {
        let (halted_below, abandoned_below, is_overdue) = Default::default();
        Self { halted_below, abandoned_below, is_overdue, centre }
    }
}

// Relaxed throughout: only the driver uses these. They are atomic so that its futures are `Send`.
impl<C: Centre + ?Sized> Course<C> {
    /// Halts every link, if the call has been interrupted.
    #[inline]
    pub(crate) fn heed_interruption(&self) -> Option<Status> {
        self.centre
            .interruption()
            .inspect(|_| self.halted_below.store(usize::MAX, Ordering::Relaxed))
    }

    /// Halts the link at `depth` and those inside it.
    pub(super) fn abandon(&self, depth: usize) {
        if self.heed_interruption().is_none() {
            self.abandoned_below.fetch_max(depth + 1, Ordering::Relaxed);
            self.halted_below.fetch_max(depth + 1, Ordering::Relaxed);
        }
    }

    /// The status with which the link at `depth` must end, if it is halted.
    #[inline]
    pub(super) fn halt(&self, depth: usize) -> Option<Status> {
        if depth < self.halted_below.load(Ordering::Relaxed) { self.reason(depth) } else { None }
    }

    #[cold]
    fn reason(&self, depth: usize) -> Option<Status> {
        if depth < self.abandoned_below.load(Ordering::Relaxed) {
            return Some(Status::cancelled("an outer interceptor ended the call"));
        }
        self.centre.interruption()
    }
}
