//! A response on its way from the carrier, past interceptors' hooks, to the caller.

use std::future::poll_fn;
use std::mem;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use futures_util::future::lazy;
use http::header::CONTENT_TYPE;
use http::response::Parts;
use http::{HeaderMap, Response, StatusCode};
use tonic::Status;
use tonic::body::Body;
use tonic::metadata::MetadataMap;
use tracing::Span;

use super::{Scope, Terminal};
use crate::dispatch::Messages;
use crate::interceptor::hooks::{Hooks, Taps};
use crate::interceptor::next::Descent;
use crate::interceptor::{Completed, Outcome};
use crate::policy::deadline::has_passed;
use crate::policy::sealed::Side;
use crate::wire::buffered::{Buffered, End, Frames, Item, Rest, poll_item};
use crate::wire::framing::{self, Framing};
use crate::wire::{headers, status};

/// The state that a call's driver and caller pass between them.
#[derive(Default)]
pub(super) struct Reply {
    pub(super) hooks: Hooks,
    /// The headers and first frames, until the caller takes them.
    pub(super) head: Option<Parts>,
    pub(super) frames: Frames,
    /// The caller may take them only with a verdict of OK.
    pub(super) withheld: bool,
    pub(super) framing: Framing,
    /// The rest of the body, which the caller reads at its own pace.
    open: Option<Open>,
    /// How that body ended, until the driver takes it.
    end: Option<End>,
    /// The call's final status, until the caller takes it.
    pub(super) verdict: Option<Outcome>,
    pub(super) caller: Option<Waker>,
}

pub(super) struct Open {
    body: Body,
    taps: Taps,
    span: Span,
}

impl Reply {
    /// The next data frame, or `None` once there will be no more.
    pub(super) fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        let Some(Open { body, taps, span }) = &mut self.open else { return Poll::Ready(None) };
        let end = match ready!(span.in_scope(|| poll_item(body, cx))) {
            Item::Data(data) => match taps.feed(&data) {
                Ok(()) => {
                    self.framing.feed(&data);
                    return Poll::Ready(Some(data));
                }
                Err(panic) => Err(panic),
            },
            Item::End(end) => end,
        };
        (self.open, self.end) = (None, Some(end));
        Poll::Ready(None)
    }

    pub(super) fn close(&mut self) -> Option<Open> {
        self.open.take()
    }
}

/// The last stage of a chain: runs the call, offers its response to the caller, and returns once
/// that response has ended.
pub(super) async fn run_call<T: Terminal>(scope: &Scope, descent: Descent, terminal: T) -> Outcome {
    if has_passed(scope.expiry()) {
        return Err(status::deadline_exceeded());
    }
    let (mut head, mut body) = match descent.answer {
        Some(message) => short_circuit(&message)?,
        None => {
            let taps = mem::take(&mut scope.exchange.reply().hooks.requests);
            terminal.run(scope, descent.call.into_parts(), taps).await?
        }
    }
    .into_parts();
    if head.headers.contains_key(&status::STATUS) {
        return status::from_end(Ok(Some(head.headers))).map(Completed::new);
    }
    if head.status != StatusCode::OK {
        return Err(status::from_http(head.status, head.headers));
    }

    scope.note_headers();
    let Hooks { responses: mut taps, headers: edits, .. } =
        mem::take(&mut scope.exchange.reply().hooks);
    let mut metadata = MetadataMap::from_headers(head.headers);
    edits.apply(&mut metadata)?;
    head.headers = metadata.into_headers();

    if scope.traits.has_one_reply() && scope.ticket.shared().side == Side::Server {
        read_single_reply(&mut body).await?;
    } else {
        lazy(|cx| body.read_ahead(cx)).await;
    }
    let mut framing = Framing::default();
    for frame in body.frames.iter() {
        taps.feed(frame)?;
        framing.feed(frame);
    }

    {
        let mut reply = scope.exchange.reply();
        reply.withheld = scope.traits.has_one_reply() && body.has_ended();
        (reply.head, reply.frames, reply.framing) = (Some(head), body.frames, framing);
        match body.rest {
            Rest::Ended(end) => reply.end = Some(end),
            Rest::Open(body) => {
                let span =
                    scope.probe.as_ref().map_or_else(Span::none, |probe| probe.span().clone());
                reply.open = Some(Open { body: Body::new(body), taps, span });
            }
        }
    }
    // The caller runs the driver when it reaches the end, so this needs no waker.
    poll_fn(|_| {
        let mut reply = scope.exchange.reply();
        let Some(end) = reply.end.take() else { return Poll::Pending };
        let trailers = status::from_end(end)?;
        if !reply.framing.at_boundary() {
            return Poll::Ready(Err(Status::internal("the response ended inside a message")));
        }
        Poll::Ready(Ok(Completed::new(trailers)))
    })
    .await
}

fn short_circuit<B>(message: &[u8]) -> Result<Response<Buffered<B>>, Status> {
    let trailers = status::to_trailers(Ok(HeaderMap::new()));
    let body = Buffered::ended(Frames::one(framing::frame(message)?), Ok(Some(trailers)));
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, headers::GRPC);
    Ok(response)
}

/// Buffers a whole response. A second message is an error, which bounds what is held.
async fn read_single_reply<B: Messages>(body: &mut Buffered<B>) -> Result<(), Status> {
    let mut framing = Framing::default();
    while poll_fn(|cx| body.poll_framed(cx, &mut framing)).await.is_some() {
        if framing.is_past_one_message() {
            return Err(Status::internal("a method declared to have one reply sent more"));
        }
    }
    Ok(())
}
