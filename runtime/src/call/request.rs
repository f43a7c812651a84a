//! A server's request, on its way to the handler.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame};
use pin_project_lite::pin_project;
use tonic::body::Body as Boxed;
use tonic::{Code, Status};

use super::exchange::Exchange;
use crate::error::BoxError;
use crate::rt::TaskCell;

/// A request's body, as a server's transport gives it.
pub(crate) trait Received:
    Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static
{
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static> Received for B {}

pin_project! {
    /// The request body that services under a [`ServerLayer`](crate::ServerLayer) get. An upload
    /// that was cut off ends in an error, never cleanly.
    pub struct RequestBody<B> {
        #[pin]
        source: Source<B>,
    }
}

pin_project! {
    #[project = SourceProjection]
    enum Source<B> {
        // With the exchange of a chain, which may end the call while a handler's task still reads.
        Transport { #[pin] body: B, exchange: Option<TaskCell<Exchange>> },
        Chain { body: Boxed },
    }
}

impl<B> RequestBody<B> {
    pub(crate) fn direct(body: B) -> Self {
        Self { source: Source::Transport { body, exchange: None } }
    }

    /// The body of a request that enters a chain. It fails once `exchange` is closed.
    pub(super) fn watched(body: B, exchange: &TaskCell<Exchange>) -> Boxed
    where
        B: Received,
    {
        Boxed::new(Self { source: Source::Transport { body, exchange: Some(exchange.clone()) } })
    }

    /// The body of a request that leaves a chain, for the handler.
    pub(super) fn boxed(body: Boxed) -> Self {
        Self { source: Source::Chain { body } }
    }

    /// Boxes it, unless it is boxed already.
    pub(crate) fn into_boxed(self) -> Boxed
    where
        B: Received,
    {
        match self.source {
            Source::Chain { body } => body,
            source => Boxed::new(Self { source }),
        }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for RequestBody<B> {
    type Data = Bytes;
    type Error = Status;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let (body, exchange) = match self.project().source.project() {
            SourceProjection::Transport { body, exchange } => (body, exchange.as_deref()),
            SourceProjection::Chain { body } => return Pin::new(body).poll_frame(cx),
        };
        if !exchange.is_some_and(Exchange::is_closed) {
            if let Poll::Ready(frame) = body.poll_frame(cx) {
                return Poll::Ready(frame).map_err(|error| status_of(error.into(), exchange));
            }
            ready!(exchange.map_or(Poll::Pending, |exchange| exchange.poll_closed(cx)));
        }
        Poll::Ready(Some(Err(not_cancelled(Status::cancelled("the call has ended")))))
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Transport { body, .. } => body.is_end_stream(),
            Source::Chain { body } => body.is_end_stream(),
        }
    }
}

impl<B> fmt::Debug for RequestBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestBody").finish_non_exhaustive()
    }
}

fn status_of(error: BoxError, exchange: Option<&Exchange>) -> Status {
    let status = Status::from_error(error);
    // The call is cancelled here, or the handler's error could reach the interceptors first.
    exchange.filter(|_| status.code() == Code::Cancelled).inspect(|exchange| exchange.cancel());
    not_cancelled(status)
}

/// Turns CANCELLED into ABORTED, since tonic would make it a clean end of the request stream.
pub(super) fn not_cancelled(status: Status) -> Status {
    match status.code() {
        Code::Cancelled => {
            Status::aborted(format!("the request was cut off: {}", status.message()))
        }
        _ => status,
    }
}
