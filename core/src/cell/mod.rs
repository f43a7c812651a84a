//! A cell that publishes numbered, immutable generations.
//!
//! A capture is wait-free and allocates nothing. A publish waits only for captures that are
//! between their first and last instruction, never for the handles that they return.
//! `docs/architecture.md` gives the safety argument.
//!
//! ```
//! use retune_core::{cell::Cell, lanes::Lanes};
//!
//! let cell = Cell::new(Lanes::at_least(4), Some("old"));
//! let held = cell.capture();
//! assert_eq!(cell.publish(Some("new")), Ok(2));
//! assert_eq!((held.number(), held.get()), (1, Some(&"old")));
//! assert_eq!(cell.capture().get(), Some(&"new"));
//! ```

mod epoch;
mod table;

use std::fmt;
use std::marker::PhantomData;
use std::sync::PoisonError;

use self::epoch::Epoch;
pub use self::table::{Capture, Handle};
use self::table::{LAST_NUMBER, Table, Word};
use crate::lanes::{Lanes, Padded};
use crate::sync::{AtomicPtr, Mutex, MutexGuard, Ordering};

/// Holds the current generation: a number, and a value unless the cell is disabled.
pub struct Cell<T> {
    current: AtomicPtr<Table<T>>,
    lanes: Lanes,
    epochs: Box<[Padded<Epoch>]>,
    writer: Padded<Mutex<Writer>>,
    /// The cell owns handles, so it is `Send` or `Sync` only where they are.
    owns: PhantomData<Handle<T>>,
}

struct Writer {
    number: u64,
    phase: usize,
    closed: bool,
}

/// Why nothing was published.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refused {
    /// [`Cell::close`] came first, or a 32-bit target has used all 2<sup>31</sup> numbers.
    Closed,
    /// Another publish replaced the generation that this one was based on.
    Superseded,
}

impl<T> Cell<T> {
    /// Makes a cell whose first generation, number 1, holds `value`.
    pub fn new(lanes: Lanes, value: Option<T>) -> Self {
        let writer = Writer { number: 1, phase: 0, closed: false };
        Self {
            current: AtomicPtr::new(Word::new(lanes, writer.number, value).0),
            lanes,
            epochs: lanes.fill(|| Padded(Epoch::new())),
            writer: Padded(Mutex::new(writer)),
            owns: PhantomData,
        }
    }

    /// Takes the current generation. A capture that starts after a publish has returned gets
    /// that generation or a later one.
    #[inline]
    pub fn capture(&self) -> Capture<T> {
        // Relaxed: a disabled word is the whole answer, and a pointer is loaded again below.
        if let Some(number) = Word(self.current.load(Ordering::Relaxed)).disabled_number() {
            return Capture::Disabled(number);
        }
        let lane = self.lanes.current();
        let epoch = &self.epochs[lane];
        let ticket = epoch.enter();
        // Acquire: pairs with the swap in `replace`, so that the table's contents are visible.
        let word = Word(self.current.load(Ordering::Acquire));
        // SAFETY: the word was loaded inside the epoch. A writer frees a table only after it has
        // swapped the table out and every reader that entered before its flip has left, and a
        // reader that enters after the flip loads the newer word.
        // Model: `capture_against_two_publishes`.
        let capture = unsafe { word.capture(lane) };
        epoch.leave(ticket);
        capture
    }

    /// Publishes `value`, or disables the cell for `None`. Returns the new generation's number.
    pub fn publish(&self, value: Option<T>) -> Result<u64, Refused> {
        self.replace(None, value)
    }

    /// Publishes only if generation `expected` is still current, so that no edit is lost.
    pub fn publish_if(&self, expected: u64, value: Option<T>) -> Result<u64, Refused> {
        self.replace(Some(expected), value)
    }

    /// Refuses every later publish. The current generation stays for calls already admitted.
    pub fn close(&self) {
        self.lock().closed = true;
    }

    /// Whether [`Cell::close`] has been called.
    pub fn is_closed(&self) -> bool {
        self.lock().closed
    }

    /// A refused `value` is a parameter, so it drops after the guard. No `Drop` runs under the lock.
    fn replace(&self, expected: Option<u64>, value: Option<T>) -> Result<u64, Refused> {
        let mut writer = self.lock();
        if writer.closed || writer.number == LAST_NUMBER {
            return Err(Refused::Closed);
        }
        if expected.is_some_and(|number| number != writer.number) {
            return Err(Refused::Superseded);
        }
        let (number, phase) = (writer.number + 1, writer.phase);
        (writer.number, writer.phase) = (number, phase ^ 1);

        let new = Word::new(self.lanes, number, value);
        // Release: publishes the new table's contents. The lock already made the old one visible.
        let old = Word(self.current.swap(new.0, Ordering::Release));
        for epoch in &self.epochs {
            epoch.flip_and_wait(phase);
        }
        drop(writer);

        // SAFETY: the swap made this thread the old word's only owner, and every reader that
        // could have loaded it has left its epoch. Model: `capture_against_publish`.
        unsafe { old.release() };
        Ok(number)
    }

    fn lock(&self) -> MutexGuard<'_, Writer> {
        // No caller's code runs under this lock, so poison cannot mean a broken invariant.
        self.writer.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Drop for Cell<T> {
    fn drop(&mut self) {
        // Relaxed: `&mut self` already orders this after every publish.
        let word = Word(self.current.load(Ordering::Relaxed));
        // SAFETY: `&mut self` excludes readers and writers, and the cell owns its current word.
        // Model: `a_handle_outlives_the_cell`.
        unsafe { word.release() };
    }
}

impl<T> fmt::Debug for Cell<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cell").finish_non_exhaustive()
    }
}
