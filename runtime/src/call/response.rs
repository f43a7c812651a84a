//! What a caller holds: the future of a response's headers, then its body. On the direct path
//! each is the carrier's own plus the call's ticket.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body::{Body, Frame};
use pin_project_lite::pin_project;
use tonic::{Code, Status};

use super::caller::Caller;
use crate::attempt::{Answer, Head, Held, HoldUp};
use crate::engine::Ticket;
use crate::interceptor::{Call, Deadline, Side, exceeded_while};
use crate::rt::Timer;
use crate::wire::{Buffered, Messages, status};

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
            timer: Timer,
            why_waiting: fn(&F) -> Option<HoldUp>,
            deadline: Deadline,
            ticket: Option<Ticket>,
        },
        Driven { caller: Option<Caller> },
        Whole { response: BoxFuture<'static, Answer> },
    }
}

impl<F> ResponseFuture<F> {
    /// Only the gates' reference has no ticket.
    #[inline]
    pub(crate) fn direct(
        reply: F,
        why_waiting: fn(&F) -> Option<HoldUp>,
        ticket: Option<Ticket>,
        deadline: Deadline,
    ) -> Self {
        let timer = Timer::default();
        Self { path: Path::Direct { reply, timer, why_waiting, deadline, ticket } }
    }

    pub(super) fn driven(caller: Caller) -> Self {
        Self { path: Path::Driven { caller: Some(caller) } }
    }

    /// For a response that no carrier has a part in.
    pub(super) fn whole(response: impl Future<Output = Answer> + Send + 'static) -> Self {
        Self { path: Path::Whole { response: Box::pin(response) } }
    }

    pub(crate) fn failed(status: Status) -> Self {
        Self::whole(async { Err(status) })
    }
}

impl<F: Future<Output = Result<Response<B>, Status>>, B: Messages> Future for ResponseFuture<F> {
    type Output = Result<Response<ResponseBody<B>>, Status>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut path = self.as_mut().project().path;
        match path.as_mut().project() {
            PathProjection::Direct { mut reply, timer, why_waiting, deadline, ticket } => {
                let status = match reply.as_mut().poll(cx) {
                    Poll::Ready(Ok(response)) if deadline.whole.is_none() => {
                        let tail = Tail::Direct(ticket.take());
                        return Poll::Ready(Ok(
                            response.map(|it| ResponseBody { ahead: Buffered::new(it), tail })
                        ));
                    }
                    Poll::Ready(Ok(response)) => {
                        match keep_deadline(response, ticket.take(), *deadline, cx) {
                            Ok(ended) => return Poll::Ready(Ok(ended)),
                            Err(caller) => {
                                path.set(Path::Driven { caller: Some(caller) });
                                return self.poll(cx);
                            }
                        }
                    }
                    _ if is_cut(ticket) => status::stopped(),
                    Poll::Ready(Err(status)) => deadline.explain(status),
                    Poll::Pending => match deadline.current.zip(ticket.as_ref()) {
                        Some((at, ticket)) if timer.poll(at, ticket.runtime(), cx) => {
                            exceeded_while(why_waiting(&reply).as_deref())
                        }
                        _ => return Poll::Pending,
                    },
                };
                // Ends the call now, rather than when the caller drops the future.
                path.set(Path::Driven { caller: None });
                Poll::Ready(Err(status))
            }
            PathProjection::Driven { caller } => ResponseBody::poll_response(caller, cx),
            PathProjection::Whole { response } => response.as_mut().poll(cx).map_ok(|head| {
                Head::into_response(head, |ahead| ResponseBody { ahead, tail: Tail::Direct(None) })
            }),
        }
    }
}

/// A direct call's deadline must be kept after its headers too, even if nobody reads. If its
/// response is still open, that takes a driver.
fn keep_deadline<B: Messages>(
    response: Response<B>,
    mut ticket: Option<Ticket>,
    deadline: Deadline,
    cx: &mut Context<'_>,
) -> Result<Response<ResponseBody<B>>, Caller> {
    let mut response = response.map(Buffered::new);
    let is_open = match status::code(response.headers()) {
        Some(code) => code == Code::Cancelled && deadline.is_due(),
        None => {
            response.body_mut().read_ahead(cx);
            !response.body().has_ended() || deadline.is_due()
        }
    };
    let Some(mut ticket) = ticket.take_if(|_| is_open) else {
        return Ok(response.map(|ahead| ResponseBody { ahead, tail: Tail::Direct(ticket) }));
    };
    // A direct call's reply is never withheld, whatever its shape.
    ticket.traits = Default::default();
    let call = Call::new(Request::default(), ticket.facts(0, Deadline::at(deadline.whole)));
    Err(Caller::start(Held::Alone(ticket), None, call, Head::of(response, cx)))
}

/// A layer's transport knows nothing of stop, so its direct calls end at their next poll.
#[inline]
fn is_cut(ticket: &Option<Ticket>) -> bool {
    ticket.as_ref().is_some_and(Ticket::is_cut)
}

/// A response's messages and trailers. The call ends when this does, or is dropped.
pub struct ResponseBody<B> {
    ahead: Buffered<B>,
    tail: Tail,
}

enum Tail {
    Direct(Option<Ticket>),
    /// Has whatever follows `ahead`.
    Driven(Caller),
}

impl<B> ResponseBody<B> {
    /// Waits for the response's headers, and moves the caller's end into its body.
    #[inline]
    pub(super) fn poll_response(
        caller: &mut Option<Caller>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Response<Self>, Status>> {
        let head = ready!(caller.as_mut().expect("polled after it was ready").poll_head(cx));
        let tail =
            caller.take().filter(|it| !it.has_ended).map_or(Tail::Direct(None), Tail::Driven);
        Poll::Ready(Ok(Head::into_response(head?, |ahead| Self { ahead, tail })))
    }
}

impl<B> Default for ResponseBody<B> {
    /// An empty body.
    fn default() -> Self {
        Self { ahead: Buffered::default(), tail: Tail::Direct(None) }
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
            Tail::Driven(caller) if ahead.is_end_stream() => Some(ready!(caller.poll_frame(cx))),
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

/// For a transport that is about to end a call itself, and drop it.
pub(crate) trait Interrupt {
    /// Gives the call's interceptors and telemetry `status`, in place of CANCELLED.
    fn interrupt(&self, status: &Status);
}

impl<F> Interrupt for ResponseFuture<F> {
    fn interrupt(&self, status: &Status) {
        if let Path::Driven { caller: Some(caller) } = &self.path {
            caller.refuse(status.clone());
        }
    }
}

impl<B> Interrupt for ResponseBody<B> {
    fn interrupt(&self, status: &Status) {
        if let Tail::Driven(caller) = &self.tail {
            caller.refuse(status.clone());
        }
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
