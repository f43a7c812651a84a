//! The shipped `Joint`, with a check that its holders agree on who polls it.

#[path = "../../../../../runtime/src/rt/joint.rs"]
mod shipped;

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

pub(crate) struct Joint<T>(shipped::Joint<(T, AtomicBool)>);

impl<T: Default + Send + Sync + 'static> Joint<T> {
    pub(crate) fn new<F>(make: impl FnOnce(Self) -> F) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        Self(shipped::Joint::new(|joint| make(Self(joint))))
    }
}

impl<T> Joint<T> {
    pub(crate) fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.alone(|| self.0.poll(cx))
    }

    pub(crate) fn abort(&self) {
        // Once a model has failed, shuttle drops its tasks wherever they are.
        if !std::thread::panicking() {
            self.alone(|| self.0.abort());
        }
    }

    fn alone<R>(&self, work: impl FnOnce() -> R) -> R {
        let (_, is_busy) = &*self.0;
        assert!(!is_busy.swap(true, Ordering::Relaxed), "two threads have one driver");
        let result = work();
        is_busy.store(false, Ordering::Relaxed);
        result
    }
}

impl<T> Clone for Joint<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Joint<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &(*self.0).0
    }
}
