//! A future and the state that it shares with others, in one allocation.

use std::ops::Deref;
use std::panic::resume_unwind;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use pinned_mutex::std::PinnedMutex;

/// Dereferences to the shared state. Its holders must agree on who advances the future, and one of
/// them must finish or drop it, since the future holds a `TaskCell` too.
pub(crate) struct TaskCell<T>(Pin<Arc<Both<T, dyn Advance>>>);

pin_project! {
    #[derive(Default)]
    struct Both<T, F: ?Sized> {
        shared: T,
        #[pin]
        future: F,
    }
}

trait Advance: Send + Sync {
    fn advance(self: Pin<&Self>, cx: Option<&mut Context<'_>>) -> Poll<()>;
}

impl<T: Default + 'static> TaskCell<T> {
    #[inline(always)]
    pub(crate) fn new<F: Future + Send + 'static>(make: impl FnOnce(Self) -> F) -> Self {
        // `default` builds in place. `Arc::pin` would copy all the room that the future will take.
        let both = Pin::<Arc<Both<T, PinnedMutex<Option<F>>>>>::default();
        both.as_ref().project_ref().future.lock().as_mut().set(Some(make(Self(both.clone()))));
        Self(both)
    }

    /// Polls the future, and drops it once it is ready. Without a context it only drops it.
    pub(crate) fn advance(&self, cx: Option<&mut Context<'_>>) -> Poll<()> {
        self.0.as_ref().project_ref().future.advance(cx)
    }
}

impl<F: Future + Send> Advance for PinnedMutex<Option<F>> {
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
