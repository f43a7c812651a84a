//! What a caller holds until a response's headers. On the direct path it is the carrier's own
//! future, plus the call's ticket.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use http::Response;
use pin_project_lite::pin_project;
use tonic::{Code, Status};

use super::caller::{Caller, Reading};
use super::direct_body::finish_if_whole;
use super::driver::drive_response;
use super::driver_state::DriverParts;
use super::{Interrupt, ResponseBody};
use crate::attempt::{
    CallState, Carrier, Head, HeadResult, Outgoing, TicketRef, WaitReason, is_committed,
};
use crate::engine::{EndpointName, Ticket};
use crate::interceptor::{Deadline, exceeded_while};
use crate::rt::{PooledBox, Timer};
use crate::wire::{Buffered, Messages, status};

pin_project! {
    /// Resolves when a call has response headers, or has failed without any.
    pub struct ResponseFuture<F> {
        #[pin]
        path: Path<F>,
    }
}

pin_project! {
    #[project = PathProjection]
    enum Path<F> {
        Direct {
            #[pin]
            reply: F,
            #[pin]
            timer: Timer,
            // These two are the carrier's, whose type the future does not have.
            why_waiting: fn(&F) -> Option<WaitReason>,
            endpoint: fn(&F) -> Option<Arc<EndpointName>>,
            // Only a first attempt has this.
            resume: Option<Resume<F>>,
            ticket: Option<Ticket>,
        },
        Driven { caller: Option<Caller> },
        Failed { status: Option<Status> },
        Boxed { answer: Answering },
    }
}

/// A response, from a future that has no driver.
pub(super) enum Answer {
    Whole(PooledBox<Head>),
    /// More is to come, so the call has got a driver for the rest.
    Open(Caller),
}

pub(super) type Answering = BoxFuture<'static, Result<Answer, Status>>;

/// Carries on a direct call whose answer may not be its last. `F` is its carrier's future.
pub(super) type Resume<F> = fn(Pin<&mut F>, HeadResult, Ticket) -> Answering;

impl<F> ResponseFuture<F> {
    /// `reply` comes from the carrier `C`. Only the benchmarks' reference has no ticket.
    #[inline(always)]
    pub(crate) fn direct<B, C: Carrier<B, Future = F>>(reply: F, ticket: Option<Ticket>) -> Self {
        let (timer, why_waiting, endpoint) = (Timer::default(), C::why_waiting, C::endpoint);
        Self { path: Path::Direct { reply, timer, why_waiting, endpoint, resume: None, ticket } }
    }

    /// A direct call that goes on with `resume`, unless its answer commits it.
    #[inline(always)]
    pub(super) fn first_attempt<C: Carrier<Outgoing, Future = F>>(
        reply: F,
        ticket: Ticket,
        resume: Resume<F>,
    ) -> Self {
        let (timer, why_waiting, endpoint) = (Timer::default(), C::why_waiting, C::endpoint);
        let (resume, ticket) = (Some(resume), Some(ticket));
        Self { path: Path::Direct { reply, timer, why_waiting, endpoint, resume, ticket } }
    }

    pub(super) fn driven(caller: Caller) -> Self {
        Self { path: Path::Driven { caller: Some(caller) } }
    }

    /// For a one-way call, or one that has a schedule of attempts and no driver.
    #[inline(always)]
    pub(super) fn boxed(
        answer: impl Future<Output = Result<Answer, Status>> + Send + 'static,
    ) -> Self {
        Self { path: Path::Boxed { answer: Box::pin(answer) } }
    }

    pub(crate) fn failed(status: Status) -> Self {
        Self { path: Path::Failed { status: Some(status) } }
    }
}

