//! Plain memory whose every access loom checks for a data race.

use std::sync::{Arc, Mutex};

use loom::cell::UnsafeCell;
use retune_models::loom::cell::{Capture, Cell};
use retune_models::loom::lanes::Lanes;

/// A location with no content. loom fails the model if a write to it is unordered with any access.
#[derive(Default)]
pub struct Memory(UnsafeCell<()>);

// SAFETY: the cell holds no bytes, and its pointers are never dereferenced.
#[allow(unsafe_code)]
unsafe impl Sync for Memory {}

impl Memory {
    pub fn read(&self) {
        self.0.with(|_| ());
    }

    pub fn write(&self) {
        self.0.with_mut(|_| ());
    }
}

/// A published value. Making and dropping it are writes, so each read must lie between the two.
pub struct Probe {
    name: char,
    memory: Memory,
    ledger: Ledger,
}

impl Probe {
    pub fn read(&self) -> char {
        self.memory.read();
        assert!(!self.ledger.freed().contains(self.name), "{} was freed early", self.name);
        self.name
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        self.memory.write();
        self.ledger.0.lock().unwrap().push(self.name);
    }
}

/// Records each drop of a probe. loom does not see its lock, so it orders nothing.
#[derive(Clone, Default)]
pub struct Ledger(Arc<Mutex<Vec<char>>>);

impl Ledger {
    pub fn probe(&self, name: char) -> Option<Probe> {
        Some(Probe { name, memory: Memory::default(), ledger: self.clone() })
    }

    /// One letter per drop, in alphabetical order.
    pub fn freed(&self) -> String {
        let mut names = self.0.lock().unwrap().clone();
        names.sort_unstable();
        String::from_iter(names)
    }
}

/// A cell whose first generation holds probe `a`.
pub fn probed_cell(lanes: usize) -> (Arc<Cell<Probe>>, Ledger) {
    let ledger = Ledger::default();
    (Arc::new(Cell::new(Lanes::at_least(lanes), ledger.probe('a'))), ledger)
}

/// A generation's number and its probe's name, which is `-` if it is disabled.
pub fn read(capture: &Capture<Probe>) -> (u64, char) {
    (capture.number(), capture.get().map_or('-', Probe::read))
}

/// Captures, reads and lets go.
pub fn look(cell: &Cell<Probe>) -> (u64, char) {
    read(&cell.capture())
}
