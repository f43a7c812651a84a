//! One attempt, from its start until it is final or has failed.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::Request;
use pin_project_lite::pin_project;
use tonic::Status;

use super::arrived::{Arrived, Head};
use super::carrier::{Attempt, Carrier};
use super::history::History;
use super::{Answer, Borrowed, Outgoing};
use crate::engine::replay::Charge;
use crate::policy::retry::Retry;
use crate::rt::Instant;
use crate::wire::buffered::Messages;
use crate::wire::framing::{self, Framing};
use crate::wire::status;

pin_project! {
    pub(super) struct Running<C: Carrier<Outgoing>> {
        #[pin]
        sending: C::Future,
        response: Option<Arrived<C::Body>>,
        // What has been read of a first message that spans frames.
        partial: Option<Box<(Framing, Charge)>>,
        pub(super) number: u32,
        pub(super) deadline: Option<Instant>,
        may_repeat: bool,
        // As of its latest poll. Only our own transport says when a request has left.
        pub(super) may_be_unsent: bool,
    }
}

pub(super) struct Failed {
    pub(super) attempt: u32,
    pub(super) status: Status,
    pub(super) cause: Cause,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    Server,
    Carrier,
    AttemptTimeout,
}

impl Failed {
    pub(super) fn into_answer<B>(self) -> Answer<B> {
        if self.cause != Cause::Server {
            return Err(self.status);
        }
        Ok(Arrived { head: Head::only_a_status(Err(self.status)), body: None })
    }
}

impl<C: Carrier<Outgoing>> Running<C> {
    #[inline(always)]
    pub(super) fn start(
        call: Borrowed<'_>,
        carrier: &mut C,
        mut request: Request<Outgoing>,
        attempt: Attempt,
    ) -> Self {
        let Attempt { number, deadline, prepaid: may_repeat, .. } = attempt;
        if let Some(probe) = call.probe {
            let is_hedge = number > 1 && matches!(call.ticket.retry(), Some(Retry::Hedged(_)));
            probe.attempt_started(number, is_hedge, request.headers_mut());
        }
        let sending = carrier.carry(request, attempt);
        Self {
            sending,
            response: None,
            partial: None,
            number,
            deadline,
            may_repeat,
            may_be_unsent: false,
        }
    }

    pub(super) fn history(&self) -> History {
        C::history(&self.sending)
    }

    /// Counts it against its endpoint, for being too slow.
    pub(super) fn blame(&self) {
        match self.response.as_ref().and_then(|response| response.body.as_ref()) {
            Some(body) => C::blame_body(body),
            _ => C::blame(&self.sending),
        }
    }

    /// `Ok` once its response is the call's answer, whatever follows.
    #[inline]
    pub(super) fn poll(
        self: Pin<&mut Self>,
        call: Borrowed<'_>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Failed>> {
        let mut this = self.project();
        let failed = |(status, cause)| Failed { attempt: *this.number, status, cause };
        let response = match this.response {
            Some(response) => response,
            slot => {
                let Poll::Ready(answer) = this.sending.as_mut().poll(cx) else {
                    let waiting_for = C::why_waiting(&this.sending);
                    let is_transparent = call.ticket.shared().carrier.is_own && !C::IS_INTERCEPTED;
                    *this.may_be_unsent = waiting_for.is_some() || !is_transparent;
                    call.notes.wait(waiting_for);
                    return Poll::Pending;
                };
                if let Some(probe) = call.probe {
                    probe.resent(C::history(&this.sending).resends());
                }
                *this.may_be_unsent = false;
                slot.insert(answer.map_err(|status| failed((status, Cause::Carrier)))?.into())
            }
        };
        if !*this.may_repeat {
            return Poll::Ready(Ok(()));
        }
        let progress = poll_final(response, this.partial, call, cx);
        if progress.is_pending() {
            call.notes.wait(None);
        }
        progress.map_err(failed)
    }

    #[inline(always)]
    pub(super) fn take_response(self: Pin<&mut Self>) -> Answer<C::Body> {
        Ok(self.project().response.take().expect("a final attempt has a response"))
    }
}

/// Reads until the attempt has failed, or until a whole message or the replay cap makes it final.
#[inline]
fn poll_final<B: Messages>(
    response: &mut Arrived<B>,
    partial: &mut Option<Box<(Framing, Charge)>>,
    call: Borrowed<'_>,
    cx: &mut Context<'_>,
) -> Poll<Result<(), (Status, Cause)>> {
    let budget = &call.ticket.shared().carrier.replay;
    while let Some(frame) = ready!(response.poll_more(cx)) {
        if partial.is_none() && framing::split(frame).is_some() {
            return Poll::Ready(Ok(()));
        }
        let (framing, charge) =
            &mut **partial.get_or_insert_with(|| (Framing::default(), budget.open()).into());
        framing.feed(frame);
        if framing.messages() > 0 {
            return Poll::Ready(Ok(()));
        }
        if !charge.hold(frame.len()) {
            budget.note_lost_retry();
            return Poll::Ready(Ok(()));
        }
    }
    let head = &response.head;
    let end = if response.is_only_a_status() {
        Ok(Some(head.parts.headers.clone()))
    } else {
        head.end.clone()
    };
    let cause = if end.is_ok() { Cause::Server } else { Cause::Carrier };
    Poll::Ready(status::from_end(end).map(drop).map_err(|status| (status, cause)))
}
