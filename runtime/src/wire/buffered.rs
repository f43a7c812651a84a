//! A body whose first frames have been read ahead. Frames are shared, never copied.

use std::collections::VecDeque;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame};
use tonic::Status;

use super::framing::{self, Framing};

/// A body as the policy code handles it.
pub trait Messages: Body<Data = Bytes, Error = Status> + Unpin + Send + 'static {}

impl<B: Body<Data = Bytes, Error = Status> + Unpin + Send + 'static> Messages for B {}

/// A queue of data frames that does not allocate for the single frame of a unary call.
#[derive(Clone, Debug, Default)]
pub(crate) struct Frames {
    first: Option<Bytes>,
    #[expect(clippy::box_collection, reason = "rarely there, and every call moves and drops it")]
    later: Option<Box<VecDeque<Bytes>>>,
}

impl Frames {
    pub(crate) fn one(frame: Bytes) -> Self {
        Self { first: Some(frame), later: None }
    }

    #[inline]
    pub(crate) fn push(&mut self, frame: Bytes) -> &Bytes {
        if self.first.is_none() {
            return self.first.insert(frame);
        }
        let later = self.later.get_or_insert_default();
        later.push_back(frame);
        &later[later.len() - 1]
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Bytes> {
        mem::replace(&mut self.first, self.later.as_mut().and_then(|later| later.pop_front()))
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    #[inline]
    pub(crate) fn last(&self) -> Option<&Bytes> {
        self.later.as_ref().and_then(|later| later.back()).or(self.first.as_ref())
    }

    #[inline]
    pub(crate) fn has_several(&self) -> bool {
        self.later.as_ref().is_some_and(|later| !later.is_empty())
    }

    /// Whether the first frame has a whole message, as that of most replies does.
    #[inline]
    pub(crate) fn starts_with_message(&self) -> bool {
        self.first.as_deref().and_then(framing::split).is_some()
    }

    #[inline]
    pub(crate) fn framing(&self) -> Framing {
        let mut framing = Framing::default();
        self.first.iter().for_each(|frame| _ = framing.feed(frame));
        self.later.iter().flat_map(|later| &**later).for_each(|frame| _ = framing.feed(frame));
        framing
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Bytes> {
        self.first.iter().chain(self.later.iter().flat_map(|later| later.iter()))
    }
}

/// How a body ended: with trailers, without them, or with an error.
pub(crate) type End = Result<Option<HeaderMap>, Status>;

/// What follows the frames that were read ahead.
#[derive(Debug)]
pub(crate) enum Rest<B> {
    Open(B),
    Ended(End),
}

/// The next thing that a body yields.
pub(crate) enum Item {
    Data(Bytes),
    End(End),
}

#[inline]
pub(crate) fn poll_item(body: &mut impl Messages, cx: &mut Context<'_>) -> Poll<Item> {
    Poll::Ready(match ready!(Pin::new(body).poll_frame(cx)) {
        Some(Ok(frame)) => match frame.into_data() {
            Ok(data) => Item::Data(data),
            Err(frame) => Item::End(Ok(frame.into_trailers().ok())),
        },
        Some(Err(status)) => Item::End(Err(status)),
        None => Item::End(Ok(None)),
    })
}

#[derive(Debug)]
pub struct Buffered<B> {
    pub(crate) frames: Frames,
    pub(crate) rest: Rest<B>,
}

impl<B> Default for Buffered<B> {
    fn default() -> Self {
        Self::ended(Frames::default(), Ok(None))
    }
}

impl<B> Buffered<B> {
    #[inline]
    pub(crate) fn new(body: B) -> Self {
        Self { frames: Frames::default(), rest: Rest::Open(body) }
    }

    pub(crate) fn ended(frames: Frames, end: End) -> Self {
        Self { frames, rest: Rest::Ended(end) }
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.rest, Rest::Ended(_))
    }

    /// What has been read, without the body that it came from.
    #[inline]
    pub(crate) fn detached<T>(self) -> Buffered<T> {
        match self.rest {
            Rest::Open(_) => Buffered::ended(self.frames, Ok(None)),
            Rest::Ended(end) => Buffered::ended(self.frames, end),
        }
    }

    /// Whether the underlying body has not been read from.
    fn is_untouched(&self) -> bool {
        self.frames.first.is_none() && !self.has_ended()
    }

    /// Puts back frames that were taken from the front.
    pub(crate) fn rewind(&mut self, taken: Frames) {
        let mut unread = mem::replace(&mut self.frames, taken);
        while let Some(frame) = unread.pop() {
            self.frames.push(frame);
        }
    }
}

impl<B: Messages> Buffered<B> {
    /// Buffers one more frame and returns it, or `None` at the end of the body, which then moves
    /// to `spent`.
    #[inline]
    pub(crate) fn poll_more(
        &mut self,
        cx: &mut Context<'_>,
        spent: &mut Option<B>,
    ) -> Poll<Option<&Bytes>> {
        let Rest::Open(body) = &mut self.rest else { return Poll::Ready(None) };
        Poll::Ready(match ready!(poll_item(body, cx)) {
            Item::Data(data) => Some(self.frames.push(data)),
            Item::End(end) => {
                self.end(end, spent);
                None
            }
        })
    }

    /// Ends it. A body that was still open moves to `spent`.
    #[inline]
    pub(crate) fn end(&mut self, end: End, spent: &mut Option<B>) {
        if let Rest::Open(body) = mem::replace(&mut self.rest, Rest::Ended(end)) {
            *spent = Some(body);
        }
    }

    /// Buffers one more frame, shows it to `framing`, and returns its length.
    pub(crate) fn poll_framed(
        &mut self,
        cx: &mut Context<'_>,
        framing: &mut Framing,
    ) -> Poll<Option<usize>> {
        let frame = ready!(self.poll_more(cx, &mut None)).inspect(|frame| _ = framing.feed(frame));
        Poll::Ready(frame.map(Bytes::len))
    }

    /// Reads, without waiting, just far enough to find the end of a body of one frame.
    pub(crate) fn read_ahead(&mut self, cx: &mut Context<'_>) {
        while !self.frames.has_several()
            && matches!(self.poll_more(cx, &mut None), Poll::Ready(Some(_)))
        {}
    }
}

impl<B: Messages> Body for Buffered<B> {
    type Data = Bytes;
    type Error = Status;

    #[inline]
    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if self.frames.first.is_some() {
            return Poll::Ready(self.frames.pop().map(|data| Ok(Frame::data(data))));
        }
        match &mut self.rest {
            Rest::Open(body) => Pin::new(body).poll_frame(cx),
            Rest::Ended(end) => {
                let end = mem::replace(end, Ok(None));
                Poll::Ready(end.map(|trailers| trailers.map(Frame::trailers)).transpose())
            }
        }
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.frames.first.is_none()
            && match &self.rest {
                Rest::Open(body) => body.is_end_stream(),
                Rest::Ended(end) => matches!(end, Ok(None)),
            }
    }
}

impl Buffered<tonic::body::Body> {
    /// [`read_ahead`](Self::read_ahead) from `body`, which is boxed only if that leaves it open.
    #[inline]
    pub(crate) fn take_over(&mut self, mut body: impl Messages, cx: &mut Context<'_>) {
        while !self.frames.has_several() {
            match poll_item(&mut body, cx) {
                Poll::Ready(Item::Data(data)) => _ = self.frames.push(data),
                Poll::Ready(Item::End(end)) => return self.rest = Rest::Ended(end),
                Poll::Pending => break,
            }
        }
        self.rest = Rest::Open(tonic::body::Body::new(body));
    }

    /// Boxes it, unless it is only the box that it was made from.
    pub(crate) fn into_boxed(self) -> tonic::body::Body {
        match (self.is_untouched(), self) {
            (true, Self { rest: Rest::Open(body), .. }) => body,
            (_, read) => tonic::body::Body::new(read),
        }
    }
}
