//! What a call's driver owns for as long as it lives, and lends to the futures that it runs.

use std::ops::Deref;
use std::sync::Arc;
use std::task::Waker;

use http::HeaderMap;
use retune_core::completion::Ending;
use retune_core::gate::Pass;
use tonic::{Code, Status};

use super::exchange::Exchange;
use crate::attempt::{Borrowed, Notes};
use crate::contain::contain;
use crate::engine::deadline::{Deadline, exceeded_while, has_passed};
use crate::engine::plan::Around;
use crate::engine::ticket::Ticket;
use crate::interceptor::Outcome;
use crate::interceptor::hooks::ResponseHooks;
use crate::rt::{Instant, Joint, Local};
use crate::telemetry::Probe;
use crate::wire::status;

/// What a call has before it has a driver.
pub(super) struct Admitted {
    pub(super) ticket: Held,
    pub(super) around: Around,
    pub(super) deadline: Deadline,
    pub(super) probe: Option<Box<Probe>>,
    /// Its number, if it is one attempt of another call.
    pub(super) attempt: u32,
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
    pub(super) notes: Local<Notes>,
    pub(super) progress: Local<Progress>,
    pub(super) ticket: Held,
    /// Declared last, so that stop returns only once the call has left the gate.
    _driver: Option<Pass<()>>,
}

#[derive(Default)]
pub(super) struct Progress {
    pub(super) deadline: Deadline,
    pub(super) hooks: Option<Box<ResponseHooks>>,
    pub(super) has_headers: bool,
    pub(super) is_answered: bool,
    is_concluded: bool,
    interruption: Option<Status>,
}

impl Scope {
    #[inline]
    pub(super) fn new(admitted: Admitted, exchange: Joint<Exchange>) -> Self {
        let Admitted { ticket, around, deadline, probe, .. } = admitted;
        let progress = Local::new(Progress { deadline, ..Progress::default() });
        let _driver = ticket.shared().drivers.enter();
        Self { exchange, around, probe, notes: Local::default(), progress, ticket, _driver }
    }

    #[inline]
    pub(super) fn lend(&self) -> Borrowed<'_> {
        Borrowed { ticket: &self.ticket, probe: self.probe.as_deref(), notes: &self.notes }
    }

    #[inline]
    pub(super) fn deadline(&self) -> Deadline {
        self.progress.borrow().deadline
    }

    /// The deadline that applies now.
    #[inline]
    pub(super) fn expiry(&self) -> Option<Instant> {
        let progress = self.progress.borrow();
        if progress.has_headers { progress.deadline.whole } else { progress.deadline.until_headers }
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
        let refusal = self.exchange.refusal();
        let Progress { deadline, interruption, .. } = &mut *self.progress.borrow();
        let status = interruption.get_or_insert_with(|| match (ending, refusal) {
            (Ending::Deadline, _) => match &*self.notes.borrow() {
                Notes { retried: Some(last), .. } => Status::deadline_exceeded(format!(
                    "the deadline passed while retrying after {}",
                    status::summary(last)
                )),
                notes => exceeded_while(notes.waiting_for.as_deref()),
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

    /// Runs the header callbacks, unless they have run already.
    #[inline]
    pub(super) fn edit_headers(&self, headers: &mut HeaderMap) -> Result<(), Status> {
        self.progress.borrow().hooks.as_mut().map_or(Ok(()), |hooks| hooks.edit(headers))
    }

    /// Gives the caller and telemetry the call's final status. `driver` needs no wake.
    #[inline]
    pub(super) fn conclude(&self, outcome: Outcome, driver: &Waker) {
        let (has_hooks, is_answered) = {
            let mut progress = self.progress.borrow();
            debug_assert!(!progress.is_concluded, "a call ends once");
            progress.is_concluded = true;
            (progress.hooks.is_some(), progress.is_answered)
        };
        let outcome = match outcome {
            Ok(mut completed) if has_hooks => {
                self.edit_headers(completed.trailers_mut().as_mut()).and(Ok(completed))
            }
            Ok(completed) => Ok(completed),
            Err(status) if status.code() == Code::Ok => {
                Err(Status::internal("the call was rejected with the status OK"))
            }
            Err(mut status) => self.edit_headers(status.metadata_mut().as_mut()).and(Err(status)),
        };
        if let Some(probe) = &self.probe {
            probe.call_ended(outcome.as_ref().map_or_else(Status::code, |_| Code::Ok));
        }
        self.exchange.conclude(outcome, is_answered, driver);
    }

    #[cold]
    pub(super) fn conclude_interrupted(&self, status: Status, driver: &Waker) {
        self.close();
        self.progress.borrow().is_answered = false;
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
        if !self.progress.borrow().is_concluded {
            self.exchange.completion.settle(Ending::Stopped);
            let status = self.interruption().unwrap_or_else(status::stopped);
            self.conclude_interrupted(status, Waker::noop());
        }
    }
}
