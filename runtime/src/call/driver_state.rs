//! What a call's driver owns for as long as it lives, and how it gives the call its final status.

use std::task::Waker;

use retune_core::completion::Ending;
use retune_core::gate::Pass;
use tonic::{Code, Status};

use super::exchange::Exchange;
use crate::attempt::{CallProgress, CallState, TicketRef};
use crate::contain::contain;
use crate::interceptor::{Completed, Deadline, Outcome, ResponseHooks, exceeded_while};
use crate::rt::{SyncRefCell, TaskCell};
use crate::telemetry::CallTelemetry;
use crate::wire::status;

/// What a driver is started with.
pub(super) struct DriverParts {
    pub(super) ticket: TicketRef,
    pub(super) telemetry: Option<Box<CallTelemetry>>,
    pub(super) deadline: Deadline,
    /// The driver is of one attempt, inside the driver of its call.
    pub(super) is_attempt: bool,
}

pub(super) struct DriverState {
    pub(super) exchange: TaskCell<Exchange>,
    pub(super) call: CallState,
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
        let DriverParts { ticket, telemetry, deadline, is_attempt } = parts;
        let (_stop_pass, (hooks, ending)) = (ticket.shared().drivers.enter(), Default::default());
        let progress = SyncRefCell::new(CallProgress { deadline, ..CallProgress::default() });
        let call = CallState { telemetry, progress, ticket };
        Self { exchange, call, is_attempt, hooks, ending, _stop_pass }
    }

    /// Enters the call's span until the result is dropped, if telemetry is on.
    #[inline]
    pub(super) fn enter_trace(&self) -> Option<impl Sized> {
        self.call.telemetry.as_ref().map(|telemetry| telemetry.trace_scope().enter())
    }

    /// Offers the cut or the deadline as the call's ending, if either has come.
    #[inline]
    pub(super) fn check_cut_and_deadline(&self) {
        if self.call.ticket.is_cut() {
            self.exchange.completion.settle(Ending::Stopped);
        } else if self.call.deadline().has_passed() {
            self.exchange.completion.settle(Ending::Deadline);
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
        let progress = self.call.progress.borrow_mut();
        let explain = || match (ending, &progress.last_failure, self.exchange.refusal()) {
            (Ending::Deadline, ..) if progress.attempt_deadline.is_some() => {
                Status::deadline_exceeded("the reply outlasted its `attempt_timeout`")
            }
            (Ending::Deadline, Some(last), _) => {
                exceeded_while(Some(format!("retrying after {}", status::summary(last))))
            }
            (Ending::Deadline, None, _) => exceeded_while(progress.waiting_for.as_deref()),
            (Ending::Cancelled, _, Some(refusal)) => refusal,
            // A server's transport cuts a call by dropping it.
            (Ending::Cancelled, _, None) if !self.call.ticket.is_cut() => {
                progress.deadline.cancel_as_deadline(Status::cancelled("the call was cancelled"))
            }
            _ => status::stopped(),
        };
        self.ending.borrow_mut().interruption.get_or_insert_with(explain).clone()
    }

    /// Gives the call's final status to its record, its telemetry and its caller. `current` is the
    /// waker of this poll, which needs no wake.
    #[inline]
    pub(super) fn conclude(&self, mut outcome: Outcome, current: &Waker) {
        let was_concluded = std::mem::replace(&mut self.ending.borrow_mut().is_concluded, true);
        debug_assert!(!was_concluded, "a call ends once");
        if outcome.as_ref().is_err_and(|status| status.code() == Code::Ok) {
            outcome = Err(Status::internal("the call was rejected with the status OK"));
        }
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
