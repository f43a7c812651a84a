//! Chooses the path of a server's call.

use futures_util::TryFutureExt;
use http::{Request, Response};
use tonic::Status;

use super::deadline::{Deadline, has_passed};
use super::engine::Ticket;
use super::request::RequestBody;
use super::response::ResponseFuture;
use crate::Call;
use crate::attempt::carrier::{Attempt, Carrier};
use crate::interceptor::hooks::Taps;
use crate::pipeline::{Pipeline, Scope, Terminal};
use crate::wire::buffered::Buffered;
use crate::wire::{status, timeout};

#[inline]
pub(crate) fn call<B: Send + 'static, D: Carrier<RequestBody<B>>>(
    ticket: Ticket,
    handlers: &mut D,
    request: Request<B>,
) -> ResponseFuture<D::Future> {
    if ticket.is_bare() && timeout::find(request.headers()).is_none() {
        return serve_direct(handlers, request, Some(ticket), Deadline::default());
    }
    plan(ticket, handlers, request)
}

#[inline]
pub(crate) fn serve_direct<B, D: Carrier<RequestBody<B>>>(
    handlers: &mut D,
    request: Request<B>,
    ticket: Option<Ticket>,
    deadline: Deadline,
) -> ResponseFuture<D::Future> {
    let reply = handlers.carry(request.map(RequestBody::plain), Attempt::default());
    ResponseFuture::direct(reply, ticket, deadline)
}

fn plan<B: Send + 'static, D: Carrier<RequestBody<B>>>(
    ticket: Ticket,
    handlers: &mut D,
    request: Request<B>,
) -> ResponseFuture<D::Future> {
    let traits = ticket.shared().methods.traits(request.uri().path());
    let own = timeout::find(request.headers());
    let deadline = match Deadline::new(own, ticket.timeout(), traits) {
        Ok(deadline) => deadline,
        Err(malformed) => return ResponseFuture::failed(malformed),
    };
    if ticket.is_watched() {
        let (parts, body) = request.into_parts();
        let terminal = Handler { handlers: handlers.clone(), body };
        return ResponseFuture::piped(Pipeline::start(ticket, traits, deadline, parts, terminal));
    }
    if has_passed(deadline.until_headers) {
        return ResponseFuture::failed(status::deadline_exceeded());
    }
    serve_direct(handlers, request, Some(ticket), deadline)
}

/// The inside of a server's chain.
struct Handler<D, B> {
    handlers: D,
    body: B,
}

impl<B: Send + 'static, D: Carrier<RequestBody<B>>> Terminal for Handler<D, B> {
    type Body = D::Body;

    fn run(
        mut self,
        scope: &Scope,
        call: Call,
        taps: Option<Taps>,
    ) -> impl Future<Output = Result<Response<Buffered<D::Body>>, Status>> + Send {
        let body = RequestBody::supervised(self.body, taps, scope.exchange());
        let reply = self.handlers.carry(call.into_request(body), Attempt::default());
        reply.map_ok(|response| response.map(Buffered::new))
    }
}
