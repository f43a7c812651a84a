//! The rest of the chain.
//!
//! An interceptor's future does not own the futures inside it: the call's driver owns them all,
//! and `next` only exchanges messages with that driver. So an interceptor can drop its `next`
//! future, and the ones inside it still get to unwind.

use std::pin::Pin;
use std::sync::Mutex;
use std::task::{Context, Poll, Waker};
use std::{fmt, iter};

use bytes::Bytes;

use super::{Call, Outcome};
use crate::contain::lock;

/// Continues a call. Using it consumes it, so it cannot run twice:
///
/// ```compile_fail,E0382
/// # use retune::{Call, Next, Outcome};
/// async fn twice(first: Call, second: Call, next: Next<'_>) -> Outcome {
///     next.run(first).await?;
///     next.run(second).await
/// }
/// ```
///
/// It is borrowed from the call, so it cannot outlive its interceptor:
///
/// ```compile_fail,E0521
/// # use retune::{Call, Next, Outcome};
/// async fn leak(call: Call, next: Next<'_>) -> Outcome {
///     tokio::spawn(next.run(call)).await.unwrap()
/// }
/// ```
///
/// Short of that, it is an ordinary future:
///
/// ```
/// # use std::time::Duration;
/// # use retune::{Call, Next, Outcome};
/// async fn at_most_a_minute(call: Call, next: Next<'_>) -> Outcome {
///     tokio::time::timeout(Duration::from_secs(60), next.run(call))
///         .await
///         .unwrap_or_else(|_| Err(tonic::Status::aborted("open for too long")))
/// }
/// ```
pub struct Next<'a> {
    link: &'a Link,
    stage: usize,
}

impl<'a> Next<'a> {
    /// Runs the inner interceptors and the call, and returns when the call has ended. On a stream
    /// that is the stream's end; messages flow meanwhile.
    ///
    /// Dropping the future ends the call, and the inner interceptors get CANCELLED.
    pub fn run(self, call: Call) -> impl Future<Output = Outcome> + Send + 'a {
        Continuation { next: self, state: State::Unsent(Descent { call, answer: None }) }
    }

    /// Answers the call with one encoded message, in place of the inner interceptors and the call.
    /// Outer interceptors see it as they would any reply.
    pub fn reply(
        self,
        call: Call,
        message: impl Into<Bytes>,
    ) -> impl Future<Output = Outcome> + Send + 'a {
        let descent = Descent { call, answer: Some(message.into()) };
        Continuation { next: self, state: State::Unsent(descent) }
    }
}

impl fmt::Debug for Next<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").field("stage", &self.stage).finish()
    }
}

/// A call on its way to the next stage.
pub(crate) struct Descent {
    pub(crate) call: Call,
    /// The message of a short circuit.
    pub(crate) answer: Option<Bytes>,
}

/// What an interceptor did with `next` while it was being polled.
pub(crate) enum Signal {
    Descend(Descent),
    Abandon,
}

/// Where one call's interceptors and its driver meet. No other call takes this lock.
pub(crate) struct Link(Mutex<Mail>);

struct Mail {
    /// The driver polls one interceptor at a time, and empties this after each.
    signal: Option<Signal>,
    inboxes: Vec<Inbox>,
}

#[derive(Default)]
struct Inbox {
    outcome: Option<Outcome>,
    waker: Option<Waker>,
}

impl Link {
    pub(crate) fn new(interceptors: usize) -> Self {
        let inboxes = iter::repeat_with(Inbox::default).take(interceptors).collect();
        Self(Mutex::new(Mail { signal: None, inboxes }))
    }

    pub(crate) fn next(&self, stage: usize) -> Next<'_> {
        Next { link: self, stage }
    }

    pub(crate) fn take_signal(&self) -> Option<Signal> {
        lock(&self.0).signal.take()
    }

    /// Gives `stage` the result of its `next`. The driver polls that stage again itself, so only
    /// a waker other than its own, as from a `FuturesUnordered`, needs waking.
    pub(crate) fn deliver(&self, stage: usize, outcome: Outcome, driver: &Waker) {
        let waker = {
            let inbox = &mut lock(&self.0).inboxes[stage];
            inbox.outcome = Some(outcome);
            inbox.waker.take()
        };
        if let Some(waker) = waker.filter(|waker| !waker.will_wake(driver)) {
            waker.wake();
        }
    }
}

struct Continuation<'a> {
    next: Next<'a>,
    state: State,
}

enum State {
    Unsent(Descent),
    Waiting,
    Done,
}

impl Future for Continuation<'_> {
    type Output = Outcome;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome> {
        let Next { link, stage } = self.next;
        let mut mail = lock(&link.0);
        if let State::Unsent(descent) = std::mem::replace(&mut self.state, State::Waiting) {
            mail.signal = Some(Signal::Descend(descent));
        }
        let inbox = &mut mail.inboxes[stage];
        if let Some(outcome) = inbox.outcome.take() {
            self.state = State::Done;
            return Poll::Ready(outcome);
        }
        match &mut inbox.waker {
            Some(waker) => waker.clone_from(cx.waker()),
            none => *none = Some(cx.waker().clone()),
        }
        Poll::Pending
    }
}

impl Drop for Continuation<'_> {
    fn drop(&mut self) {
        if let State::Waiting = self.state {
            // A call that was never picked up holds users' values, so it drops after the guard.
            let _unsent = lock(&self.next.link.0).signal.replace(Signal::Abandon);
        }
    }
}
