//! The caller's end of a call that has a driver.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::Frame;
use tonic::Status;

use super::driver::drive;
use super::exchange::Offer;
use super::scope::Scope;
use super::seat::Driver;
use super::terminal::Terminal;
use crate::attempt::{Answer, Head, Held};
use crate::interceptor::{Call, Completed, Facts, Outcome, Side};
use crate::rt::TaskCell;
use crate::telemetry::Probe;
use crate::wire::{End, Framing, Rest, status};

/// Dropping it cancels the call.
pub(super) struct Caller {
    driver: Driver,
    habit: Habit,
    /// Whether it may be dropped anywhere, while there are interceptors to unwind.
    unwinds_in_a_task: bool,
    /// The final status came with the headers, so there are no frames to ask for.
    pub(super) has_ended: bool,
}

/// How far a caller can be trusted to go on polling once it has the headers.
#[derive(Clone, Copy, PartialEq)]
enum Habit {
    /// A stub reads a single reply to its end. A server's peer might not.
    ReadsToTheEnd,
    /// It will wait for the status if the response ends after one message.
    WaitsIfUnary,
    MayLeave,
}

impl Caller {
    #[inline(always)]
    pub(super) fn start(
        ticket: Held,
        probe: Option<Box<Probe>>,
        mut call: Call,
        mut terminal: impl Terminal,
    ) -> Self {
        let Facts { traits, side, attempt, deadline, .. } = *call.facts();
        let habit = match traits.shape {
            _ if traits.has_one_reply() && side == Side::Client => Habit::ReadsToTheEnd,
            None => Habit::WaitsIfUnary,
            Some(_) => Habit::MayLeave,
        };
        let unwinds_in_a_task = attempt == 0 && ticket.plan().has_interceptors();
        let runtime = Arc::clone(&ticket.lane().runtime);
        runtime.0.settle();
        let call = TaskCell::new(|exchange| {
            terminal.connect(&mut call, &exchange);
            drive(Scope::new(ticket, probe, deadline, exchange), call, terminal)
        });
        Self { driver: Driver { call, runtime }, habit, unwinds_in_a_task, has_ended: false }
    }

    /// Waits for the response's headers, with the frames that came with them.
    #[inline]
    pub(super) fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<Answer> {
        self.driver.attend(cx);
        let Some((offer, verdict)) = self.driver.call.take_offer() else { return Poll::Pending };
        self.has_ended = verdict.is_some();
        Poll::Ready(Ok(match (offer, verdict) {
            (Offer::Head(head) | Offer::Withheld(head), Some(Ok(it))) if it.is_plain() => head,
            (Offer::Head(mut head), Some(verdict))
            | (Offer::Withheld(mut head), Some(verdict @ Ok(_))) => {
                head.body.rest = Rest::Ended(last_frame(verdict, &head.body.frames.framing()));
                head
            }
            (Offer::Head(mut head), None) => {
                // Plain trailers stay with the head, and the chain may yet replace them.
                head.body.rest = Rest::Ended(Ok(None));
                if self.habit != Habit::ReadsToTheEnd {
                    self.driver.park();
                }
                head
            }
            (Offer::Nothing, Some(Err(status))) => return Poll::Ready(Err(status)),
            (_, Some(verdict)) => Head::only_a_status(verdict.map(Completed::into_trailers)),
            (_, None) => unreachable!("only a head is shown before the verdict"),
        }))
    }

    pub(super) fn refuse(&self, status: Status) {
        self.driver.call.refuse(status);
    }

    /// The next message frame, or else the final status as trailers or an error.
    pub(super) fn poll_frame(&self, cx: &mut Context<'_>) -> Poll<Result<Frame<Bytes>, Status>> {
        let Self { driver: driver @ Driver { call, .. }, habit, .. } = self;
        match call.poll_data(cx) {
            Poll::Ready(Some(data)) => return Poll::Ready(Ok(Frame::data(data))),
            Poll::Ready(None) => {
                driver.announce_end(cx.waker());
                match habit {
                    Habit::ReadsToTheEnd => driver.attend(cx),
                    Habit::WaitsIfUnary if call.framing().messages() <= 1 => driver.attend(cx),
                    _ => driver.park(),
                }
            }
            Poll::Pending if *habit == Habit::ReadsToTheEnd => driver.attend(cx),
            Poll::Pending => {}
        }
        // The waker is left first, so that a task which is lost after the rescue wakes the caller.
        let mut verdict = call.poll_verdict(cx);
        if verdict.is_pending() && driver.rescue() {
            verdict = call.poll_verdict(cx);
        }
        let end = last_frame(ready!(verdict), &call.framing());
        Poll::Ready(end.map(|trailers| Frame::trailers(trailers.unwrap_or_default())))
    }
}

/// tonic ignores trailers that follow half a message, so there the status must be an error.
fn last_frame(verdict: Outcome, framing: &Framing) -> End {
    match verdict {
        Err(status) if !framing.at_boundary() => Err(status),
        verdict => Ok(Some(status::to_trailers(verdict.map(Completed::into_trailers)))),
    }
}

impl Drop for Caller {
    #[inline]
    fn drop(&mut self) {
        self.driver.release(!self.unwinds_in_a_task);
    }
}