impl<F: Future<Output = Result<Response<B>, Status>>, B: Messages> Future for ResponseFuture<F> {
    type Output = Result<Response<ResponseBody<B>>, Status>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut path = self.as_mut().project().path;
        match path.as_mut().project() {
            PathProjection::Direct {
                mut reply,
                timer,
                why_waiting,
                endpoint,
                resume,
                ticket: slot,
            } => {
                let is_recorded = slot.as_ref().is_some_and(Ticket::is_recorded);
                if is_recorded {
                    slot.iter().for_each(Ticket::note_thread);
                }
                let progress = reply.as_mut().poll(cx);
                if let Some(ticket) = slot.as_ref().filter(|it| it.records_attempts()) {
                    ticket.note_attempt(1, endpoint(&reply));
                }
                let deadline = slot.as_ref().map(Ticket::deadline).unwrap_or_default();
                let status = match progress {
                    Poll::Ready(Ok(response))
                        if deadline.whole.is_none()
                            && resume.is_none()
                            && (!is_recorded || !response.body().is_end_stream()) =>
                    {
                        slot.iter().filter(|_| is_recorded).for_each(Ticket::note_headers);
                        return Poll::Ready(Ok(ResponseBody::direct(
                            response,
                            Buffered::new,
                            slot,
                        )));
                    }
                    Poll::Ready(Ok(response)) => {
                        let mut response = response.map(Buffered::new);
                        response.body_mut().read_ahead(cx);
                        let (headers, frames) = (response.headers(), &response.body().frames);
                        if let Some(resume) = resume
                            && let Some(ticket) =
                                slot.take_if(|it| !is_committed(headers, frames, it))
                        {
                            let answer = resume(reply, Ok(Head::of(response, cx)), ticket);
                            path.set(Path::Boxed { answer });
                            return self.poll(cx);
                        }
                        slot.iter().for_each(Ticket::note_headers);
                        let is_open = outlasts_headers(deadline, &response);
                        let Some(ticket) = slot.take_if(|_| is_open) else {
                            slot.iter().for_each(|ticket| {
                                finish_if_whole(
                                    ticket,
                                    response.status(),
                                    response.headers(),
                                    response.body(),
                                )
                            });
                            return Poll::Ready(Ok(ResponseBody::direct(response, |it| it, slot)));
                        };
                        let caller = Some(keep_deadline(response, ticket, cx));
                        path.set(Path::Driven { caller });
                        return self.poll(cx);
                    }
                    // A layer's transport knows nothing of stop, so its calls end at their next poll.
                    _ if slot.as_ref().is_some_and(Ticket::is_cut) => status::stopped(),
                    Poll::Ready(Err(status)) => {
                        match resume.and_then(|it| Some((it, slot.take()?))) {
                            Some((resume, ticket)) => {
                                let answer = resume(reply, Err(status), ticket);
                                path.set(Path::Boxed { answer });
                                return self.poll(cx);
                            }
                            None => deadline.cancel_as_deadline(status),
                        }
                    }
                    Poll::Pending => match deadline.current.zip(slot.as_ref()) {
                        Some((at, ticket)) if timer.poll(at, ticket.runtime(), cx) => {
                            exceeded_while(why_waiting(&reply).as_deref())
                        }
                        _ => return Poll::Pending,
                    },
                };
                slot.iter().for_each(|ticket| ticket.finish(|| status.code()));
                // This ends the call now, rather than when the caller drops the future.
                path.set(Path::Failed { status: None });
                Poll::Ready(Err(status))
            }
            PathProjection::Driven { caller } => ResponseBody::poll_response(caller, cx),
            PathProjection::Failed { status } => {
                Poll::Ready(Err(status.take().expect("polled after it was ready")))
            }
            PathProjection::Boxed { answer } => match ready!(answer.as_mut().poll(cx))? {
                Answer::Whole(head) => Poll::Ready(Ok(ResponseBody::whole(head))),
                Answer::Open(caller) => {
                    path.set(Path::Driven { caller: Some(caller) });
                    self.poll(cx)
                }
            },
        }
    }
}

/// Whether a direct call's deadline can still change how it ends, now that it has its headers.
#[inline]
fn outlasts_headers(deadline: Deadline, response: &Response<Buffered<impl Messages>>) -> bool {
    if deadline.whole.is_none() {
        return false;
    }
    match status::code(response.headers()) {
        Some(code) => code == Code::Cancelled && deadline.has_nearly_passed(),
        None => !response.body().has_ended() || deadline.has_nearly_passed(),
    }
}

/// Gives a direct call a driver, since its deadline must end it even if nobody reads the response.
fn keep_deadline(
    response: Response<impl Messages>,
    ticket: Ticket,
    cx: &mut Context<'_>,
) -> Caller {
    let (head, deadline) = (Head::of(response, cx), Deadline::at(ticket.deadline().whole));
    let parts = DriverParts::of_call(CallState::new(TicketRef::Owned(ticket), None, deadline), 0);
    // A direct call's reply is never withheld, whatever its shape.
    let mut caller = Caller::start(parts, |driver| drive_response(driver, head, false));
    // Whatever the method's shape, the driver is parked between reads, where its timer can wake it.
    caller.reading = Reading::ToTheEndIfUnary;
    caller
}

impl<F> Interrupt for ResponseFuture<F> {
    fn interrupt(&self, status: &Status) {
        match &self.path {
            Path::Direct { ticket: Some(ticket), .. } => ticket.finish(|| status.code()),
            Path::Driven { caller: Some(caller) } => caller.cancel_with(status.clone()),
            _ => {}
        }
    }
}

impl<F> fmt::Debug for ResponseFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
