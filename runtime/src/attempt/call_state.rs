//! What a call's driver owns, and lends to its attempts or its handler.

use std::ops::Deref;
use std::sync::Arc;
use std::task::Poll;

use tonic::Status;

use super::WaitReason;
use crate::engine::{EndpointName, Ticket};
use crate::interceptor::{Deadline, EndpointLog};
use crate::rt::{Instant, SyncRefCell};
use crate::telemetry::CallTelemetry;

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
    #[inline]
    pub(crate) fn deadline(&self) -> Deadline {
        self.progress.borrow_mut().deadline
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
