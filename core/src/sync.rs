//! The one import point for primitives. The models replace this file and no other.

use std::cell::Cell;
use std::time::Duration;

pub(crate) use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicU64, AtomicUsize, Ordering};
pub(crate) use std::sync::{Arc, Mutex, MutexGuard};

/// Where a lane's epoch counters start. It is even; the models start just below wrap-around.
pub(crate) const COUNTER_START: usize = 0;

/// `std`'s `UnsafeCell` behind the closure interface through which loom tracks each access.
pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    #[inline]
    pub(crate) fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    pub(crate) fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}

/// Frees memory that readers reached by raw pointer. The models quarantine it instead, so that a
/// late reader is reported and does not corrupt the checker.
pub(crate) fn free<T>(allocation: Box<T>) {
    drop(allocation);
}

/// Lets a reader finish its capture. It is a few instructions from done unless it was preempted,
/// so spin first, then yield, then sleep in case it has a lower priority than this thread.
pub(crate) fn pause(round: u32) {
    match round {
        0..64 => std::hint::spin_loop(),
        64..128 => std::thread::yield_now(),
        _ => std::thread::sleep(Duration::from_micros(50)),
    }
}

/// A small number that differs between threads. It has no destructor, so it stays readable while
/// a thread shuts down.
#[inline]
pub(crate) fn thread_number() -> usize {
    thread_local!(static NUMBER: Cell<usize> = const { Cell::new(0) });

    #[cold]
    fn assign() -> usize {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        // Relaxed: the number only spreads threads over lanes, and any value is correct.
        NUMBER.set(NEXT.fetch_add(1, Ordering::Relaxed));
        NUMBER.get()
    }

    match NUMBER.get() {
        0 => assign(),
        number => number,
    }
}
