//! Chooses the path of a client's call.

use std::sync::Arc;

use http::Request;
use tonic::body::Body;

use super::around_attempt::Intercepted;
use super::caller::Caller;
use super::driver::drive;
use super::driver_state::DriverParts;
use super::one_way::OneWay;
use super::start_only::{self, Started};
use super::terminal::Invoker;
use super::{Dispatcher, ResponseFuture, one_way, retried};
use crate::attempt::{self, Attempt, CallState, Carrier, HeadResult, Outgoing, TicketRef};
use crate::engine::limits::KeyParts;
use crate::engine::{Admitted, Ticket};
use crate::interceptor::{Call, Shape};
use crate::wire::Buffered;

impl Dispatcher {
    #[inline]
    pub(crate) fn send<C: Carrier<Outgoing>>(
        &self,
        carrier: &mut C,
        request: Request<Body>,
    ) -> ResponseFuture<C::Future> {
        let is_plain = self.is_plain(&request);
        let admitted = match self.engine.admit(&request) {
            Ok(admitted) => admitted,
            Err(stopped) => return ResponseFuture::failed(stopped),
        };
        if is_plain && admitted.is_bare() {
            return send_direct(carrier, request, admitted.into_ticket());
        }
        self.send_by_plan(carrier, request, admitted, is_plain)
    }

    #[inline(never)]
    fn send_by_plan<C: Carrier<Outgoing>>(
        &self,
        carrier: &mut C,
        request: Request<Body>,
        admitted: Admitted,
        is_plain: bool,
    ) -> ResponseFuture<C::Future> {
        let mut ticket = admitted.into_ticket();
        ticket.observe(&request);
        if is_plain && ticket.has_empty_policy() {
            return send_direct(carrier, request, ticket);
        }
        if let Err(status) =
            self.plan(&mut ticket, &request, is_plain).and_then(|()| ticket.enter_limits())
        {
            return self.refuse(ticket, &request, status);
        }
        let has_interceptors = ticket.plan().has_interceptors();
        if !has_interceptors
            && let Err(status) = ticket.enter_keyed_limits_directly(KeyParts::of(&request))
        {
            return self.refuse(ticket, &request, status);
        }
        let one_way = self.one_way.as_ref().filter(|_| ticket.traits.shape == Some(Shape::OneWay));
        let telemetry = self.start_telemetry(&ticket, &request);
        let may_be_direct = telemetry.is_none() && one_way.is_none() && !ticket.is_queued();
        let mut needs_driver = !may_be_direct || has_interceptors || ticket.is_held_by_limits();
        if !needs_driver {
            return send_without_driver(carrier, request, ticket);
        }

        let deadline = ticket.deadline();
        let (mut call, mut interceptors_run) = (Call::new(request, ticket.info(0, deadline)), 0);
        if may_be_direct && ticket.is_start_only() {
            match start_only::run(&ticket, &mut call) {
                Ok(started) => Started { interceptors_run, needs_driver } = started,
                Err(rejection) => return ResponseFuture::failed(rejection),
            }
        }
        if !needs_driver {
            return send_without_driver(carrier, call.into_request(|body| body), ticket);
        }

        let one_way = one_way.map(|permits| (permits, Arc::clone(&ticket.lane().runtime)));
        let start = |one_way| {
            let carrier = carrier.clone();
            let parts = |ticket| {
                DriverParts::of_call(CallState::new(ticket, telemetry, deadline), interceptors_run)
            };
            if ticket.plan().attempt_interceptors.is_empty() {
                let sender = Sender { carrier, one_way };
                return Caller::start(parts(TicketRef::Owned(ticket)), |it| {
                    drive(it, call, sender)
                });
            }
            let ticket = Arc::new(ticket);
            let sender = Sender { carrier: Intercepted::new(carrier, &ticket), one_way };
            Caller::start(parts(TicketRef::Shared(ticket)), |it| drive(it, call, sender))
        };
        match one_way {
            Some((permits, runtime)) => one_way::send(permits, runtime, start),
            None => ResponseFuture::driven(start(None)),
        }
    }
}

#[inline(always)]
fn send_without_driver<C: Carrier<Outgoing>>(
    carrier: &mut C,
    request: Request<Body>,
    ticket: Ticket,
) -> ResponseFuture<C::Future> {
    match ticket.retry().is_enabled() {
        true => retried::send(carrier, request, ticket),
        false => send_direct(carrier, request, ticket),
    }
}

#[inline(always)]
fn send_direct<C: Carrier<Outgoing>>(
    carrier: &mut C,
    request: Request<Body>,
    ticket: Ticket,
) -> ResponseFuture<C::Future> {
    let attempt = Attempt::of(&ticket, ticket.deadline());
    let reply = carrier.carry(request.map(Buffered::new), attempt);
    ResponseFuture::direct::<_, C>(reply, Some(ticket))
}

/// A client's invoker, which makes one attempt or several.
struct Sender<C> {
    carrier: C,
    one_way: Option<Box<OneWay>>,
}

impl<C: Carrier<Outgoing>> Invoker for Sender<C> {
    #[inline(always)]
    async fn invoke(self, state: &CallState, mut call: Call) -> HeadResult {
        let written = match self.one_way {
            Some(one_way) => Some(Box::pin(one_way.acquire(&mut call)).await?),
            None => None,
        };
        attempt::run(state, self.carrier, call, written).await
    }
}
