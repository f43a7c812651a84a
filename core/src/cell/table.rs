//! A generation in memory: a table with one handle per lane, behind a tagged word.

use std::ops::Deref;
use std::{fmt, mem, ptr};

use crate::lanes::{Lanes, Padded};
use crate::sync::{self, Arc, UnsafeCell};

/// One generation, as a call holds it.
#[derive(Debug)]
pub enum Capture<T> {
    /// The generation with this number has no value, so there is nothing to keep alive.
    Disabled(u64),
    /// The generation has a value.
    Enabled(Handle<T>),
}

impl<T> Capture<T> {
    /// The generation's number.
    #[inline]
    pub fn number(&self) -> u64 {
        match self {
            Self::Disabled(number) => *number,
            Self::Enabled(handle) => handle.0.number,
        }
    }

    /// The generation's value, if it has one.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        match self {
            Self::Disabled(_) => None,
            Self::Enabled(handle) => Some(handle),
        }
    }
}

/// Keeps one generation's value alive. Its reference count belongs to a single lane.
pub struct Handle<T>(Arc<Padded<Slot<T>>>);

struct Slot<T> {
    number: u64,
    value: Arc<T>,
}

impl<T> Deref for Handle<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T: fmt::Debug> fmt::Debug for Handle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle")
            .field("number", &self.0.number)
            .field("value", &**self)
            .finish_non_exhaustive()
    }
}

pub(super) struct Table<T>(UnsafeCell<Box<[Handle<T>]>>);

/// A pointer to a table, or, with bit 0 set, the number of a disabled generation.
pub(super) struct Word<T>(pub(super) *mut Table<T>);

const DISABLED: usize = 1;

/// The last number that fits beside the tag. Only a 32-bit target can reach it.
pub(super) const LAST_NUMBER: u64 = (usize::MAX / 2) as u64;

impl<T> Word<T> {
    /// The word owns its table until [`Word::release`].
    pub(super) fn new(lanes: Lanes, number: u64, value: Option<T>) -> Self {
        let Some(value) = value.map(Arc::new) else {
            return Self(ptr::without_provenance_mut(number as usize * 2 + DISABLED));
        };
        let slot = || Slot { number, value: Arc::clone(&value) };
        let handles = lanes.fill(|| Handle(Arc::new(Padded(slot()))));
        Self(Box::into_raw(Box::new(Table(UnsafeCell::new(handles)))))
    }

    #[inline]
    pub(super) fn disabled_number(&self) -> Option<u64> {
        let bits = self.0.addr();
        (bits & DISABLED != 0).then_some(bits as u64 / 2)
    }

    /// # Safety
    ///
    /// The word came from [`Word::new`], and its release happens after this returns.
    #[inline]
    pub(super) unsafe fn capture(self, lane: usize) -> Capture<T> {
        if let Some(number) = self.disabled_number() {
            return Capture::Disabled(number);
        }
        // SAFETY: the caller keeps the table alive, and only its release writes to it.
        // Model: `capture_against_publish`.
        let slot = unsafe { (*self.0).0.with(|handles| Arc::clone(&(*handles)[lane].0)) };
        Capture::Enabled(Handle(slot))
    }

    /// Frees the table. The value goes with it, or with the last handle that a call still holds.
    ///
    /// # Safety
    ///
    /// The word came from [`Word::new`], this is its only release, and every capture of it
    /// happened before.
    pub(super) unsafe fn release(self) {
        if self.disabled_number().is_some() {
            return;
        }
        // SAFETY: the pointer came from `Box::into_raw`, and the caller is its last user.
        // Model: `the_last_handle_races_retirement`.
        let (handles, table) = unsafe {
            let table = Box::from_raw(self.0);
            (table.0.with_mut(|handles| mem::take(&mut *handles)), table)
        };
        sync::free(table);
        drop(handles);
    }
}
