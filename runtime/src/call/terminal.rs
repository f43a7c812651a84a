//! The *terminal* is what the innermost interceptor's `next` runs. It makes the call, offers the
//! response to the caller, and returns once that response has ended.

use std::future::poll_fn;
use std::mem;
use std::task::{Context, Poll, ready};

use http::{HeaderMap, StatusCode};
use tonic::Status;
use tonic::body::Body;

use super::exchange::{Exchange, Offer};
use super::scope::Scope;
use super::screen::screen;
use crate::attempt::{Admitted, Answer, Head};
use crate::interceptor::{Call, Completed, Outcome, ResponseHooks, Side};
use crate::rt::{Local, Reused, TaskCell};
use crate::telemetry::Surroundings;
use crate::wire::{Decoding, End, Framing, Item, Rest, poll_item, reply, status};

/// A client's attempts, a server's handler, or a response that has already arrived.
pub(super) trait Terminal: Send + 'static {
    /// May give the call a body that reports to its exchange.
    fn connect(&mut self, _call: &mut Call, _exchange: &TaskCell<Exchange>) {}

    fn answer(self, admitted: &Admitted, call: Call) -> impl Future<Output = Answer> + Send;
}

impl Terminal for Reused<Head> {
    async fn answer(self, _: &Admitted, _: Call) -> Answer {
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
        let has_one_reply = scope.call.ticket.traits.has_one_reply();
        let mut call = arrival.borrow().take().expect("the first poll brings the call");
        if scope.call.deadline().has_passed() {
            return Err(status::deadline_exceeded());
        }
        let mut head = match call.answer() {
            Some(message) => Head::of_one(message)?,
            None => {
                count_messages(scope, &mut call);
                terminal.answer(&scope.call, call).await?
            }
        };
        if let Some(trailers) = head.status() {
            scope.exchange.offer(Offer::Status, Framing::default(), None);
            return status::from_end(Ok(Some(trailers.clone()))).map(Completed::new);
        }
        let hooks = take_headers(scope, &mut head.parts.headers)?;
        let mut framing = head.body.frames.framing();
        // A server waits for the whole of a single reply. A second message is an error, which
        // bounds that.
        while has_one_reply && scope.call.ticket.shared().side == Side::Server {
            if framing.is_past_one_message() {
                return Err(Status::internal("a method declared to have one reply sent more"));
            }
            if poll_fn(|cx| head.body.poll_framed(cx, &mut framing)).await.is_none() {
                break;
            }
        }
        if let Some(completed) = offer(scope, head, framing, hooks)? {
            return Ok(completed);
        }
        poll_fn(|cx| {
            // The caller of a single reply goes on reading it, and so hears of the transport's cut.
            scope.call.notes.borrow().hears_cut = has_one_reply;
            scope.exchange.poll_end(cx)
        })
        .await
    }
}

#[inline(always)]
fn count_messages(scope: &Scope, call: &mut Call) {
    if let Some((requests, responses)) =
        scope.call.probe.as_ref().and_then(|it| it.message_counters())
    {
        screen(call, Default::default(), requests, &scope.exchange);
        scope.state.borrow().hooks.get_or_insert_default().nest(responses);
    }
}

/// The hooks for a response's messages, and how to decode those.
type MessageHooks = Option<(Box<ResponseHooks>, Decoding)>;

/// Runs the header callbacks, and returns the hooks for what follows.
#[inline(always)]
fn take_headers(scope: &Scope, headers: &mut HeaderMap) -> Result<MessageHooks, Status> {
    let notes = &mut *scope.call.notes.borrow();
    notes.deadline.current = notes.attempt_ends.or(notes.deadline.whole);
    let Some(mut hooks) = scope.state.borrow().hooks.take() else { return Ok(None) };
    let decoding = Decoding::new(headers, hooks.limit);
    hooks.edit(headers)?;
    Ok(Some((hooks, decoding)))
}

/// Leaves the response for the caller to take. If it has ended already, returns how.
#[inline(always)]
fn offer(
    Scope { call, exchange, .. }: &Scope,
    mut head: Reused<Head>,
    framing: Framing,
    mut hooks: MessageHooks,
) -> Result<Option<Completed>, Status> {
    if let Some((hooks, decoding)) = &mut hooks {
        head.body.frames.iter().try_for_each(|frame| hooks.taps.feed(frame, *decoding))?;
    }
    let http = head.parts.status;
    let mut body = match &mut head.body.rest {
        Rest::Open(body) => mem::take(body),
        Rest::Ended(end) => {
            let (is_answered, outcome) = (end.is_ok(), outcome_of(end, http, &framing));
            // A client's caller gets the headers of a failed call, as it would with no policy.
            let is_failure = outcome.is_err() && call.ticket.shared().side == Side::Client;
            if is_failure || !call.ticket.traits.has_one_reply() {
                exchange.offer(Offer::Head(head), framing, None);
            } else if is_answered {
                exchange.offer(Offer::Withheld(head), framing, None);
            }
            return outcome.map(Some);
        }
    };
    if let Some(wrap) = hooks.as_mut().and_then(|(hooks, _)| hooks.wrap_stream.take()) {
        body = wrap(body);
    }
    let surroundings = call.probe.as_ref().map(|probe| probe.surroundings().clone());
    let open = OpenBody { http, body, hooks, surroundings };
    exchange.offer(Offer::Head(head), framing, Some(open.into()));
    Ok(None)
}

/// Takes a response's `end`, unless that is only the status OK.
#[inline(always)]
pub(super) fn outcome_of(end: &mut End, http: StatusCode, framing: &Framing) -> Outcome {
    let completed = match end {
        Ok(Some(trailers)) if status::is_only_ok(trailers) => Completed::PLAIN,
        _ => Completed::new(reply::from_end(http, mem::replace(end, Ok(None)))?),
    };
    let is_cut_short = || Status::internal("the response ended inside a message");
    framing.at_boundary().then_some(completed).ok_or_else(is_cut_short)
}

/// The rest of a response, on its way past interceptors' hooks.
pub(super) struct OpenBody {
    pub(super) http: StatusCode,
    body: Body,
    hooks: MessageHooks,
    surroundings: Option<Surroundings>,
}

impl OpenBody {
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Item> {
        let _observed = self.surroundings.as_ref().map(Surroundings::enter);
        let item = ready!(poll_item(&mut self.body, cx));
        if let (Item::Data(data), Some((hooks, decoding))) = (&item, &mut self.hooks)
            && let Err(panic) = hooks.taps.feed(data, *decoding)
        {
            return Poll::Ready(Item::End(Err(panic)));
        }
        Poll::Ready(item)
    }
}
