//! A call's one deadline.

use std::fmt::Display;
use std::time::Duration;

use tonic::{Code, Status};

use crate::rt::{self, Instant};
use crate::wire::status;

/// The two ends of a call keep their own coarse timers, so the peer may give up a little early.
const CLOCK_SLACK: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Deadline {
    /// Covers the call to its end, and is sent to the server.
    pub(crate) whole: Option<Instant>,
    /// What applies for now. It is earlier than `whole` only until the response's headers.
    pub(crate) current: Option<Instant>,
    /// `current` comes from the policy's timeout, and not from the caller or an interceptor.
    pub(crate) is_from_policy: bool,
}

impl Deadline {
    pub(crate) fn at(whole: Option<Instant>) -> Self {
        Self { whole, current: whole, is_from_policy: false }
    }

    pub(crate) fn shorten(&mut self, limit: Option<Instant>) {
        let current = earlier(self.current, limit);
        self.is_from_policy &= current == self.current;
        (self.whole, self.current) = (earlier(self.whole, limit), current);
    }

    #[inline]
    pub(crate) fn has_passed(&self) -> bool {
        self.current.is_some_and(|deadline| rt::now() >= deadline)
    }

    /// Whether a cancellation now is more likely caused by the deadline than by the caller.
    pub(crate) fn has_nearly_passed(&self) -> bool {
        self.whole.is_some_and(|deadline| rt::now() + CLOCK_SLACK >= deadline)
    }

    /// Reports a cancellation that coincides with the deadline as the deadline.
    pub(crate) fn cancel_as_deadline(&self, status: Status) -> Status {
        if status.code() == Code::Cancelled && self.has_nearly_passed() {
            return status::deadline_exceeded();
        }
        status
    }

    /// Whether `status` is what a peer says when the deadline passes, and it just has.
    pub(crate) fn is_cause_of(&self, status: &Status) -> bool {
        matches!(status.code(), Code::DeadlineExceeded | Code::Cancelled)
            && self.has_nearly_passed()
    }
}

/// The earlier of two times, where `None` is never.
pub(crate) fn earlier(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    one.into_iter().chain(other).min()
}

/// The status of a call whose deadline passed, with what it was waiting for if that is known.
pub(crate) fn exceeded_while(waiting_for: Option<impl Display>) -> Status {
    let explained = |what| Status::deadline_exceeded(format!("the deadline passed while {what}"));
    waiting_for.map_or_else(status::deadline_exceeded, explained)
}
