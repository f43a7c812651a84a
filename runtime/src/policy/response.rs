//! What a caller holds: the future of a response's headers, then its body. On the direct path
//! each is the carrier's own plus the call's ticket.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Response};
use http_body::{Body, Frame};
use pin_project_lite::pin_project;
use tokio::time::Sleep;
use tonic::Status;

use super::deadline::{Deadline, poll_timer};
use super::engine::Ticket;
use super::sealed::Side;
use crate::pipeline::Pipeline;
use crate::wire::buffered::Messages;
use crate::wire::buffered::{Buffered, Frames};
use crate::wire::status;

pin_project! {
    /// Resolves when a call has response headers, or has failed without any.
    pub struct ResponseFuture<F> {
        #[pin]
        path: Path<F>,
    }
}

pin_project! {
    #[project = PathProjection]
    enum Path<F> {
        Direct {
            #[pin]
            reply: F,
            #[pin]
            timer: Option<Sleep>,
            deadline: Deadline,
            ticket: Option<Ticket>,
        },
        Piped { pipeline: Option<Pipeline> },
        OneWay { written: BoxFuture<'static, Result<(), Status>> },
        Failed { status: Status },
    }
}

impl<F> ResponseFuture<F> {
    #[inline]
    pub(super) fn direct(reply: F, ticket: Option<Ticket>, deadline: Deadline) -> Self {
        Self { path: Path::Direct { reply, timer: None, deadline, ticket } }
    }

    pub(super) fn piped(pipeline: Pipeline) -> Self {
        Self { path: Path::Piped { pipeline: Some(pipeline) } }
    }

    pub(super) fn one_way(written: BoxFuture<'static, Result<(), Status>>) -> Self {
        Self { path: Path::OneWay { written } }
    }

    pub(crate) fn failed(status: Status) -> Self {
        Self { path: Path::Failed { status } }
    }
}

impl<F, B> Future for ResponseFuture<F>
where
    F: Future<Output = Result<Response<B>, Status>>,
    B: Messages,
{
    type Output = Result<Response<ResponseBody<B>>, Status>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut path = self.project().path;
        match path.as_mut().project() {
            PathProjection::Direct { reply, timer, deadline, ticket } => {
                let mut response = match reply.poll(cx) {
                    Poll::Ready(Ok(response)) => response.map(Buffered::new),
                    Poll::Ready(Err(status)) if !is_cut(ticket) => {
                        let status = deadline.explain(status);
                        return fail(path, status);
                    }
                    _ if is_cut(ticket) => return fail(path, status::stopped()),
                    _ if poll_timer(timer, deadline.until_headers, cx) => {
                        return fail(path, status::deadline_exceeded());
                    }
                    _ => return Poll::Pending,
                };
                let (deadline, mut ticket) = (*deadline, ticket.take());
                if deadline.whole.is_some() && !response.body().is_end_stream() {
                    response.body_mut().read_ahead(cx);
                    // Something has to keep the deadline from here on, even if nobody reads.
                    let is_open = !response.body().has_ended() || deadline.is_due();
                    if let Some(ticket) = ticket.take_if(|_| is_open) {
                        let pipeline = Some(Pipeline::resume(ticket, deadline, response));
                        path.set(Path::Piped { pipeline });
                        return poll_piped(path, cx);
                    }
                }
                Poll::Ready(Ok(
                    response.map(|ahead| ResponseBody { ahead, tail: Tail::Direct(ticket) })
                ))
            }
            PathProjection::Piped { .. } => poll_piped(path, cx),
            PathProjection::OneWay { written } => {
                ready!(written.as_mut().poll(cx))?;
                let empty_message = Frames::one(Bytes::from_static(&[0; 5]));
                let trailers = status::to_trailers(Ok(HeaderMap::new()));
                let ahead = Buffered::ended(empty_message, Ok(Some(trailers)));
                Poll::Ready(Ok(Response::new(ResponseBody::new(ahead, None))))
            }
            PathProjection::Failed { status } => Poll::Ready(Err(status.clone())),
        }
    }
}

fn poll_piped<F, B>(
    path: Pin<&mut Path<F>>,
    cx: &mut Context<'_>,
) -> Poll<Result<Response<ResponseBody<B>>, Status>> {
    let PathProjection::Piped { pipeline: slot } = path.project() else { return Poll::Pending };
    let head = ready!(slot.as_mut().expect("polled after it was ready").poll_head(cx));
    let pipeline = slot.take().filter(|pipeline| !pipeline.has_ended());
    Poll::Ready(Ok(head?.map(|ahead| ResponseBody::new(ahead, pipeline))))
}

/// Ends the call now, rather than when the caller drops the future.
#[cold]
fn fail<F, T>(mut path: Pin<&mut Path<F>>, status: Status) -> Poll<Result<T, Status>> {
    path.set(Path::Piped { pipeline: None });
    Poll::Ready(Err(status))
}

/// A layer's transport knows nothing of stop, so its direct calls end at their next poll.
#[inline]
fn is_cut(ticket: &Option<Ticket>) -> bool {
    ticket.as_ref().is_some_and(|ticket| ticket.lane().cut.is_set())
}

/// A response's messages and trailers. The call ends when this does, or is dropped.
pub struct ResponseBody<B> {
    ahead: Buffered<B>,
    tail: Tail,
}

enum Tail {
    Direct(Option<Ticket>),
    /// Has whatever follows `ahead`.
    Piped(Pipeline),
}

impl<B> ResponseBody<B> {
    fn new(ahead: Buffered<B>, pipeline: Option<Pipeline>) -> Self {
        Self { ahead, tail: pipeline.map_or(Tail::Direct(None), Tail::Piped) }
    }
}

impl<B> Default for ResponseBody<B> {
    /// An empty body.
    fn default() -> Self {
        Self::new(Buffered::ended(Frames::default(), Ok(None)), None)
    }
}

impl<B: Messages> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = Status;

    #[inline]
    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Self { ahead, tail } = &mut *self;
        let frame = match tail {
            Tail::Direct(slot @ Some(_)) if is_cut(slot) => {
                let on_server =
                    slot.as_ref().is_some_and(|call| call.shared().side == Side::Server);
                *self = Self::default();
                // A client may be in the middle of a message, where tonic ignores trailers.
                let trailers = || Frame::trailers(status::to_trailers(Err(status::stopped())));
                return Poll::Ready(Some(on_server.then(trailers).ok_or_else(status::stopped)));
            }
            Tail::Piped(pipeline) if ahead.is_end_stream() => Some(ready!(pipeline.poll_frame(cx))),
            _ => ready!(Pin::new(ahead).poll_frame(cx)),
        };
        if !matches!(&frame, Some(Ok(frame)) if frame.is_data()) {
            *tail = Tail::Direct(None);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.tail, Tail::Direct(_)) && self.ahead.is_end_stream()
    }
}

impl<F> fmt::Debug for ResponseFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

impl<B> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
