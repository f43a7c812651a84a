//! One request on a connection, and the task that answers it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Extensions, Request, Response};
use http_body::{Body, Frame};
use pin_project_lite::pin_project;
use tonic::Status;

use super::Responder;
use super::call_limit::ConnectionCalls;
use super::interrupts::Interrupts;
use super::unsent::{Backlog, ConnectionReplies, Unsent};
use crate::call::Interrupt;
use crate::rt::{Instant, Mutex, RuntimeHandle, TaskTrackerToken, Timer, lock};
use crate::transport::frame_observer::PeerInfo;
use crate::transport::http2::Reason;
use crate::transport::http2::server::SendResponse;
use crate::transport::inbox::{Inbound, InboxWatch, ReadError};
use crate::transport::metadata::HeaderLimit;
use crate::transport::pump::{Pump, Pumped};
use crate::wire::{headers, status};

/// How long after its deadline a reply may still be leaving. A client that keeps up then gets the
/// call's own status, where a reset would only say CANCELLED.
const DEADLINE_GRACE: Duration = Duration::from_millis(100);

/// What the calls of one connection share.
pub(super) struct Peer<R> {
    pub(super) responder: R,
    pub(super) extensions: Extensions,
    pub(super) peer_info: Arc<PeerInfo>,
    pub(super) calls: Arc<ConnectionCalls>,
    pub(super) replies: ConnectionReplies,
    pub(super) runtime: RuntimeHandle,
    pub(super) interrupts: Interrupts,
    /// The streams whose tasks were dropped because the runtime is ending.
    pub(super) orphans: Mutex<Vec<SendResponse>>,
    /// The server has not finished while any of these calls runs.
    pub(super) _running: TaskTrackerToken,
}

/// One call's stream. The call counts as open until this is dropped.
struct OpenCall<R> {
    peer: Arc<Peer<R>>,
    /// `None` once the call has finished.
    respond: Option<SendResponse>,
}

impl<R> Drop for OpenCall<R> {
    #[inline]
    fn drop(&mut self) {
        self.peer.calls.end();
        // Only a panic or the runtime's end drops an unfinished call. In the second case another
        // thread may still be polling the connection, and would send CANCEL for a dropped stream.
        // A stream that is kept fails with its connection, as UNAVAILABLE, which clients retry.
        if let Some(respond) = self.respond.take().filter(|_| !std::thread::panicking()) {
            lock(&self.peer.orphans).push(respond);
        }
    }
}

/// A request's messages. A reset or a lost connection is CANCELLED.
pub(crate) struct Incoming(pub(super) Inbound);

impl Body for Incoming {
    type Data = Bytes;
    type Error = Status;

    #[inline]
    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let frame = self.0.poll_frame(cx).map_err(|broken| match broken {
            ReadError::Stream(error) => Status::cancelled(error.to_string()),
            ReadError::Closed(status) => status,
        });
        frame.map(Result::transpose)
    }
}

/// The task of a call that `peer.calls` has counted.
#[inline(always)]
pub(super) fn serve<R: Responder>(
    peer: Arc<Peer<R>>,
    accepted: R::Accepted,
    request: Request<Incoming>,
    respond: SendResponse,
) -> impl Future<Output = ()> {
    let (deadline, inbox) = (R::deadline(&accepted), request.body().0.watch());
    let (generation, own_peer) = (R::generation(&accepted), Arc::clone(&peer));
    CallTask {
        phase: Phase::Accepted { accepted, request: Some(request) },
        interrupt: async move {
            let Peer { interrupts, responder, runtime, .. } = &*own_peer;
            interrupts.wait(generation, responder.older_calls(), runtime).await
        },
        call: OpenCall { peer, respond: Some(respond) },
        deadline,
        inbox,
    }
}

pin_project! {
    /// tokio copies a future several times to spawn it. As an `async` block this would be twice as
    /// large, since it would keep room for all its phases at once.
    struct CallTask<R: Responder, C> {
        #[pin]
        phase: Phase<R>,
        // Ready once the call must end, with the status for that.
        #[pin]
        interrupt: C,
        call: OpenCall<R>,
        deadline: Option<Instant>,
        // `None` if the request came whole.
        inbox: Option<InboxWatch>,
    }
}

