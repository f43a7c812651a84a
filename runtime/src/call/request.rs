//! A request's messages on their way past the policy code.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use bytes::Bytes;
use http_body::{Body, Frame};
use pin_project_lite::pin_project;
use tonic::{Code, Status};

use super::exchange::Exchange;
use crate::error::BoxError;
use crate::interceptor::Call;
use crate::interceptor::hooks::Taps;
use crate::interceptor::messages::Checks;
use crate::rt::Joint;
use crate::wire::decoding::Decoding;

type Boxed = tonic::body::Body;
type Polled = Poll<Option<Result<Frame<Bytes>, Status>>>;

pin_project! {
    /// The request body that services under a [`ServerLayer`](crate::ServerLayer) get. An upload
    /// that was cut off ends in an error, never cleanly.
    pub struct RequestBody<B> {
        #[pin]
        path: Path<B>,
    }
}

pin_project! {
    #[project = PathProjection]
    enum Path<B> {
        Direct { #[pin] body: B },
        Driven { body: Boxed },
    }
}

impl<B> RequestBody<B> {
    #[inline]
    pub(crate) fn direct(body: B) -> Self {
        Self { path: Path::Direct { body } }
    }

    #[inline]
    pub(super) fn driven(body: Boxed) -> Self {
        Self { path: Path::Driven { body } }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static> RequestBody<B> {
    /// Boxes it, unless it is boxed already.
    #[inline]
    pub(crate) fn into_boxed(self) -> Boxed {
        match self.path {
            Path::Driven { body } => body,
            path => Boxed::new(Self { path }),
        }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for RequestBody<B> {
    type Data = Bytes;
    type Error = Status;

    #[inline]
    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        match self.project().path.project() {
            PathProjection::Direct { body } => {
                body.poll_frame(cx).map_err(|error| never_clean(Status::from_error(error.into())))
            }
            PathProjection::Driven { body } => Pin::new(body).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.path {
            Path::Direct { body } => body.is_end_stream(),
            Path::Driven { body } => body.is_end_stream(),
        }
    }
}

impl<B> fmt::Debug for RequestBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestBody").finish_non_exhaustive()
    }
}

/// tonic would turn CANCELLED into a clean end of the request stream.
#[cold]
fn never_clean(status: Status) -> Status {
    if status.code() != Code::Cancelled {
        return status;
    }
    Status::aborted(format!("the request was cut off: {}", status.message()))
}

pin_project! {
    /// A server's request, under a chain that may end the call while a handler's task still reads.
    pub(super) struct Received<B> {
        #[pin]
        pub(super) body: B,
        pub(super) exchange: Joint<Exchange>,
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for Received<B> {
    type Data = Bytes;
    type Error = Status;

    #[inline]
    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let this = self.project();
        let exchange: &Exchange = this.exchange;
        if !exchange.is_closed() {
            if let Poll::Ready(frame) = this.body.poll_frame(cx) {
                return Poll::Ready(frame).map_err(|error| {
                    let status = Status::from_error(error.into());
                    if status.code() == Code::Cancelled {
                        // Or the handler's error could reach the interceptors before the cancellation.
                        exchange.cancel();
                    }
                    never_clean(status)
                });
            }
            ready!(exchange.poll_closed(cx));
        }
        Poll::Ready(Some(Err(never_clean(Status::cancelled("the call has ended")))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

/// Puts one interceptor's checks and observers between the request and whatever reads it next.
pub(super) fn screen(call: &mut Call, checks: Checks, taps: Taps, exchange: &Joint<Exchange>) {
    if !checks.is_empty() || !taps.is_empty() {
        let (decoding, exchange) = (call.decoding(), exchange.clone());
        let body = mem::take(call.body_mut());
        *call.body_mut() =
            Boxed::new(Screened { body, checks, taps, decoding, exchange, refusal: None });
    }
}

struct Screened {
    body: Boxed,
    checks: Checks,
    taps: Taps,
    decoding: Decoding,
    exchange: Joint<Exchange>,
    /// Nothing follows a refused message, however often the reader asks.
    refusal: Option<Status>,
}

impl Screened {
    fn pass(&mut self, data: Bytes) -> Result<Bytes, Status> {
        let passed = self.checks.pass(data, self.decoding)?;
        self.taps.feed(&passed, self.decoding)?;
        Ok(passed)
    }
}

impl Body for Screened {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        while self.refusal.is_none() {
            let passed =
                match ready!(Pin::new(&mut self.body).poll_frame(cx)?).map(Frame::into_data) {
                    Some(Ok(data)) => self.pass(data).map(|data| Some(Frame::data(data))),
                    last => self.checks.finish().map(|()| last.and_then(Result::err)),
                };
            match passed {
                Ok(Some(frame)) if frame.data_ref().is_some_and(Bytes::is_empty) => {}
                Ok(frame) => return Poll::Ready(frame.map(Ok)),
                Err(refusal) => {
                    self.exchange.refuse(refusal.clone());
                    self.refusal = Some(never_clean(refusal));
                }
            }
        }
        Poll::Ready(self.refusal.clone().map(Err))
    }
}
