//! Core's primitives, from shuttle. No ordering is changed, though shuttle runs all as `SeqCst`.

pub(crate) use shuttle::sync::atomic::*;
pub(crate) use shuttle::sync::{Arc, Mutex, MutexGuard};

pub(crate) use crate::quarantine::free;

/// A lane's second capture wraps its counters.
pub(crate) const COUNTER_START: usize = usize::MAX - 3;

/// shuttle does not track plain memory. The quarantine is what exposes a late reader.
pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(value.into())
    }

    /// shuttle switches threads before each operation, so a reader could not otherwise be
    /// overtaken between loading the table's address and using it.
    pub(crate) fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        shuttle::thread::sleep(std::time::Duration::ZERO);
        read(self.0.get())
    }

    pub(crate) fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}

pub(crate) fn pause(_round: u32) {
    shuttle::thread::yield_now();
}

pub(crate) fn thread_number() -> usize {
    shuttle::current::me().into()
}
