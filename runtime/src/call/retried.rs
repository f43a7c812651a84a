//! A client's call that may be retried or hedged, and needs nothing else of a driver.
//!
//! Only a unary call is repeated, and its caller polls it to its end. So the caller's own future runs
//! the attempts and keeps the deadline.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use tonic::Code;

use super::caller::Caller;
use super::direct_body::finish_if_whole;
use super::driver::drive_response;
use super::driver_state::DriverParts;
use super::terminal::PANIC_SOURCE;
use crate::attempt::{self, CallState, Carrier, Head, Outgoing};
use crate::contain::contain;
use crate::engine::Phase;
use crate::interceptor::Call;
use crate::rt::{PooledBox, Timer};
use crate::wire::status;

/// A response, from a future that has no driver.
pub(super) enum Answer {
    Whole(PooledBox<Head>),
    /// More is to come, so the call has got a driver for the rest.
    Open(Caller),
}

#[expect(clippy::manual_async_fn, reason = "an `async fn` would hold its arguments twice")]
#[inline(always)]
pub(super) fn send<C: Carrier<Outgoing>>(
    state: CallState,
    carrier: C,
    call: Call,
) -> impl Future<Output = Result<Answer, tonic::Status>> {
    async move {
        let head = {
            let mut attempts = pin!(attempt::run(&state, carrier, call, None));
            let mut timer = pin!(Timer::default());
            let mut cut = pin!(state.ticket.lane().shutdown.reached(Phase::Cut));
            let ended = poll_fn(|cx| {
                let ending = match state.overdue() {
                    Some(ending) => Some(ending),
                    None => match contain(PANIC_SOURCE, || attempts.as_mut().poll(cx))? {
                        Poll::Pending => state.poll_overdue(timer.as_mut(), cut.as_mut(), cx),
                        Poll::Ready(Ok(head)) => return Poll::Ready(Ok(head)),
                        Poll::Ready(Err(failure)) => match state.overdue() {
                            None => {
                                return Poll::Ready(Err(state
                                    .deadline()
                                    .cancel_as_deadline(failure)));
                            }
                            ending => ending,
                        },
                    },
                };
                ending.map_or(Poll::Pending, |ending| Poll::Ready(Err(state.status_of(ending))))
            });
            ended.await.inspect_err(|status| state.ticket.finish(|| status.code()))?
        };
        // A driver also tells the peer's CANCELLED at the deadline from any other.
        if !head.body.has_ended()
            || head.trailers_only().and_then(status::code) == Some(Code::Cancelled)
        {
            let parts = DriverParts::of_call(state, 0);
            return Ok(Answer::Open(Caller::start(parts, |it| drive_response(it, head, true))));
        }
        state.ticket.note_headers();
        finish_if_whole(&state.ticket, head.parts.status, &head.parts.headers, &head.body);
        Ok(Answer::Whole(head))
    }
}