pin_project! {
    #[project = PhaseProjection]
    enum Phase<R: Responder> {
        Accepted { accepted: R::Accepted, request: Option<Request<Incoming>> },
        // It waits for the response's headers.
        Answering { #[pin] reply: R::Future },
        // `body` is `None` once h2 has been given all of it.
        Sending { body: Option<(Pump, R::Body)>, unsent: Unsent, timer: Option<Pin<Box<Timer>>> },
        // The whole reply has left.
        Sent,
    }
}

impl<R: Responder, C: Future<Output = Status>> Future for CallTask<R, C> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let reset = ready!(self.as_mut().poll_phases(cx));
        let task = self.project();
        let mut respond = task.call.respond.take().expect("polled after it was ready");
        if let Some(reason) = reset {
            respond.send_reset(reason);
        }
        if reset.is_some() || !has_request_ended(task.inbox) {
            task.call.peer.calls.note_reset();
        }
        Poll::Ready(())
    }
}

impl<R: Responder, C: Future<Output = Status>> CallTask<R, C> {
    /// Ready once the stream can be let go, with the reason to reset it first if there is one.
    #[inline(always)]
    fn poll_phases(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Reason>> {
        let mut task = self.project();
        let (peer, deadline, inbox) = (&*task.call.peer, *task.deadline, &*task.inbox);
        let respond = task.call.respond.as_mut().expect("polled after it was ready");
        let mut poll_interrupted = |cx: &mut Context<'_>| match task.interrupt.as_mut().poll(cx) {
            Poll::Pending => inbox.as_ref().map_or(Poll::Pending, |inbox| inbox.poll_shed(cx)),
            Poll::Ready(status) => {
                inbox.iter().for_each(|inbox| inbox.abort(&status));
                Poll::Ready(status)
            }
        };

        if let PhaseProjection::Accepted { accepted, request } = task.phase.as_mut().project() {
            const ONCE: &str = "a call starts once";
            request.as_mut().expect(ONCE).extensions_mut().clone_from(&peer.extensions);
            let reply = peer.responder.answer(accepted, request.take().expect(ONCE));
            task.phase.set(Phase::Answering { reply });
        }

        if let PhaseProjection::Answering { mut reply } = task.phase.as_mut().project() {
            // The reset is checked first, so that a cancelled call does no more work.
            if respond.poll_reset(cx).is_ready() {
                return Poll::Ready(None);
            }
            let response = match reply.as_mut().poll(cx) {
                Poll::Ready(response) => response,
                Poll::Pending => {
                    Err(ready!(poll_interrupted(cx))).inspect_err(|it| reply.interrupt(it))
                }
            };
            let body @ Some(_) = send_head(peer, respond, response) else {
                return Poll::Ready(None);
            };
            let unsent = Unsent::new(has_request_ended(inbox), deadline.is_some());
            task.phase.set(Phase::Sending { body, unsent, timer: None });
        }

        let PhaseProjection::Sending { body: sending, unsent, timer } =
            task.phase.as_mut().project()
        else {
            return Poll::Ready(None);
        };
        let mut poll_stalled = |backlog: &Backlog, cx: &mut Context<'_>| {
            poll_stalled(backlog, deadline, timer, &peer.runtime, cx)
        };
        if let Some((pump, body)) = sending {
            let pumped = match pump.poll_chunks(cx, body, |data| unsent.track(&peer.replies, data))
            {
                Poll::Ready(pumped) => pumped,
                Poll::Pending => {
                    let stalled = unsent.backlog().map(|backlog| poll_stalled(backlog, cx));
                    if let Some(Poll::Ready((reason, status))) = stalled {
                        body.interrupt(&status);
                        return Poll::Ready(Some(reason));
                    }
                    let status = ready!(poll_interrupted(cx));
                    body.interrupt(&status);
                    Pumped::Failed(status)
                }
            };
            let is_open = send_end(peer, pump, pumped);
            // This ends the call, so a slow reader holds no limit's permit during the wait below.
            *sending = None;
            if !is_open {
                return Poll::Ready(None);
            }
        }

