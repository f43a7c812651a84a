//! The *terminal* is what the innermost interceptor's `next` runs. It makes the call, offers the
//! response to the caller, and returns once that response has ended.

use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::HeaderMap;
use retune_core::completion::Ending;
use tonic::{Code, Status};

use super::checked_request::check_request;
use super::driver_state::DriverState;
use super::exchange::Offer;
use super::open_body::{MessageHooks, OpenBody, outcome_of};
use crate::attempt::{CallState, Head, HeadResult};
use crate::contain::contain;
use crate::engine::limits::KeyParts;
use crate::interceptor::{Call, Completed, Outcome, Side, Terminal};
use crate::rt::{PooledBox, RuntimeHandle, SyncRefCell};
use crate::wire::{Decoding, Framing, Rest, status};

pub(super) const PANIC_SOURCE: &str = "the call";

/// Takes a call as far as its response's headers: a client's attempts, or a server's handler.
pub(super) trait Invoker: Send + 'static {
    fn invoke(self, state: &CallState, call: Call) -> impl Future<Output = HeadResult> + Send;
}

/// Runs [`invoke`] in a slot that the driver has pinned for it, so that it allocates nothing.
pub(super) struct CallTerminal<'a, 'slot, I, F, M> {
    driver: &'a DriverState,
    /// `None` once it has started.
    invoker: SyncRefCell<Option<I>>,
    invocation: SyncRefCell<Pin<&'slot mut Option<F>>>,
    /// Always [`invoke`]. It is a field because the type of its future has no name.
    invoke: M,
}

impl<'a, 'slot, I, F, M> CallTerminal<'a, 'slot, I, F, M> {
    #[inline]
    pub(super) fn new(
        driver: &'a DriverState,
        invoker: I,
        slot: Pin<&'slot mut Option<F>>,
        invoke: M,
    ) -> Self {
        let (invoker, invocation) = (SyncRefCell::new(Some(invoker)), SyncRefCell::new(slot));
        Self { driver, invoker, invocation, invoke }
    }

    /// The carrier has let go of the call, and only interceptors are left.
    #[inline(always)]
    fn note_end(&self, code: Code) {
        let progress = &mut *self.driver.call.progress.borrow_mut();
        progress.waits_on_carrier = false;
        if progress.attempt_deadline.take().is_some() {
            progress.deadline.current = progress.deadline.whole;
        }
        if !self.driver.is_attempt {
            self.driver.call.ticket.note_attempts_ended(code);
        }
        self.driver.call.telemetry.iter().for_each(|telemetry| telemetry.attempts_ended(code));
    }
}

