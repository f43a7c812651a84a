//! What one call's caller, driver and request stream share. No other call takes these locks, and no
//! user's code runs under them: whatever could run any is taken out first.

use std::mem;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use retune_core::completion::{Completion, Ending};
use tonic::Status;

use super::seat::SharedSeat;
use super::terminal::OpenBody;
use crate::attempt::arrived::Head;
use crate::interceptor::Outcome;
use crate::rt::atomic::{AtomicBool, Ordering};
use crate::rt::{Mutex, Reused, lock};
use crate::wire::buffered::{End, Item};
use crate::wire::framing::Framing;

#[derive(Default)]
pub(super) struct Exchange {
    pub(super) completion: Completion,
    pub(super) seat: SharedSeat,
    /// The request may not be read any further.
    is_closed: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The response's beginning, until the caller takes it.
    head: Option<Reused<Head>>,
    /// The caller may take that only with a verdict of OK.
    is_withheld: bool,
    body: Body,
    framing: Framing,
    /// The call's final status, until the caller takes it.
    verdict: Option<Verdict>,
    /// Why an interceptor refused a message.
    refusal: Option<Status>,
    caller: Option<Waker>,
    driver: Option<Waker>,
    terminal: Option<Waker>,
    request_reader: Option<Waker>,
}

/// The rest of the response, which the caller reads at its own pace.
#[derive(Default)]
enum Body {
    #[default]
    Closed,
    Open(Box<OpenBody>),
    /// The caller has it out.
    Reading,
    /// How it ended, until the terminal takes that.
    Ended(Box<End>),
}

pub(super) struct Verdict {
    pub(super) outcome: Outcome,
    /// The peer gave the call a status, so even a failure is a response.
    pub(super) is_answered: bool,
    pub(super) at_boundary: bool,
}

/// What the caller finds when it reads.
pub(super) enum Read {
    Data(Bytes),
    Pending,
    /// No more messages will come, after this many.
    Finished {
        messages: u64,
    },
}

// Relaxed, for `is_closed`: it carries no data, and a reader looks again under the lock before it waits.
impl Exchange {
    /// The caller or the peer gave up on the call.
    #[inline]
    pub(super) fn cancel(&self) {
        if self.completion.settle(Ending::Cancelled) {
            wake(self.take(|state| &mut state.driver));
        }
    }

    /// Cancels the call, with `status` in place of CANCELLED.
    pub(super) fn refuse(&self, status: Status) {
        lock(&self.state).refusal.get_or_insert(status);
        self.cancel();
    }

    pub(super) fn refusal(&self) -> Option<Status> {
        lock(&self.state).refusal.clone()
    }

    #[inline]
    pub(super) fn register_driver(&self, waker: &Waker) {
        register(&mut lock(&self.state).driver, waker);
    }

    #[inline]
    pub(super) fn offer(&self, head: Reused<Head>, is_withheld: bool) {
        let mut state = lock(&self.state);
        (state.head, state.is_withheld) = (Some(head), is_withheld);
    }

    /// Says how far the head's frames go, and gives what follows them.
    pub(super) fn offer_rest(&self, framing: Framing, rest: Option<Box<OpenBody>>) {
        let mut state = lock(&self.state);
        (state.framing, state.body) = (framing, rest.map_or(Body::Closed, Body::Open));
    }

    /// How the response ended, once the caller has read that far.
    pub(super) fn poll_end(&self, cx: &mut Context<'_>) -> Poll<(End, Framing)> {
        let mut state = lock(&self.state);
        match mem::take(&mut state.body) {
            Body::Ended(end) => Poll::Ready((*end, state.framing.clone())),
            body => {
                state.body = body;
                register(&mut state.terminal, cx.waker());
                Poll::Pending
            }
        }
    }

    /// Ends both directions of a call that has not ended by itself.
    pub(super) fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        let mut state = lock(&self.state);
        let (reader, _body) = (state.request_reader.take(), mem::take(&mut state.body));
        drop(state);
        wake(reader);
    }

    /// Gives the caller the call's final status. `driver` needs no wake.
    #[inline]
    pub(super) fn conclude(&self, outcome: Outcome, is_answered: bool, driver: &Waker) {
        let mut state = lock(&self.state);
        state.verdict =
            Some(Verdict { outcome, is_answered, at_boundary: state.framing.at_boundary() });
        // A parked driver's waker refers to this exchange.
        let (caller, _wakers) = (state.caller.take(), [state.driver.take(), state.terminal.take()]);
        drop(state);
        wake(caller.filter(|caller| !caller.will_wake(driver)));
    }

    /// The head if the caller may have it, and the verdict if there is one.
    #[inline]
    pub(super) fn take_head(&self) -> (Option<Reused<Head>>, Option<Verdict>) {
        let mut state = lock(&self.state);
        let may_show =
            !state.is_withheld || state.verdict.as_ref().is_some_and(|it| it.outcome.is_ok());
        (state.head.take_if(|_| may_show), state.verdict.take())
    }

    pub(super) fn poll_verdict(&self, cx: &mut Context<'_>) -> Poll<Verdict> {
        let mut state = lock(&self.state);
        let verdict = state.verdict.take();
        if verdict.is_none() {
            register(&mut state.caller, cx.waker());
        }
        verdict.map_or(Poll::Pending, Poll::Ready)
    }

    pub(super) fn read(&self, cx: &mut Context<'_>) -> Read {
        let mut state = lock(&self.state);
        let mut open = match mem::replace(&mut state.body, Body::Reading) {
            Body::Open(open) => open,
            finished => {
                state.body = finished;
                return Read::Finished { messages: state.framing.messages() };
            }
        };
        drop(state);
        let item = open.poll(cx);

        let mut state = lock(&self.state);
        let messages = state.framing.messages();
        if !matches!(state.body, Body::Reading) {
            return Read::Finished { messages };
        }
        let (body, read) = match item {
            Poll::Pending => (Body::Open(open), Read::Pending),
            Poll::Ready(Item::Data(data)) => {
                state.framing.feed(&data);
                (Body::Open(open), Read::Data(data))
            }
            Poll::Ready(Item::End(end)) => {
                (Body::Ended(Box::new(end)), Read::Finished { messages })
            }
        };
        state.body = body;
        read
    }

    /// Wakes the terminal, unless `polling` is about to poll it.
    pub(super) fn wake_terminal(&self, polling: Option<&Waker>) {
        let terminal = self.take(|state| &mut state.terminal);
        wake(
            terminal.filter(|terminal| polling.is_none_or(|polling| !terminal.will_wake(polling))),
        );
    }

    pub(super) fn wake_caller(&self) {
        wake(self.take(|state| &mut state.caller));
    }

    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Relaxed)
    }

    pub(super) fn poll_closed(&self, cx: &mut Context<'_>) -> Poll<()> {
        register(&mut lock(&self.state).request_reader, cx.waker());
        if self.is_closed() { Poll::Ready(()) } else { Poll::Pending }
    }

    fn take(&self, waker: impl FnOnce(&mut State) -> &mut Option<Waker>) -> Option<Waker> {
        waker(&mut lock(&self.state)).take()
    }
}

#[inline]
fn register(slot: &mut Option<Waker>, waker: &Waker) {
    match slot {
        Some(old) => old.clone_from(waker),
        None => *slot = Some(waker.clone()),
    }
}

#[inline]
fn wake(waker: Option<Waker>) {
    if let Some(waker) = waker {
        waker.wake();
    }
}
