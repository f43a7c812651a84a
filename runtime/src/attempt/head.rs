//! A response on its way from the carrier to the caller.

use std::cell::Cell;
use std::task::Context;

use http::header::CONTENT_TYPE;
use http::response::Parts;
use http::{HeaderMap, Response, StatusCode};
use http_body::Body as _;
use tonic::Status;
use tonic::body::Body;

use crate::rt::{PooledBox, Spare};
use crate::wire::{Buffered, Frames, Messages, framing, headers, status};

/// A response as far as its headers, or why there is none.
pub(crate) type HeadResult = Result<PooledBox<Head>, Status>;

/// A response's headers, and as much of the rest as has been read.
pub(crate) struct Head {
    pub(crate) parts: Parts,
    pub(crate) body: Buffered<Body>,
}

thread_local!(static SPARE: Spare<Head> = const { Cell::new(None) });

impl Head {
    /// Reads ahead, so that the body of a reply that has come whole is never boxed.
    #[inline(always)]
    pub(crate) fn of(response: Response<impl Messages>, cx: &mut Context<'_>) -> PooledBox<Self> {
        let (parts, body) = response.into_parts();
        let mut head = PooledBox::new(&SPARE, || Self { parts, body: Buffered::default() });
        head.body.take_over(body, cx);
        head
    }

    pub(crate) fn only_a_status(result: Result<HeaderMap, Status>) -> PooledBox<Self> {
        let (parts, body) = status::trailers_only(result, Buffered::default()).into_parts();
        PooledBox::new(&SPARE, || Self { parts, body })
    }

    /// A whole response of one message.
    pub(crate) fn of_one(message: &[u8]) -> HeadResult {
        let (mut parts, message) = Response::new(framing::frame(message, false)?).into_parts();
        parts.headers.insert(CONTENT_TYPE, headers::GRPC);
        let trailers = status::to_trailers(Ok(HeaderMap::new()));
        let body = Buffered::ended(Frames::one(message), Ok(Some(trailers)));
        Ok(PooledBox::new(&SPARE, || Self { parts, body }))
    }

    /// The headers, if the response is nothing but a status.
    #[inline]
    pub(crate) fn trailers_only(&self) -> Option<&HeaderMap> {
        Some(&self.parts.headers)
            .filter(|it| self.body.frames.is_empty() && status::code(it).is_some())
    }

    /// Whether this is a whole gRPC response that says `status` and nothing else.
    pub(crate) fn is_only(&self, status: &Status) -> bool {
        self.parts.status == StatusCode::OK
            && self.body.is_end_stream()
            && headers::is_grpc(&self.parts.headers)
            && status::is_written_in(status, &self.parts.headers)
    }

    /// `wrap` gets a body of what has been read.
    #[inline(always)]
    pub(crate) fn into_response<B, W>(
        head: PooledBox<Self>,
        wrap: impl FnOnce(Buffered<B>) -> W,
    ) -> Response<W> {
        head.into_inner(&SPARE, |Self { parts, body }| {
            Response::from_parts(parts, wrap(body.detached()))
        })
    }
}
