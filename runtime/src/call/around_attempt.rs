//! Attempt interceptors. Each attempt becomes a call with a driver of its own, which the schedule
//! takes for a carrier.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Frame;
use pin_project_lite::pin_project;
use tonic::Status;
use tonic::body::Body;

use super::caller::Caller;
use super::response::ResponseBody;
use super::scope::{Admitted, Held, Scope};
use super::terminal::Terminal;
use crate::attempt::carrier::{Attempt, Carrier, HoldUp};
use crate::attempt::history::History;
use crate::attempt::{Answer, Outgoing};
use crate::engine::deadline::Deadline;
use crate::engine::plan::Around;
use crate::engine::ticket::Ticket;
use crate::interceptor::{Call, Facts};
use crate::rt::{Mutex, lock};
use crate::wire::buffered::Buffered;

#[derive(Clone)]
pub(super) struct Intercepted<C> {
    pub(super) carrier: C,
    pub(super) ticket: Arc<Ticket>,
}

/// What the schedule and the real carrier tell each other, past the interceptors.
type Relay = Arc<Mutex<Relayed>>;

#[derive(Default)]
struct Relayed {
    history: History,
    waiting_for: Option<HoldUp>,
    is_blamed: bool,
}

impl<C: Carrier<Outgoing>> Carrier<Outgoing> for Intercepted<C> {
    type Body = Outer<ResponseBody<Body>>;
    type Future = Outer<Option<Caller>>;

    const IS_INTERCEPTED: bool = true;

    fn carry(&mut self, request: Request<Outgoing>, attempt: Attempt) -> Self::Future {
        let facts =
            Facts { attempt: attempt.number, ..self.ticket.facts(Deadline::at(attempt.deadline)) };
        let (parts, body) = request.into_parts();
        let call = Call::new(parts, body.into_boxed(), facts);
        let ticket = Held::Shared(Arc::clone(&self.ticket));
        let admitted = Admitted { ticket, around: Around::Attempt, probe: None };
        let relay =
            Arc::new(Mutex::new(Relayed { history: attempt.history, ..Relayed::default() }));
        let terminal = Once { carrier: self.carrier.clone(), attempt, relay: Arc::clone(&relay) };
        let caller = Caller::start(admitted, call, |_, _| {}, terminal);
        Outer { inner: Some(caller), relay }
    }

    fn history(attempt: &Self::Future) -> History {
        lock(&attempt.relay).history
    }

    fn why_waiting(attempt: &Self::Future) -> Option<HoldUp> {
        lock(&attempt.relay).waiting_for.clone()
    }

    fn blame(attempt: &Self::Future) {
        lock(&attempt.relay).is_blamed = true;
    }

    fn blame_body(body: &Self::Body) {
        lock(&body.relay).is_blamed = true;
    }
}

/// An attempt's future or body, as the schedule has it.
pub(super) struct Outer<T> {
    inner: T,
    relay: Relay,
}

impl Future for Outer<Option<Caller>> {
    type Output = Result<Response<Outer<ResponseBody<Body>>>, Status>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let response = ready!(ResponseBody::poll_response(&mut self.inner, cx))?;
        Poll::Ready(Ok(response.map(|inner| Outer { inner, relay: Arc::clone(&self.relay) })))
    }
}

impl http_body::Body for Outer<ResponseBody<Body>> {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        Pin::new(&mut self.inner).poll_frame(cx)
    }
}

/// The inside of an attempt's chain.
struct Once<C> {
    carrier: C,
    attempt: Attempt,
    relay: Relay,
}

impl<C: Carrier<Outgoing>> Terminal for Once<C> {
    type Body = Inner<C::Body>;

    async fn answer(mut self, scope: &Scope, call: Call) -> Answer<Self::Body> {
        let attempt = Attempt { deadline: scope.deadline().whole, ..self.attempt };
        let sending = self.carrier.carry(call.into_request(Buffered::new), attempt);
        let mut sending = pin!(Inner { carried: sending, blame: C::blame, relay: self.relay });
        let response = poll_fn(|cx| {
            let mut this = sending.as_mut().project();
            let progress = this.carried.as_mut().poll(cx);
            let (history, waiting_for) = (C::history(&this.carried), C::why_waiting(&this.carried));
            let relayed = &mut *lock(this.relay);
            (relayed.history, relayed.waiting_for) = (history, waiting_for);
            progress
        });
        let (response, relay) = (response.await?, Arc::clone(&sending.relay));
        Ok(response.map(|carried| Inner { carried, blame: C::blame_body, relay }).into())
    }
}

pin_project! {
    /// The real carrier's future or body. It passes any blame on as it is dropped.
    struct Inner<T> {
        #[pin]
        carried: T,
        blame: fn(&T),
        relay: Relay,
    }

    impl<T> PinnedDrop for Inner<T> {
        fn drop(this: Pin<&mut Self>) {
            let is_blamed = lock(&this.relay).is_blamed;
            if is_blamed {
                (this.blame)(&this.carried);
            }
        }
    }
}

impl<B: http_body::Body> http_body::Body for Inner<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        self.project().carried.poll_frame(cx)
    }
}
