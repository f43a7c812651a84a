//! The rest of the chain, as an interceptor holds it.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;

use super::{Call, Outcome};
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
pub struct Next<'a>(pub(super) &'a dyn Continuation);

impl<'a> Next<'a> {
    /// Runs the inner interceptors and the call, and returns when the call has ended. On a stream
    /// that is the stream's end; messages flow meanwhile.
    ///
    /// They run inside this future's poll, so a span or a task-local around it reaches them.
    /// Dropping it ends the call, and the inner interceptors get CANCELLED.
    #[inline]
    pub fn run(self, call: Call) -> impl Future<Output = Outcome> + Send + 'a {
        Run { inner: Some(self.0), call: Some(call) }
    }

    /// Answers the call with one encoded message, in place of the inner interceptors and the call.
    /// Outer interceptors see it as they would any reply.
    pub fn reply(
        self,
        mut call: Call,
        message: impl Into<Bytes>,
    ) -> impl Future<Output = Outcome> + Send + 'a {
        call.changes().reply = Some(message.into());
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

/// What is inside an interceptor. As a trait object it has no lifetime for `Next` to name.
pub(super) trait Continuation: Sync {
    /// The first poll brings the call.
    fn poll(&self, call: Option<Call>, cx: &mut Context<'_>) -> Poll<Outcome>;
    /// `next.run` was dropped before it had its outcome.
    fn abandon(&self);
    fn runtime(&self) -> &RuntimeHandle;
}

/// The future of `next.run`.
struct Run<'a> {
    /// `None` once it has its outcome.
    inner: Option<&'a dyn Continuation>,
    /// `None` once it has been polled.
    call: Option<Call>,
}

impl Future for Run<'_> {
    type Output = Outcome;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome> {
        let inner = self.inner.expect("polled after it was ready");
        let outcome = ready!(inner.poll(self.call.take(), cx));
        self.inner = None;
        Poll::Ready(outcome)
    }
}

impl Drop for Run<'_> {
    #[inline]
    fn drop(&mut self) {
        if let (Some(inner), None) = (self.inner, &self.call) {
            inner.abandon();
        }
    }
}
