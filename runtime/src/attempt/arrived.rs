//! A response on its way from the carrier to the caller.

use std::cell::Cell;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::response::Parts;
use http::{HeaderMap, Response};
use tonic::Status;

use crate::rt::{Reused, Spare};
use crate::wire::buffered::{Buffered, End, Frames, Item, Messages, poll_item};
use crate::wire::status;

/// A response's headers, and as much of the rest as has been read.
pub(crate) struct Head {
    pub(crate) parts: Parts,
    pub(crate) frames: Frames,
    /// `Ok(None)` until the body has ended.
    pub(crate) end: End,
}

thread_local!(static SPARE: Spare<Head> = const { Cell::new(None) });

impl Head {
    #[inline(always)]
    pub(crate) fn boxed(parts: Parts) -> Reused<Self> {
        Reused::new(&SPARE, || Self { parts, frames: Frames::default(), end: Ok(None) })
    }

    pub(crate) fn only_a_status(result: Result<HeaderMap, Status>) -> Reused<Self> {
        Self::boxed(status::trailers_only(result, ()).into_parts().0)
    }

    /// `wrap` gets a body of what has been read.
    #[inline(always)]
    pub(crate) fn into_response<B, W>(
        head: Reused<Self>,
        wrap: impl FnOnce(Buffered<B>) -> W,
    ) -> Response<W> {
        head.into_inner(&SPARE, |Self { parts, frames, end }| {
            Response::from_parts(parts, wrap(Buffered::ended(frames, end)))
        })
    }
}

pub(crate) struct Arrived<B> {
    pub(crate) head: Reused<Head>,
    /// `None` once it has ended.
    pub(crate) body: Option<B>,
}

impl<B> From<Response<B>> for Arrived<B> {
    #[inline(always)]
    fn from(response: Response<B>) -> Self {
        let (parts, body) = response.into_parts();
        Self { head: Head::boxed(parts), body: Some(body) }
    }
}

impl<B> Arrived<B> {
    /// Whether the call's status is in its headers. Ask once the body has been read from.
    #[inline]
    pub(crate) fn is_only_a_status(&self) -> bool {
        self.head.frames.is_empty() && status::code(&self.head.parts.headers).is_some()
    }
}

impl<B: Messages> Arrived<B> {
    /// Reads one more frame and returns it, or `None` at the end of the body.
    #[inline]
    pub(crate) fn poll_more(&mut self, cx: &mut Context<'_>) -> Poll<Option<&Bytes>> {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        Poll::Ready(match ready!(poll_item(body, cx)) {
            Item::Data(data) => Some(self.head.frames.push(data)),
            Item::End(end) => {
                (self.head.end, self.body) = (end, None);
                None
            }
        })
    }

    /// Reads, without waiting, just far enough to find the end of a body of one frame.
    #[inline]
    pub(crate) fn read_ahead(&mut self, cx: &mut Context<'_>) {
        while !self.head.frames.has_several() && matches!(self.poll_more(cx), Poll::Ready(Some(_)))
        {
        }
    }
}
