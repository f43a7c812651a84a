//! One call's stream, and its part in the endpoint's stats.

use std::sync::Arc;

use tonic::Code;

use super::connected::PooledConnection;
use super::connection::StreamPermit;
use crate::attempt::{Attempt, LostToHedge};
use crate::balance::endpoint_stats::PickGuard;
use crate::interceptor::Deadline;
use crate::rt::{self, Instant};

pub(super) struct PickedStream {
    permit: StreamPermit,
    pooled: Arc<PooledConnection>,
    /// `None` for a health watch, which is not load.
    guard: Option<PickGuard>,
    deadline: Option<Instant>,
    /// Reaching this time counts as a failure of the endpoint. The policy set it, so unlike a
    /// caller's own deadline it is long enough for a healthy server.
    fails_at: Option<Instant>,
    /// `fails_at` is the attempt's own timeout, which covers the whole response.
    has_attempt_timeout: bool,
    lost_to_hedge: LostToHedge,
}

impl PickedStream {
    #[inline]
    pub(super) fn new(
        pooled: &Arc<PooledConnection>,
        permit: StreamPermit,
        guard: Option<PickGuard>,
    ) -> Self {
        let (deadline, fails_at, has_attempt_timeout, lost_to_hedge) = Default::default();
        Self {
            permit,
            pooled: Arc::clone(pooled),
            guard,
            deadline,
            fails_at,
            has_attempt_timeout,
            lost_to_hedge,
        }
    }

    pub(super) fn permit(&self) -> &StreamPermit {
        &self.permit
    }

    pub(super) fn permit_mut(&mut self) -> &mut StreamPermit {
        &mut self.permit
    }

    pub(super) fn pooled(&self) -> &PooledConnection {
        &self.pooled
    }

    /// The request's head is on the connection.
    #[inline]
    pub(super) fn sent(&mut self, attempt: &Attempt) {
        (self.deadline, self.has_attempt_timeout) = (attempt.deadline, attempt.has_attempt_timeout);
        if attempt.has_attempt_timeout || attempt.is_policy_timeout {
            self.fails_at = attempt.headers_deadline.or(attempt.deadline);
        }
        self.lost_to_hedge = attempt.lost_to_hedge.clone();
        if let Some(guard) = &mut self.guard {
            guard.sent(&self.pooled.stats, rt::now);
        }
        self.pooled.note_request();
    }

    /// The response's headers have come. `goes_on` says whether more follows them, and is called
    /// only if the call's result is wanted.
    #[inline]
    pub(super) fn answered(&mut self, goes_on: impl FnOnce() -> bool) {
        self.pooled.note_answer();
        // A timeout that lasts only until the headers has been met.
        self.fails_at.take_if(|at| Some(*at) != self.deadline);
        if let Some(guard) = self.guard.as_mut().filter(|it| it.awaits_result() && goes_on()) {
            guard.answered(&self.pooled.stats, rt::now);
        }
    }

    /// Some of a message has come. A stream that then runs into the policy's timeout was not silent.
    #[inline]
    pub(super) fn received_data(&mut self) {
        if !self.has_attempt_timeout {
            self.fails_at = None;
        }
    }

    /// Records how the call ended. `code` is called only if the result is wanted.
    #[inline]
    pub(super) fn report(&self, code: impl FnOnce() -> Code) {
        if let Some(guard) = self.guard.as_ref().filter(|guard| guard.awaits_result()) {
            let code = match code() {
                Code::DeadlineExceeded | Code::Cancelled if self.has_timed_out() => {
                    Code::Unavailable
                }
                // The server noticed the caller's deadline first, which counts only as silence.
                Code::DeadlineExceeded | Code::Cancelled if self.is_overdue() => return,
                code => code,
            };
            guard.record_result(&self.pooled.stats, code, rt::now);
        }
    }

    fn is_overdue(&self) -> bool {
        Deadline::at(self.deadline).has_nearly_passed()
    }

    #[inline]
    fn has_timed_out(&self) -> bool {
        Deadline::at(self.fails_at).has_nearly_passed()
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
            guard.release(&self.pooled.stats, || self.is_overdue());
        }
    }
}
