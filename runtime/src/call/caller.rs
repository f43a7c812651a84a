//! The caller's end of a call that has a driver.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::Frame;
use tonic::Status;

use super::driver;
use super::exchange::{Exchange, Read, Verdict};
use super::scope::{Admitted, Scope};
use super::seat::Driver;
use super::terminal::Terminal;
use crate::attempt::arrived::Head;
use crate::engine::plan::Around;
use crate::interceptor::{Call, Completed, Facts};
use crate::policy::sealed::Side;
use crate::rt::{Joint, Reused};
use crate::wire::buffered::End;
use crate::wire::status;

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
    /// `connect` may give the call a body that reports to its exchange.
    #[inline(always)]
    pub(super) fn start(
        admitted: Admitted,
        mut call: Call,
        connect: impl FnOnce(&mut Call, &Joint<Exchange>),
        terminal: impl Terminal,
    ) -> Self {
        let (ticket, Facts { traits, side, .. }) = (&*admitted.ticket, *call.facts());
        let habit = match traits.shape {
            _ if traits.has_one_reply() && side == Side::Client => Habit::ReadsToTheEnd,
            None => Habit::WaitsIfUnary,
            Some(_) => Habit::MayLeave,
        };
        let unwinds_in_a_task =
            !matches!(admitted.around, Around::Attempt) && ticket.plan().has_interceptors();
        let home = Arc::clone(&ticket.lane().home);
        home.0.settle();
        let call = Joint::new(|exchange| {
            connect(&mut call, &exchange);
            driver::drive(Scope::new(admitted, call.facts(), exchange), call, terminal)
        });
        Self { driver: Driver { call, home }, habit, unwinds_in_a_task, has_ended: false }
    }

    /// Waits for the response's headers, with the frames that came with them.
    #[inline]
    pub(super) fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<Result<Reused<Head>, Status>> {
        self.driver.attend(cx);
        let (head, verdict) = self.driver.call.take_head();
        self.has_ended = verdict.is_some();
        let Some(mut head) = head else {
            return verdict.map_or(Poll::Pending, |it| only_a_status(it).into());
        };
        match verdict {
            Some(Verdict { outcome: Ok(completed), .. }) if completed.is_plain() => {}
            Some(verdict) => head.end = last_frame(verdict),
            // Plain trailers stay with the head, and the chain may yet replace them.
            None => {
                head.end = Ok(None);
                if self.habit != Habit::ReadsToTheEnd {
                    self.driver.park();
                }
            }
        }
        Poll::Ready(Ok(head))
    }

    /// The next message frame, or else the final status as trailers or an error.
    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Frame<Bytes>, Status>> {
        let read = self.driver.call.read(cx);
        if let Read::Finished { .. } = read {
            self.driver.announce_end(cx.waker());
        }
        match (read, self.habit) {
            (Read::Data(data), _) => return Poll::Ready(Ok(Frame::data(data))),
            (_, Habit::ReadsToTheEnd)
            | (Read::Finished { messages: ..=1 }, Habit::WaitsIfUnary) => {
                self.driver.attend(cx);
            }
            (Read::Finished { .. }, _) => self.driver.park(),
            (Read::Pending, _) => {}
        }
        // The waker is left first, so that a task which is lost after the rescue wakes the caller.
        let mut verdict = self.driver.call.poll_verdict(cx);
        if verdict.is_pending() && self.driver.rescue() {
            verdict = self.driver.call.poll_verdict(cx);
        }
        let end = last_frame(ready!(verdict));
        Poll::Ready(end.map(|trailers| Frame::trailers(trailers.unwrap_or_default())))
    }
}

#[inline(never)]
fn only_a_status(Verdict { outcome, is_answered, .. }: Verdict) -> Result<Reused<Head>, Status> {
    let trailers = match outcome {
        Err(status) if !is_answered => return Err(status),
        outcome => outcome.map(Completed::into_trailers),
    };
    Ok(Head::only_a_status(trailers))
}

/// tonic ignores trailers that follow half a message, so there the status must be an error.
#[inline(never)]
fn last_frame(Verdict { outcome, at_boundary, .. }: Verdict) -> End {
    match outcome {
        Err(status) if !at_boundary => Err(status),
        outcome => Ok(Some(status::to_trailers(outcome.map(Completed::into_trailers)))),
    }
}

impl Drop for Caller {
    #[inline]
    fn drop(&mut self) {
        self.driver.release(!self.unwinds_in_a_task);
    }
}
