//! What a call's driver owns for as long as it lives, and how it gives the call its final status.

use std::task::Waker;

use retune_core::completion::Ending;
use retune_core::gate::Pass;
use tonic::{Code, Status};

use super::exchange::Exchange;
use crate::attempt::{Admitted, Held, Notes};
use crate::contain::contain;
use crate::interceptor::{Completed, Deadline, Outcome, ResponseHooks, exceeded_while};
use crate::rt::{Local, TaskCell};
use crate::telemetry::Probe;
use crate::wire::status;

pub(super) struct Scope {
    pub(super) exchange: TaskCell<Exchange>,
    pub(super) state: Local<State>,
    pub(super) call: Admitted,
    /// Declared last, so that stop returns only once the call has left the gate.
    _driver: Option<Pass<()>>,
}

#[derive(Default)]
pub(super) struct State {
    /// Until the response's headers have had them.
    pub(super) hooks: Option<Box<ResponseHooks>>,
    interruption: Option<Status>,
    is_concluded: bool,
}

impl Scope {
    #[inline(always)]
    pub(super) fn new(
        ticket: Held,
        probe: Option<Box<Probe>>,
        deadline: Deadline,
        exchange: TaskCell<Exchange>,
    ) -> Self {
        let _driver = ticket.shared().drivers.enter();
        let call =
            Admitted { probe, notes: Local::new(Notes { deadline, ..Notes::default() }), ticket };
        Self { exchange, state: Local::default(), call, _driver }
    }

    /// Offers the cut or the deadline as the call's ending, if either has come.
    #[inline]
    pub(super) fn notice_endings(&self) {
        if self.call.ticket.is_cut() {
            self.exchange.completion.settle(Ending::Stopped);
        } else if self.call.deadline().has_passed() {
            self.exchange.completion.settle(Ending::Deadline);
        }
    }

    /// The status of a call that something other than its reply has ended.
    #[inline]
    pub(super) fn interruption(&self) -> Option<Status> {
        let ending = self.exchange.completion.ending().filter(|ending| *ending != Ending::Reply)?;
        Some(self.status_of(ending))
    }

    /// It is worked out once, so that the caller and every interceptor get the same.
    #[cold]
    fn status_of(&self, ending: Ending) -> Status {
        let (mut state, notes) = (self.state.borrow(), self.call.notes.borrow());
        let explain = || match (ending, &notes.retried, self.exchange.refusal()) {
            (Ending::Deadline, ..) if notes.attempt_ends.is_some() => {
                Status::deadline_exceeded("the reply outlasted its `attempt_timeout`")
            }
            (Ending::Deadline, Some(last), _) => {
                exceeded_while(Some(format!("retrying after {}", status::summary(last))))
            }
            (Ending::Deadline, None, _) => exceeded_while(notes.waiting_for.as_deref()),
            (Ending::Cancelled, _, Some(refusal)) => refusal,
            // A server's transport cuts a call by dropping it.
            (Ending::Cancelled, _, None) if !self.call.ticket.is_cut() => {
                notes.deadline.explain(Status::cancelled("the call was cancelled"))
            }
            _ => status::stopped(),
        };
        state.interruption.get_or_insert_with(explain).clone()
    }

    /// Gives the caller and telemetry the call's final status. `driver` needs no wake.
    #[inline]
    pub(super) fn conclude(&self, mut outcome: Outcome, driver: &Waker) {
        let state = &mut *self.state.borrow();
        debug_assert!(!state.is_concluded, "a call ends once");
        state.is_concluded = true;
        if outcome.as_ref().is_err_and(|status| status.code() == Code::Ok) {
            outcome = Err(Status::internal("the call was rejected with the status OK"));
        }
        if let Some(mut hooks) = state.hooks.take() {
            // There were no headers, so the status goes in their place.
            let metadata =
                outcome.as_mut().map_or_else(Status::metadata_mut, Completed::trailers_mut);
            outcome = hooks.edit(metadata.as_mut()).and(outcome);
        }
        if let Some(probe) = &self.call.probe {
            probe.call_ended(outcome.as_ref().map_or_else(Status::code, |_| Code::Ok));
        }
        self.exchange.conclude(outcome, driver);
    }

    /// The same for a call that is interrupted, as it then is by stop if by nothing else.
    #[cold]
    pub(super) fn conclude_interrupted(&self, driver: &Waker) {
        self.exchange.completion.settle(Ending::Stopped);
        let status = self.interruption().unwrap_or_else(status::stopped);
        self.close();
        self.conclude(Err(status), driver);
    }

    /// Closing drops the response's stream, which is a user's.
    pub(super) fn close(&self) {
        _ = contain("a message stream", || self.exchange.close());
    }
}

impl Drop for Scope {
    #[inline]
    fn drop(&mut self) {
        // A runtime that shuts down drops the driver unfinished. The caller must still get an end.
        if !self.state.borrow().is_concluded {
            self.conclude_interrupted(Waker::noop());
        }
    }
}
