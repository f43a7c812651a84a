//! One attempt, from its start until it is final or has failed.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::HeaderMap;
use tonic::{Code, Status};

use super::{Attempt, CallState, Carrier, Head, HeadResult, History, LostToHedge, Outgoing};
use crate::engine::{Charge, Ticket};
use crate::interceptor::Deadline;
use crate::policy::{Retry, RetryOptions};
use crate::rt::{Instant, PooledBox};
use crate::wire::{Frames, Framing, Rest, pushback, status};

/// An attempt's future. A call's first lives in its driver's own, so that it allocates nothing.
pub(super) enum AttemptFuture<'a, F> {
    First(Pin<&'a mut Option<F>>),
    Later(Pin<Box<F>>),
    /// A first attempt that got this far as a direct call.
    Answered(Option<HeadResult>),
}

impl<F> Drop for AttemptFuture<'_, F> {
    fn drop(&mut self) {
        if let Self::First(slot) = self {
            slot.set(None);
        }
    }
}

/// What the schedule knows of an attempt that has started.
pub(super) struct Running {
    pub(super) number: u32,
    /// When its own time is up, if that is before the call's.
    pub(super) timeout: Option<Instant>,
    pub(super) lost_to_hedge: LostToHedge,
    /// Its headers do not make it final, since it may yet be repeated or timed out.
    awaits_message: bool,
    reports_endpoint: bool,
    response: Option<PooledBox<Head>>,
    /// What has been read of a first message that spans frames.
    partial: Option<Box<(Framing, Charge)>>,
}

/// An attempt that has failed, and that another may follow.
pub(super) struct Failed {
    pub(super) status: Status,
    /// What the peer sent of it, without any part of a message.
    pub(super) response: Option<PooledBox<Head>>,
    /// It outlasted its `attempt_timeout`.
    pub(super) is_timeout: bool,
}

impl From<Status> for Failed {
    fn from(status: Status) -> Self {
        Self { status, response: None, is_timeout: false }
    }
}

/// `Ok` once an attempt's response is the call's answer, whatever follows.
pub(super) type Progress = Poll<Result<PooledBox<Head>, Failed>>;

impl Running {
    #[inline(always)]
    pub(super) fn of(attempt: &Attempt) -> Self {
        let (number, timeout) =
            (attempt.number, attempt.deadline.filter(|_| attempt.has_attempt_timeout));
        let (lost_to_hedge, awaits_message) =
            (attempt.lost_to_hedge.clone(), attempt.is_replayable || attempt.has_attempt_timeout);
        Self {
            number,
            timeout,
            lost_to_hedge,
            awaits_message,
            reports_endpoint: attempt.reports_endpoint,
            response: None,
            partial: None,
        }
    }

    /// Polls the attempt, and adds what its carrier has learnt to `history`.
    #[inline]
    pub(super) fn poll<C: Carrier<Outgoing>>(
        &mut self,
        sending: &mut AttemptFuture<'_, C::Future>,
        call: &CallState,
        history: &mut History,
        cx: &mut Context<'_>,
    ) -> Progress {
        let progress = self.poll_untimed::<C>(sending, call, history, cx);
        let (number, timeout) = (self.number, Deadline::at(self.timeout));
        let is_late = match &progress {
            Poll::Pending => timeout.has_passed(),
            // The server was told of the timeout, and may notice it first.
            Poll::Ready(ended) => ended.as_ref().is_err_and(|it| timeout.is_cause_of(&it.status)),
        };
        if !is_late {
            return progress;
        }
        let allowed = call.ticket.retry().bounds().attempt_timeout.unwrap_or_default();
        let message = format!("attempt {number} outlasted its `attempt_timeout` of {allowed:?}");
        Poll::Ready(Err(Failed { is_timeout: true, ..Status::deadline_exceeded(message).into() }))
    }

