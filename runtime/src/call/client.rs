//! Chooses the path of a client's call.

use std::sync::Arc;

use http::Request;
use tokio::sync::oneshot;
use tonic::body::Body;

use super::around_attempt::Intercepted;
use super::caller::Caller;
use super::response::ResponseFuture;
use super::scope::{Admitted, Held, Scope};
use super::terminal::Terminal;
use super::{Entrance, one_way};
use crate::attempt::carrier::{Attempt, Carrier};
use crate::attempt::{self, Answer, Outgoing};
use crate::engine::deadline::Deadline;
use crate::engine::plan::Around;
use crate::engine::ticket::Ticket;
use crate::interceptor::{Call, Shape};
use crate::policy::balancing::Steering;
use crate::telemetry::Probe;
use crate::wire::buffered::Buffered;
use crate::wire::timeout;

impl Entrance {
    #[inline]
    pub(crate) fn send<C: Carrier<Outgoing>>(
        &self,
        carrier: &mut C,
        request: Request<Body>,
    ) -> ResponseFuture<C::Future> {
        let ticket = match self.engine.admit() {
            Ok(ticket) => ticket,
            Err(refusal) => return ResponseFuture::failed(refusal.into()),
        };
        if ticket.has_empty_policy()
            && !self.inspects_every_call
            && timeout::find(request.headers()).is_none()
        {
            return send_direct(carrier, request, ticket, Deadline::default(), Steering::default());
        }
        self.send_by_plan(ticket, carrier, request)
    }

    fn send_by_plan<C: Carrier<Outgoing>>(
        &self,
        mut ticket: Ticket,
        carrier: &mut C,
        mut request: Request<Body>,
    ) -> ResponseFuture<C::Future> {
        // Each attempt writes the time that is left by then.
        let has_own = timeout::find(request.headers()).is_some();
        let own = has_own.then(|| request.headers_mut().remove(&timeout::HEADER)).flatten();
        let deadline = match ticket.choose_plan(request.uri().path(), own.as_ref()) {
            Ok(deadline) => deadline,
            Err(refusal) => return ResponseFuture::failed(refusal.into()),
        };
        let one_way = self.one_way.as_ref().filter(|_| ticket.traits.shape == Some(Shape::OneWay));
        let (plan, probe) =
            (ticket.plan(), Probe::start(self.telemetry.as_ref(), &ticket, &request));
        if !plan.has_interceptors()
            && probe.is_none()
            && ticket.retry().is_none()
            && one_way.is_none()
        {
            let steering = plan.steering;
            return send_direct(carrier, request, ticket, deadline, steering);
        }

        let (parts, body) = request.into_parts();
        let call = Call::new(parts, body, ticket.facts(deadline));
        let Some(places) = one_way else {
            return ResponseFuture::driven(start(ticket, probe, call, carrier.clone(), None));
        };
        let (places, home) = (Arc::clone(places), Arc::clone(&ticket.lane().home));
        let start = |written| start(ticket, probe, call, carrier.clone(), Some(written));
        ResponseFuture::one_way(one_way::send(places, home, deadline, start))
    }
}

fn start<C: Carrier<Outgoing>>(
    ticket: Ticket,
    probe: Option<Box<Probe>>,
    call: Call,
    carrier: C,
    written: Option<oneshot::Sender<()>>,
) -> Caller {
    let admitted = |ticket| Admitted { ticket, around: Around::Call, probe };
    if ticket.plan().stages(Around::Attempt).is_empty() {
        return Caller::start(
            admitted(Held::Alone(ticket)),
            call,
            |_, _| {},
            Sender { carrier, written },
        );
    }
    let ticket = Arc::new(ticket);
    let carrier = Intercepted { carrier, ticket: Arc::clone(&ticket) };
    Caller::start(admitted(Held::Shared(ticket)), call, |_, _| {}, Sender { carrier, written })
}

#[inline]
fn send_direct<C: Carrier<Outgoing>>(
    carrier: &mut C,
    request: Request<Body>,
    ticket: Ticket,
    deadline: Deadline,
    steering: Steering,
) -> ResponseFuture<C::Future> {
    let attempt = Attempt { deadline: deadline.whole, steering, ..Attempt::default() };
    let reply = carrier.carry(request.map(Buffered::new), attempt);
    ResponseFuture::direct(reply, C::why_waiting, ticket, deadline)
}

/// The inside of a client's chain: one attempt or several.
struct Sender<C> {
    carrier: C,
    written: Option<oneshot::Sender<()>>,
}

impl<C: Carrier<Outgoing>> Terminal for Sender<C> {
    type Body = C::Body;

    #[inline(always)]
    fn answer(self, scope: &Scope, call: Call) -> impl Future<Output = Answer<C::Body>> + Send {
        attempt::run(scope.lend(), self.carrier, call, self.written)
    }
}
