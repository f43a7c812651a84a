//! One call's stream, and its part in the endpoint's stats.

use std::sync::Arc;

use tokio::time::Instant;
use tonic::Code;

use super::connection::StreamPermit;
use super::link::Link;
use crate::attempt::{Attempt, LostToHedge};
use crate::balance::endpoint_stats::PickGuard;
use crate::interceptor::Deadline;

pub(super) struct PickedStream {
    permit: StreamPermit,
    link: Arc<Link>,
    /// `None` for a health watch, which is not load.
    guard: Option<PickGuard>,
    deadline: Option<Instant>,
    /// The deadline is the attempt's own. Reaching it counts against the endpoint.
    is_timed: bool,
    lost_to_hedge: LostToHedge,
}

impl PickedStream {
    #[inline]
    pub(super) fn new(link: &Arc<Link>, permit: StreamPermit, guard: Option<PickGuard>) -> Self {
        let (deadline, is_timed, lost_to_hedge) = Default::default();
        Self { permit, link: Arc::clone(link), guard, deadline, is_timed, lost_to_hedge }
    }

    pub(super) fn permit(&self) -> &StreamPermit {
        &self.permit
    }

    pub(super) fn permit_mut(&mut self) -> &mut StreamPermit {
        &mut self.permit
    }

    pub(super) fn link(&self) -> &Link {
        &self.link
    }

    /// The request's head is on the connection.
    #[inline]
    pub(super) fn sent(&mut self, attempt: &Attempt) {
        (self.deadline, self.is_timed) = (attempt.deadline, attempt.is_timed);
        self.lost_to_hedge = attempt.lost_to_hedge.clone();
        if let Some(guard) = &mut self.guard {
            guard.sent();
        }
        self.link.note_request();
    }

    /// The response's headers have come. `goes_on` says whether more follows them, and is asked
    /// only if that matters.
    #[inline]
    pub(super) fn answered(&mut self, goes_on: impl FnOnce() -> bool) {
        self.link.note_answer();
        if let Some(guard) = self.guard.as_mut().filter(|it| it.awaits_result() && goes_on()) {
            guard.answered(&self.link.stats);
        }
    }

    /// Says how the call ended. `code` is asked only if that matters.
    #[inline]
    pub(super) fn report(&self, code: impl FnOnce() -> Code) {
        if let Some(guard) = self.guard.as_ref().filter(|guard| guard.awaits_result()) {
            let code = match code() {
                Code::DeadlineExceeded | Code::Cancelled if self.has_timed_out() => {
                    Code::Unavailable
                }
                // The server noticed the call's own deadline first. That is only silence.
                Code::DeadlineExceeded | Code::Cancelled if self.is_overdue() => return,
                code => code,
            };
            guard.judge(&self.link.stats, code, Instant::now);
        }
    }

    fn is_overdue(&self) -> bool {
        Deadline::at(self.deadline).is_due()
    }

    #[inline]
    fn has_timed_out(&self) -> bool {
        self.is_timed && self.is_overdue()
    }
}

impl Drop for PickedStream {
    #[inline]
    fn drop(&mut self) {
        // Being too slow counts as a failure.
        if self.has_timed_out() || self.lost_to_hedge.is_set() {
            self.report(|| Code::Unavailable);
        }
        if let Some(guard) = &self.guard {
            guard.release(&self.link.stats, || self.is_overdue());
        }
    }
}