    #[inline]
    fn poll_headers<C: Carrier<Outgoing>>(
        &self,
        sending: &mut AttemptFuture<'_, C::Future>,
        call: &CallState,
        history: &mut History,
        cx: &mut Context<'_>,
    ) -> Poll<HeadResult> {
        let mut sending = match sending {
            AttemptFuture::First(slot) => {
                slot.as_mut().as_pin_mut().expect("only a drop empties it")
            }
            AttemptFuture::Later(future) => future.as_mut(),
            AttemptFuture::Answered(answer) => {
                return Poll::Ready(answer.take().expect("polled after it was ready"));
            }
        };
        let answer = sending.as_mut().poll(cx);
        history.merge(C::history(&sending));
        if self.reports_endpoint {
            call.note_attempt(self.number, C::endpoint(&sending));
        }
        let Poll::Ready(answer) = answer else {
            return call.wait_on_carrier(C::why_waiting(&sending));
        };
        if let Some(telemetry) = &call.telemetry {
            telemetry.resent(C::history(&sending).resends);
        }
        Poll::Ready(Ok(Head::of(answer?, cx)))
    }

    #[inline]
    fn poll_untimed<C: Carrier<Outgoing>>(
        &mut self,
        sending: &mut AttemptFuture<'_, C::Future>,
        call: &CallState,
        history: &mut History,
        cx: &mut Context<'_>,
    ) -> Progress {
        if self.response.is_none() {
            self.response = Some(ready!(self.poll_headers::<C>(sending, call, history, cx))?);
        }
        let response = self.response.as_mut().expect("polled after it was ready");
        if self.awaits_message
            && !is_committed(&response.parts.headers, &response.body.frames, &call.ticket)
            && let Err(status) = ready!(poll_message(response, &mut self.partial, call, cx))
        {
            response.body.frames = Frames::default();
            return Poll::Ready(Err(Failed { response: self.response.take(), ..status.into() }));
        }
        if self.timeout.is_some() && !response.body.has_ended() {
            call.progress.borrow_mut().attempt_deadline = self.timeout;
        }
        self.response.take().map_or(Poll::Pending, |response| Poll::Ready(Ok(response)))
    }
}

/// Whether what has come of a response makes it the call's answer, whatever follows.
#[inline]
pub(crate) fn is_committed(headers: &HeaderMap, frames: &Frames, ticket: &Ticket) -> bool {
    if frames.is_empty() && status::code(headers).is_some() {
        return is_final(headers, ticket.retry());
    }
    frames.starts_with_message() || ticket.plan().headers_commit_calls
}

/// Whether a response that is only a status ends the call and costs no token, by its code alone. It
/// can then go to the caller unparsed.
fn is_final(trailers: &HeaderMap, retry: &Retry) -> bool {
    let Retry::BuiltIn(RetryOptions { codes, .. }) = retry else { return false };
    // The peer says these two also when an attempt's own timeout passes.
    let may_be_retried =
        |code| codes.contains(code) || matches!(code, Code::DeadlineExceeded | Code::Cancelled);
    !status::code(trailers).is_some_and(may_be_retried) && !pushback::is_in(trailers)
}

/// Reads until the attempt has failed, or until a whole message or the replay cap makes it final.
fn poll_message(
    response: &mut Head,
    partial: &mut Option<Box<(Framing, Charge)>>,
    call: &CallState,
    cx: &mut Context<'_>,
) -> Poll<Result<(), Status>> {
    let (frames, budget) = (&response.body.frames, &call.ticket.shared().carrier.replay);
    let mut unpaid =
        Some(partial.as_ref().map_or_else(|| frames.iter().map(|it| it.len()).sum(), |_| 0));
    let (framing, charge) =
        &mut **partial.get_or_insert_with(|| (frames.framing(), budget.open()).into());
    while let Some(length) = unpaid {
        if framing.messages() > 0 || !charge.hold_for_retry(length) {
            return Poll::Ready(Ok(()));
        }
        let Poll::Ready(more) = response.body.poll_framed(cx, framing) else {
            return call.wait_on_carrier(None);
        };
        unpaid = more;
    }
    let end = match (response.trailers_only(), &response.body.rest) {
        (None, Rest::Ended(end)) => end.clone()?,
        (trailers, _) => trailers.cloned(),
    };
    Poll::Ready(status::from_end(Ok(end)).map(drop))
}
