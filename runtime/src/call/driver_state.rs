//! What a call's driver owns for as long as it lives, and how it gives the call its final status.

use std::task::Waker;

use retune_core::completion::Ending;
use retune_core::gate::Pass;
use tonic::{Code, Status};

use super::exchange::Exchange;
use crate::attempt::CallState;
use crate::contain::contain;
use crate::interceptor::{Completed, Outcome, ResponseHooks};
use crate::rt::{SyncRefCell, TaskCell};
use crate::wire::status;

/// What a driver is started with.
pub(super) struct DriverParts {
    pub(super) call: CallState,
    /// How many of the call's interceptors have run before it had a driver.
    pub(super) interceptors_run: usize,
    /// The driver is of one attempt, inside the driver of its call.
    pub(super) is_attempt: bool,
}

impl DriverParts {
    /// For the driver of a call, and not of one attempt.
    #[inline(always)]
    pub(super) fn of_call(call: CallState, interceptors_run: usize) -> Self {
        Self { call, interceptors_run, is_attempt: false }
    }
}

pub(super) struct DriverState {
    pub(super) exchange: TaskCell<Exchange>,
    pub(super) call: CallState,
    pub(super) interceptors_run: usize,
    pub(super) is_attempt: bool,
    /// What interceptors have asked to do with the response, until its headers come.
    pub(super) hooks: SyncRefCell<Option<Box<ResponseHooks>>>,
    ending: SyncRefCell<EndingState>,
    /// Declared last, so that stop returns only once the ticket has been dropped.
    _stop_pass: Option<Pass<()>>,
}

#[derive(Default)]
struct EndingState {
    /// It is worked out once, so that the caller and every interceptor get the same.
    interruption: Option<Status>,
    is_concluded: bool,
}

impl DriverState {
    #[inline(always)]
    pub(super) fn new(parts: DriverParts, exchange: TaskCell<Exchange>) -> Self {
        let DriverParts { call, interceptors_run, is_attempt } = parts;
        let (_stop_pass, (hooks, ending)) =
            (call.ticket.shared().drivers.enter(), Default::default());
        Self { exchange, call, interceptors_run, is_attempt, hooks, ending, _stop_pass }
    }

    /// Enters the call's span until the result is dropped, if telemetry is on.
    #[inline]
    pub(super) fn enter_trace(&self) -> Option<impl Sized> {
        self.call.telemetry.as_ref().map(|telemetry| telemetry.trace_scope().enter())
    }

    /// Offers the cut or the deadline as the call's ending, if either has come.
    #[inline]
    pub(super) fn check_cut_and_deadline(&self) {
        if let Some(ending) = self.call.overdue() {
            self.exchange.completion.settle(ending);
        }
    }

    /// The status for a carrier's failure. If the call was interrupted, that is the cause, whichever
    /// of the two was noticed first.
    #[cold]
    pub(super) fn status_for_failure(&self, failure: Status) -> Status {
        self.check_cut_and_deadline();
        self.interruption().unwrap_or_else(|| self.call.deadline().cancel_as_deadline(failure))
    }

    fn interruption(&self) -> Option<Status> {
        let ending = self.exchange.completion.ending().filter(|ending| *ending != Ending::Reply)?;
        Some(self.status_of(ending))
    }

    /// The status of a call that something other than its reply has ended.
    #[cold]
    pub(super) fn status_of(&self, ending: Ending) -> Status {
        let refusal = self.exchange.refusal().filter(|_| ending == Ending::Cancelled);
        let explain = || refusal.unwrap_or_else(|| self.call.status_of(ending));
        self.ending.borrow_mut().interruption.get_or_insert_with(explain).clone()
    }

    /// Gives the call's final status to its record, its telemetry and its caller. `current` is the
    /// waker of this poll, which needs no wake.
    #[inline]
    pub(super) fn conclude(&self, mut outcome: Outcome, current: &Waker) {
        let was_concluded = std::mem::replace(&mut self.ending.borrow_mut().is_concluded, true);
        debug_assert!(!was_concluded, "a call ends once");
        outcome = outcome.map_err(status::never_ok);
        if let Some(mut hooks) = self.hooks.borrow_mut().take() {
            // There were no headers, so the status's metadata goes in their place.
            let metadata =
                outcome.as_mut().map_or_else(Status::metadata_mut, Completed::trailers_mut);
            outcome = hooks.edit(metadata.as_mut()).and(outcome);
        }
        if !self.is_attempt {
            let CallState { ticket, telemetry, .. } = &self.call;
            ticket.finish(|| outcome.as_ref().map_or_else(Status::code, |_| Code::Ok));
            telemetry.iter().for_each(|telemetry| telemetry.call_ended(&ticket.record()));
        }
        self.exchange.set_final_outcome(outcome, current);
    }

    /// Concludes a call that was interrupted. If nothing else has ended it, it counts as stopped.
    #[cold]
    pub(super) fn conclude_interrupted(&self, current: &Waker) {
        self.exchange.completion.settle(Ending::Stopped);
        let status = self.interruption().unwrap_or_else(status::stopped);
        self.close();
        self.conclude(Err(status), current);
    }

    /// Ends both directions of the call.
    pub(super) fn close(&self) {
        // This drops the response's stream, which is a user's.
        _ = contain("a message stream", || self.exchange.close());
    }
}

impl Drop for DriverState {
    #[inline]
    fn drop(&mut self) {
        // A runtime that shuts down drops the driver unfinished. The caller must still get a status.
        if !self.ending.borrow_mut().is_concluded {
            self.conclude_interrupted(Waker::noop());
        }
    }
}
