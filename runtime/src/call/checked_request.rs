//! A request's messages on their way past one interceptor's checks and observers.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::Frame;
use tonic::Status;
use tonic::body::Body;

use super::exchange::Exchange;
use super::request::not_cancelled;
use crate::interceptor::{Call, Checks, Observers};
use crate::rt::TaskCell;
use crate::wire::Decoding;

/// Puts `checks` and `observers` between the request and whatever reads it next.
pub(super) fn check_request(
    call: &mut Call,
    checks: Checks,
    observers: Observers,
    exchange: &TaskCell<Exchange>,
) {
    if !checks.is_empty() || !observers.is_empty() {
        let (decoding, exchange) = (call.decoding(), exchange.clone());
        let body = mem::take(call.body_mut());
        *call.body_mut() = Body::new(CheckedRequest {
            body,
            checks,
            observers,
            decoding,
            exchange,
            refusal: None,
        });
    }
}

struct CheckedRequest {
    body: Body,
    checks: Checks,
    observers: Observers,
    decoding: Decoding,
    exchange: TaskCell<Exchange>,
    /// Nothing follows a refused message, however often the reader asks.
    refusal: Option<Status>,
}

impl CheckedRequest {
    fn pass(&mut self, data: Bytes) -> Result<Bytes, Status> {
        let passed = self.checks.pass(data, self.decoding)?;
        self.observers.feed(&passed, self.decoding)?;
        Ok(passed)
    }
}

impl http_body::Body for CheckedRequest {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        while self.refusal.is_none() {
            let passed = if let Some(refusal) = self.checks.take_refusal() {
                Err(refusal)
            } else {
                match ready!(Pin::new(&mut self.body).poll_frame(cx)?).map(Frame::into_data) {
                    Some(Ok(data)) => self.pass(data).map(|data| Some(Frame::data(data))),
                    last => self.checks.finish().map(|()| last.and_then(Result::err)),
                }
            };
            match passed {
                Ok(Some(frame)) if frame.data_ref().is_some_and(Bytes::is_empty) => {}
                Ok(frame) => return Poll::Ready(frame.map(Ok)),
                Err(refusal) => {
                    self.exchange.cancel_with(refusal.clone());
                    self.refusal = Some(not_cancelled(refusal));
                }
            }
        }
        Poll::Ready(self.refusal.clone().map(Err))
    }
}
