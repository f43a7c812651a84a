//! Captures against updates.

use std::sync::Arc;

use loom::sync::atomic::{AtomicBool, Ordering};
use retune_models::loom::cell::{Cell, Refused};
use retune_models::loom::lanes::Lanes;
use retune_models::loom::{explore, explore_within, spawn};

use crate::probe::{Ledger, look, probed_cell};

const A: (u64, char) = (1, 'a');
const B: (u64, char) = (2, 'b');
const C: (u64, char) = (3, 'c');

#[test]
fn capture_against_publish() {
    explore([A, B], || {
        let (cell, ledger) = probed_cell(1);
        let reader = spawn(0, &cell, look);
        assert_eq!(cell.publish(ledger.probe('b')), Ok(2));
        let seen = reader.join().unwrap();
        assert_eq!(ledger.freed(), "a");
        seen
    });
}

/// The second publish returns the lane to the phase in which a slow reader may have entered.
#[test]
fn capture_against_two_publishes() {
    explore([A, B, C], || {
        let (cell, ledger) = probed_cell(1);
        let reader = spawn(0, &cell, look);
        assert_eq!(cell.publish(ledger.probe('b')), Ok(2));
        assert_eq!(cell.publish(ledger.probe('c')), Ok(3));
        let seen = reader.join().unwrap();
        assert_eq!(ledger.freed(), "ab");
        seen
    });
}

fn two_readers_against_publish(lanes: usize) {
    explore_within(Some(5), [[A, A], [A, B], [B, A], [B, B]], move || {
        let (cell, ledger) = probed_cell(lanes);
        let readers = [0, 1].map(|lane| spawn(lane, &cell, look));
        assert_eq!(cell.publish(ledger.probe('b')), Ok(2));
        let seen = readers.map(|reader| reader.join().unwrap());
        assert_eq!(ledger.freed(), "a");
        seen
    });
}

#[test]
fn a_publish_waits_for_two_readers_on_one_lane() {
    two_readers_against_publish(1);
}

#[test]
fn a_publish_waits_for_readers_on_two_lanes() {
    two_readers_against_publish(2);
}

#[test]
fn a_capture_keeps_its_number_across_disable_and_enable() {
    explore([A, (2, '-'), C], || {
        let (cell, ledger) = probed_cell(1);
        let reader = spawn(0, &cell, look);
        assert_eq!(cell.publish(None), Ok(2));
        assert_eq!(cell.publish(ledger.probe('c')), Ok(3));
        let seen = reader.join().unwrap();
        assert_eq!(ledger.freed(), "a");
        seen
    });
}

#[test]
fn two_writers_get_a_number_each_and_the_later_one_stays() {
    explore([A, B, C, (2, 'c'), (3, 'b')], || {
        let (cell, ledger) = probed_cell(1);
        let writers = ['b', 'c'].map(|name| {
            let ledger = ledger.clone();
            spawn(0, &cell, move |cell| (cell.publish(ledger.probe(name)).unwrap(), name))
        });
        let seen = look(&cell);
        let mut published = writers.map(|writer| writer.join().unwrap());
        published.sort_unstable();
        let [earlier, later] = published;
        assert_eq!((earlier.0, later.0), (2, 3));
        assert!([A, earlier, later].contains(&seen));
        assert_eq!(look(&cell), later);
        assert_eq!(ledger.freed(), format!("a{}", earlier.1));
        seen
    });
}

#[test]
fn a_conditional_publish_loses_no_edit() {
    /// Returns how often the edit ran.
    fn set_bit(cell: &Cell<u8>, bit: u8) -> u32 {
        let base = cell.capture();
        match cell.publish_if(base.number(), base.get().map(|bits| bits | bit)) {
            Ok(_) => 1,
            Err(Refused::Superseded) => 1 + set_bit(cell, bit),
            Err(Refused::Closed) => unreachable!(),
        }
    }

    explore([(1, 1), (1, 2), (2, 1)], || {
        let cell = Arc::new(Cell::new(Lanes::at_least(1), Some(0)));
        let other = spawn(0, &cell, |cell| set_bit(cell, 0b01));
        let runs = (set_bit(&cell, 0b10), other.join().unwrap());
        let last = cell.capture();
        assert_eq!((last.number(), last.get()), (3, Some(&0b11)));
        runs
    });
}

/// Starting disabled takes the relaxed first load; starting enabled takes the epoch.
#[test]
fn a_capture_after_publish_returns_never_sees_the_old_value() {
    for old in [A, (1, '-')] {
        explore([(false, old), (false, B), (true, B)], move || {
            let ledger = Ledger::default();
            let first = if old == A { ledger.probe('a') } else { None };
            let shared = Arc::new((Cell::new(Lanes::at_least(1), first), AtomicBool::new(false)));
            let writer = spawn(0, &shared, move |(cell, returned)| {
                cell.publish(ledger.probe('b')).unwrap();
                returned.store(true, Ordering::Release);
            });
            let reader = spawn(0, &shared, |(cell, returned)| {
                (returned.load(Ordering::Acquire), look(cell))
            });
            writer.join().unwrap();
            reader.join().unwrap()
        });
    }
}

/// A lane's first capture wraps its counters, so the flip may find them before, at or past that.
#[test]
fn captures_never_go_back_while_the_counters_wrap() {
    explore([(A, A), (A, B), (B, B)], || {
        let (cell, ledger) = probed_cell(1);
        let reader = spawn(0, &cell, |cell| (look(cell), look(cell)));
        assert_eq!(cell.publish(ledger.probe('b')), Ok(2));
        reader.join().unwrap()
    });
}
