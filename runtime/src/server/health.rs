//! Ends the health service's watches when the server stops. A watch has no end of its own, so it
//! would hold the stop for its whole grace.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::TryFutureExt;
use futures_util::future::BoxFuture;
use http_body::Frame;
use tonic::Status;
use tonic::body::Body;

use super::Route;
use crate::transport::server::Transport;
use crate::wire::{Buffered, Frames, Framing, status};

const WATCH: &str = "/grpc.health.v1.Health/Watch";

/// An uncompressed `HealthCheckResponse` whose status is NOT_SERVING, with its length prefix.
const NOT_SERVING: &[u8] = &[0, 0, 0, 0, 2, 8, 2];

/// Wraps a route that may serve the health service.
pub(super) fn end_watches_at_stop(route: Route, transport: &Arc<Transport>) -> Route {
    let transport = Arc::clone(transport);
    Route(Arc::new(move |request| {
        if request.uri().path() != WATCH {
            return route.0(request);
        }
        let transport = Arc::clone(&transport);
        Box::pin(route.0(request).map_ok(|response| {
            if status::code(response.headers()).is_some() {
                return response;
            }
            let stop: BoxFuture<'_, ()> = Box::pin(async move { transport.draining().await });
            let framing = Framing::default();
            response.map(|replies| Body::new(Watch { replies, framing, stop: Some(stop) }))
        }))
    }))
}

struct Watch {
    replies: Body,
    framing: Framing,
    /// `None` once the stop has replaced `replies`.
    stop: Option<BoxFuture<'static, ()>>,
}

impl http_body::Body for Watch {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Self { replies, framing, stop } = &mut *self;
        if framing.at_boundary() && stop.take_if(|it| it.as_mut().poll(cx).is_ready()).is_some() {
            let last = Frames::one(Bytes::from_static(NOT_SERVING));
            let trailers = status::to_trailers(Err(status::stopped()));
            *replies = Body::new(Buffered::<Body>::ended(last, Ok(Some(trailers))));
        }
        let frame = ready!(Pin::new(replies).poll_frame(cx));
        if let Some(data) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
            _ = framing.feed(data);
        }
        Poll::Ready(frame)
    }
}
