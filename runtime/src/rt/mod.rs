//! Locks, wakers, the clock, tasks and randomness. The models replace this module and no other.

mod home;
mod latch;

use std::sync::PoisonError;
pub(crate) use std::sync::{Mutex, MutexGuard};

pub(crate) use self::home::Home;
pub(crate) use self::latch::Latch;

/// Locks past poison: users' panics are contained before they can leave our state half changed.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
