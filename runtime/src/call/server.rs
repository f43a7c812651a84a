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
use crate::engine::Ticket;
use crate::interceptor::{Call, Deadline};
use crate::rt::Joint;
use crate::telemetry::Probe;
use crate::wire::{reply, status};

impl Entrance {
    #[inline]
    pub(crate) fn serve<B: Received, C: Carrier<RequestBody<B>>>(
        &self,
        ticket: Ticket,
        handlers: &mut C,
        request: Request<B>,
    ) -> ResponseFuture<C::Future> {
        if self.is_bare(&ticket, &request) {
            return serve_direct(handlers, request, ticket, Deadline::default());
        }
        self.serve_by_plan(handlers, request, ticket)
    }

    fn serve_by_plan<B: Received, C: Carrier<RequestBody<B>>>(
        &self,
        handlers: &mut C,
        request: Request<B>,
        mut ticket: Ticket,
    ) -> ResponseFuture<C::Future> {
        let deadline = match ticket.choose_plan(&request) {
            Ok(deadline) => deadline,
            Err(refusal) => return ResponseFuture::failed(refusal.into()),
        };
        let is_late = deadline.has_passed();
        if !is_late {
            ticket.try_limits();
        }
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
        if is_late {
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
    fn connect(&mut self, call: &mut Call, exchange: &Joint<Exchange>) {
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
                Poll::Ready(Ok(Head::of(response, cx)))
            })
            .await
        }
    }
}
