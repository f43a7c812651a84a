//! The path of a call that something must see through to its end: interceptors, retry, telemetry,
//! or a deadline on an open stream.
//!
//! The *driver* is one future that owns the call's interceptors, timers and ticket. It sits in the
//! call's [`Exchange`], and the caller polls it there through a [`Pipeline`]. Messages go from the
//! carrier to the caller without passing through it. It moves to a task only when it has work
//! that no caller is there to do: it is woken while a stream is open, or must unwind after the
//! caller has its answer.

mod driver;
mod exchange;
mod reply;
mod scope;
mod stages;

use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body::Frame;
use tonic::Status;

pub(crate) use self::exchange::{Exchange, Spawner};
pub(crate) use self::scope::Scope;
use crate::interceptor::hooks::Taps;
use crate::interceptor::{Call, Completed, Outcome};
use crate::methods::Traits;
use crate::policy::deadline::Deadline;
use crate::policy::engine::Ticket;
use crate::policy::sealed::Side;
use crate::wire::buffered::Messages;
use crate::wire::buffered::{Buffered, End, Frames, Rest};
use crate::wire::status;

/// What the innermost interceptor's `next` runs.
pub(crate) trait Terminal: Send + 'static {
    type Body: Messages;

    /// Sends the request past `taps`, and returns the response as far as its headers.
    fn run(
        self,
        scope: &Scope,
        call: Call,
        taps: Option<Taps>,
    ) -> impl Future<Output = Result<Response<Buffered<Self::Body>>, Status>> + Send;
}

/// A response that has already arrived.
impl<B: Messages> Terminal for Response<Buffered<B>> {
    type Body = B;

    async fn run(self, _: &Scope, _: Call, _: Option<Taps>) -> Result<Self, Status> {
        Ok(self)
    }
}

/// The caller's end of a call. Dropping it cancels the call.
pub(crate) struct Pipeline {
    exchange: Arc<Exchange>,
    /// The caller will poll until the call ends, so the driver needs no other way to run.
    attended: bool,
    undeclared: bool,
    has_interceptors: bool,
    ended: bool,
}

impl Pipeline {
    pub(crate) fn start(
        ticket: Ticket,
        traits: Traits,
        deadline: Deadline,
        parts: Parts,
        terminal: impl Terminal,
    ) -> Self {
        let exchange = Arc::new(Exchange::new(ticket.lane()));
        let pipeline = Self {
            exchange: Arc::clone(&exchange),
            // A stub reads a single reply to its end. A server's peer might not.
            attended: traits.has_one_reply() && ticket.shared().side == Side::Client,
            undeclared: traits.shape.is_none(),
            has_interceptors: !ticket.chain().is_empty(),
            ended: false,
        };
        let scope = Scope::new(ticket, exchange, traits, deadline, &parts);
        let call = Call::new(parts, traits, deadline.until_headers, scope.ticket.number());
        // Allocating first lets the future be built in place. `Box::pin` would copy all of it.
        let driver = Box::write(Box::new_uninit(), driver::drive(scope, call, terminal));
        pipeline.exchange.seat(Box::into_pin(driver));
        pipeline
    }

    /// Takes over a direct call whose deadline outlasts its response headers.
    pub(crate) fn resume<B: Messages>(
        ticket: Ticket,
        deadline: Deadline,
        response: Response<Buffered<B>>,
    ) -> Self {
        let deadline = Deadline { until_headers: deadline.whole, ..deadline };
        let (no_request, ()) = Request::new(()).into_parts();
        Self::start(ticket, Traits::default(), deadline, no_request, response)
    }

    /// Whether the caller has been given the final status.
    pub(crate) fn has_ended(&self) -> bool {
        self.ended
    }

    pub(crate) fn spawner(&self) -> Spawner {
        self.exchange.spawner.clone()
    }

    /// Waits for the response's headers, with the frames that came with them. Unless the call
    /// [has ended](Self::has_ended), [`Self::poll_frame`] has the rest.
    pub(crate) fn poll_head<B>(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Response<Buffered<B>>, Status>> {
        self.exchange.run_driver(cx);
        let mut reply = self.exchange.reply();
        let verdict = reply.verdict.take();
        self.ended = verdict.is_some();
        let may_show = !reply.withheld || matches!(verdict, Some(Ok(_)));
        let Some(head) = reply.head.take_if(|_| may_show) else {
            let Some(verdict) = verdict else { return Poll::Pending };
            let nothing = Buffered::ended(Frames::default(), Ok(None));
            return Poll::Ready(Ok(status::trailers_only(Ok(verdict?.into_trailers()), nothing)));
        };
        let frames = mem::take(&mut reply.frames);
        let end =
            verdict.map_or(Ok(None), |verdict| last_frame(verdict, reply.framing.at_boundary()));
        drop(reply);
        if !self.ended && !self.attended {
            self.park();
        }
        Poll::Ready(Ok(Response::from_parts(head, Buffered::ended(frames, end))))
    }

    /// The next message frame, or else the final status as trailers or an error.
    pub(crate) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Frame<Bytes>, Status>> {
        let mut reply = self.exchange.reply();
        let flow = reply.poll_data(cx);
        let looks_unary = self.undeclared && reply.framing.messages() <= 1;
        drop(reply);
        match flow {
            Poll::Ready(Some(data)) => return Poll::Ready(Ok(Frame::data(data))),
            Poll::Ready(None) if self.attended || looks_unary => {
                self.exchange.claim();
                self.exchange.run_driver(cx);
            }
            Poll::Ready(None) => self.park(),
            Poll::Pending if self.attended => self.exchange.run_driver(cx),
            Poll::Pending => {}
        }

        let mut reply = self.exchange.reply();
        let Some(verdict) = reply.verdict.take() else {
            reply.caller = Some(cx.waker().clone());
            return Poll::Pending;
        };
        self.ended = true;
        let end = last_frame(verdict, reply.framing.at_boundary());
        Poll::Ready(end.map(|trailers| Frame::trailers(trailers.unwrap_or_default())))
    }

    /// Runs the call and discards its messages.
    pub(crate) async fn run_to_end(mut self) -> Result<(), Status> {
        let head = poll_fn(|cx| self.poll_head::<()>(cx)).await?;
        let (parts, body) = head.into_parts();
        let mut end = match body.rest {
            Rest::Ended(Ok(None)) | Rest::Open(()) => Ok(Some(parts.headers)),
            Rest::Ended(end) => end,
        };
        while !self.ended {
            end = poll_fn(|cx| self.poll_frame(cx)).await.map(|frame| frame.into_trailers().ok());
        }
        status::from_end(end).map(drop)
    }

    /// Runs the driver with the waker that moves it to a task, since the caller may stop polling.
    fn park(&self) {
        let waker = Waker::from(Arc::clone(&self.exchange));
        self.exchange.run_driver(&mut Context::from_waker(&waker));
    }
}

/// tonic ignores trailers that follow half a message, so there the status must be an error.
#[inline]
fn last_frame(verdict: Outcome, at_boundary: bool) -> End {
    match verdict {
        Err(status) if !at_boundary => Err(status),
        verdict => Ok(Some(status::to_trailers(verdict.map(Completed::into_trailers)))),
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        self.exchange.release(self.has_interceptors);
    }
}
