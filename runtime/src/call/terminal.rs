//! The *terminal* is what the innermost interceptor's `next` runs. It makes the call, offers the
//! response to the caller, and returns once that response has ended.

use std::future::poll_fn;
use std::mem;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Response};
use tonic::Status;
use tonic::body::Body;

use super::exchange::Head;
use super::request;
use super::scope::Scope;
use crate::attempt::Answer;
use crate::engine::deadline::has_passed;
use crate::interceptor::hooks::ResponseHooks;
use crate::interceptor::{Call, Completed, Outcome};
use crate::policy::sealed::Side;
use crate::telemetry::Surroundings;
use crate::wire::buffered::{Buffered, End, Frames, Item, Messages, Rest, poll_item};
use crate::wire::decoding::Decoding;
use crate::wire::framing::{self, Framing};
use crate::wire::{headers, status};

/// A client's attempts, a server's handler, or a response that has already arrived.
pub(super) trait Terminal: Send + 'static {
    type Body: Messages;

    fn answer(self, scope: &Scope, call: Call) -> impl Future<Output = Answer<Self::Body>> + Send;
}

impl<B: Messages> Terminal for Response<Buffered<B>> {
    type Body = B;

    async fn answer(self, _: &Scope, _: Call) -> Answer<B> {
        Ok(self)
    }
}

#[expect(clippy::manual_async_fn, reason = "an `async fn` would hold its arguments twice")]
pub(super) fn run(
    scope: &Scope,
    mut call: Call,
    short_circuit: Option<Bytes>,
    terminal: impl Terminal,
) -> impl Future<Output = Outcome> {
    async move {
        if has_passed(scope.expiry()) {
            return Err(status::deadline_exceeded());
        }
        // In a block, so that the response shares its room in this future with what precedes it.
        {
            let mut response = match short_circuit {
                Some(message) => reply_with(&message)?,
                None => {
                    count_messages(scope, &mut call);
                    terminal.answer(scope, call).await?
                }
            };
            if status::code(response.headers()).is_some() {
                scope.progress.borrow().is_answered = true;
                return outcome_of(Ok(Some(response.into_parts().0.headers)), &Framing::default());
            }
            let hooks = take_headers(scope, &mut response)?;
            let mut framing = Framing::default();
            poll_fn(|cx| poll_first_frames(scope, response.body_mut(), &mut framing, cx)).await?;
            if let Some(outcome) = offer(scope, response, framing, hooks) {
                return outcome;
            }
        }
        poll_fn(|cx| {
            // The caller of a single reply goes on reading it, and so hears of the transport's cut.
            scope.notes.borrow().hears_cut = scope.ticket.traits.has_one_reply();
            scope.exchange.poll_end(cx).map(|(end, framing)| ended(scope, end, &framing))
        })
        .await
    }
}

#[inline]
fn count_messages(scope: &Scope, call: &mut Call) {
    if let Some((requests, responses)) = scope.probe.as_ref().and_then(|it| it.message_counters()) {
        request::screen(call, Default::default(), requests, &scope.exchange);
        scope.progress.borrow().hooks.get_or_insert_default().nest(responses);
    }
}

/// Runs the header callbacks, and returns the hooks for the messages that follow.
#[inline]
fn take_headers<B>(
    scope: &Scope,
    response: &mut Response<B>,
) -> Result<Option<Box<(ResponseHooks, Decoding)>>, Status> {
    if scope.ticket.shared().side == Side::Server && !response.status().is_success() {
        return Err(status::from_http(response.status(), mem::take(response.headers_mut())));
    }
    let mut progress = scope.progress.borrow();
    progress.has_headers = true;
    let Some(mut hooks) = progress.hooks.take() else { return Ok(None) };
    let decoding = Decoding::new(response.headers(), hooks.limit);
    hooks.edit(response.headers_mut())?;
    let has_more = !hooks.taps.is_empty() || hooks.wrap_stream.is_some();
    Ok(has_more.then(|| Box::new((*hooks, decoding))))
}

