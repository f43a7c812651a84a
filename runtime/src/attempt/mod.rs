//! A call's attempts, and the seam to whatever carries them.

pub(crate) mod carrier;
mod decide;
pub(crate) mod history;
mod replay;
mod running;
mod schedule;

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use pin_project_lite::pin_project;
use tonic::Status;
use tonic::body::Body;

use self::carrier::{Attempt, Carrier};
use self::running::{Ended, Running};
use self::schedule::Schedule;
use crate::engine::ticket::Ticket;
use crate::rt::Local;
use crate::telemetry::Probe;
use crate::wire::buffered::Buffered;

/// A request's messages, as a carrier gets them.
pub(crate) type Outgoing = Buffered<Body>;

/// A response as far as its headers, or why there is none.
pub(crate) type Answer<B> = Result<Response<Buffered<B>>, Status>;

/// What the attempts of a call borrow from its driver.
#[derive(Clone, Copy)]
pub(crate) struct Borrowed<'a> {
    pub(crate) ticket: &'a Ticket,
    pub(crate) probe: Option<&'a Probe>,
    pub(crate) notes: &'a Local<Notes>,
}

/// What a call's attempts tell its driver.
#[derive(Default)]
pub(crate) struct Notes {
    /// The latest poll left the call waiting for something that the cut is sure to wake.
    pub(crate) hears_cut: bool,
    /// The latest failure that another attempt was to follow.
    pub(crate) retried: Option<Status>,
    /// What the latest attempt is waiting for, if it has no connection.
    pub(crate) waiting_for: Option<String>,
}

pin_project! {
    /// Sends a call, and sends it again as often as its plan allows.
    ///
    /// Most calls end with their first attempt, so that runs in place. A schedule that has more to
    /// do is boxed.
    #[project = AttemptsProjection]
    pub(crate) enum Attempts<'a, C: Carrier<Outgoing>> {
        First { #[pin] running: Running<C>, schedule: Option<Schedule<'a, C>>, call: Borrowed<'a> },
        Scheduled { answer: BoxFuture<'a, Answer<C::Body>> },
    }
}

impl<'a, C: Carrier<Outgoing>> Attempts<'a, C> {
    #[inline]
    pub(crate) fn new(
        call: Borrowed<'a>,
        mut carrier: C,
        request: Request<Body>,
        mut attempt: Attempt,
    ) -> Self {
        let (mut request, mut schedule) = (request.map(Buffered::new), None);
        if let Some(retry) = call.ticket.retry() {
            schedule = Schedule::new(call, retry, &carrier, &mut request, &mut attempt);
        }
        let running = Running::start(call, &mut carrier, request, attempt, schedule.is_some());
        match schedule {
            Some(schedule) if schedule.watches_the_time() => {
                Self::Scheduled { answer: Box::pin(schedule.run_beside(Box::pin(running))) }
            }
            schedule => Self::First { running, schedule, call },
        }
    }
}

impl<C: Carrier<Outgoing>> Future for Attempts<'_, C> {
    type Output = Answer<C::Body>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let (mut running, slot, call) = match self.as_mut().project() {
            AttemptsProjection::First { running, schedule, call } => (running, schedule, *call),
            AttemptsProjection::Scheduled { answer } => return answer.as_mut().poll(cx),
        };
        let mut check_cancelled = |running: &Running<C>, cx: &mut Context<'_>| match slot {
            Some(schedule) if running.may_be_unsent => schedule.replay.check_cancelled(cx),
            _ => Ok(()),
        };
        check_cancelled(&running, cx)?;
        let Poll::Ready(ended) = running.as_mut().poll(call, cx) else {
            check_cancelled(&running, cx)?;
            return Poll::Pending;
        };
        let failed = match ended {
            Ended::Final(answer) => {
                slot.iter().for_each(Schedule::succeeded);
                return Poll::Ready(answer);
            }
            Ended::Failed(failed) => failed,
        };
        let Some(schedule) = slot.take() else { return Poll::Ready(failed.into_answer()) };
        let answer = Box::pin(schedule.run_after(running.history(), failed));
        self.set(Self::Scheduled { answer });
        self.poll(cx)
    }
}
