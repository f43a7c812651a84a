//! Chooses the path of a server's call.

use std::future::poll_fn;
use std::marker::PhantomData;
use std::mem;
use std::pin::pin;
use std::task::Poll;

use http::{Request, StatusCode};
use http_body::Body;
use tonic::Status;

use super::caller::Caller;
use super::driver::drive;
use super::driver_state::DriverParts;
use super::request::Received;
use super::start_only::{self, Started};
use super::terminal::Invoker;
use super::{Dispatcher, RequestBody, ResponseFuture};
use crate::attempt::{Attempt, CallState, Carrier, Head, HeadResult, TicketRef};
use crate::engine::Ticket;
use crate::engine::limits::KeyParts;
use crate::interceptor::Call;
use crate::rt::Instant;
use crate::wire::{reply, status};

/// A request that has passed the stop gate, and has its generation and its deadline.
pub(crate) struct Accepted {
    /// `None` once the call has been served.
    ticket: Option<Ticket>,
    next: NextStep,
}

const SERVED_ONCE: &str = "a call is served once";

enum NextStep {
    /// Nothing applies to the call, so it goes straight to its handler.
    Handler,
    FollowPlan,
    Refuse(Status),
}

impl Accepted {
    #[inline]
    fn ticket(&self) -> &Ticket {
        self.ticket.as_ref().expect(SERVED_ONCE)
    }

    #[inline]
    pub(crate) fn generation(&self) -> u64 {
        self.ticket().generation_number()
    }

    pub(crate) fn has_empty_policy(&self) -> bool {
        self.ticket().has_empty_policy()
    }

    /// When the whole call's time runs out, unless an interceptor shortens that.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.ticket().deadline().whole
    }

    /// Whether the call is to run, and an `auto` limit learns from its time.
    pub(crate) fn is_timed_by_limits(&self) -> bool {
        matches!(self.next, NextStep::FollowPlan) && self.ticket().is_timed_by_limits()
    }
}

impl Dispatcher {
    /// The first step of a server's call, which gives `None` once stop has begun. It runs no user's
    /// code, so a transport takes it as it reads the request. The time that the call then waits for
    /// a thread counts against its deadline and its limits.
    #[inline(always)]
    pub(crate) fn accept<B>(&self, request: &Request<B>) -> Option<Accepted> {
        let is_plain = self.is_plain(request);
        let admitted = self.engine.admit(request).ok()?;
        if is_plain && admitted.is_bare() {
            return Some(Accepted {
                ticket: Some(admitted.into_ticket()),
                next: NextStep::Handler,
            });
        }
        let mut ticket = admitted.into_ticket();
        let next = self.accept_by_plan(request, &mut ticket, is_plain);
        Some(Accepted { ticket: Some(ticket), next })
    }

    #[inline]
    fn accept_by_plan<B>(
        &self,
        request: &Request<B>,
        ticket: &mut Ticket,
        is_plain: bool,
    ) -> NextStep {
        ticket.observe(request);
        if is_plain && ticket.has_empty_policy() {
            return NextStep::Handler;
        }
        let refusal = match self.plan(ticket, request, is_plain) {
            Ok(()) if ticket.deadline().has_passed() => Some(status::deadline_exceeded()),
            Ok(()) => ticket.enter_limits().err(),
            Err(malformed) => Some(malformed),
        };
        refusal.map_or(NextStep::FollowPlan, NextStep::Refuse)
    }

    /// It borrows `accepted`, so that a direct call's ticket is copied only into its response.
    #[inline(always)]
    pub(crate) fn serve<B: Received, C: Carrier<RequestBody<B>>>(
        &self,
        accepted: &mut Accepted,
        handlers: &mut C,
        request: Request<B>,
    ) -> ResponseFuture<C::Future> {
        match accepted.next {
            NextStep::Handler => serve_direct(handlers, request, &mut accepted.ticket),
            _ => self.serve_by_plan(accepted, handlers, request),
        }
    }

