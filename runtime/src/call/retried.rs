//! A client's call that may be retried or hedged, and needs nothing else of a driver.
//!
//! Only a unary call is repeated, and its caller polls it to its end. So the caller's own future runs
//! the attempts and keeps the deadline. Where only a failure can lead to a second attempt, the first
//! is a direct call: the transport keeps the request anyway, and gives it back if it is needed.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;

use http::Request;
use tonic::Code;
use tonic::body::Body;

use super::ResponseFuture;
use super::caller::Caller;
use super::direct_body::finish_if_whole;
use super::driver::drive_response;
use super::driver_state::DriverParts;
use super::response::{Answer, Answering};
use super::terminal::PANIC_SOURCE;
use crate::attempt::{
    self, Attempt, CallState, Carrier, FirstAttempt, Head, HeadResult, Outgoing, TicketRef,
};
use crate::contain::contain;
use crate::engine::{PER_CALL, Phase, Ticket};
use crate::interceptor::Call;
use crate::policy::Retry;
use crate::rt::{PooledBox, Timer};
use crate::wire::{Buffered, Rest, status};

#[inline(always)]
pub(super) fn send<C: Carrier<Outgoing>>(
    carrier: &mut C,
    request: Request<Body>,
    ticket: Ticket,
) -> ResponseFuture<C::Future> {
    let is_timed = !matches!(ticket.retry(), Retry::BuiltIn(it) if it.attempt_timeout.is_none());
    if is_timed || !ticket.shared().carrier.is_own {
        return schedule(carrier, request, ticket);
    }
    let mut request = request.map(Buffered::new);
    let handle = request.body_mut().read_request(|frames| !frames.has_several());
    let Buffered { frames, rest } = request.body();
    // Only the schedule watches a cancellation handle, and counts a request that is over the cap.
    if handle.0.is_some()
        || !matches!(rest, Rest::Ended(Ok(None)))
        || frames.last().is_some_and(|frame| frame.len() > PER_CALL)
    {
        return schedule(carrier, handle.attach_to_request(request), ticket);
    }
    let attempt = Attempt { keeps_request: true, ..Attempt::of(&ticket, ticket.deadline()) };
    ResponseFuture::first_attempt::<C>(carrier.carry(request, attempt), ticket, resume::<C>)
}

#[inline(never)]
fn schedule<C: Carrier<Outgoing>>(
    carrier: &C,
    request: Request<Body>,
    ticket: Ticket,
) -> ResponseFuture<C::Future> {
    let (carrier, deadline) = (carrier.clone(), ticket.deadline());
    let call = Call::new(request, ticket.info(0, deadline));
    let state = CallState::new(TicketRef::Owned(ticket), None, deadline);
    ResponseFuture::boxed(async move {
        let head = unless_overdue(&state, pin!(attempt::run(&state, carrier, call, None))).await?;
        Ok(answer(state, head))
    })
}

fn resume<C: Carrier<Outgoing>>(
    sending: Pin<&mut C::Future>,
    first: HeadResult,
    ticket: Ticket,
) -> Answering {
    let (history, deadline) = (C::history(&sending), ticket.deadline());
    let (carrier, request) = C::reclaim(sending).expect("our own transport keeps its requests");
    let first = FirstAttempt { request, history, answer: first };
    let state = CallState::new(TicketRef::Owned(ticket), None, deadline);
    Box::pin(async move {
        let head = unless_overdue(&state, pin!(attempt::resume(&state, carrier, first))).await?;
        Ok(answer(state, head))
    })
}

/// Runs the attempts until the deadline or the cut. A failure ends the call's record.
#[inline(always)]
async fn unless_overdue(
    state: &CallState,
    mut attempts: Pin<&mut impl Future<Output = HeadResult>>,
) -> HeadResult {
    let mut timer = pin!(Timer::default());
    let mut cut = pin!(state.ticket.lane().shutdown.reached(Phase::Cut));
    let ended = poll_fn(|cx| {
        let ending = match state.overdue() {
            Some(ending) => Some(ending),
            None => match contain(PANIC_SOURCE, || attempts.as_mut().poll(cx))? {
                Poll::Pending => state.poll_overdue(timer.as_mut(), cut.as_mut(), cx),
                Poll::Ready(Ok(head)) => return Poll::Ready(Ok(head)),
                Poll::Ready(Err(failure)) => match state.overdue() {
                    None => return Poll::Ready(Err(state.deadline().cancel_as_deadline(failure))),
                    ending => ending,
                },
            },
        };
        ending.map_or(Poll::Pending, |ending| Poll::Ready(Err(state.status_of(ending))))
    });
    ended.await.inspect_err(|status| state.ticket.finish(|| status.code()))
}

#[inline(always)]
fn answer(state: CallState, head: PooledBox<Head>) -> Answer {
    // A driver also tells the peer's CANCELLED at the deadline from any other.
    if !head.body.has_ended()
        || head.trailers_only().and_then(status::code) == Some(Code::Cancelled)
    {
        let parts = DriverParts::of_call(state, 0);
        return Answer::Open(Caller::start(parts, |it| drive_response(it, head, true)));
    }
    state.ticket.note_headers();
    finish_if_whole(&state.ticket, head.parts.status, &head.parts.headers, &head.body);
    Answer::Whole(head)
}
