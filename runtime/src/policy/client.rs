//! Chooses the path of a client's call.

use http::{Request, Response};
use tonic::Status;
use tonic::body::Body;

use super::deadline::Deadline;
use super::engine::{Engine, Ticket};
use super::one_way;
use super::request::RequestBody;
use super::response::ResponseFuture;
use crate::Call;
use crate::attempt::carrier::{Attempt, Carrier};
use crate::interceptor::hooks::Taps;
use crate::methods::Shape;
use crate::pipeline::{Pipeline, Scope, Terminal};
use crate::retry::attempts;
use crate::wire::buffered::Buffered;
use crate::wire::{status, timeout};

/// A request's messages, as a carrier gets them.
pub(crate) type Upload = Buffered<Body>;

#[inline]
pub(crate) fn call<D: Carrier<Upload>>(
    engine: &Engine,
    carrier: &mut D,
    request: Request<Body>,
) -> ResponseFuture<D::Future> {
    let Some(ticket) = engine.admit() else { return ResponseFuture::failed(status::stopped()) };
    if ticket.is_bare() && timeout::find(request.headers()).is_none() {
        return send_direct(carrier, request, Some(ticket), Deadline::default());
    }
    plan(ticket, carrier, request)
}

#[inline]
pub(crate) fn send_direct<D: Carrier<Upload>>(
    carrier: &mut D,
    request: Request<Body>,
    ticket: Option<Ticket>,
    deadline: Deadline,
) -> ResponseFuture<D::Future> {
    let attempt = Attempt { deadline: deadline.whole, ..Attempt::default() };
    ResponseFuture::direct(carrier.carry(request.map(Buffered::new), attempt), ticket, deadline)
}

fn plan<D: Carrier<Upload>>(
    ticket: Ticket,
    carrier: &mut D,
    mut request: Request<Body>,
) -> ResponseFuture<D::Future> {
    let traits = ticket.shared().methods.traits(request.uri().path());
    // Each attempt writes the time that is left by then.
    let has_own = timeout::find(request.headers()).is_some();
    let own = has_own.then(|| request.headers_mut().remove(&timeout::HEADER)).flatten();
    let default = ticket.timeout().filter(|_| !has_own);
    let deadline = match Deadline::new(own.as_ref(), default, traits) {
        Ok(deadline) => deadline,
        Err(malformed) => return ResponseFuture::failed(malformed),
    };
    let one_way = ticket.shared().one_way.as_ref().filter(|_| traits.shape == Some(Shape::OneWay));
    let one_way = one_way.cloned();
    if !ticket.is_watched() && ticket.retry_for(traits).is_none() && one_way.is_none() {
        return send_direct(carrier, request, Some(ticket), deadline);
    }

    let (parts, body) = request.into_parts();
    let start = |written| {
        let attempt = Attempt { deadline: deadline.whole, written, ..Attempt::default() };
        let terminal = Attempts { carrier: carrier.clone(), body, attempt };
        Pipeline::start(ticket, traits, deadline, parts, terminal)
    };
    match one_way {
        Some(outstanding) => ResponseFuture::one_way(one_way::call(outstanding, deadline, start)),
        None => ResponseFuture::piped(start(None)),
    }
}

/// The inside of a client's chain: one attempt or several.
struct Attempts<D> {
    carrier: D,
    body: Body,
    attempt: Attempt,
}

impl<D: Carrier<Upload>> Terminal for Attempts<D> {
    type Body = D::Body;

    fn run(
        self,
        scope: &Scope,
        call: Call,
        taps: Option<Taps>,
    ) -> impl Future<Output = Result<Response<Buffered<D::Body>>, Status>> + Send {
        let Self { carrier, mut body, attempt } = self;
        if let Some(taps) = taps {
            body = Body::new(RequestBody::tapped(body, taps));
        }
        attempts::run(scope, carrier, call, body, attempt)
    }
}
