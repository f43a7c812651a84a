//! The rest of the chain.
//!
//! An interceptor's future does not own the futures inside it: the call's driver owns them all,
//! and `next` only exchanges messages with that driver. So an interceptor can drop its `next`
//! future, and the ones inside it still get to unwind.

use std::pin::Pin;
use std::sync::{Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};
use std::{fmt, mem};

use bytes::Bytes;

use super::{Call, Outcome};
use crate::rt::lock;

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
}

impl<'a> Next<'a> {
    /// Runs the inner interceptors and the call, and returns when the call has ended. On a stream
    /// that is the stream's end; messages flow meanwhile.
    ///
    /// Dropping the future ends the call, and the inner interceptors get CANCELLED.
    #[inline]
    pub fn run(self, call: Call) -> impl Future<Output = Outcome> + Send + 'a {
        Continuation { link: self.link, state: State::Unsent(Descent { call, answer: None }) }
    }

    /// Answers the call with one encoded message, in place of the inner interceptors and the call.
    /// Outer interceptors see it as they would any reply.
    pub fn reply(
        self,
        call: Call,
        message: impl Into<Bytes>,
    ) -> impl Future<Output = Outcome> + Send + 'a {
        let descent = Descent { call, answer: Some(Box::new(message.into())) };
        Continuation { link: self.link, state: State::Unsent(descent) }
    }
}

impl fmt::Debug for Next<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}

/// A call on its way to the next stage.
pub(crate) struct Descent {
    pub(crate) call: Call,
    /// The message of a short circuit. Boxed, since it is rare and every call moves this.
    pub(crate) answer: Option<Box<Bytes>>,
}

/// What an interceptor did with `next` while it was being polled.
pub(crate) enum Signal {
    Descend(Descent),
    Abandon,
}

/// Where one call's interceptors and its driver meet. No other call takes this lock.
///
/// The driver polls one interceptor at a time and empties the link after each, so one will do.
#[derive(Default)]
pub(crate) struct Link(Mutex<Mail>);

#[derive(Default)]
pub(crate) struct Mail {
    pub(crate) signal: Option<Signal>,
    /// The result of `next`, until the interceptor takes it.
    pub(crate) outcome: Option<Outcome>,
    /// What to wake when there is one.
    pub(crate) waker: Option<Waker>,
}

impl Link {
    #[inline]
    pub(crate) fn next(&self) -> Next<'_> {
        Next { link: self }
    }

    #[inline]
    pub(crate) fn mail(&self) -> MutexGuard<'_, Mail> {
        lock(&self.0)
    }
}

struct Continuation<'a> {
    link: &'a Link,
    state: State,
}

enum State {
    Unsent(Descent),
    Waiting,
    Done,
}

impl Future for Continuation<'_> {
    type Output = Outcome;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome> {
        let mut mail = self.link.mail();
        if let Some(outcome) = mail.outcome.take() {
            self.state = State::Done;
            return Poll::Ready(outcome);
        }
        if let State::Unsent(descent) = mem::replace(&mut self.state, State::Waiting) {
            mail.signal = Some(Signal::Descend(descent));
        }
        mail.waker = Some(cx.waker().clone());
        Poll::Pending
    }
}

impl Drop for Continuation<'_> {
    #[inline]
    fn drop(&mut self) {
        if let State::Waiting = self.state {
            // A call that was never picked up holds users' values, so it drops after the guard.
            let _unsent = self.link.mail().signal.replace(Signal::Abandon);
        }
    }
}
