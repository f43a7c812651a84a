//! One attempt, from its start until it is final or has failed.

use std::pin::Pin;
use std::task::{Context, Poll};

use http::{Request, Response};
use pin_project_lite::pin_project;
use tonic::Status;

use super::carrier::{Attempt, Carrier};
use super::history::History;
use super::{Answer, Borrowed, Outgoing};
use crate::engine::replay::Charge;
use crate::policy::retry::Retry;
use crate::rt::Instant;
use crate::wire::buffered::{Buffered, Frames, Messages, Rest};
use crate::wire::framing::Framing;
use crate::wire::status;

pin_project! {
    pub(crate) struct Running<C: Carrier<Outgoing>> {
        #[pin]
        sending: C::Future,
        // A response that has its headers and no whole message yet.
        reading: Option<Box<Reading<C::Body>>>,
        pub(super) number: u32,
        pub(super) deadline: Option<Instant>,
        may_repeat: bool,
        // As of its latest poll. Only our own transport says when a request has left.
        pub(super) may_be_unsent: bool,
    }
}

struct Reading<B> {
    response: Response<Buffered<B>>,
    framing: Framing,
    charge: Option<Charge>,
}

pub(super) enum Ended<B> {
    /// It is the call's answer, whatever follows.
    Final(Answer<B>),
    Failed(Failed),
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
        Ok(status::trailers_only(Err(self.status), Buffered::ended(Frames::default(), Ok(None))))
    }
}

impl<C: Carrier<Outgoing>> Running<C> {
    #[inline]
    pub(super) fn start(
        call: Borrowed<'_>,
        carrier: &mut C,
        mut request: Request<Outgoing>,
        attempt: Attempt,
        may_repeat: bool,
    ) -> Self {
        let (number, deadline) = (attempt.number, attempt.deadline);
        if let Some(probe) = call.probe {
            let is_hedge = number > 1 && matches!(call.ticket.retry(), Some(Retry::Hedged(_)));
            probe.attempt_started(number, is_hedge, request.headers_mut());
        }
        let sending = carrier.carry(request, attempt);
        Self { sending, reading: None, number, deadline, may_repeat, may_be_unsent: false }
    }

    pub(super) fn history(&self) -> History {
        C::history(&self.sending)
    }

    /// Counts it against its endpoint, for being too slow.
    pub(super) fn blame(&self) {
        match self.reading.as_ref().map(|reading| &reading.response.body().rest) {
            Some(Rest::Open(body)) => C::blame_body(body),
            _ => C::blame(&self.sending),
        }
    }

    #[inline]
    pub(super) fn poll(
        self: Pin<&mut Self>,
        call: Borrowed<'_>,
        cx: &mut Context<'_>,
    ) -> Poll<Ended<C::Body>> {
        let mut this = self.project();
        let attempt = *this.number;
        let failed = |status, cause| Poll::Ready(Ended::Failed(Failed { attempt, status, cause }));
        let mut reading = match this.reading.take() {
            Some(reading) => *reading,
            None => {
                let Poll::Ready(answer) = this.sending.as_mut().poll(cx) else {
                    let waiting_for = C::why_waiting(&this.sending);
                    let is_transparent = call.ticket.shared().carrier.is_own && !C::IS_INTERCEPTED;
                    *this.may_be_unsent = waiting_for.is_some() || !is_transparent;
                    let notes = &mut *call.notes.borrow();
                    (notes.hears_cut, notes.waiting_for) = (true, waiting_for);
                    return Poll::Pending;
                };
                if let Some(probe) = call.probe {
                    probe.resent(C::history(&this.sending).resends());
                }
                let response = match answer {
                    Ok(response) => response.map(Buffered::new),
                    Err(status) => return failed(status, Cause::Carrier),
                };
                if !*this.may_repeat {
                    return Poll::Ready(Ended::Final(Ok(response)));
                }
                Reading { response, framing: Framing::default(), charge: None }
            }
        };
        match reading.poll_failure(call, cx) {
            Poll::Ready(Some((status, cause))) => failed(status, cause),
            Poll::Ready(None) => Poll::Ready(Ended::Final(Ok(reading.response))),
            Poll::Pending => {
                (*this.reading, *this.may_be_unsent) = (Some(Box::new(reading)), false);
                let notes = &mut *call.notes.borrow();
                (notes.hears_cut, notes.waiting_for) = (true, None);
                Poll::Pending
            }
        }
    }
}

impl<B: Messages> Reading<B> {
    /// Reads until the attempt has failed, or until a whole message or the replay cap makes it final.
    #[inline]
    fn poll_failure(
        &mut self,
        call: Borrowed<'_>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<(Status, Cause)>> {
        let end = if status::code(self.response.headers()).is_some() {
            Ok(Some(self.response.headers().clone()))
        } else {
            let (body, budget) = (self.response.body_mut(), &call.ticket.shared().carrier.replay);
            while let Some(length) = std::task::ready!(body.poll_framed(cx, &mut self.framing)) {
                if self.framing.messages() > 0 {
                    return Poll::Ready(None);
                }
                if !self.charge.get_or_insert_with(|| budget.open()).hold(length) {
                    budget.note_lost_retry();
                    return Poll::Ready(None);
                }
            }
            let Rest::Ended(end) = &body.rest else { return Poll::Ready(None) };
            end.clone()
        };
        let cause = if end.is_ok() { Cause::Server } else { Cause::Carrier };
        Poll::Ready(status::from_end(end).err().map(|status| (status, cause)))
    }
}