        // The stream is kept until its data has left, so that it can still be reset. Also, if a
        // stream is dropped with data queued and its request open, h2 leaks it on a cancel.
        let Some(backlog) = unsent.backlog() else { return Poll::Ready(None) };
        if backlog.poll_empty(cx).is_ready() {
            // Dropping the stream wakes the connection, which has just woken this task. tokio would
            // end such a chain by queueing the connection behind every ready handler, and their
            // replies would all wait for it. So this task goes to the back instead.
            task.phase.set(Phase::Sent);
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        if respond.poll_reset(cx).is_ready() {
            return Poll::Ready(None);
        }
        poll_stalled(backlog, cx).map(|(reason, _)| Some(reason))
    }
}

#[inline]
fn has_request_ended(inbox: &Option<InboxWatch>) -> bool {
    inbox.as_ref().is_none_or(InboxWatch::has_ended)
}

/// Ready once a reply that is not leaving has to be given up, with the reason for its RST_STREAM
/// and the status for its interceptors. Trailers cannot overtake the data that is queued.
fn poll_stalled(
    backlog: &Backlog,
    deadline: Option<Instant>,
    timer: &mut Option<Pin<Box<Timer>>>,
    runtime: &RuntimeHandle,
    cx: &mut Context<'_>,
) -> Poll<(Reason, Status)> {
    // A reply that is still moving was served in time, and a reset would only say CANCELLED.
    let deadline = deadline.max(backlog.stalls_at());
    let give_up_at = deadline.and_then(|deadline| deadline.checked_add(DEADLINE_GRACE));
    let has_come = |at| timer.get_or_insert_default().as_mut().poll(at, runtime, cx);
    if give_up_at.is_some_and(has_come) && !backlog.is_empty() {
        return Poll::Ready((Reason::CANCEL, status::deadline_exceeded()));
    }
    backlog.poll_shed(cx).map(|status| (Reason::ENHANCE_YOUR_CALM, status))
}

/// Sends the trailers, if there are any. Returns whether the reply may still have data queued.
#[inline]
fn send_end<R>(peer: &Peer<R>, pump: &mut Pump, pumped: Pumped) -> bool {
    let mut trailers = match pumped {
        Pumped::Everything => return true,
        Pumped::Closed | Pumped::ClosedAtEnd => return false,
        Pumped::Trailers(trailers) => trailers,
        Pumped::Failed(status) => status::to_trailers(Err(status)),
    };
    HeaderLimit::Peer(peer.peer_info.header_limit()).fit(&mut trailers, STATUS_FIELD_SIZE);
    pump.send_trailers(trailers);
    true
}

/// Sends the response's headers, and returns what is left to send, if anything.
#[inline(always)]
fn send_head<R: Responder>(
    peer: &Peer<R>,
    respond: &mut SendResponse,
    response: Result<Response<R::Body>, Status>,
) -> Option<(Pump, R::Body)> {
    let limit = HeaderLimit::Peer(peer.peer_info.header_limit());
    let mut trailers = match response.map(Response::into_parts) {
        Ok((mut head, body)) => {
            headers::drop_http_framing(&mut head.headers);
            if limit.fit(&mut head.headers, STATUS_FIELD_SIZE) {
                let is_last = body.is_end_stream();
                // Sending fails only on a stream that has closed.
                let stream = respond.send_response(Response::from_parts(head, ()), is_last).ok()?;
                return (!is_last).then(|| (Pump::new(stream), body));
            }
            head.headers
        }
        Err(status) => status::to_trailers(Err(status)),
    };
    headers::drop_http_framing(&mut trailers);
    limit.fit(&mut trailers, STATUS_FIELD_SIZE);
    let mut response = Response::new(());
    *response.headers_mut() = trailers;
    response.headers_mut().insert(CONTENT_TYPE, headers::GRPC);
    _ = respond.send_response(response, true);
    None
}

/// Room for `:status` and `content-type`, which a trailers-only response adds to its trailers.
const STATUS_FIELD_SIZE: usize = 102;
