//! State that only one call's driver touches.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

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

/// A `Cell<bool>` that is `Sync`.
#[derive(Default)]
pub(crate) struct Flag(AtomicBool);

// Relaxed, both: one driver is its only user.
impl Flag {
    #[inline]
    pub(crate) fn get(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn set(&self, value: bool) {
        self.0.store(value, Ordering::Relaxed);
    }
}

/// A [`Local`] that most calls never need, and then pay one load for.
#[derive(Default)]
pub(crate) struct Seldom<T>(OnceLock<Box<Local<T>>>);

impl<T: Default> Seldom<T> {
    /// `None` if it has never been borrowed.
    #[inline]
    pub(crate) fn get(&self) -> Option<MutexGuard<'_, T>> {
        self.0.get().map(|made| made.borrow())
    }

    #[cold]
    pub(crate) fn borrow(&self) -> MutexGuard<'_, T> {
        self.0.get_or_init(Box::default).borrow()
    }
}
