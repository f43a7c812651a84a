//! Chooses the path of a client's call.

use std::sync::Arc;

use http::Request;
use tonic::body::Body;

use super::around_attempt::Intercepted;
use super::caller::Caller;
use super::one_way::OneWay;
use super::terminal::Terminal;
use super::{Entrance, ResponseFuture, one_way};
use crate::attempt::{self, Admitted, Answer, Attempt, Carrier, Held, Outgoing};
use crate::engine::Ticket;
use crate::interceptor::{Call, Deadline, Shape};
use crate::telemetry::Probe;
use crate::wire::{Buffered, timeout};

impl Entrance {
    #[inline]
    pub(crate) fn send<C: Carrier<Outgoing>>(
        &self,
        carrier: &mut C,
        request: Request<Body>,
    ) -> ResponseFuture<C::Future> {
        match self.engine.admit() {
            Ok(ticket) if self.is_bare(&ticket, &request) => {
                send_direct(carrier, request, ticket, Deadline::default())
            }
            Ok(ticket) => self.send_by_plan(carrier, request, ticket),
            Err(refusal) => ResponseFuture::failed(refusal.into()),
        }
    }

    fn send_by_plan<C: Carrier<Outgoing>>(
        &self,
        carrier: &mut C,
        mut request: Request<Body>,
        mut ticket: Ticket,
    ) -> ResponseFuture<C::Future> {
        let deadline = match ticket.choose_plan(&request) {
            Ok(deadline) => deadline,
            Err(refusal) => return ResponseFuture::failed(refusal.into()),
        };
        if deadline.whole.is_some() && timeout::find(request.headers()).is_some() {
            // Each attempt writes the time that is left by then.
            request.headers_mut().remove(&timeout::HEADER);
        }
        let one_way = self.one_way.as_ref().filter(|_| ticket.traits.shape == Some(Shape::OneWay));
        let probe = Probe::start(self.telemetry.as_ref(), &ticket, &request);
        let has_policy = ticket.plan().has_interceptors() || ticket.retry().is_enabled();
        if !has_policy && probe.is_none() && one_way.is_none() {
            return send_direct(carrier, request, ticket, deadline);
        }

        let one_way = one_way.map(|places| (places, Arc::clone(&ticket.lane().runtime)));
        let call = Call::new(request, ticket.facts(0, deadline));
        let start = |one_way| {
            let carrier = carrier.clone();
            if ticket.plan().attempt_stages.is_empty() {
                return Caller::start(
                    Held::Alone(ticket),
                    probe,
                    call,
                    Sender { carrier, one_way },
                );
            }
            let ticket = Arc::new(ticket);
            let carrier = Intercepted::new(carrier, &ticket);
            Caller::start(Held::Shared(ticket), probe, call, Sender { carrier, one_way })
        };
        match one_way {
            Some((places, runtime)) => one_way::send(places, runtime, start),
            None => ResponseFuture::driven(start(None)),
        }
    }
}

#[inline]
fn send_direct<C: Carrier<Outgoing>>(
    carrier: &mut C,
    request: Request<Body>,
    ticket: Ticket,
    deadline: Deadline,
) -> ResponseFuture<C::Future> {
    let attempt = Attempt::within(deadline, ticket.plan().steering);
    let reply = carrier.carry(request.map(Buffered::new), attempt);
    ResponseFuture::direct(reply, C::why_waiting, Some(ticket), deadline)
}

/// The inside of a client's chain: one attempt or several.
struct Sender<C> {
    carrier: C,
    one_way: Option<Box<OneWay>>,
}

impl<C: Carrier<Outgoing>> Terminal for Sender<C> {
    #[inline(always)]
    async fn answer(self, admitted: &Admitted, mut call: Call) -> Answer {
        let written = match self.one_way {
            Some(one_way) => Some(Box::pin(one_way.take_place(&mut call)).await?),
            None => None,
        };
        attempt::run(admitted, self.carrier, call, written).await
    }
}