    #[inline(never)]
    fn serve_by_plan<B: Received, C: Carrier<RequestBody<B>>>(
        &self,
        accepted: &mut Accepted,
        handlers: &mut C,
        request: Request<B>,
    ) -> ResponseFuture<C::Future> {
        let slot = &mut accepted.ticket;
        let ticket = slot.as_ref().expect(SERVED_ONCE);
        let (deadline, has_interceptors) = (ticket.deadline(), ticket.plan().has_interceptors());
        let refusal = match mem::replace(&mut accepted.next, NextStep::Handler) {
            NextStep::Refuse(status) => Some(status),
            _ if deadline.has_passed() => Some(status::deadline_exceeded()),
            _ if has_interceptors => None,
            _ => ticket.enter_keyed_limits_directly(KeyParts::of(&request)).err(),
        };
        if let Some(status) = refusal {
            return self.refuse(slot.take().expect(SERVED_ONCE), &request, status);
        }
        let telemetry = self.start_telemetry(ticket, &request);
        if telemetry.is_none() && !has_interceptors && !ticket.is_held_by_limits() {
            return serve_direct(handlers, request, slot);
        }
        if telemetry.is_none() && ticket.is_start_only() && !ticket.is_queued() {
            return serve_start_only(handlers, request, slot);
        }
        let ticket = slot.take().expect(SERVED_ONCE);
        let info = ticket.info(0, deadline);
        let state = CallState::new(TicketRef::Owned(ticket), telemetry, deadline);
        ResponseFuture::driven(Caller::start(DriverParts::of_call(state, 0), |driver| {
            let request = request.map(|body| RequestBody::watched(body, &driver.exchange));
            drive(driver, Call::new(request, info), Handler(handlers.clone(), PhantomData::<fn(B)>))
        }))
    }
}

fn serve_start_only<B: Received, C: Carrier<RequestBody<B>>>(
    handlers: &mut C,
    request: Request<B>,
    slot: &mut Option<Ticket>,
) -> ResponseFuture<C::Future> {
    let ticket = slot.as_ref().expect(SERVED_ONCE);
    // A handler's body is boxed in any case, and this is that box.
    let request = request.map(|body| RequestBody::direct(body).into_boxed());
    let deadline = ticket.deadline();
    let mut call = Call::new(request, ticket.info(0, deadline));
    match start_only::run(ticket, &mut call) {
        Err(rejection) => {
            *slot = None;
            ResponseFuture::failed(rejection)
        }
        Ok(Started { needs_driver: false, .. }) => {
            let reply = handlers.carry(call.into_request(RequestBody::boxed), Attempt::default());
            ResponseFuture::direct::<_, C>(reply, slot.take())
        }
        Ok(Started { interceptors_run, .. }) => {
            let ticket = TicketRef::Owned(slot.take().expect(SERVED_ONCE));
            let state = CallState::new(ticket, None, deadline);
            ResponseFuture::driven(Caller::start(
                DriverParts::of_call(state, interceptors_run),
                |driver| {
                    *call.body_mut() =
                        RequestBody::watched(mem::take(call.body_mut()), &driver.exchange);
                    drive(driver, call, Handler(handlers.clone(), PhantomData::<fn(B)>))
                },
            ))
        }
    }
}

#[inline(always)]
fn serve_direct<B, C: Carrier<RequestBody<B>>>(
    handlers: &mut C,
    request: Request<B>,
    ticket: &mut Option<Ticket>,
) -> ResponseFuture<C::Future> {
    let reply = handlers.carry(request.map(RequestBody::direct), Attempt::default());
    ResponseFuture::direct::<_, C>(reply, ticket.take())
}

/// A server's invoker, for requests whose body is a `B`.
struct Handler<C, B>(C, PhantomData<fn(B)>);

impl<B: Received, C: Carrier<RequestBody<B>>> Invoker for Handler<C, B> {
    #[inline(always)]
    fn invoke(mut self, state: &CallState, call: Call) -> impl Future<Output = HeadResult> {
        let reply = self.0.carry(call.into_request(RequestBody::boxed), Attempt::default());
        async move {
            let mut reply = pin!(reply);
            poll_fn(|cx| {
                let Poll::Ready(mut response) = reply.as_mut().poll(cx)? else {
                    return state.wait_on_carrier(None);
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
