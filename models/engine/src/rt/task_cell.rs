//! The shipped `TaskCell`, with a check that its holders agree on who polls it.

#[path = "../../../../runtime/src/rt/task_cell.rs"]
mod shipped;

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

pub(crate) struct TaskCell<T>(shipped::TaskCell<(T, AtomicBool)>);

impl<T: Default + 'static> TaskCell<T> {
    pub(crate) fn new<F: Future + Send + 'static>(make: impl FnOnce(Self) -> F) -> Self {
        Self(shipped::TaskCell::new(|cell| make(Self(cell))))
    }

    pub(crate) fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.exclusively(|cell| cell.poll(cx)).unwrap_or(Poll::Pending)
    }

    pub(crate) fn drop_future(&self) {
        self.exclusively(shipped::TaskCell::drop_future);
    }

    fn exclusively<R>(
        &self,
        work: impl FnOnce(&shipped::TaskCell<(T, AtomicBool)>) -> R,
    ) -> Option<R> {
        // Once a model has failed, shuttle drops its tasks wherever they are.
        if std::thread::panicking() {
            return None;
        }
        let (_, is_busy) = &*self.0;
        assert!(!is_busy.swap(true, Ordering::Relaxed), "two threads have one driver");
        let output = work(&self.0);
        is_busy.store(false, Ordering::Relaxed);
        Some(output)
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
        &(*self.0).0
    }
}
