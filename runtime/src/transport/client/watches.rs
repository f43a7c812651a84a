//! Many sources of events for one task, each of which ends when its handle is dropped.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::stream::{self, AbortHandle, BoxStream, SelectAll, Stream, StreamExt};

/// It yields `None` while it is empty, and may be added to after that.
pub(super) struct Watches<T>(SelectAll<BoxStream<'static, T>>);

pub(super) struct Watch(AbortHandle);

impl<T> Watches<T> {
    pub(super) fn add(&mut self, events: impl Stream<Item = T> + Send + 'static) -> Watch {
        let (events, handle) = stream::abortable(events);
        self.0.push(events.boxed());
        Watch(handle)
    }

    pub(super) fn once(&mut self, event: impl Future<Output = T> + Send + 'static) -> Watch {
        self.add(stream::once(event))
    }
}

impl<T> Default for Watches<T> {
    fn default() -> Self {
        Self(SelectAll::new())
    }
}

impl<T> Stream for Watches<T> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        self.0.poll_next_unpin(cx)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.abort();
    }
}
