//! As much of the runtime's `rt` as its lock-free words use, from loom.

pub(crate) use std::time::Instant;

pub(crate) use loom::sync::{Mutex, MutexGuard, atomic};

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

pub(crate) fn now() -> Instant {
    Instant::now()
}
