//! What one call's caller, driver and request stream share. No other call takes this lock, and no
//! user's code runs under it: whatever could run any is taken out of the state first.

use std::mem;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use retune_core::chain::Poller;
use retune_core::completion::{Completion, Ending};
use tonic::Status;

use super::open_body::{OpenBody, outcome_of};
use crate::attempt::Head;
use crate::interceptor::Outcome;
use crate::rt::atomic::{AtomicBool, Ordering};
use crate::rt::{Mutex, PooledBox, lock};
use crate::wire::{Framing, Item};

#[derive(Default)]
pub(super) struct Exchange {
    pub(super) completion: Completion,
    pub(super) poller: Poller,
    /// Both directions have been ended. Relaxed: the flag carries no data, and whoever is about to
    /// wait looks again under the lock.
    is_closed: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    offer: Offer,
    /// The rest of the response, unless the caller has it out to read from.
    body: Option<Box<OpenBody>>,
    /// Follows the message boundaries in what the caller has been given.
    framing: Framing,
    /// How the response ended, until the terminal takes that.
    response_outcome: Option<Outcome>,
    /// The call's final status, until the caller takes it.
    final_outcome: Option<Outcome>,
    /// Why an interceptor refused a message, or the transport gave up.
    refusal: Option<Status>,
    /// A task for the parked driver was dropped before it ran, so the caller must poll again.
    has_lost_task: bool,
    wakers: [Option<Waker>; 4],
}

/// Who waits on an exchange. Each has one waker there.
#[derive(Clone, Copy)]
pub(super) enum Waiter {
    Caller,
    Driver,
    Terminal,
    RequestReader,
}

/// The response's beginning, until the caller takes it.
#[derive(Default)]
pub(super) enum Offer {
    #[default]
    Nothing,
    /// The peer sent only a status, so even a failure reaches the caller as a response.
    TrailersOnly(PooledBox<Head>),
    /// A whole single reply, which the caller gets only if the outcome is OK. Otherwise it gets
    /// a response that is only the status.
    Withheld(PooledBox<Head>),
    /// The caller may have it at once.
    Head(PooledBox<Head>),
}

impl Exchange {
    /// The caller or the peer gave up on the call.
    pub(super) fn cancel(&self) {
        if self.completion.settle(Ending::Cancelled) {
            self.wake(Waiter::Driver, None);
        }
    }

    /// Cancels the call, with `status` in place of CANCELLED.
    pub(super) fn cancel_with(&self, status: Status) {
        lock(&self.state).refusal.get_or_insert(status);
        self.cancel();
    }

    pub(super) fn refusal(&self) -> Option<Status> {
        lock(&self.state).refusal.clone()
    }

    /// `framing` has been fed the head's frames, and `body` has what follows them.
    #[inline]
    pub(super) fn offer(&self, offer: Offer, framing: Framing, body: Option<Box<OpenBody>>) {
        let state = &mut *lock(&self.state);
        (state.offer, state.framing, state.body) = (offer, framing, body);
    }

    /// The offer once the caller may see it, and the outcome if there is one.
    #[inline]
    pub(super) fn take_offer(&self) -> Option<(Offer, Option<Outcome>)> {
        let state = &mut *lock(&self.state);
        let is_due = state.final_outcome.is_some() || matches!(state.offer, Offer::Head(_));
        is_due.then(|| (mem::take(&mut state.offer), state.final_outcome.take()))
    }

    /// The next frame after the head's, or `None` once there will be no more.
    pub(super) fn poll_data(&self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        let Some(mut body) = lock(&self.state).body.take() else { return Poll::Ready(None) };
        let item = body.poll(cx);
        let state = &mut *lock(&self.state);
        match item {
            _ if self.is_closed() => {}
            Poll::Ready(Item::End(mut end)) => {
                state.response_outcome = Some(outcome_of(&mut end, body.http, &state.framing));
            }
            Poll::Ready(Item::Data(data)) => {
                state.framing.feed(&data);
                state.body = Some(body);
                return Poll::Ready(Some(data));
            }
            Poll::Pending => {
                state.body = Some(body);
                return Poll::Pending;
            }
        }
        Poll::Ready(None)
    }

    pub(super) fn framing(&self) -> Framing {
        lock(&self.state).framing.clone()
    }

    /// How the response ended, once the caller has read that far.
    pub(super) fn poll_end(&self, cx: &mut Context<'_>) -> Poll<Outcome> {
        self.wait(Waiter::Terminal, cx, |state| state.response_outcome.take())
    }

    /// Gives the caller the call's final status. `current` is the waker of this poll, which needs
    /// no wake.
    #[inline]
    pub(super) fn set_final_outcome(&self, outcome: Outcome, current: &Waker) {
        let mut state = lock(&self.state);
        state.final_outcome = Some(outcome);
        // A parked driver's wakers refer to this exchange, so they must be dropped too.
        let [caller, driver, terminal, _reader] = &mut state.wakers;
        let (caller, _stale) = (caller.take(), (driver.take(), terminal.take()));
        drop(state);
        wake(caller, Some(current));
    }

    pub(super) fn poll_outcome(&self, cx: &mut Context<'_>) -> Poll<Outcome> {
        self.wait(Waiter::Caller, cx, |state| state.final_outcome.take())
    }

    pub(super) fn report_lost_task(&self) {
        lock(&self.state).has_lost_task = true;
        self.wake(Waiter::Caller, None);
    }

    pub(super) fn take_lost_task(&self) -> bool {
        mem::take(&mut lock(&self.state).has_lost_task)
    }

    /// Ends both directions of a call that has not ended by itself.
    pub(super) fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        self.wake(Waiter::RequestReader, None);
        let mut state = lock(&self.state);
        let is_offered = matches!(state.offer, Offer::Head(_));
        let _dropped_after_unlock =
            (state.body.take(), (!is_offered).then(|| mem::take(&mut state.offer)));
        drop(state);
    }

    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Relaxed)
    }

    pub(super) fn poll_closed(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.wait(Waiter::RequestReader, cx, |_| self.is_closed().then_some(()))
    }

    /// If it is pending, a cancellation will wake the driver.
    pub(super) fn poll_interrupted(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.wait(Waiter::Driver, cx, |_| self.completion.is_interrupted().then_some(()))
    }

    /// Wakes `waiter`, unless it is the one that is `polling` already.
    pub(super) fn wake(&self, waiter: Waiter, polling: Option<&Waker>) {
        let waker = lock(&self.state).wakers[waiter as usize].take();
        wake(waker, polling);
    }

    fn wait<T>(
        &self,
        waiter: Waiter,
        cx: &mut Context<'_>,
        take: impl FnOnce(&mut State) -> Option<T>,
    ) -> Poll<T> {
        let state = &mut *lock(&self.state);
        let found = take(state);
        if found.is_none() {
            state.wakers[waiter as usize] = Some(cx.waker().clone());
        }
        found.map_or(Poll::Pending, Poll::Ready)
    }
}

#[inline]
fn wake(waker: Option<Waker>, polling: Option<&Waker>) {
    if let Some(waker) = waker.filter(|it| polling.is_none_or(|polling| !it.will_wake(polling))) {
        waker.wake();
    }
}
