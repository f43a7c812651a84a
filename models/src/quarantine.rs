//! Stands in for core's `free`. Neither checker notices a use after free through a raw pointer.

use std::cell::RefCell;
use std::collections::BTreeSet;

thread_local! {
    /// Both checkers run all of a model's threads on one real thread.
    static FREED: RefCell<BTreeSet<usize>> = const { RefCell::new(BTreeSet::new()) };
}

/// Never returns the memory, so a late reader finds an emptied table and panics.
pub fn free<T>(allocation: Box<T>) {
    let address = Box::into_raw(allocation).addr();
    assert!(FREED.with_borrow_mut(|freed| freed.insert(address)), "a table was freed twice");
}
