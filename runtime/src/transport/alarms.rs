//! The rare events that a connection's task waits for beside its socket.

use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;

/// A connection is polled several times per call. This polls an alarm only when it was woken.
pub(super) struct Alarms<'a, T>(FuturesUnordered<BoxFuture<'a, T>>);

impl<'a, T: Send + 'a> Alarms<'a, T> {
    pub(super) fn new() -> Self {
        Self(FuturesUnordered::new())
    }

    /// Raises `event` once `when` is ready.
    pub(super) fn set(&self, event: T, when: impl Future + Send + 'a) {
        self.0.push(Box::pin(async move {
            when.await;
            event
        }));
    }

    pub(super) fn raised(&mut self, cx: &mut Context<'_>) -> Option<T> {
        match self.0.poll_next_unpin(cx) {
            Poll::Ready(event) => event,
            Poll::Pending => None,
        }
    }
}
