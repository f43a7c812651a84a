//! One request on a connection, and the task that answers it.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Extensions, Request, Response};
use http_body::{Body, Frame};
use tonic::Status;

use super::Responder;
use super::call_limit::ConnectionCalls;
use super::unsent::{Backlog, ConnectionReplies};
use crate::call::Interrupt;
use crate::rt::{Instant, Mutex, RuntimeHandle, SetOnce, TaskTrackerToken, Timer, lock};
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
    /// Once this is set, every call must end with that status.
    pub(super) cut: SetOnce<Status>,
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
pub(crate) struct Incoming(Inbound);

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
            ReadError::OverBudget(status) => status,
        });
        frame.map(Result::transpose)
    }
}

/// The task of a call that `peer.calls` has counted.
pub(super) fn serve<R: Responder>(
    peer: Arc<Peer<R>>,
    accepted: R::Accepted,
    mut request: Request<Inbound>,
    respond: SendResponse,
) -> impl Future<Output = ()> {
    // This is made outside the future, which a runtime that is ending drops unpolled.
    let mut call = OpenCall { peer, respond: Some(respond) };
    async move {
        let call = &mut call;
        let (peer, respond) =
            (&*call.peer, call.respond.as_mut().expect("the call has just begun"));
        request.extensions_mut().clone_from(&peer.extensions);
        let (deadline, inbox) = (R::deadline(&accepted), request.body().watch());
        let has_request_ended = || inbox.as_ref().is_none_or(InboxWatch::has_ended);
        let mut cut = pin!(peer.cut.wait());
        let mut poll_interrupted = |cx: &mut Context<'_>| match cut.as_mut().poll(cx) {
            Poll::Ready(status) => Poll::Ready(status.clone()),
            Poll::Pending => inbox.as_ref().map_or(Poll::Pending, |inbox| inbox.poll_shed(cx)),
        };

        let response = {
            let mut reply = pin!(peer.responder.answer(accepted, request.map(Incoming)));
            poll_fn(|cx| {
                // The reset is checked first, so that a cancelled call does no more work.
                if respond.poll_reset(cx).is_ready() {
                    return Poll::Ready(None);
                }
                match reply.as_mut().poll(cx) {
                    Poll::Pending => poll_interrupted(cx).map(|status| {
                        reply.interrupt(&status);
                        Some(Err(status))
                    }),
                    ready => ready.map(Some),
                }
            })
            .await
        };

        let mut reset = None;
        if let Some((mut pump, mut body)) = response.and_then(|it| send_head(peer, respond, it)) {
            let mut unsent = peer.replies.begin(has_request_ended());
            let mut timer = pin!(Timer::default());
            let mut poll_stalled = |backlog: &Backlog, cx: &mut Context<'_>| {
                poll_stalled(backlog, deadline, timer.as_mut(), &peer.runtime, cx)
            };
            let pumped = poll_fn(|cx| {
                let pumped = pump.poll_chunks(cx, &mut body, |data| unsent.track(data));
                if pumped.is_ready() {
                    return pumped;
                }
                if let Some(Poll::Ready((reason, status))) =
                    unsent.backlog().map(|backlog| poll_stalled(backlog, cx))
                {
                    body.interrupt(&status);
                    reset = Some(reason);
                    return Poll::Ready(Pumped::Closed);
                }
                poll_interrupted(cx).map(|status| {
                    body.interrupt(&status);
                    Pumped::Failed(status)
                })
            })
            .await;
            let is_open = send_end(peer, pump, pumped);
            // This ends the call, so a slow reader holds no limit's permit during the wait below.
            drop(body);

            // The stream is kept until its data has left, so that it can still be reset. Also, if a
            // stream is dropped with data queued and its request open, h2 leaks it on a cancel.
            if let Some(backlog) = unsent.backlog().filter(|_| is_open) {
                reset = poll_fn(|cx| {
                    if backlog.poll_empty(cx).is_ready() || respond.poll_reset(cx).is_ready() {
                        return Poll::Ready(None);
                    }
                    poll_stalled(backlog, cx).map(|(reason, _)| Some(reason))
                })
                .await;
            }
        }
        if let Some(reason) = reset {
            respond.send_reset(reason);
        }
        if reset.is_some() || !has_request_ended() {
            peer.calls.note_reset();
        }
        call.respond = None;
    }
}

/// Ready once a reply that is not leaving has to be given up, with the reason for its RST_STREAM
/// and the status for its interceptors. Trailers cannot overtake the data that is queued.
fn poll_stalled(
    backlog: &Backlog,
    deadline: Option<Instant>,
    timer: Pin<&mut Timer>,
    runtime: &RuntimeHandle,
    cx: &mut Context<'_>,
) -> Poll<(Reason, Status)> {
    let give_up_at = deadline.and_then(|deadline| deadline.checked_add(DEADLINE_GRACE));
    if give_up_at.is_some_and(|at| timer.poll(at, runtime, cx)) && !backlog.is_empty() {
        return Poll::Ready((Reason::CANCEL, status::deadline_exceeded()));
    }
    backlog.poll_shed(cx).map(|status| (Reason::ENHANCE_YOUR_CALM, status))
}

/// Sends the trailers, if there are any. Returns whether the reply may still have data queued.
#[inline]
fn send_end<R>(peer: &Peer<R>, mut pump: Pump, pumped: Pumped) -> bool {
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
