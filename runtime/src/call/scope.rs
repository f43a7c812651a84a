//! What a call's driver owns for as long as it lives, and lends to the futures that it runs.

use std::ops::Deref;
use std::sync::Arc;
use std::task::{Context, Waker};

use retune_core::completion::Ending;
use retune_core::gate::Pass;
use tonic::{Code, Status};

use super::exchange::Exchange;
use crate::attempt::{Borrowed, Delay, Notes};
use crate::contain::contain;
use crate::engine::deadline::{Deadline, exceeded_while, has_passed};
use crate::engine::plan::Around;
use crate::engine::ticket::Ticket;
use crate::interceptor::hooks::ResponseHooks;
use crate::interceptor::{Completed, Facts, Outcome};
use crate::policy::sealed::Side;
use crate::rt::{Flag, Instant, Joint, Seldom};
use crate::telemetry::Probe;
use crate::wire::status;

/// What a call has before it has a driver.
pub(super) struct Admitted {
    pub(super) ticket: Held,
    pub(super) around: Around,
    pub(super) probe: Option<Box<Probe>>,
}

impl Ticket {
    #[inline(always)]
    pub(super) fn facts(&self, Deadline { whole, until_headers }: Deadline) -> Facts {
        let (traits, side, generation) = (self.traits, self.shared().side, self.number());
        Facts {
            traits,
            side,
            generation,
            attempt: 0,
            deadline: until_headers,
            whole_deadline: whole,
        }
    }
}

/// A call with attempt interceptors shares its ticket with the driver of each attempt.
pub(super) enum Held {
    Alone(Ticket),
    Shared(Arc<Ticket>),
}

impl Deref for Held {
    type Target = Ticket;

    #[inline]
    fn deref(&self) -> &Ticket {
        match self {
            Self::Alone(ticket) => ticket,
            Self::Shared(ticket) => ticket,
        }
    }
}

pub(super) struct Scope {
    pub(super) exchange: Joint<Exchange>,
    pub(super) around: Around,
    pub(super) probe: Option<Box<Probe>>,
    pub(super) notes: Notes,
    pub(super) extras: Seldom<Extras>,
    deadline: Deadline,
    pub(super) has_headers: Flag,
    /// The peer gave the call a status.
    pub(super) is_answered: Flag,
    pub(super) is_concluded: Flag,
    pub(super) ticket: Held,
    /// Declared last, so that stop returns only once the call has left the gate.
    _driver: Option<Pass<()>>,
}

#[derive(Default)]
pub(super) struct Extras {
    /// What interceptors have shortened the deadline to.
    pub(super) deadline: Deadline,
    pub(super) hooks: Option<Box<ResponseHooks>>,
    interruption: Option<Status>,
}

impl Scope {
    #[inline(always)]
    pub(super) fn new(admitted: Admitted, facts: &Facts, exchange: Joint<Exchange>) -> Self {
        let Admitted { ticket, around, probe } = admitted;
        let deadline = Deadline { whole: facts.whole_deadline, until_headers: facts.deadline };
        let (notes, extras, has_headers, is_answered, is_concluded) = Default::default();
        let _driver = ticket.shared().drivers.enter();
        Self {
            exchange,
            around,
            probe,
            notes,
            extras,
            deadline,
            has_headers,
            is_answered,
            is_concluded,
            ticket,
            _driver,
        }
    }

    #[inline]
    pub(super) fn lend(&self) -> Borrowed<'_> {
        Borrowed { ticket: &self.ticket, probe: self.probe.as_deref(), notes: &self.notes }
    }

    #[inline]
    pub(super) fn deadline(&self) -> Deadline {
        let mut deadline = self.deadline;
        if let Some(extras) = self.extras.get() {
            deadline.shorten(extras.deadline.whole);
        }
        deadline
    }

    /// The deadline that applies now.
    #[inline(always)]
    pub(super) fn expiry(&self) -> Option<Instant> {
        if self.deadline.until_headers.is_none() && self.extras.get().is_none() {
            return None;
        }
        let deadline = self.deadline();
        if self.has_headers.get() { deadline.whole } else { deadline.until_headers }
    }

    /// Besides the caller, only the reader of a server's request or of a screened one can cancel.
    /// After this, the driver must look for an ending once more before it waits.
    #[inline]
    pub(super) fn listen_for_cancellation(&self, cx: &Context<'_>) {
        if self.ticket.shared().side == Side::Server || self.extras.get().is_some() {
            self.exchange.register_driver(cx.waker());
        }
    }

    /// Offers the cut or the deadline as the call's ending, if either has come.
    #[inline]
    pub(super) fn notice_endings(&self) {
        if self.ticket.is_cut() {
            self.exchange.completion.settle(Ending::Stopped);
        } else if has_passed(self.expiry()) {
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
        let (refusal, deadline) = (self.exchange.refusal(), self.deadline());
        let interruption = &mut self.extras.borrow().interruption;
        let status = interruption.get_or_insert_with(|| match (ending, refusal) {
            (Ending::Deadline, _) => match &*self.notes.delay.borrow() {
                Delay { retried: Some(last), .. } => {
                    exceeded_while(Some(&format!("retrying after {}", status::summary(last))))
                }
                delay => exceeded_while(delay.waiting_for.as_deref()),
            },
            (Ending::Cancelled, Some(refusal)) => refusal,
            // A server's transport cuts a call by dropping it.
            (Ending::Cancelled, None) if !self.ticket.is_cut() => {
                deadline.explain(Status::cancelled("the call was cancelled"))
            }
            _ => status::stopped(),
        });
        status.clone()
    }

    /// The hooks, unless the response's headers have had them.
    #[inline]
    pub(super) fn take_hooks(&self) -> Option<Box<ResponseHooks>> {
        self.extras.get()?.hooks.take()
    }

    /// Gives the caller and telemetry the call's final status. `driver` needs no wake.
    #[inline]
    pub(super) fn conclude(&self, mut outcome: Outcome, driver: &Waker) {
        debug_assert!(!self.is_concluded.get(), "a call ends once");
        self.is_concluded.set(true);
        if outcome.as_ref().is_err_and(|status| status.code() == Code::Ok) {
            outcome = Err(Status::internal("the call was rejected with the status OK"));
        }
        if let Some(mut hooks) = self.take_hooks() {
            // There were no headers, so the status goes in their place.
            let metadata =
                outcome.as_mut().map_or_else(Status::metadata_mut, Completed::trailers_mut);
            outcome = hooks.edit(metadata.as_mut()).and(outcome);
        }
        if let Some(probe) = &self.probe {
            probe.call_ended(outcome.as_ref().map_or_else(Status::code, |_| Code::Ok));
        }
        self.exchange.conclude(outcome, self.is_answered.get(), driver);
    }

    #[cold]
    pub(super) fn conclude_interrupted(&self, status: Status, driver: &Waker) {
        self.close();
        self.is_answered.set(false);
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
        if !self.is_concluded.get() {
            self.exchange.completion.settle(Ending::Stopped);
            let status = self.interruption().unwrap_or_else(status::stopped);
            self.conclude_interrupted(status, Waker::noop());
        }
    }
}
