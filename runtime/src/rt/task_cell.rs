//! A future and the state that it shares with others, in one allocation.

use std::ops::Deref;
use std::panic::resume_unwind;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use pinned_mutex::std::PinnedMutex;

/// Dereferences to the shared state. Its holders must agree on who polls the future. One of them
/// must finish or drop it, since the future holds a `TaskCell` too.
pub(crate) struct TaskCell<T>(Pin<Arc<Inner<T, dyn Slot>>>);

pin_project! {
    #[derive(Default)]
    struct Inner<T, F: ?Sized> {
        shared: T,
        #[pin]
        future: F,
    }
}

/// The future, without its type.
trait Slot: Send + Sync {
    /// Polls the future if there is a context, and drops it if there is none or it is ready.
    fn advance(self: Pin<&Self>, cx: Option<&mut Context<'_>>) -> Poll<()>;
}

impl<T: Default + 'static> TaskCell<T> {
    #[inline(always)]
    pub(crate) fn new<F: Future + Send + 'static>(make: impl FnOnce(Self) -> F) -> Self {
        // `default` builds in place. `Arc::pin` would copy all the room that the future will take.
        let inner = Pin::<Arc<Inner<T, PinnedMutex<Option<F>>>>>::default();
        inner.as_ref().project_ref().future.lock().as_mut().set(Some(make(Self(inner.clone()))));
        Self(inner)
    }

    /// Polls the future, and drops it once it is ready. After that it is always ready.
    pub(crate) fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.slot().advance(Some(cx))
    }

    pub(crate) fn drop_future(&self) {
        _ = self.slot().advance(None);
    }

    fn slot(&self) -> Pin<&dyn Slot> {
        self.0.as_ref().project_ref().future
    }
}

impl<F: Future + Send> Slot for PinnedMutex<Option<F>> {
    fn advance(self: Pin<&Self>, cx: Option<&mut Context<'_>>) -> Poll<()> {
        let mut future = self.lock();
        // A panic must not poison the lock, which whoever holds the future takes again to drop it.
        let progress = crate::rt::catch_panic(|| {
            if let Some((running, cx)) = future.as_mut().as_pin_mut().zip(cx) {
                ready!(running.poll(cx));
            }
            future.as_mut().set(None);
            Poll::Ready(())
        });
        drop(future);
        progress.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl<T> Clone for TaskCell<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for TaskCell<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.shared
    }
}
