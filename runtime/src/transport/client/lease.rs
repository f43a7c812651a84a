//! One call's stream, and its part in the endpoint's standing.

use std::sync::Arc;

use tokio::time::Instant;
use tonic::Code;

use super::connection::Slot;
use super::link::Link;
use crate::attempt::{Attempt, Overtaken};
use crate::balance::standing::Claim;
use crate::interceptor::Deadline;

pub(super) struct Lease {
    slot: Slot,
    link: Arc<Link>,
    /// `None` for a health watch, which is not load.
    claim: Option<Claim>,
    deadline: Option<Instant>,
    /// The deadline is the attempt's own. Reaching it counts against the endpoint.
    is_timed: bool,
    overtaken: Overtaken,
}

impl Lease {
    #[inline]
    pub(super) fn new(link: &Arc<Link>, slot: Slot, claim: Option<Claim>) -> Self {
        let (deadline, is_timed, overtaken) = Default::default();
        Self { slot, link: Arc::clone(link), claim, deadline, is_timed, overtaken }
    }

    pub(super) fn slot(&self) -> &Slot {
        &self.slot
    }

    pub(super) fn slot_mut(&mut self) -> &mut Slot {
        &mut self.slot
    }

    pub(super) fn link(&self) -> &Link {
        &self.link
    }

    /// The request's head is on the connection.
    #[inline]
    pub(super) fn sent(&mut self, attempt: &Attempt) {
        (self.deadline, self.is_timed) = (attempt.deadline, attempt.is_timed);
        self.overtaken = attempt.overtaken.clone();
        if let Some(claim) = &mut self.claim {
            claim.sent();
        }
        self.link.note_request();
    }

    /// The response's headers have come. `goes_on` says whether more follows them, and is asked
    /// only if that matters.
    #[inline]
    pub(super) fn answered(&mut self, goes_on: impl FnOnce() -> bool) {
        self.link.note_answer();
        if let Some(claim) = self.claim.as_mut().filter(|it| it.awaits_result() && goes_on()) {
            claim.answered(&self.link.standing);
        }
    }

    /// Says how the call ended. `code` is asked only if that matters.
    #[inline]
    pub(super) fn report(&self, code: impl FnOnce() -> Code) {
        if let Some(claim) = self.claim.as_ref().filter(|claim| claim.awaits_result()) {
            let code = match code() {
                Code::DeadlineExceeded | Code::Cancelled if self.has_timed_out() => {
                    Code::Unavailable
                }
                // The server noticed the call's own deadline first. That is only silence.
                Code::DeadlineExceeded | Code::Cancelled if self.is_overdue() => return,
                code => code,
            };
            claim.judge(&self.link.standing, code, Instant::now);
        }
    }

    fn is_overdue(&self) -> bool {
        Deadline::at(self.deadline).is_due()
    }

    #[inline]
    fn has_timed_out(&self) -> bool {
        self.is_timed && self.is_overdue()
    }
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        // Being too slow counts as a failure.
        if self.has_timed_out() || self.overtaken.is_set() {
            self.report(|| Code::Unavailable);
        }
        if let Some(claim) = &self.claim {
            claim.release(&self.link.standing, || self.is_overdue());
        }
    }
}
