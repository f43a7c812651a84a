//! Core's primitives, from loom. No ordering is changed.

use std::cell::Cell;

pub(crate) use loom::cell::UnsafeCell;
pub(crate) use loom::sync::atomic::*;
pub(crate) use loom::sync::{Arc, Mutex, MutexGuard};

pub(crate) use crate::quarantine::free;

/// A lane's first capture wraps its counters.
pub(crate) const COUNTER_START: usize = usize::MAX - 1;

loom::thread_local!(pub(crate) static LANE: Cell<usize> = Cell::new(0));

pub(crate) fn pause(_round: u32) {
    loom::thread::yield_now();
}

pub(crate) fn thread_number() -> usize {
    LANE.with(Cell::get)
}
