//! How a call's own `grpc-timeout` and its plan's timeouts make its deadline.

use std::time::Duration;

use http::HeaderValue;
use tonic::Status;

use crate::interceptor::{Deadline, MethodInfo, Shape, earlier};
use crate::rt;
use crate::wire::timeout;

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

impl Timeouts {
    /// The earliest of the call's `own` timeout and these, as far as they apply to `method`.
    #[inline(always)]
    pub(super) fn deadline(
        self,
        own: Option<&HeaderValue>,
        method: MethodInfo,
    ) -> Result<Deadline, Status> {
        if own.is_none() && self.default.is_none() && self.max.is_none() {
            return Ok(Deadline::default());
        }
        let malformed = |value: &HeaderValue| {
            Status::internal(format!("malformed grpc-timeout {:.64}", format!("{value:?}")))
        };
        let own = own.map(|value| timeout::parse(value.as_bytes()).ok_or_else(|| malformed(value)));
        let now = rt::now();
        let mut deadline = Deadline::at(own.transpose()?.and_then(|own| now.checked_add(own)));
        let own_end = deadline.current;
        for Timeout { length, covers_streams } in [self.default, self.max].into_iter().flatten() {
            let end = now.checked_add(length);
            if covers_streams || matches!(method.shape, Some(Shape::Unary | Shape::OneWay)) {
                deadline.shorten(end);
            } else if method.shape.is_none() {
                // An undeclared method may be a stream that is meant to stay open.
                deadline.current = earlier(deadline.current, end);
            }
        }
        deadline.is_from_policy = deadline.current != own_end;
        Ok(deadline)
    }
}
