//! State that only one call's driver touches.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A `RefCell` that is `Sync`, so that the futures which borrow it are `Send`. Nobody ever waits
/// for it, so users' code may run while it is held.
#[derive(Default)]
pub(crate) struct Local<T>(Mutex<T>);

impl<T> Local<T> {
    #[inline]
    pub(crate) fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    #[inline]
    pub(crate) fn borrow(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
