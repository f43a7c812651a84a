//! One request on a connection, and the task that answers it.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE};
use http::{Extensions, HeaderValue, Method, Request, Response, StatusCode};
use http_body::{Body, Frame};
use tokio::sync::SetOnce;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tonic::Status;

use super::Responder;
use crate::call::Interrupt;
use crate::transport::frame_observer::PeerInfo;
use crate::transport::http2::server::SendResponse;
use crate::transport::inbox::{Broken, Inbound};
use crate::transport::metadata::HeaderLimit;
use crate::transport::pump::{Pump, Pumped};
use crate::wire::{headers, status};

/// What the calls of one connection share.
pub(super) struct Peer<A> {
    pub(super) answer: A,
    pub(super) extensions: Extensions,
    pub(super) peer_info: Arc<PeerInfo>,
    /// Calls must end now, with this.
    pub(super) cut: SetOnce<Status>,
    /// The server has not finished while any of these calls runs.
    pub(super) _running: TaskTrackerToken,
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
            Broken::Stream(error) => Status::cancelled(error.to_string()),
            Broken::OverBudget(status) => status,
        });
        frame.map(Result::transpose)
    }
}

#[expect(clippy::manual_async_fn, reason = "an `async fn` would hold its arguments twice")]
pub(super) fn serve<A: Responder>(
    peer: Arc<Peer<A>>,
    accepted: A::Accepted,
    mut request: Request<Inbound>,
    mut respond: SendResponse,
) -> impl Future<Output = ()> {
    async move {
        request.extensions_mut().clone_from(&peer.extensions);
        let (mut cut, shedding) = (pin!(peer.cut.wait()), request.body().shedding());
        let mut poll_interrupted = |cx: &mut Context<'_>| match cut.as_mut().poll(cx) {
            Poll::Ready(status) => Poll::Ready(status.clone()),
            Poll::Pending => shedding.as_ref().map_or(Poll::Pending, |it| it.poll(cx)),
        };

        let response = {
            let mut reply = pin!(peer.answer.answer(accepted, request.map(Incoming)));
            poll_fn(|cx| {
                // First, so that a cancelled call does no more work.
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
        let Some((mut pump, mut body)) = response.and_then(|it| send_head(&peer, &mut respond, it))
        else {
            return;
        };

        let pumped = poll_fn(|cx| match pump.poll(cx, &mut body, |_| ()) {
            Poll::Pending => poll_interrupted(cx).map(|status| {
                body.interrupt(&status);
                Pumped::Failed(status)
            }),
            ready => ready,
        });
        let mut trailers = match pumped.await {
            Pumped::Everything | Pumped::Closed => return,
            Pumped::Trailers(trailers) => trailers,
            Pumped::Failed(status) => status::to_trailers(Err(status)),
        };
        HeaderLimit::Peer(peer.peer_info.header_limit()).fit(&mut trailers, STATUS_FIELD_SIZE);
        pump.send_trailers(trailers);
    }
}

/// Returns what is left to send, if anything.
fn send_head<A: Responder>(
    peer: &Peer<A>,
    respond: &mut SendResponse,
    response: Result<Response<A::Body>, Status>,
) -> Option<(Pump, A::Body)> {
    let limit = HeaderLimit::Peer(peer.peer_info.header_limit());
    let mut trailers = match response.map(Response::into_parts) {
        Ok((mut head, body)) => {
            headers::drop_http_framing(&mut head.headers);
            if limit.fit(&mut head.headers, STATUS_FIELD_SIZE) {
                let is_last = body.is_end_stream();
                // It fails only on a stream that has closed.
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

/// The answer to a request that no service should see.
#[inline]
pub(super) fn refusal<B>(request: &Request<B>, header_limit: u32) -> Option<Response<()>> {
    refuse_other_protocols(request).or_else(|| {
        let path = request.uri().path_and_query().map_or(0, |path| path.as_str().len());
        let excess =
            HeaderLimit::Own(header_limit as usize).check(request.headers(), path).err()?;
        Some(status::trailers_only(Err(excess.of_request()), ()))
    })
}

/// Answers in HTTP's own terms, since a gRPC error's 200 would look like success to this client.
fn refuse_other_protocols<B>(request: &Request<B>) -> Option<Response<()>> {
    let (http, reason) = match *request.method() {
        Method::POST if headers::is_grpc(request.headers()) => return None,
        Method::POST => (StatusCode::UNSUPPORTED_MEDIA_TYPE, "the content type is not gRPC"),
        _ => (StatusCode::METHOD_NOT_ALLOWED, "gRPC uses only POST"),
    };
    let mut refusal = status::trailers_only(Err(Status::internal(reason)), ());
    *refusal.status_mut() = http;
    refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
    Some(refusal)
}
