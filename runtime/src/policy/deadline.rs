//! A call's one deadline, from its own `grpc-timeout` and its generation's timeout.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use http::HeaderValue;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep_until};
use tonic::{Code, Status};

use crate::methods::{Shape, Traits};
use crate::wire::{status, timeout};

/// The two ends of a call keep their own coarse timers, so the peer may give up a little early.
const CLOCK_SLACK: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Deadline {
    /// Covers the call to its end, and is sent to the server.
    pub(crate) whole: Option<Instant>,
    /// Covers the call until its response headers. Never later than `whole`.
    pub(crate) until_headers: Option<Instant>,
}

impl Deadline {
    /// The earlier of the call's own timeout and the policy's, as far as that applies to `method`.
    pub(crate) fn new(
        own: Option<&HeaderValue>,
        policy: Option<Duration>,
        method: Traits,
    ) -> Result<Self, Status> {
        if own.is_none() && policy.is_none() {
            return Ok(Self::default());
        }
        let malformed = |value| Status::internal(format!("malformed grpc-timeout {value:?}"));
        let own = own.map(|value| timeout::parse(value.as_bytes()).ok_or_else(|| malformed(value)));
        let own = own.transpose()?;

        let now = Instant::now();
        let after =
            |policy| [own, policy].into_iter().flatten().min().and_then(|t| now.checked_add(t));
        let (whole, until_headers) = match method.shape {
            Some(Shape::Unary | Shape::OneWay) => (policy, policy),
            // It may be a stream that is meant to stay open.
            None => (None, policy),
            Some(_) => (None, None),
        };
        Ok(Self { whole: after(whole), until_headers: after(until_headers) })
    }

    /// Whether a cancellation now is more likely the deadline's doing than anyone's wish.
    pub(crate) fn is_due(&self) -> bool {
        self.whole.is_some_and(|deadline| Instant::now() + CLOCK_SLACK >= deadline)
    }

    /// Reports a cancellation that coincides with the deadline as the deadline.
    pub(crate) fn explain(&self, status: Status) -> Status {
        if status.code() == Code::Cancelled && self.is_due() {
            return status::deadline_exceeded();
        }
        status
    }
}

#[inline]
pub(crate) fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}

/// Whether `at` has come; if not, the task is woken when it does. The timer is made on first use,
/// so a call that never waits never registers one.
#[inline]
pub(crate) fn poll_timer(
    mut timer: Pin<&mut Option<Sleep>>,
    at: Option<Instant>,
    cx: &mut Context<'_>,
) -> bool {
    if timer.as_ref().get_ref().as_ref().map(Sleep::deadline) != at {
        timer.set(at.map(sleep_until));
    }
    // Unconstrained, or a call that always spends its task's budget would outrun its deadline.
    timer.as_pin_mut().is_some_and(|sleep| Pin::new(&mut unconstrained(sleep)).poll(cx).is_ready())
}
