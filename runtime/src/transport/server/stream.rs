//! One request on a connection, and the task that answers it.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body::{Body, Frame};
use tonic::Status;

use super::Answer;
use super::connection::Peer;
use crate::transport::pump::{Pump, Pumped};
use crate::transport::receive;
use crate::wire::{headers, status};

/// A request's messages. A reset or a lost connection is CANCELLED.
pub(crate) struct Incoming(RecvStream);

impl Body for Incoming {
    type Data = Bytes;
    type Error = Status;

    #[inline]
    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        receive::poll_frame(&mut self.0, cx)
            .map(|frame| frame.map_err(|error| Status::cancelled(error.to_string())).transpose())
    }
}

#[expect(clippy::manual_async_fn, reason = "an `async fn` would hold its arguments twice")]
pub(super) fn serve<A: Answer>(
    peer: Arc<Peer<A>>,
    mut request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
) -> impl Future<Output = ()> {
    async move {
        if let Some(refusal) = refuse_other_protocols(&request) {
            _ = respond.send_response(refusal, true);
            return;
        }
        request.extensions_mut().clone_from(&peer.extensions);
        let mut cut = pin!(peer.cut.wait());

        let response = {
            let Some(reply) = peer.answer.answer(request.map(Incoming)) else {
                // GOAWAY has to go first, or the client could spend its resend on this connection.
                peer.going_away.wait().await;
                return respond.send_reset(Reason::REFUSED_STREAM);
            };
            let mut reply = pin!(reply);
            poll_fn(|cx| {
                // First, so that a cancelled call does no more work.
                if respond.poll_reset(cx).is_ready() {
                    return Poll::Ready(None);
                }
                match reply.as_mut().poll(cx) {
                    Poll::Pending => cut.as_mut().poll(cx).map(|_| Some(Err(status::stopped()))),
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
            Poll::Pending => cut.as_mut().poll(cx).map(|_| Pumped::Failed(status::stopped())),
            ready => ready,
        });
        let trailers = match pumped.await {
            Pumped::Everything | Pumped::Closed => return,
            Pumped::Trailers(trailers) => trailers,
            Pumped::Failed(status) => status::to_trailers(Err(status)),
        };
        pump.send_trailers(fit(trailers, peer.max_header_list_size));
    }
}

/// Returns what is left to send, if anything.
fn send_head<A: Answer>(
    peer: &Peer<A>,
    respond: &mut SendResponse<Bytes>,
    response: Result<Response<A::Body>, Status>,
) -> Option<(Pump, A::Body)> {
    let limit = peer.max_header_list_size;
    let trailers = match response.map(Response::into_parts) {
        Ok((head, body)) if headers::list_size(&head.headers) + STATUS_FIELD_SIZE <= limit => {
            let is_last = body.is_end_stream();
            match respond.send_response(Response::from_parts(head, ()), is_last) {
                Ok(stream) => return (!is_last).then(|| (Pump::new(stream), body)),
                Err(error) => forbidden(&error),
            }
        }
        Ok((head, _)) if status::code(&head.headers).is_some() => head.headers,
        Ok(_) => status::to_trailers(Err(Status::resource_exhausted(too_large(limit)))),
        Err(status) => status::to_trailers(Err(status)),
    };
    if let Err(error) = send_trailers_only(respond, fit(trailers, limit)) {
        // If instead the stream has closed, sending this fails too.
        _ = send_trailers_only(respond, forbidden(&error));
    }
    None
}

fn send_trailers_only(
    respond: &mut SendResponse<Bytes>,
    trailers: HeaderMap,
) -> Result<(), h2::Error> {
    let mut response = Response::new(());
    *response.headers_mut() = trailers;
    response.headers_mut().insert(CONTENT_TYPE, headers::GRPC);
    respond.send_response(response, true).map(drop)
}

fn forbidden(error: &h2::Error) -> HeaderMap {
    let message = format!("HTTP/2 forbids the response's metadata: {error}");
    status::to_trailers(Err(Status::internal(message)))
}

/// Room for `:status` and `content-type`, which a trailers-only response adds to its trailers.
const STATUS_FIELD_SIZE: usize = 102;

/// An h2 client closes its connection, and every call on it, over a block far past its limit.
fn fit(trailers: HeaderMap, limit: usize) -> HeaderMap {
    if headers::list_size(&trailers) + STATUS_FIELD_SIZE <= limit {
        return trailers;
    }
    status::abridge(trailers, &too_large(limit))
}

fn too_large(limit: usize) -> String {
    format!("the response's metadata is over `max_header_list_size`, {limit} bytes")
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
