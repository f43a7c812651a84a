//! A generation is freed exactly once, by whoever lets go of it last.

use std::sync::{Arc, Weak};

use loom::thread;
use retune_models::loom::cell::{Cell, Refused};
use retune_models::loom::lanes::Lanes;
use retune_models::loom::{explore, spawn};

use crate::probe::{Probe, probed_cell, read};

/// Has another thread read and drop a handle to `a` while `retire` runs. The outcome is whether
/// `a` was gone by the time that `retire` returned.
fn drop_a_handle_against(retire: fn(Cell<Probe>) -> Option<Cell<Probe>>) {
    explore([false, true], move || {
        let (cell, ledger) = probed_cell(2);
        let held = cell.capture();
        let holder = thread::spawn(move || read(&held));
        let _cell = retire(Arc::into_inner(cell).unwrap());
        let freed_at_once = ledger.freed() == "a";
        assert_eq!(holder.join().unwrap(), (1, 'a'));
        assert_eq!(ledger.freed(), "a");
        freed_at_once
    });
}

#[test]
fn the_last_handle_races_retirement() {
    drop_a_handle_against(|cell| cell.publish(None).ok().and(Some(cell)));
}

#[test]
fn a_handle_outlives_the_cell() {
    drop_a_handle_against(|_cell| None);
}

#[test]
fn handles_from_two_lanes_are_dropped_on_other_threads() {
    explore([false, true], || {
        let (cell, ledger) = probed_cell(2);
        let handles = [cell.capture(), spawn(1, &cell, Cell::capture).join().unwrap()];
        let holders = handles.map(|held| thread::spawn(move || read(&held)));
        cell.publish(None).unwrap();
        let freed_at_once = ledger.freed() == "a";
        assert_eq!(holders.map(|holder| holder.join().unwrap()), [(1, 'a'); 2]);
        assert_eq!(ledger.freed(), "a");
        freed_at_once
    });
}

/// The handle is held until both publishes have returned, so one that waited would deadlock.
#[test]
fn a_held_handle_delays_no_publish_and_retains_only_its_own() {
    explore([('a', "b"), ('b', "a"), ('c', "ab")].map(|(held, gone)| (held, gone.into())), || {
        let (cell, ledger) = probed_cell(1);
        let reader = spawn(0, &cell, Cell::capture);
        cell.publish(ledger.probe('b')).unwrap();
        cell.publish(ledger.probe('c')).unwrap();
        let held = reader.join().unwrap();
        let outcome: (char, String) = (read(&held).1, ledger.freed());
        drop(held);
        assert_eq!(ledger.freed(), "ab");
        outcome
    });
}

/// Disables its cell when dropped.
struct Disabler(Weak<Cell<Disabler>>);

impl Drop for Disabler {
    fn drop(&mut self) {
        self.0.upgrade().unwrap().publish(None).unwrap();
    }
}

/// The drop runs on the reader or on the writer. Under the lock or in an epoch it would hang.
#[test]
fn a_retired_value_may_publish_from_its_drop() {
    explore([1, 2, 3], || {
        let cell =
            Arc::new_cyclic(|cell| Cell::new(Lanes::at_least(1), Some(Disabler(cell.clone()))));
        let reader = spawn(0, &cell, |cell| cell.capture().number());
        assert_eq!(cell.publish(None), Ok(2));
        let seen = reader.join().unwrap();
        assert_eq!(cell.capture().number(), 3);
        seen
    });
}

#[test]
fn a_refused_value_may_publish_from_its_drop() {
    explore([2, 3], || {
        let cell = Arc::new(Cell::new(Lanes::at_least(1), None));
        let other = spawn(0, &cell, |cell| cell.publish(None).unwrap());
        let refused = cell.publish_if(0, Some(Disabler(Arc::downgrade(&cell))));
        assert_eq!(refused, Err(Refused::Superseded));
        other.join().unwrap()
    });
}
