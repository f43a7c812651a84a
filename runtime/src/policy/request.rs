//! A request's messages on their way past the policy code.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame};
use pin_project_lite::pin_project;
use tonic::{Code, Status};

use crate::BoxError;
use crate::interceptor::hooks::Taps;
use crate::pipeline::Exchange;

pin_project! {
    /// The request body that services under a [`ServerLayer`](crate::ServerLayer) get. An upload
    /// that was cut off ends in an error, never cleanly.
    pub struct RequestBody<B> {
        #[pin]
        body: B,
        taps: Option<Taps>,
        role: Role,
    }
}

enum Role {
    /// On a client.
    Sent,
    /// On a server's direct path.
    Received,
    /// On a server, under a chain that may end the call while a handler's task still reads.
    Supervised(Arc<Exchange>),
}

impl<B> RequestBody<B> {
    pub(super) fn tapped(body: B, taps: Taps) -> Self {
        Self { body, taps: Some(taps), role: Role::Sent }
    }

    #[inline]
    pub(super) fn plain(body: B) -> Self {
        Self { body, taps: None, role: Role::Received }
    }

    pub(super) fn supervised(body: B, taps: Option<Taps>, exchange: Arc<Exchange>) -> Self {
        Self { body, taps, role: Role::Supervised(exchange) }
    }
}

/// Not CANCELLED, which tonic would turn into a clean end of the request stream.
fn cut_off(reason: &str) -> Status {
    Status::aborted(format!("the request was cut off: {reason}"))
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for RequestBody<B> {
    type Data = Bytes;
    type Error = Status;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let this = self.project();
        if let Role::Supervised(exchange) = this.role
            && exchange.is_upload_cut(cx)
        {
            return Poll::Ready(Some(Err(cut_off("the call has ended"))));
        }
        let frame = match ready!(this.body.poll_frame(cx)) {
            None => return Poll::Ready(None),
            Some(Ok(frame)) => frame,
            Some(Err(error)) => return Poll::Ready(Some(Err(this.role.explain(error.into())))),
        };
        if let (Some(taps), Some(data)) = (this.taps, frame.data_ref()) {
            taps.feed(data)?;
        }
        Poll::Ready(Some(Ok(frame)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

impl Role {
    #[cold]
    fn explain(&self, error: BoxError) -> Status {
        let status = Status::from_error(error);
        if status.code() != Code::Cancelled || matches!(self, Self::Sent) {
            return status;
        }
        if let Self::Supervised(exchange) = self {
            // Otherwise the handler's error could reach the interceptors before the cancellation.
            exchange.cancel();
        }
        cut_off(status.message())
    }
}

impl<B> fmt::Debug for RequestBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestBody").finish_non_exhaustive()
    }
}
