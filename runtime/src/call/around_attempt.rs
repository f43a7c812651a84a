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
use super::driver::drive;
use super::driver_state::DriverParts;
use super::terminal::Invoker;
use crate::attempt::{
    Attempt, CallState, Carrier, Head, HeadResult, History, Outgoing, TicketRef, WaitReason,
};
use crate::engine::{EndpointName, Ticket};
use crate::interceptor::{Call, Deadline};
use crate::rt::{Mutex, lock};
use crate::wire::Buffered;

/// A carrier with the plan's attempt interceptors around it.
#[derive(Clone)]
pub(super) struct Intercepted<C> {
    carrier: C,
    ticket: Arc<Ticket>,
    reports: Arc<Mutex<Reports>>,
}

/// What the real carrier tells the schedule and the call's other attempts, past the interceptors.
#[derive(Default)]
struct Reports {
    history: History,
    waiting_for: Option<WaitReason>,
    /// By the attempt's number.
    endpoints: Vec<(u32, Arc<EndpointName>)>,
}

impl Reports {
    fn endpoint(&self, attempt: u32) -> Option<&Arc<EndpointName>> {
        self.endpoints.iter().rfind(|(number, _)| *number == attempt).map(|(_, endpoint)| endpoint)
    }
}

impl<C> Intercepted<C> {
    pub(super) fn new(carrier: C, ticket: &Arc<Ticket>) -> Self {
        Self { carrier, ticket: Arc::clone(ticket), reports: Arc::default() }
    }
}

impl<C: Carrier<Outgoing>> Carrier<Outgoing> for Intercepted<C> {
    type Body = ResponseBody<Body>;
    type Future = InterceptedFuture;

    fn carry(&mut self, request: Request<Outgoing>, attempt: Attempt) -> InterceptedFuture {
        let (number, deadline) = (attempt.number, Deadline::at(attempt.deadline));
        let call = Call::new(request.map(Outgoing::into_boxed), self.ticket.info(number, deadline));
        let (carrier, reports) = (self.carrier.clone(), Arc::clone(&self.reports));
        let invoker = SingleAttempt { carrier, attempt, reports: Arc::clone(&reports) };
        let ticket = TicketRef::Shared(Arc::clone(&self.ticket));
        let parts = DriverParts {
            call: CallState::new(ticket, None, deadline),
            interceptors_run: 0,
            is_attempt: true,
        };
        let caller = Some(Caller::start(parts, |driver| drive(driver, call, invoker)));
        InterceptedFuture { number, caller, reports }
    }

    fn history(attempt: &InterceptedFuture) -> History {
        lock(&attempt.reports).history
    }

    fn why_waiting(attempt: &InterceptedFuture) -> Option<WaitReason> {
        lock(&attempt.reports).waiting_for.clone()
    }

    fn endpoint(attempt: &InterceptedFuture) -> Option<Arc<EndpointName>> {
        lock(&attempt.reports).endpoint(attempt.number).cloned()
    }
}

pub(super) struct InterceptedFuture {
    number: u32,
    caller: Option<Caller>,
    reports: Arc<Mutex<Reports>>,
}

impl Future for InterceptedFuture {
    type Output = Result<Response<ResponseBody<Body>>, Status>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        ResponseBody::poll_response(&mut self.caller, cx)
    }
}

/// The invoker inside an attempt's chain.
struct SingleAttempt<C> {
    carrier: C,
    attempt: Attempt,
    reports: Arc<Mutex<Reports>>,
}

impl<C: Carrier<Outgoing>> Invoker for SingleAttempt<C> {
    async fn invoke(mut self, state: &CallState, call: Call) -> HeadResult {
        // Other attempts may have picked their endpoints while interceptors held this one back.
        let (number, history) = (self.attempt.number, lock(&self.reports).history);
        let reports_endpoint = self.attempt.reports_endpoint || state.wants_endpoints();
        let attempt =
            Attempt { deadline: state.deadline().whole, history, reports_endpoint, ..self.attempt };
        let mut sending = pin!(self.carrier.carry(call.into_request(Buffered::new), attempt));
        poll_fn(|cx| {
            let progress = sending.as_mut().poll(cx);
            let mut reports = lock(&self.reports);
            reports.history.merge(C::history(&sending));
            reports.waiting_for = C::why_waiting(&sending);
            let is_known =
                |it: &Arc<_>| reports.endpoint(number).is_some_and(|known| Arc::ptr_eq(known, it));
            let moved_to = C::endpoint(&sending).filter(|it| !is_known(it));
            state.log_endpoint(number, moved_to.as_deref());
            reports.endpoints.extend(moved_to.map(|endpoint| (number, endpoint)));
            drop(reports);
            progress.map_ok(|response| Head::of(response, cx))
        })
        .await
    }
}
