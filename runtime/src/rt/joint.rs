//! A future and the state that it shares with others, in one allocation.

use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use pinned_mutex::std::PinnedMutex;

/// Dereferences to the shared state. Its holders must agree on who polls the future, and one of
/// them must finish or abort it, since the future holds a `Joint` too.
pub(crate) struct Joint<T>(Pin<Arc<dyn Erased<T>>>);

pin_project! {
    struct Both<T, F> {
        shared: T,
        #[pin]
        future: PinnedMutex<Option<F>>,
    }
}

trait Erased<T>: Send + Sync {
    fn shared(&self) -> &T;

    /// Polls the future, or without a context drops it.
    fn advance(self: Pin<&Self>, cx: Option<&mut Context<'_>>) -> Poll<()>;
}

impl<T: Default + Send + Sync + 'static> Joint<T> {
    #[inline(always)]
    pub(crate) fn new<F>(make: impl FnOnce(Self) -> F) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        // `default` builds in place. `Arc::pin` would copy all the room that the future will take.
        let both = Pin::<Arc<Both<T, F>>>::default();
        both.as_ref().project_ref().future.lock().as_mut().set(Some(make(Self(both.clone()))));
        Self(both)
    }
}

impl<T: Default, F> Default for Both<T, F> {
    #[inline(always)]
    fn default() -> Self {
        Self { shared: T::default(), future: PinnedMutex::new(None) }
    }
}

impl<T> Joint<T> {
    /// The future is dropped as soon as it is ready.
    #[inline]
    pub(crate) fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.0.as_ref().advance(Some(cx))
    }

    pub(crate) fn abort(&self) {
        _ = self.0.as_ref().advance(None);
    }
}

impl<T: Send + Sync, F: Future<Output = ()> + Send> Erased<T> for Both<T, F> {
    fn shared(&self) -> &T {
        &self.shared
    }

    fn advance(self: Pin<&Self>, cx: Option<&mut Context<'_>>) -> Poll<()> {
        let mut future = self.project_ref().future.lock();
        // A panic must not poison the lock, which whoever holds the future takes again to drop it.
        let progress = catch_unwind(AssertUnwindSafe(|| {
            if let Some((running, cx)) = future.as_mut().as_pin_mut().zip(cx) {
                std::task::ready!(running.poll(cx));
            }
            future.as_mut().set(None);
            Poll::Ready(())
        }));
        drop(future);
        progress.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl<T> Clone for Joint<T> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Joint<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.0.shared()
    }
}