/// Buffers what has come with the headers. A server waits for the whole of a single reply, where
/// a second message is an error, which bounds what is held.
#[inline]
fn poll_first_frames<B: Messages>(
    scope: &Scope,
    body: &mut Buffered<B>,
    framing: &mut Framing,
    cx: &mut Context<'_>,
) -> Poll<Result<(), Status>> {
    if !scope.ticket.traits.has_one_reply() || scope.ticket.shared().side == Side::Client {
        body.read_ahead(cx);
        body.frames.iter().for_each(|frame| _ = framing.feed(frame));
        return Poll::Ready(Ok(()));
    }
    if framing.is_at_start() {
        body.frames.iter().for_each(|frame| _ = framing.feed(frame));
    }
    while ready!(body.poll_framed(cx, framing)).is_some() {
        if framing.is_past_one_message() {
            return Poll::Ready(Err(Status::internal(
                "a method declared to have one reply sent more",
            )));
        }
    }
    Poll::Ready(Ok(()))
}

/// Leaves the response for the caller to take. If it has ended already, returns how.
#[inline]
fn offer<B: Messages>(
    scope: &Scope,
    response: Response<Buffered<B>>,
    framing: Framing,
    mut hooks: Option<Box<(ResponseHooks, Decoding)>>,
) -> Option<Outcome> {
    let (parts, Buffered { frames, rest }) = response.into_parts();
    if let Some((ResponseHooks { taps, .. }, decoding)) = hooks.as_deref_mut()
        && let Err(panic) = frames.iter().try_for_each(|frame| taps.feed(frame, *decoding))
    {
        return Some(Err(panic));
    }
    let (open, outcome) = match rest {
        Rest::Ended(end) => (None, Some(ended(scope, end, &framing))),
        Rest::Open(body) => {
            let surroundings = scope.probe.as_ref().map(|probe| probe.surroundings().clone());
            let mut body = Body::new(body);
            if let Some(wrap) = hooks.as_mut().and_then(|hooks| hooks.0.wrap_stream.take()) {
                body = wrap(body);
            }
            (Some(Box::new(OpenBody { body, hooks, surroundings })), None)
        }
    };
    let is_withheld = outcome.is_some() && scope.ticket.traits.has_one_reply();
    scope.exchange.offer(Head { parts, frames, is_withheld }, framing, open);
    outcome
}

#[inline]
fn ended(scope: &Scope, end: End, framing: &Framing) -> Outcome {
    scope.progress.borrow().is_answered = end.is_ok();
    outcome_of(end, framing)
}

#[inline]
fn outcome_of(end: End, framing: &Framing) -> Outcome {
    let trailers = status::from_end(end)?;
    if !framing.at_boundary() {
        return Err(Status::internal("the response ended inside a message"));
    }
    Ok(Completed::new(trailers))
}

fn reply_with<B>(message: &[u8]) -> Answer<B> {
    let trailers = status::to_trailers(Ok(HeaderMap::new()));
    let body = Buffered::ended(Frames::one(framing::frame(message, false)?), Ok(Some(trailers)));
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, headers::GRPC);
    Ok(response)
}

/// The rest of a response, on its way past interceptors' hooks.
pub(super) struct OpenBody {
    body: Body,
    hooks: Option<Box<(ResponseHooks, Decoding)>>,
    surroundings: Option<Surroundings>,
}

impl OpenBody {
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Item> {
        let _observed = self.surroundings.as_ref().map(Surroundings::enter);
        let item = ready!(poll_item(&mut self.body, cx));
        if let (Item::Data(data), Some((hooks, decoding))) = (&item, self.hooks.as_deref_mut())
            && let Err(panic) = hooks.taps.feed(data, *decoding)
        {
            return Poll::Ready(Item::End(Err(panic)));
        }
        Poll::Ready(item)
    }
}
