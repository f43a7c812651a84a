//! State that only one call's driver touches.

use try_lock::{Locked, TryLock};

/// A `RefCell` that is `Sync`, so that the futures which borrow it are `Send`. Nobody can wait for
/// it, so users' code may run while it is borrowed.
#[derive(Default)]
pub(crate) struct SyncRefCell<T>(TryLock<T>);

impl<T> SyncRefCell<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(TryLock::new(value))
    }

    pub(crate) fn borrow_mut(&self) -> Locked<'_, T> {
        self.0.try_lock().expect("it is borrowed once at a time")
    }
}