impl<'a, I: Send, F, M> Terminal for CallTerminal<'a, '_, I, F, M>
where
    F: Future<Output = Outcome> + Send,
    M: Fn(&'a DriverState, I, Call) -> F + Sync,
{
    fn apply_changes(&self, call: &mut Call) {
        let (driver, changes) = (self.driver, call.take_changes());
        check_request(call, changes.checks, changes.request_observers, &driver.exchange);
        driver.call.progress.borrow_mut().deadline.shorten(changes.deadline);
        if let Some(log) = changes.endpoint_log {
            log.join(&mut driver.call.progress.borrow_mut().endpoint_log);
        }
        driver.hooks.borrow_mut().get_or_insert_default().nest(changes.response);
    }

    fn start(&self, call: Call) {
        let invoker = self.invoker.borrow_mut().take().expect("`next` runs once");
        self.invocation.borrow_mut().set(Some((self.invoke)(self.driver, invoker, call)));
    }

    fn poll(&self, cx: &mut Context<'_>) -> Poll<Outcome> {
        let mut invocation = self.invocation.borrow_mut();
        let future = invocation.as_mut().as_pin_mut().expect("it is polled only while it runs");
        let polled = contain(PANIC_SOURCE, || future.poll(cx));
        let outcome = ready!(polled.unwrap_or_else(|panic| Poll::Ready(Err(panic))));
        let outcome = outcome.map_err(|status| self.driver.status_for_failure(status));
        self.note_end(outcome.as_ref().map_or_else(Status::code, |_| Code::Ok));
        Poll::Ready(outcome)
    }

    fn abort(&self, status: &Status) {
        self.driver.close();
        _ = contain(PANIC_SOURCE, || self.invocation.borrow_mut().set(None));
        self.note_end(status.code());
    }

    fn status_of(&self, ending: Ending) -> Status {
        self.driver.status_of(ending)
    }

    fn runtime(&self) -> &RuntimeHandle {
        self.driver.call.ticket.runtime()
    }
}

/// Makes the call, unless an interceptor has answered it, and delivers the response.
#[expect(clippy::manual_async_fn, reason = "an `async fn` would hold its arguments twice")]
#[inline(always)]
pub(super) fn invoke<I: Invoker>(
    driver: &DriverState,
    invoker: I,
    mut call: Call,
) -> impl Future<Output = Outcome> {
    async move {
        if driver.call.deadline().has_passed() {
            return Err(status::deadline_exceeded());
        }
        let head = match call.reply() {
            Some(message) => Head::of_one(message)?,
            None => {
                let ticket = &*driver.call.ticket;
                if !driver.is_attempt && ticket.is_before_keyed_limits() {
                    let (metadata, extensions) = (call.metadata().as_ref(), call.extensions());
                    ticket.enter_keyed_limits(KeyParts { metadata, extensions })?;
                    if ticket.is_queued() || ticket.is_overloaded_by_key() {
                        // Boxed, so that calls which do not wait keep no room for it.
                        Box::pin(ticket.wait_for_keyed_permits()).await?;
                    }
                }
                count_messages(driver, &mut call);
                invoker.invoke(&driver.call, call).await?
            }
        };
        if !driver.is_attempt {
            driver.call.ticket.note_headers();
        }
        deliver(driver, head, driver.call.ticket.traits.has_one_reply()).await
    }
}

#[inline(always)]
fn count_messages(driver: &DriverState, call: &mut Call) {
    let counters = driver.call.telemetry.as_ref().and_then(|it| it.message_counters());
    if let Some((requests, responses)) = counters {
        check_request(call, Default::default(), requests, &driver.exchange);
        driver.hooks.borrow_mut().get_or_insert_default().nest(responses);
    }
}

/// Offers a response to the caller, and waits until the caller has read it to its end. If the method
/// `has_one_reply`, a reply that is whole is withheld until the chain has unwound.
#[inline(always)]
pub(super) async fn deliver(
    driver: &DriverState,
    mut head: PooledBox<Head>,
    has_one_reply: bool,
) -> Outcome {
    if head.trailers_only().is_some() {
        let outcome = match status::is_ok(&head.parts.headers) {
            true => Ok(Completed::new(mem::take(&mut head.parts.headers))),
            false => Err(status::from_failure(&head.parts.headers)),
        };
        driver.exchange.offer(Offer::TrailersOnly(head), Framing::default(), None);
        return outcome;
    }
    let hooks = accept_headers(driver, &mut head.parts.headers)?;
    let mut framing = head.body.frames.framing();
    // A server waits for the whole of a single reply. A second message is an error, which bounds
    // that wait.
    while has_one_reply && driver.call.ticket.shared().side == Side::Server {
        if framing.is_past_one_message() {
            return Err(Status::internal("a method declared to have one reply sent more"));
        }
        if poll_fn(|cx| head.body.poll_framed(cx, &mut framing)).await.is_none() {
            break;
        }
    }
    if let Some(completed) = offer(driver, head, framing, hooks, has_one_reply)? {
        return Ok(completed);
    }
    poll_fn(|cx| {
        // The caller of a single reply goes on reading it from the carrier, and polls the driver.
        driver.call.progress.borrow_mut().waits_on_carrier = has_one_reply;
        driver.exchange.poll_end(cx)
    })
    .await
}

/// Lifts a timeout that lasts only until the headers, and runs the header callbacks. Returns the
/// hooks for the messages.
#[inline(always)]
fn accept_headers(driver: &DriverState, headers: &mut HeaderMap) -> Result<MessageHooks, Status> {
    let progress = &mut *driver.call.progress.borrow_mut();
    progress.deadline.current = progress.attempt_deadline.or(progress.deadline.whole);
    let Some(mut hooks) = driver.hooks.borrow_mut().take() else { return Ok(None) };
    let decoding = Decoding::new(headers, hooks.limit);
    hooks.edit(headers)?;
    Ok(Some((hooks, decoding)))
}

/// Leaves the response for the caller to take. If it has ended already, returns how.
#[inline(always)]
fn offer(
    DriverState { call, exchange, .. }: &DriverState,
    mut head: PooledBox<Head>,
    framing: Framing,
    mut hooks: MessageHooks,
    has_one_reply: bool,
) -> Result<Option<Completed>, Status> {
    if let Some((hooks, decoding)) = &mut hooks {
        head.body.frames.iter().try_for_each(|frame| hooks.observers.feed(frame, *decoding))?;
    }
    let http = head.parts.status;
    let mut body = match &mut head.body.rest {
        Rest::Open(body) => mem::take(body),
        Rest::Ended(end) => {
            let (has_trailers, outcome) = (end.is_ok(), outcome_of(end, http, &framing));
            // A client's caller gets the headers of a failed call, as it would with no policy.
            let is_failure = outcome.is_err() && call.ticket.shared().side == Side::Client;
            if is_failure || !has_one_reply {
                exchange.offer(Offer::Head(head), framing, None);
            } else if has_trailers {
                exchange.offer(Offer::Withheld(head), framing, None);
            }
            return outcome.map(Some);
        }
    };
    if let Some(wrap) = hooks.as_mut().and_then(|(hooks, _)| hooks.wrap_stream.take()) {
        body = wrap(body);
    }
    let trace_scope = call.telemetry.as_ref().map(|telemetry| telemetry.trace_scope().clone());
    let open = OpenBody { http, body, hooks, trace_scope };
    exchange.offer(Offer::Head(head), framing, Some(open.into()));
    Ok(None)
}
