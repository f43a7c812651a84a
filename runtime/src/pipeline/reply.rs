//! A response on its way from the carrier, past interceptors' hooks, to the caller.

use std::future::poll_fn;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::response::Parts;
use http::{HeaderMap, Response, StatusCode};
use tonic::Status;
use tonic::body::Body;
use tracing::Span;

use super::{Scope, Terminal};
use crate::interceptor::hooks::Taps;
use crate::interceptor::next::Descent;
use crate::interceptor::{Completed, Outcome};
use crate::policy::deadline::has_passed;
use crate::policy::sealed::Side;
use crate::wire::buffered::Messages;
use crate::wire::buffered::{Buffered, End, Frames, Item, Rest, poll_item};
use crate::wire::framing::{self, Framing};
use crate::wire::{headers, status};

/// The state that a call's driver and caller pass between them.
#[derive(Default)]
pub(super) struct Reply {
    /// The headers and first frames, until the caller takes them.
    pub(super) head: Option<Parts>,
    pub(super) frames: Frames,
    /// The caller may take them only with a verdict of OK.
    pub(super) withheld: bool,
    pub(super) framing: Framing,
    /// The rest of the body, which the caller reads at its own pace.
    open: Option<Box<Open>>,
    /// How that body ended, until the driver takes it.
    end: Option<End>,
    /// The call's final status, until the caller takes it.
    pub(super) verdict: Option<Outcome>,
    pub(super) caller: Option<Waker>,
}

pub(super) struct Open {
    body: Body,
    taps: Option<Taps>,
    span: Span,
}

impl Reply {
    /// The next data frame, or `None` once there will be no more.
    pub(super) fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        let Some(Open { body, taps, span }) = self.open.as_deref_mut() else {
            return Poll::Ready(None);
        };
        let end = match ready!(span.in_scope(|| poll_item(body, cx))) {
            Item::Data(data) => match taps.as_mut().map_or(Ok(()), |taps| taps.feed(&data)) {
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

    pub(super) fn close(&mut self) -> Option<Box<Open>> {
        self.open.take()
    }
}

/// The last stage of a chain: runs the call, offers its response to the caller, and returns once
/// that response has ended.
#[expect(clippy::manual_async_fn, reason = "an `async fn` would hold its arguments twice")]
pub(super) fn run_call<T: Terminal>(
    scope: &Scope,
    descent: Descent,
    terminal: T,
) -> impl Future<Output = Outcome> {
    async move {
        if has_passed(scope.expiry()) {
            return Err(status::deadline_exceeded());
        }
        // In a block, so that the response shares its room in this future with what precedes it.
        let ended = {
            let mut response = match descent.answer {
                Some(message) => short_circuit(&message)?,
                None => {
                    let taps = scope.take_hooks(|hooks| &mut hooks.requests).and_then(Taps::if_any);
                    terminal.run(scope, descent.call, taps).await?
                }
            };
            if status::code(response.headers()).is_some() {
                return status::from_end(Ok(Some(response.into_parts().0.headers)))
                    .map(Completed::new);
            }
            if response.status() != StatusCode::OK {
                return Err(status::from_http(response.status(), response.into_parts().0.headers));
            }
            scope.note_headers();
            scope.edit_headers(response.headers_mut())?;
            let mut framing = Framing::default();
            poll_fn(|cx| poll_first_frames(scope, response.body_mut(), &mut framing, cx)).await?;
            offer(scope, response, framing)?
        };
        if let Some(completed) = ended {
            return Ok(completed);
        }
        // The caller runs the driver when it reaches the end, so this needs no waker.
        poll_fn(|_| {
            let mut reply = scope.exchange.reply();
            reply.end.take().map_or(Poll::Pending, |end| Poll::Ready(outcome(end, &reply.framing)))
        })
        .await
    }
}

/// Buffers what has come with the headers. A server waits for the whole of a single reply, where
/// a second message is an error, which bounds what is held.
fn poll_first_frames<B: Messages>(
    scope: &Scope,
    body: &mut Buffered<B>,
    framing: &mut Framing,
    cx: &mut Context<'_>,
) -> Poll<Result<(), Status>> {
    let is_held = scope.traits.has_one_reply() && scope.ticket.shared().side == Side::Server;
    if !is_held {
        body.read_ahead(cx);
    }
    *framing = Framing::default();
    for frame in body.frames.iter() {
        framing.feed(frame);
    }
    while is_held && ready!(body.poll_framed(cx, framing)).is_some() {
        if framing.is_past_one_message() {
            return Poll::Ready(Err(Status::internal(
                "a method declared to have one reply sent more",
            )));
        }
    }
    Poll::Ready(Ok(()))
}

/// Leaves the response for the caller to take. If it has ended already, returns how.
fn offer<B: Messages>(
    scope: &Scope,
    response: Response<Buffered<B>>,
    framing: Framing,
) -> Result<Option<Completed>, Status> {
    let (head, Buffered { frames, rest }) = response.into_parts();
    let mut taps = scope.take_hooks(|hooks| &mut hooks.responses).and_then(Taps::if_any);
    if let Some(taps) = &mut taps {
        frames.iter().try_for_each(|frame| taps.feed(frame))?;
    }
    let mut reply = scope.exchange.reply();
    (reply.head, reply.frames, reply.framing) = (Some(head), frames, framing);
    match rest {
        Rest::Ended(end) => {
            reply.withheld = scope.traits.has_one_reply();
            outcome(end, &reply.framing).map(Some)
        }
        Rest::Open(body) => {
            let span = scope.probe.as_ref().map_or_else(Span::none, |probe| probe.span().clone());
            reply.open = Some(Box::new(Open { body: Body::new(body), taps, span }));
            Ok(None)
        }
    }
}

#[inline]
fn outcome(end: End, framing: &Framing) -> Outcome {
    let trailers = status::from_end(end)?;
    if !framing.at_boundary() {
        return Err(Status::internal("the response ended inside a message"));
    }
    Ok(Completed::new(trailers))
}

fn short_circuit<B>(message: &[u8]) -> Result<Response<Buffered<B>>, Status> {
    let trailers = status::to_trailers(Ok(HeaderMap::new()));
    let body = Buffered::ended(Frames::one(framing::frame(message)?), Ok(Some(trailers)));
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, headers::GRPC);
    Ok(response)
}
