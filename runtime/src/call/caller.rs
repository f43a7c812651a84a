//! The caller's end of a call that has a driver.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::Frame;
use tonic::Status;

use super::driver_state::{DriverParts, DriverState};
use super::exchange::Offer;
use super::polling::DriverHandle;
use crate::attempt::{Head, HeadResult};
use crate::engine::Ticket;
use crate::interceptor::{Completed, Outcome, Side};
use crate::rt::TaskCell;
use crate::wire::{End, Framing, Rest, status};

/// The caller's end of a driven call. Dropping it cancels the call.
pub(super) struct Caller {
    driver: DriverHandle,
    pub(super) reading: Reading,
    /// A caller may be dropped anywhere, so its interceptors must not run in that drop.
    unwinds_in_a_task: bool,
    /// The final status came with the headers, so there are no frames to ask for.
    pub(super) has_ended: bool,
}

/// How far a caller can be trusted to go on polling once it has the response's headers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reading {
    /// A stub reads a single reply to its end.
    ToTheEnd,
    /// The method is undeclared. If the response ends after one message, the caller waits for its
    /// status.
    ToTheEndIfUnary,
    /// The reader of a stream may pause for good, and so may a server's peer.
    MayPause,
}

impl Reading {
    #[inline]
    fn of(ticket: &Ticket) -> Self {
        match ticket.traits.shape {
            _ if ticket.traits.has_one_reply() && ticket.shared().side == Side::Client => {
                Self::ToTheEnd
            }
            None => Self::ToTheEndIfUnary,
            Some(_) => Self::MayPause,
        }
    }
}

impl Caller {
    /// Makes the driver with `drive`, in one allocation with its exchange.
    #[inline(always)]
    pub(super) fn start<F: Future + Send + 'static>(
        parts: DriverParts,
        drive: impl FnOnce(DriverState) -> F,
    ) -> Self {
        let ticket = &*parts.call.ticket;
        let reading = Reading::of(ticket);
        let unwinds_in_a_task = !parts.is_attempt && ticket.plan().has_interceptors();
        let runtime = Arc::clone(&ticket.lane().runtime);
        runtime.0.adopt_current();
        let cell = TaskCell::new(|exchange| drive(DriverState::new(parts, exchange)));
        let driver = DriverHandle { cell, runtime, is_finished: false };
        Self { driver, reading, unwinds_in_a_task, has_ended: false }
    }

    /// Waits for the response's headers, with the frames that came with them.
    #[inline]
    pub(super) fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<HeadResult> {
        self.driver.poll(cx);
        let Some((offer, outcome)) = self.driver.cell.take_offer() else { return Poll::Pending };
        self.has_ended = outcome.is_some();
        Poll::Ready(Ok(match (offer, outcome) {
            // The response's own trailers, which say only OK, are still in its head.
            (Offer::Head(head) | Offer::Withheld(head), Some(Ok(it))) if it.is_plain() => head,
            (Offer::Head(mut head), Some(outcome))
            | (Offer::Withheld(mut head), Some(outcome @ Ok(_))) => {
                head.body.rest = Rest::Ended(last_frame(outcome, &head.body.frames.framing()));
                head
            }
            (Offer::Head(mut head), None) => {
                // The chain may yet replace any trailers that came with the head.
                head.body.rest = Rest::Ended(Ok(None));
                if self.reading != Reading::ToTheEnd {
                    self.driver.park();
                }
                head
            }
            (Offer::TrailersOnly(head), Some(Err(status))) if head.is_only(&status) => head,
            (Offer::Nothing, Some(Err(status))) => return Poll::Ready(Err(status)),
            (_, Some(outcome)) => Head::only_a_status(outcome.map(Completed::into_trailers)),
            (_, None) => unreachable!("only a head is offered before the outcome"),
        }))
    }

    /// Cancels the call, with `status` in place of CANCELLED.
    pub(super) fn cancel_with(&self, status: Status) {
        self.driver.cell.cancel_with(status);
    }

    /// The next message frame, or else the final status as trailers or an error.
    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Frame<Bytes>, Status>> {
        let driver = &mut self.driver;
        match driver.cell.poll_data(cx) {
            Poll::Ready(Some(data)) => return Poll::Ready(Ok(Frame::data(data))),
            Poll::Ready(None) => {
                driver.wake_terminal(cx.waker());
                match self.reading {
                    Reading::ToTheEnd => driver.poll(cx),
                    Reading::ToTheEndIfUnary if driver.cell.framing().messages() <= 1 => {
                        driver.poll(cx)
                    }
                    _ => driver.park(),
                }
            }
            Poll::Pending if self.reading == Reading::ToTheEnd => driver.poll(cx),
            Poll::Pending => {}
        }
        // This registers the caller's waker first, so a task that is lost after the check wakes it.
        let mut outcome = driver.cell.poll_outcome(cx);
        if outcome.is_pending() && driver.cell.take_lost_task() {
            driver.park();
            outcome = driver.cell.poll_outcome(cx);
        }
        let end = last_frame(ready!(outcome), &driver.cell.framing());
        Poll::Ready(end.map(|trailers| Frame::trailers(trailers.unwrap_or_default())))
    }
}

/// tonic ignores trailers that follow half a message, so there the status must be an error.
fn last_frame(outcome: Outcome, framing: &Framing) -> End {
    match outcome {
        Err(status) if !framing.at_boundary() => Err(status),
        outcome => Ok(Some(status::to_trailers(outcome.map(Completed::into_trailers)))),
    }
}

impl Drop for Caller {
    #[inline]
    fn drop(&mut self) {
        self.driver.release(!self.unwinds_in_a_task);
    }
}
