//! The *terminal* is what the innermost interceptor's `next` runs. It makes the call, offers the
//! response to the caller, and returns once that response has ended.

use std::future::poll_fn;
use std::mem;
use std::task::{Context, Poll, ready};

use http::header::CONTENT_TYPE;
use http::response::Parts;
use http::{HeaderMap, Response, StatusCode};
use tonic::Status;
use tonic::body::Body;

use super::request;
use super::scope::Scope;
use crate::attempt::Answer;
use crate::attempt::arrived::{Arrived, Head};
use crate::engine::deadline::has_passed;
use crate::interceptor::hooks::ResponseHooks;
use crate::interceptor::{Call, Completed, Outcome};
use crate::policy::sealed::Side;
use crate::rt::Local;
use crate::telemetry::Surroundings;
use crate::wire::buffered::{End, Item, Messages, poll_item};
use crate::wire::decoding::Decoding;
use crate::wire::framing::{self, Framing};
use crate::wire::{headers, status};

/// A client's attempts, a server's handler, or a response that has already arrived.
pub(super) trait Terminal: Send + 'static {
    type Body: Messages;

    fn answer(self, scope: &Scope, call: Call) -> impl Future<Output = Answer<Self::Body>> + Send;
}

impl<B: Messages> Terminal for Arrived<B> {
    type Body = B;

    async fn answer(self, _: &Scope, _: Call) -> Answer<B> {
        Ok(self)
    }
}

#[expect(clippy::manual_async_fn, reason = "an `async fn` would hold its arguments twice")]
#[inline(always)]
pub(super) fn run(
    scope: &Scope,
    arrival: &Local<Option<Call>>,
    terminal: impl Terminal,
) -> impl Future<Output = Outcome> {
    async move {
        // In a block, so that the response shares its room in this future with what precedes it.
        {
            let mut call = arrival.borrow().take().expect("the first poll brings the call");
            if has_passed(scope.expiry()) {
                return Err(status::deadline_exceeded());
            }
            let mut response = match call.answer() {
                Some(message) => reply_with(message)?,
                None => {
                    count_messages(scope, &mut call);
                    terminal.answer(scope, call).await?
                }
            };
            poll_fn(|cx| {
                response.read_ahead(cx);
                Poll::Ready(())
            })
            .await;
            if response.is_only_a_status() {
                let status = mem::take(&mut response.head.parts.headers);
                return ended(scope, Ok(Some(status)), &Framing::default());
            }
            let hooks = take_headers(scope, &mut response.head.parts)?;
            let is_one_message = response.body.is_none() && response.head.frames.is_one_message();
            if is_one_message && hooks.is_none() && is_only_ok(&response.head.end) {
                scope.is_answered.set(true);
                scope.exchange.offer(response.head, scope.ticket.traits.has_one_reply());
                return Ok(Completed::PLAIN);
            }
            if scope.ticket.traits.has_one_reply() && scope.ticket.shared().side == Side::Server {
                read_one_reply(&mut response).await?;
            }
            if let Some(outcome) = offer(scope, response, hooks) {
                return outcome;
            }
        }
        poll_fn(|cx| {
            // The caller of a single reply goes on reading it, and so hears of the transport's cut.
            scope.notes.hears_cut.set(scope.ticket.traits.has_one_reply());
            scope.exchange.poll_end(cx).map(|(end, framing)| ended(scope, end, &framing))
        })
        .await
    }
}

#[inline]
fn is_only_ok(end: &End) -> bool {
    matches!(end, Ok(Some(trailers)) if trailers.len() == 1 && status::is_ok(trailers))
}

#[inline(always)]
fn count_messages(scope: &Scope, call: &mut Call) {
    if let Some((requests, responses)) = scope.probe.as_ref().and_then(|it| it.message_counters()) {
        request::screen(call, Default::default(), requests, &scope.exchange);
        scope.extras.borrow().hooks.get_or_insert_default().nest(responses);
    }
}

/// The hooks for a response's messages, and how to decode those.
type MessageHooks = Option<Box<(ResponseHooks, Decoding)>>;

/// Runs the header callbacks, and returns the hooks for what follows.
#[inline(always)]
fn take_headers(scope: &Scope, head: &mut Parts) -> Result<MessageHooks, Status> {
    if head.status != StatusCode::OK && scope.ticket.shared().side == Side::Server {
        return Err(status::from_http(head.status, mem::take(&mut head.headers)));
    }
    scope.has_headers.set(true);
    let Some(mut hooks) = scope.take_hooks() else { return Ok(None) };
    let decoding = Decoding::new(&head.headers, hooks.limit);
    hooks.edit(&mut head.headers)?;
    let has_more = !hooks.taps.is_empty() || hooks.wrap_stream.is_some();
    Ok(has_more.then(|| Box::new((*hooks, decoding))))
}

/// A server waits for the whole of a single reply. A second message is an error, which bounds that.
async fn read_one_reply<B: Messages>(response: &mut Arrived<B>) -> Result<(), Status> {
    let mut framing = response.head.frames.framing();
    poll_fn(move |cx| {
        while !framing.is_past_one_message() {
            let Some(frame) = ready!(response.poll_more(cx)) else { return Poll::Ready(Ok(())) };
            framing.feed(frame);
        }
        Poll::Ready(Err(Status::internal("a method declared to have one reply sent more")))
    })
    .await
}

/// Leaves the response for the caller to take. If it has ended already, returns how.
#[inline(never)]
fn offer<B: Messages>(
    scope: &Scope,
    Arrived { mut head, body }: Arrived<B>,
    mut hooks: MessageHooks,
) -> Option<Outcome> {
    if let Some((ResponseHooks { taps, .. }, decoding)) = hooks.as_deref_mut()
        && let Err(panic) = head.frames.iter().try_for_each(|frame| taps.feed(frame, *decoding))
    {
        return Some(Err(panic));
    }
    let (framing, end) = (head.frames.framing(), mem::replace(&mut head.end, Ok(None)));
    let outcome = body.is_none().then(|| ended(scope, end, &framing));
    let open = body.map(Body::new).map(|mut body| {
        if let Some(wrap) = hooks.as_mut().and_then(|hooks| hooks.0.wrap_stream.take()) {
            body = wrap(body);
        }
        let surroundings = scope.probe.as_ref().map(|probe| probe.surroundings().clone());
        Box::new(OpenBody { body, hooks, surroundings })
    });
    scope.exchange.offer_rest(framing, open);
    scope.exchange.offer(head, outcome.is_some() && scope.ticket.traits.has_one_reply());
    outcome
}

fn ended(scope: &Scope, end: End, framing: &Framing) -> Outcome {
    scope.is_answered.set(end.is_ok());
    let trailers = status::from_end(end)?;
    if !framing.at_boundary() {
        return Err(Status::internal("the response ended inside a message"));
    }
    Ok(Completed::new(trailers))
}

fn reply_with<B>(message: &[u8]) -> Answer<B> {
    let mut head = Head::boxed(Response::new(()).into_parts().0);
    head.parts.headers.insert(CONTENT_TYPE, headers::GRPC);
    head.frames.push(framing::frame(message, false)?);
    head.end = Ok(Some(status::to_trailers(Ok(HeaderMap::new()))));
    Ok(Arrived { head, body: None })
}

/// The rest of a response, on its way past interceptors' hooks.
pub(super) struct OpenBody {
    body: Body,
    hooks: MessageHooks,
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
