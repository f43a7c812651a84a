//! The rare events that a connection's task waits for beside its socket.

use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;

/// A connection is polled several times per call. This polls an event's future only when that
/// future has been woken.
pub(super) struct Events<'a, T>(FuturesUnordered<BoxFuture<'a, T>>);

impl<'a, T: Send + 'a> Events<'a, T> {
    pub(super) fn new() -> Self {
        Self(FuturesUnordered::new())
    }

    /// Emits `event` once `when` is ready.
    pub(super) fn emit_when(&self, event: T, when: impl Future + Send + 'a) {
        self.0.push(Box::pin(async move {
            when.await;
            event
        }));
    }

    /// Runs `work` beside the events. It emits nothing.
    pub(super) fn keep_running(&self, work: impl Future + Send + 'a) {
        self.0.push(Box::pin(async move {
            work.await;
            std::future::pending().await
        }));
    }

    /// `None` if no event is ready. The task is then woken when one is.
    pub(super) fn next_ready(&mut self, cx: &mut Context<'_>) -> Option<T> {
        match self.0.poll_next_unpin(cx) {
            Poll::Ready(event) => event,
            Poll::Pending => None,
        }
    }
}
