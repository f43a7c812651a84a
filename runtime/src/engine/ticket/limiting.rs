//! Takes a ticket through the limits of its plan, and keeps its progress in its record.

use std::time::Duration;

use tonic::{Code, Status};

use super::Ticket;
use crate::engine::limits::{Admission, KeyParts, Progress, Run};
use crate::engine::record::CallRecord;
use crate::interceptor::Side;
use crate::rt;

impl Ticket {
    #[inline]
    fn admission(&self) -> Option<&Admission> {
        if self.has_limits { self.plan().admission.as_ref() } else { None }
    }

    /// Takes the permits of the limits with no key, or joins a queue for them. Fails if it can do
    /// neither.
    #[inline]
    pub(crate) fn enter_limits(&mut self) -> Result<(), Status> {
        if !self.has_limits {
            return Ok(());
        }
        if self.is_timed_by_limits() {
            self.enable_record();
        }
        self.advance(|admission, record| admission.enter(&mut record.limits, self.shared().side))
    }

    /// Does the same for the limits with a key, if those are next and need no driver. Every
    /// interceptor must have run. A call for which this leaves any limit behind must get a driver.
    #[inline]
    pub(crate) fn enter_keyed_limits_directly(&self, parts: KeyParts<'_>) -> Result<(), Status> {
        let is_direct = self.is_before_keyed_limits() && !self.is_overloaded_by_key();
        if is_direct { self.enter_keyed_limits(parts) } else { Ok(()) }
    }

    pub(crate) fn enter_keyed_limits(&self, parts: KeyParts<'_>) -> Result<(), Status> {
        let side = self.shared().side;
        self.advance(|admission, record| admission.enter_keyed(&mut record.limits, parts, side))
    }

    #[inline]
    pub(crate) fn is_queued(&self) -> bool {
        self.has_limits && self.record.borrow_mut().limits.is_queued()
    }

    #[inline]
    pub(crate) fn is_before_keyed_limits(&self) -> bool {
        self.has_limits && self.record.borrow_mut().limits.is_before_keys()
    }

    /// Whether the call has yet to pass some of its limits.
    #[inline]
    pub(crate) fn is_held_by_limits(&self) -> bool {
        let is_held = |limits: Progress| limits.is_queued() || limits.is_before_keys();
        self.has_limits && is_held(self.record.borrow_mut().limits)
    }

    /// Whether an `auto` limit learns from the call.
    #[inline]
    pub(crate) fn is_timed_by_limits(&self) -> bool {
        self.admission().is_some_and(|admission| admission.is_timed)
    }

    pub(crate) fn is_overloaded_by_key(&self) -> bool {
        self.admission().is_some_and(Admission::is_overloaded_by_key)
    }

    /// Waits for the permits that the call has queued for. Dropping it leaves the queue.
    pub(crate) async fn wait_for_permits(&self) -> Result<(), Status> {
        let Some(admission) = self.admission() else { return Ok(()) };
        let _leaves_queue = LeavesQueue(self);
        while self.is_queued() {
            let (progress, since) = {
                let record = self.record.borrow_mut();
                (record.limits, record.since())
            };
            let turn = admission.wait(progress, since, self.runtime()).await;
            self.advance(|admission, record| {
                record.end_wait(turn.admitted_at().unwrap_or_else(rt::now));
                admission.resume(&mut record.limits, turn, self.shared().side)
            })?;
        }
        if admission.is_timed {
            // Handlers that compute would hand their permits down the run queue, and the connection
            // would neither read nor write until the limit's whole queue had run.
            rt::yield_now().await;
        }
        Ok(())
    }

    /// Waits for the limits with a key, which the call has just entered.
    ///
    /// Those are entered on the call's own task. A handler that computes would then run at once, and
    /// the backlog would be of tasks that no limit has seen. So under overload a call holds its permit
    /// while the tasks behind it reach the queue.
    pub(crate) async fn wait_for_keyed_permits(&self) -> Result<(), Status> {
        if self.is_queued() {
            self.wait_for_permits().await?;
        } else {
            self.record.borrow_mut().restart_clock();
            rt::yield_now().await;
        }
        self.note_thread();
        Ok(())
    }

    /// Notes that the call has a thread. Only the first time since it got its permits counts.
    #[inline]
    pub(crate) fn note_thread(&self) {
        if self.is_timed_by_limits() {
            self.record.borrow_mut().end_stall();
        }
    }

    /// Notes that the response has headers, which is as long as `auto` counts a call.
    #[inline]
    pub(crate) fn note_headers(&self) {
        if self.is_recorded {
            self.record.borrow_mut().has_headers = true;
        }
        if let Some(admission) = self.admission().filter(|it| it.is_timed) {
            let record = &mut *self.record.borrow_mut();
            let run = self.run(record, self.deadline.has_nearly_passed());
            admission.pass_headers(&mut record.limits, run);
        }
    }

    #[inline]
    pub(super) fn leave_limits(&self) {
        let Some(admission) = self.admission() else { return };
        let record = &mut *self.record.borrow_mut();
        if admission.is_timed {
            let is_abandoned = matches!(record.code(), Code::Cancelled | Code::DeadlineExceeded);
            let run = self.run(record, is_abandoned);
            admission.pass_headers(&mut record.limits, run);
        }
        admission.leave(&mut record.limits);
    }

    fn run(&self, record: &CallRecord, is_abandoned: bool) -> Run {
        // A server's call may end without ever having had a thread. A client's begins on its caller's.
        let never_ran =
            if self.shared().side == Side::Server { Duration::MAX } else { Duration::ZERO };
        Run { since: record.since(), stall: record.stall().unwrap_or(never_ran), is_abandoned }
    }

    /// Takes a step through the limits, and notes a refusal or the start of a wait.
    #[inline]
    fn advance(
        &self,
        step: impl FnOnce(&Admission, &mut CallRecord) -> Result<(), Status>,
    ) -> Result<(), Status> {
        let Some(admission) = self.admission() else { return Ok(()) };
        let record = &mut *self.record.borrow_mut();
        step(admission, record).inspect_err(|_| record.is_refused = true)?;
        if record.limits.is_queued() {
            record.restart_clock();
        }
        Ok(())
    }
}

/// Interceptors may take seconds to unwind, and an ended call must not be given a permit meanwhile.
struct LeavesQueue<'a>(&'a Ticket);

impl Drop for LeavesQueue<'_> {
    fn drop(&mut self) {
        if self.0.is_queued() {
            let mut record = self.0.record.borrow_mut();
            if record.code.is_none() {
                record.end_wait(rt::now());
            }
            drop(record);
            self.0.leave_limits();
        }
    }
}
