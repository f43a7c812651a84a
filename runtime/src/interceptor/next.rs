//! The rest of the chain, as an interceptor holds it.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;

use super::{Call, Inward, Outcome};
use crate::rt::RuntimeHandle;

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
pub struct Next<'a>(pub(super) &'a dyn Inward);

impl<'a> Next<'a> {
    /// Runs the inner interceptors and the call, and returns when the call has ended. On a stream
    /// that is the stream's end; messages flow meanwhile.
    ///
    /// They run inside this future's poll, so a span or a task-local around it reaches them.
    /// Dropping it ends the call, and the inner interceptors get CANCELLED.
    #[inline]
    pub fn run(self, call: Call) -> impl Future<Output = Outcome> + Send + 'a {
        Running { inward: Some(self.0), call: Some(call) }
    }

    /// Answers the call with one encoded message, in place of the inner interceptors and the call.
    /// Outer interceptors see it as they would any reply.
    pub fn reply(
        self,
        mut call: Call,
        message: impl Into<Bytes>,
    ) -> impl Future<Output = Outcome> + Send + 'a {
        call.wishes().answer = Some(message.into());
        self.run(call)
    }

    /// Where a stock interceptor's timer runs, if the call is polled outside any runtime.
    pub(crate) fn runtime(&self) -> &'a RuntimeHandle {
        self.0.runtime()
    }
}

impl fmt::Debug for Next<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}

struct Running<'a> {
    /// `None` once it has its outcome.
    inward: Option<&'a dyn Inward>,
    /// `None` once it has been polled.
    call: Option<Call>,
}

impl Future for Running<'_> {
    type Output = Outcome;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome> {
        let inward = self.inward.expect("polled after it was ready");
        let outcome = ready!(inward.poll_outcome(self.call.take(), cx));
        self.inward = None;
        Poll::Ready(outcome)
    }
}

impl Drop for Running<'_> {
    #[inline]
    fn drop(&mut self) {
        if let (Some(inward), None) = (self.inward, &self.call) {
            inward.abandon();
        }
    }
}
