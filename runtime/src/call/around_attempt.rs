//! Attempt interceptors. Each attempt becomes a call with a driver of its own, which the schedule
//! takes for a carrier.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use tonic::Status;
use tonic::body::Body;

use super::ResponseBody;
use super::caller::Caller;
use super::terminal::Terminal;
use crate::attempt::{Admitted, Answer, Attempt, Carrier, Head, Held, History, HoldUp, Outgoing};
use crate::engine::Ticket;
use crate::interceptor::{Call, Deadline};
use crate::rt::{Mutex, lock};
use crate::wire::Buffered;

#[derive(Clone)]
pub(super) struct Intercepted<C> {
    carrier: C,
    ticket: Arc<Ticket>,
    relay: Relay,
}

impl<C> Intercepted<C> {
    pub(super) fn new(carrier: C, ticket: &Arc<Ticket>) -> Self {
        Self { carrier, ticket: Arc::clone(ticket), relay: Relay::default() }
    }
}

/// What the real carrier tells the schedule and the other attempts, past the interceptors.
type Relay = Arc<Mutex<(History, Option<HoldUp>)>>;

impl<C: Carrier<Outgoing>> Carrier<Outgoing> for Intercepted<C> {
    type Body = ResponseBody<Body>;
    type Future = InterceptedFuture;

    fn carry(&mut self, request: Request<Outgoing>, attempt: Attempt) -> InterceptedFuture {
        let (ticket, deadline) = (Arc::clone(&self.ticket), Deadline::at(attempt.deadline));
        let call =
            Call::new(request.map(Outgoing::into_boxed), ticket.facts(attempt.number, deadline));
        let relay = Arc::clone(&self.relay);
        let terminal = Once { carrier: self.carrier.clone(), attempt, relay: Arc::clone(&relay) };
        InterceptedFuture {
            caller: Some(Caller::start(Held::Shared(ticket), None, call, terminal)),
            relay,
        }
    }

    fn history(attempt: &InterceptedFuture) -> History {
        lock(&attempt.relay).0
    }

    fn why_waiting(attempt: &InterceptedFuture) -> Option<HoldUp> {
        lock(&attempt.relay).1.clone()
    }
}

pub(super) struct InterceptedFuture {
    caller: Option<Caller>,
    relay: Relay,
}

impl Future for InterceptedFuture {
    type Output = Result<Response<ResponseBody<Body>>, Status>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        ResponseBody::poll_response(&mut self.caller, cx)
    }
}

/// The inside of an attempt's chain.
struct Once<C> {
    carrier: C,
    attempt: Attempt,
    relay: Relay,
}

impl<C: Carrier<Outgoing>> Terminal for Once<C> {
    async fn answer(mut self, admitted: &Admitted, call: Call) -> Answer {
        // Others may have picked their endpoints while interceptors held this one back.
        let history = lock(&self.relay).0;
        let attempt = Attempt { deadline: admitted.deadline().whole, history, ..self.attempt };
        let mut sending = pin!(self.carrier.carry(call.into_request(Buffered::new), attempt));
        poll_fn(|cx| {
            let progress = sending.as_mut().poll(cx);
            let mut relay = lock(&self.relay);
            relay.0.merge(C::history(&sending));
            relay.1 = C::why_waiting(&sending);
            drop(relay);
            progress.map_ok(|response| Head::of(response, cx))
        })
        .await
    }
}
