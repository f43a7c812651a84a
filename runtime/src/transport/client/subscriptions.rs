//! Many sources of events for one task, each of which ends when its handle is dropped.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::stream::{self, AbortHandle, BoxStream, SelectAll, Stream, StreamExt};

/// This stream yields `None` while it is empty, and may be added to after that.
pub(super) struct Subscriptions<T>(SelectAll<BoxStream<'static, T>>);

pub(super) struct Subscription(AbortHandle);

impl<T> Subscriptions<T> {
    pub(super) fn add(&mut self, events: impl Stream<Item = T> + Send + 'static) -> Subscription {
        let (events, handle) = stream::abortable(events);
        self.0.push(events.boxed());
        Subscription(handle)
    }

    pub(super) fn once(&mut self, event: impl Future<Output = T> + Send + 'static) -> Subscription {
        self.add(stream::once(event))
    }
}

impl<T> Default for Subscriptions<T> {
    fn default() -> Self {
        Self(SelectAll::new())
    }
}

impl<T> Stream for Subscriptions<T> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        self.0.poll_next_unpin(cx)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.0.abort();
    }
}
