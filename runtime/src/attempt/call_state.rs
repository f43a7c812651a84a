//! What a call's future or driver owns, and lends to its attempts or its handler.

use std::mem;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use retune_core::completion::Ending;
use tonic::Status;

use super::WaitReason;
use crate::engine::{EndpointName, Ticket};
use crate::interceptor::{Deadline, EndpointLog, exceeded_while};
use crate::rt::{Instant, SyncRefCell, Timer};
use crate::telemetry::CallTelemetry;
use crate::wire::status;

pub(crate) struct CallState {
    pub(crate) telemetry: Option<Box<CallTelemetry>>,
    pub(crate) progress: SyncRefCell<CallProgress>,
    pub(crate) ticket: TicketRef,
}

/// What changes as the call goes on. It decides when the call times out, and how that is worded.
#[derive(Default)]
pub(crate) struct CallProgress {
    pub(crate) deadline: Deadline,
    /// The timeout of the attempt that won, while its response is still open.
    pub(crate) attempt_deadline: Option<Instant>,
    /// The latest poll left the call waiting on its carrier, or in a backoff, which stop ends.
    pub(crate) waits_on_carrier: bool,
    /// The latest failure that another attempt was to follow.
    pub(crate) last_failure: Option<Status>,
    /// What the latest attempt is waiting for, if it has no connection.
    pub(crate) waiting_for: Option<WaitReason>,
    /// Where interceptors want to hear of each attempt's endpoint.
    pub(crate) endpoint_log: Option<EndpointLog>,
}

impl CallState {
    #[inline(always)]
    pub(crate) fn new(
        ticket: TicketRef,
        telemetry: Option<Box<CallTelemetry>>,
        deadline: Deadline,
    ) -> Self {
        let progress = SyncRefCell::new(CallProgress { deadline, ..CallProgress::default() });
        Self { telemetry, progress, ticket }
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Deadline {
        self.progress.borrow_mut().deadline
    }

    /// The cut or the deadline, if either has come.
    #[inline]
    pub(crate) fn overdue(&self) -> Option<Ending> {
        if self.ticket.is_cut() {
            return Some(Ending::Stopped);
        }
        self.deadline().has_passed().then_some(Ending::Deadline)
    }

    /// The same for a call that is about to wait. If neither has come, either will wake it.
    #[inline]
    pub(crate) fn poll_overdue(
        &self,
        timer: Pin<&mut Timer>,
        cut: Pin<&mut impl Future>,
        cx: &mut Context<'_>,
    ) -> Option<Ending> {
        let (ticket, mut progress) = (&*self.ticket, self.progress.borrow_mut());
        // Waiting for the cut takes a lock that calls share. A call that waits on our own transport need
        // not, since at the cut that fails every call that it has.
        let is_woken_anyway =
            mem::take(&mut progress.waits_on_carrier) && ticket.shared().carrier.is_own;
        if progress.deadline.current.is_some_and(|at| timer.poll(at, ticket.runtime(), cx)) {
            return Some(Ending::Deadline);
        }
        (!is_woken_anyway && cut.poll(cx).is_ready()).then_some(Ending::Stopped)
    }

    /// The status of a call that something other than its reply has ended.
    #[cold]
    pub(crate) fn status_of(&self, ending: Ending) -> Status {
        let progress = self.progress.borrow_mut();
        match (ending, &progress.last_failure) {
            (Ending::Deadline, _) if progress.attempt_deadline.is_some() => {
                Status::deadline_exceeded("the reply outlasted its `attempt_timeout`")
            }
            (Ending::Deadline, Some(last)) => {
                exceeded_while(Some(format!("retrying after {}", status::summary(last))))
            }
            (Ending::Deadline, None) => exceeded_while(progress.waiting_for.as_deref()),
            // A server's transport cuts a call by dropping it.
            (Ending::Cancelled, _) if !self.ticket.is_cut() => {
                progress.deadline.cancel_as_deadline(Status::cancelled("the call was cancelled"))
            }
            _ => status::stopped(),
        }
    }

    /// Whether the record or an interceptor wants to know where attempts go.
    #[inline]
    pub(crate) fn wants_endpoints(&self) -> bool {
        self.ticket.is_recorded() || self.progress.borrow_mut().endpoint_log.is_some()
    }

    /// Tells the record and the interceptors where attempt `number` has been sent.
    pub(crate) fn note_attempt(&self, number: u32, endpoint: Option<Arc<EndpointName>>) {
        self.log_endpoint(number, endpoint.as_deref());
        self.ticket.note_attempt(number, endpoint);
    }

    pub(crate) fn log_endpoint(&self, number: u32, endpoint: Option<&EndpointName>) {
        if let Some((log, endpoint)) =
            self.progress.borrow_mut().endpoint_log.as_ref().zip(endpoint)
        {
            log.note(number, endpoint.address());
        }
    }

    /// Notes that the call is pending on its carrier, and why if that is known.
    #[inline]
    pub(crate) fn wait_on_carrier<T>(&self, waiting_for: Option<WaitReason>) -> Poll<T> {
        let progress = &mut *self.progress.borrow_mut();
        (progress.waits_on_carrier, progress.waiting_for) = (true, waiting_for);
        Poll::Pending
    }
}

/// A call with attempt interceptors shares its ticket with the driver of each attempt.
pub(crate) enum TicketRef {
    Owned(Ticket),
    Shared(Arc<Ticket>),
}

impl Deref for TicketRef {
    type Target = Ticket;

    #[inline]
    fn deref(&self) -> &Ticket {
        match self {
            Self::Owned(ticket) => ticket,
            Self::Shared(ticket) => ticket,
        }
    }
}
