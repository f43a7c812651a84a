//! What a caller holds after a response's headers. On the direct path it is the carrier's own body,
//! plus the call's ticket.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Response;
use http_body::{Body, Frame};
use tonic::Status;

use super::Interrupt;
use super::caller::Caller;
use super::direct_body::DirectBody;
use crate::attempt::Head;
use crate::engine::Ticket;
use crate::interceptor::Side;
use crate::rt::PooledBox;
use crate::wire::{Buffered, Messages, status};

/// A response's messages and trailers. The call ends when this does, or is dropped.
pub struct ResponseBody<B> {
    /// All of a direct call's body, or what a driver has read ahead.
    buffered: Buffered<B>,
    tail: Tail,
}

/// What keeps a call open while its response is read.
enum Tail {
    /// The call has ended.
    None,
    Direct(DirectBody),
    /// The rest of the response comes through the driver's exchange.
    Driven(Caller),
}

impl<B> ResponseBody<B> {
    /// A direct call's response, whose body takes the ticket.
    #[inline(always)]
    pub(super) fn direct<T>(
        response: Response<T>,
        buffer: impl FnOnce(T) -> Buffered<B>,
        ticket: &mut Option<Ticket>,
    ) -> Response<Self> {
        let http = response.status();
        let tail = |ticket| Tail::Direct(DirectBody::new(ticket, http));
        response.map(|body| Self {
            buffered: buffer(body),
            tail: ticket.take().map_or(Tail::None, tail),
        })
    }

    /// The response of a call that has ended.
    #[inline(always)]
    pub(super) fn whole(head: PooledBox<Head>) -> Response<Self> {
        Head::into_response(head, |buffered| Self { buffered, tail: Tail::None })
    }

    /// Waits for the response's headers, and moves the caller's end into its body.
    #[inline(always)]
    pub(super) fn poll_response(
        caller: &mut Option<Caller>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Response<Self>, Status>> {
        let head = ready!(caller.as_mut().expect("polled after it was ready").poll_head(cx));
        let tail = caller.take().filter(|it| !it.has_ended).map_or(Tail::None, Tail::Driven);
        Poll::Ready(Ok(Head::into_response(head?, |buffered| Self { buffered, tail })))
    }
}

impl<B> Default for ResponseBody<B> {
    /// An empty body.
    fn default() -> Self {
        Self { buffered: Buffered::default(), tail: Tail::None }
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
        let Self { buffered, tail } = &mut *self;
        let frame = match tail {
            Tail::Direct(DirectBody { ticket, .. }) if ticket.is_cut() => {
                let on_server = ticket.shared().side == Side::Server;
                *self = Self::default();
                // A client may be in the middle of a message, where tonic ignores trailers.
                let trailers = || Frame::trailers(status::to_trailers(Err(status::stopped())));
                return Poll::Ready(Some(on_server.then(trailers).ok_or_else(status::stopped)));
            }
            Tail::Driven(caller) if buffered.is_end_stream() => Some(ready!(caller.poll_frame(cx))),
            _ => ready!(Pin::new(buffered).poll_frame(cx)),
        };
        if let Tail::Direct(direct) = tail {
            direct.observe(frame.as_ref());
        }
        if !matches!(&frame, Some(Ok(frame)) if frame.is_data()) {
            *tail = Tail::None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        !matches!(self.tail, Tail::Driven(_)) && self.buffered.is_end_stream()
    }
}

impl<B> Interrupt for ResponseBody<B> {
    fn interrupt(&self, status: &Status) {
        match &self.tail {
            Tail::None => {}
            Tail::Direct(direct) => direct.ticket.finish(|| status.code()),
            Tail::Driven(caller) => caller.cancel_with(status.clone()),
        }
    }
}

impl<B> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
