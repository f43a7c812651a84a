//! What a call's driver owns, and lends to its attempts or its handler.

use std::ops::Deref;
use std::sync::Arc;
use std::task::Poll;

use tonic::Status;

use super::HoldUp;
use crate::engine::Ticket;
use crate::interceptor::Deadline;
use crate::rt::{Instant, Local};
use crate::telemetry::Probe;

pub(crate) struct Admitted {
    pub(crate) probe: Option<Box<Probe>>,
    pub(crate) notes: Local<Notes>,
    pub(crate) ticket: Held,
}

/// What changes as the call goes on.
#[derive(Default)]
pub(crate) struct Notes {
    pub(crate) deadline: Deadline,
    /// The timeout of the attempt that won, while its response is still open.
    pub(crate) attempt_ends: Option<Instant>,
    /// The latest poll left the call waiting for something that the cut is sure to wake.
    pub(crate) hears_cut: bool,
    /// The latest failure that another attempt was to follow.
    pub(crate) retried: Option<Status>,
    /// What the latest attempt is waiting for, if it has no connection.
    pub(crate) waiting_for: Option<HoldUp>,
}

impl Admitted {
    #[inline]
    pub(crate) fn deadline(&self) -> Deadline {
        self.notes.borrow().deadline
    }

    /// The call waits for its carrier, or for stop.
    #[inline]
    pub(crate) fn wait<T>(&self, waiting_for: Option<HoldUp>) -> Poll<T> {
        let notes = &mut *self.notes.borrow();
        (notes.hears_cut, notes.waiting_for) = (true, waiting_for);
        Poll::Pending
    }
}

/// A call with attempt interceptors shares its ticket with the driver of each attempt.
pub(crate) enum Held {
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
