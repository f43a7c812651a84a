//! The oracle: what the cell means, written with one lock.

use std::sync::{Arc, Mutex};

pub use retune_core::cell::Refused;

/// A generation's number and its value.
pub type Generation<T> = (u64, Option<Arc<T>>);

/// A generation cell that is plainly correct.
pub struct LockedCell<T>(Mutex<State<T>>);

struct State<T> {
    current: Generation<T>,
    closed: bool,
}

impl<T> LockedCell<T> {
    /// Makes a cell whose generation 1 holds `value`.
    pub fn new(value: Option<T>) -> Self {
        Self(Mutex::new(State { current: (1, value.map(Arc::new)), closed: false }))
    }

    /// The current generation.
    pub fn capture(&self) -> Generation<T> {
        self.0.lock().unwrap().current.clone()
    }

    /// Publishes `value`, provided that the current number is `expected`, if that is given.
    pub fn publish(&self, expected: Option<u64>, value: Option<T>) -> Result<u64, Refused> {
        let State { current, closed } = &mut *self.0.lock().unwrap();
        match expected {
            _ if *closed => Err(Refused::Closed),
            Some(number) if number != current.0 => Err(Refused::Superseded),
            _ => {
                *current = (current.0 + 1, value.map(Arc::new));
                Ok(current.0)
            }
        }
    }

    /// Refuses every later publish.
    pub fn close(&self) {
        self.0.lock().unwrap().closed = true;
    }
}

/// An independent cell in the same state, for a search that has to backtrack.
impl<T> Clone for LockedCell<T> {
    fn clone(&self) -> Self {
        let State { current, closed } = &*self.0.lock().unwrap();
        Self(Mutex::new(State { current: current.clone(), closed: *closed }))
    }
}
