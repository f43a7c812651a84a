//! Ends the health service's watches when a server stops. A watch has no end of its own, so it would
//! hold the stop for its whole grace.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body::{Body, Frame};
use tonic::Status;

use crate::wire::{Buffered, Frames, Framing, Messages, status};

pub(crate) const WATCH: &str = "/grpc.health.v1.Health/Watch";

/// An uncompressed `HealthCheckResponse` whose status is NOT_SERVING, with its length prefix.
const NOT_SERVING: &[u8] = &[0, 0, 0, 0, 2, 8, 2];

/// Replaces the rest of a watch's replies with NOT_SERVING, once stop has begun.
pub(crate) struct WatchEnd {
    stop: BoxFuture<'static, ()>,
    framing: Framing,
    /// What is left to send, once `stop` is ready.
    last: Option<Buffered<tonic::body::Body>>,
}

impl WatchEnd {
    pub(crate) fn at(stop: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { stop: Box::pin(stop), framing: Framing::default(), last: None }
    }

    /// At the stop, `end` gets the `replies` that will be read no further.
    pub(crate) fn poll_frame<B: Messages>(
        &mut self,
        replies: &mut B,
        end: impl FnOnce(&mut B),
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if self.last.is_none()
            && self.framing.at_boundary()
            && self.stop.as_mut().poll(cx).is_ready()
        {
            end(replies);
            let trailers = status::to_trailers(Err(status::stopped()));
            let message = Frames::one(Bytes::from_static(NOT_SERVING));
            self.last = Some(Buffered::ended(message, Ok(Some(trailers))));
        }
        if let Some(last) = &mut self.last {
            return Pin::new(last).poll_frame(cx);
        }
        let frame = ready!(Pin::new(replies).poll_frame(cx));
        if let Some(data) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
            _ = self.framing.feed(data);
        }
        Poll::Ready(frame)
    }
}
