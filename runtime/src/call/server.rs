//! Chooses the path of a server's call.

use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::pin;

use bytes::Bytes;
use http::Request;
use http_body::Body;

use super::Entrance;
use super::caller::Caller;
use super::request::{Received, RequestBody};
use super::response::ResponseFuture;
use super::scope::{Admitted, Held, Scope};
use super::terminal::Terminal;
use crate::attempt::Answer;
use crate::attempt::arrived::Arrived;
use crate::attempt::carrier::{Attempt, Carrier};
use crate::engine::deadline::{Deadline, has_passed};
use crate::engine::plan::Around;
use crate::engine::ticket::Ticket;
use crate::error::BoxError;
use crate::interceptor::Call;
use crate::telemetry::Probe;
use crate::wire::{status, timeout};

impl Entrance {
    #[inline]
    pub(crate) fn serve<B, C>(
        &self,
        ticket: Ticket,
        handlers: &mut C,
        request: Request<B>,
    ) -> ResponseFuture<C::Future>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
        C: Carrier<RequestBody<B>>,
    {
        if ticket.has_empty_policy()
            && !self.inspects_every_call
            && timeout::find(request.headers()).is_none()
        {
            return serve_direct(handlers, request, ticket, Deadline::default());
        }
        self.serve_by_plan(ticket, handlers, request)
    }

    fn serve_by_plan<B, C>(
        &self,
        mut ticket: Ticket,
        handlers: &mut C,
        request: Request<B>,
    ) -> ResponseFuture<C::Future>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
        C: Carrier<RequestBody<B>>,
    {
        let deadline =
            match ticket.choose_plan(request.uri().path(), timeout::find(request.headers())) {
                Ok(deadline) => deadline,
                Err(refusal) => return ResponseFuture::failed(refusal.into()),
            };
        let is_late = has_passed(deadline.until_headers);
        let around =
            if is_late || ticket.try_limits() { Around::Call } else { Around::UnadmittedCall };
        let probe = Probe::start(self.telemetry.as_ref(), &ticket, &request);
        if probe.is_some() || !ticket.plan().stages(around).is_empty() {
            let (parts, body) = request.into_parts();
            let call = Call::new(parts, Default::default(), ticket.facts(deadline));
            let receive = |call: &mut Call, exchange: &_| {
                *call.body_mut() =
                    tonic::body::Body::new(Received { body, exchange: Clone::clone(exchange) });
            };
            let admitted = Admitted { ticket: Held::Alone(ticket), around, probe };
            let handler = Handler { handlers: handlers.clone(), body: PhantomData };
            return ResponseFuture::driven(Caller::start(admitted, call, receive, handler));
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
    ResponseFuture::direct(reply, C::why_waiting, ticket, deadline)
}

/// The inside of a server's chain.
struct Handler<C, B> {
    handlers: C,
    body: PhantomData<fn(B)>,
}

impl<B: 'static, C: Carrier<RequestBody<B>>> Terminal for Handler<C, B> {
    type Body = C::Body;

    #[inline(always)]
    fn answer(mut self, scope: &Scope, call: Call) -> impl Future<Output = Answer<C::Body>> + Send {
        let reply = self.handlers.carry(call.into_request(RequestBody::driven), Attempt::default());
        async move {
            let mut reply = pin!(reply);
            poll_fn(|cx| {
                let progress = reply.as_mut().poll(cx);
                if progress.is_pending() {
                    scope.notes.hears_cut.set(true);
                }
                progress.map_ok(Arrived::from)
            })
            .await
        }
    }
}
