//! A call's one deadline, from its own `grpc-timeout` and its plan's timeouts.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use http::HeaderValue;
use tonic::{Code, Status};

use super::refusal::Refusal;
use crate::interceptor::method::{Shape, Traits};
use crate::rt::{self, Home, Instant, Timer};
use crate::wire::{status, timeout};

/// The two ends of a call keep their own coarse timers, so the peer may give up a little early.
const CLOCK_SLACK: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
pub(super) struct Timeouts {
    pub(super) default: Option<Timeout>,
    pub(super) max: Option<Timeout>,
}

#[derive(Clone, Copy)]
pub(super) struct Timeout {
    length: Duration,
    covers_streams: bool,
}

impl Timeout {
    pub(super) fn new(length: Option<Duration>, covers_streams: bool) -> Option<Self> {
        length.map(|length| Self { length, covers_streams })
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Deadline {
    /// Covers the call to its end, and is sent to the server.
    pub(crate) whole: Option<Instant>,
    /// Covers the call until its response headers. Never later than `whole`.
    pub(crate) until_headers: Option<Instant>,
}

impl Deadline {
    pub(crate) fn at(whole: Option<Instant>) -> Self {
        Self { whole, until_headers: whole }
    }

    /// The earliest of the call's own timeout and the plan's, as far as those apply to `method`.
    #[inline]
    pub(super) fn new(
        own: Option<&HeaderValue>,
        plan: Timeouts,
        method: Traits,
    ) -> Result<Self, Refusal> {
        if own.is_none() && plan.default.is_none() && plan.max.is_none() {
            return Ok(Self::default());
        }
        let malformed = |value: &HeaderValue| Refusal::MalformedTimeout(value.clone().into());
        let own = own.map(|value| timeout::parse(value.as_bytes()).ok_or_else(|| malformed(value)));
        let now = rt::now();
        let mut deadline = Self::at(own.transpose()?.and_then(|own| now.checked_add(own)));
        for Timeout { length, covers_streams } in [plan.default, plan.max].into_iter().flatten() {
            let end = now.checked_add(length);
            if covers_streams || matches!(method.shape, Some(Shape::Unary | Shape::OneWay)) {
                deadline.shorten(end);
            } else if method.shape.is_none() {
                // It may be a stream that is meant to stay open.
                deadline.until_headers = earlier(deadline.until_headers, end);
            }
        }
        Ok(deadline)
    }

    pub(crate) fn shorten(&mut self, limit: Option<Instant>) {
        self.whole = earlier(self.whole, limit);
        self.until_headers = earlier(self.until_headers, limit);
    }

    /// Whether a cancellation now is more likely the deadline's doing than anyone's wish.
    pub(crate) fn is_due(&self) -> bool {
        self.whole.is_some_and(|deadline| rt::now() + CLOCK_SLACK >= deadline)
    }

    /// Reports a cancellation that coincides with the deadline as the deadline.
    pub(crate) fn explain(&self, status: Status) -> Status {
        if status.code() == Code::Cancelled && self.is_due() {
            return status::deadline_exceeded();
        }
        status
    }
}

/// `None` is never.
#[inline]
pub(crate) fn earlier(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    one.into_iter().chain(other).min()
}

#[inline]
pub(crate) fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| rt::now() >= deadline)
}

/// Runs `work` until it ends or `deadline` passes.
pub(crate) async fn before<T>(
    deadline: Option<Instant>,
    home: &Home,
    work: impl Future<Output = T>,
) -> Option<T> {
    let (mut work, mut timer) = (pin!(work), pin!(Timer::default()));
    poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Pending if deadline.is_some_and(|at| timer.as_mut().poll(at, home, cx)) => {
            Poll::Ready(None)
        }
        progress => progress.map(Some),
    })
    .await
}

/// The status of a call whose deadline passed, with what it was waiting for if that is known.
pub(crate) fn exceeded_while(waiting_for: Option<impl std::fmt::Display>) -> Status {
    let explained = |what| Status::deadline_exceeded(format!("the deadline passed while {what}"));
    waiting_for.map_or_else(status::deadline_exceeded, explained)
}
