//! Chooses the path of a server's call.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use http::{Request, StatusCode};
use http_body::Body;

use super::caller::Caller;
use super::exchange::Exchange;
use super::request::Received;
use super::terminal::Terminal;
use super::{Entrance, RequestBody, ResponseFuture};
use crate::attempt::{Admitted, Answer, Attempt, Carrier, Head, Held};
use crate::engine::{Refusal, Ticket};
use crate::interceptor::{Call, Deadline};
use crate::rt::{Instant, TaskCell};
use crate::telemetry::Probe;
use crate::wire::{reply, status};

/// A request that has passed the stop gate, and has its generation and its deadline.
pub(crate) struct Accepted {
    ticket: Ticket,
    deadline: Result<Deadline, Refusal>,
    is_bare: bool,
}

impl Accepted {
    /// When the whole call's time runs out, unless an interceptor shortens that.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.deadline.as_ref().ok()?.whole
    }
}

impl Entrance {
    /// The first step of a server's call. It runs no user's code, so a transport takes it as it
    /// reads the request. The time that the call then waits for a thread counts against its
    /// deadline and its limits.
    #[inline]
    pub(crate) fn accept<B>(&self, request: &Request<B>) -> Result<Accepted, Refusal> {
        let mut ticket = self.engine.admit()?;
        if self.is_bare(&ticket, request) {
            return Ok(Accepted { ticket, deadline: Ok(Deadline::default()), is_bare: true });
        }
        let deadline = ticket.choose_plan(request);
        if deadline.as_ref().is_ok_and(|deadline| !deadline.has_passed()) {
            ticket.try_limits();
        }
        Ok(Accepted { ticket, deadline, is_bare: false })
    }

    #[inline]
    pub(crate) fn serve<B: Received, C: Carrier<RequestBody<B>>>(
        &self,
        Accepted { ticket, deadline, is_bare }: Accepted,
        handlers: &mut C,
        request: Request<B>,
    ) -> ResponseFuture<C::Future> {
        if is_bare {
            return serve_direct(handlers, request, ticket, Deadline::default());
        }
        let deadline = match deadline {
            Ok(deadline) => deadline,
            Err(refusal) => return ResponseFuture::failed(refusal.into()),
        };
        let probe = Probe::start(self.telemetry.as_ref(), &ticket, &request);
        if probe.is_some() || !ticket.stages().is_empty() {
            let (parts, body) = request.into_parts();
            let call = Call::new(
                Request::from_parts(parts, Default::default()),
                ticket.facts(0, deadline),
            );
            let handler = Handler { handlers: handlers.clone(), body: Some(body) };
            return ResponseFuture::driven(Caller::start(
                Held::Alone(ticket),
                probe,
                call,
                handler,
            ));
        }
        if deadline.has_passed() {
            return ResponseFuture::failed(status::deadline_exceeded());
        }
        serve_direct(handlers, request, ticket, deadline)
    }
}

#[inline]
fn serve_direct<B, C: Carrier<RequestBody<B>>>(
    handlers: &mut C,
    request: Request<B>,
    ticket: Ticket,
    deadline: Deadline,
) -> ResponseFuture<C::Future> {
    let reply = handlers.carry(request.map(RequestBody::direct), Attempt::default());
    ResponseFuture::direct(reply, C::why_waiting, Some(ticket), deadline)
}

/// The inside of a server's chain.
struct Handler<C, B> {
    handlers: C,
    /// The request's, until the call has it.
    body: Option<B>,
}

impl<B: Received, C: Carrier<RequestBody<B>>> Terminal for Handler<C, B> {
    #[inline(always)]
    fn connect(&mut self, call: &mut Call, exchange: &TaskCell<Exchange>) {
        *call.body_mut() =
            self.body.take().map(|it| RequestBody::watched(it, exchange)).unwrap_or_default();
    }

    #[inline(always)]
    fn answer(mut self, admitted: &Admitted, call: Call) -> impl Future<Output = Answer> {
        let reply = self.handlers.carry(call.into_request(RequestBody::boxed), Attempt::default());
        async move {
            let mut reply = pin!(reply);
            poll_fn(|cx| {
                let Poll::Ready(mut response) = reply.as_mut().poll(cx)? else {
                    return admitted.wait(None);
                };
                if response.status() != StatusCode::OK {
                    reply::check_opening(&mut response, Body::is_end_stream)?;
                }
                let mut head = Head::of(response, cx);
                let Head { parts, body } = &mut *head;
                reply::drop_early_status(parts, body);
                Poll::Ready(Ok(head))
            })
            .await
        }
    }
}
