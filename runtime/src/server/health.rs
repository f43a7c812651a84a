//! Puts an end on the health service's watches, inside a server's interceptors.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::TryFutureExt;
use http_body::Frame;
use tonic::Status;
use tonic::body::Body;

use super::Route;
use crate::layer::health::{WATCH, WatchEnd};
use crate::transport::server::Transport;
use crate::wire::status;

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
            let end = WatchEnd::at(async move { transport.draining().await });
            response.map(|replies| Body::new(Watch { replies, end }))
        }))
    }))
}

struct Watch {
    replies: Body,
    end: WatchEnd,
}

impl http_body::Body for Watch {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Self { replies, end } = &mut *self;
        end.poll_frame(replies, |replies| *replies = Body::empty(), cx)
    }
}
