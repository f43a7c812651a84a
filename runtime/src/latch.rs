//! A flag that is set once. Reading it takes no lock, unlike a `CancellationToken`.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Latch {
    set: AtomicBool,
    waiters: Notify,
}

impl Latch {
    pub(crate) fn set(&self) {
        // Relaxed: the flag carries no data, and `Notify` orders it for waiters.
        self.set.store(true, Ordering::Relaxed);
        self.waiters.notify_waiters();
    }

    #[inline]
    pub(crate) fn is_set(&self) -> bool {
        // Relaxed: as in `set`.
        self.set.load(Ordering::Relaxed)
    }

    pub(crate) async fn wait(&self) {
        // Created first, so that it hears a `set` that the check below misses.
        let notified = self.waiters.notified();
        if !self.is_set() {
            notified.await;
        }
    }

    /// Runs `work` until it ends or the latch is set.
    pub(crate) async fn unless_set<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.wait() => None,
            output = work => Some(output),
        }
    }
}
