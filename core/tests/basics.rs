//! What the models and properties in `models/` leave out: limits, layout and the real `sync`.

use std::cell::Cell as Counter;
use std::collections::BTreeSet;
use std::panic::{self, AssertUnwindSafe};
use std::{ptr, thread};

use retune_core::cell::{Capture, Cell};
use retune_core::completion::{Completion, Ending};
use retune_core::gate::{Gate, Pass};
use retune_core::lanes::Lanes;
use retune_core::throttle::{Throttle, Tokens};

#[test]
fn a_lane_count_rounds_up_to_a_power_of_two_within_the_ceiling() {
    let counts = [0, 1, 2, 3, 5, 128, 129, usize::MAX].map(|n| Lanes::at_least(n).count());
    assert_eq!(counts, [1, 1, 2, 4, 8, 128, 128, 128]);
}

/// No other test in this file starts enough threads to use up the lanes in between.
#[test]
fn threads_keep_to_one_lane_and_share_no_cache_line() {
    let gate = Gate::new(Lanes::at_least(Lanes::MAX), || 0);
    let line = |pass: Option<Pass<u8>>| ptr::from_ref(&*pass.unwrap()).addr() / 128;
    let lines_of_a_new_thread = || {
        let enter_twice = || [line(gate.enter()), line(gate.enter())];
        thread::scope(|scope| scope.spawn(enter_twice).join().unwrap())
    };
    let lines = [(); 8].map(|()| lines_of_a_new_thread());
    assert!(lines.iter().all(|[first, second]| first == second));
    assert_eq!(BTreeSet::from(lines).len(), 8);
}

#[test]
fn a_gate_makes_and_lists_one_value_per_lane() {
    let made = Counter::new(0);
    let gate = Gate::new(Lanes::at_least(4), || made.replace(made.get() + 1));
    assert!(gate.values().eq(&[0, 1, 2, 3]));
}

#[test]
fn a_panic_in_a_retired_value_leaves_the_update_in_place() {
    struct Bomb;

    impl Drop for Bomb {
        fn drop(&mut self) {
            panic::resume_unwind(Box::new(()));
        }
    }

    let cell = Cell::new(Lanes::at_least(2), Some(Bomb));
    assert!(panic::catch_unwind(AssertUnwindSafe(|| cell.publish(None))).is_err());
    assert!(matches!(cell.capture(), Capture::Disabled(2)));
    assert_eq!(cell.publish(None), Ok(3));
}

#[test]
fn the_first_ending_is_the_one_that_stays() {
    let endings = [Ending::Reply, Ending::Cancelled, Ending::Deadline, Ending::Stopped];
    for first in endings {
        let completion = Completion::default();
        assert_eq!(completion.ending(), None);
        assert!(completion.settle(first));
        assert!(!endings.into_iter().any(|later| completion.settle(later)));
        assert_eq!(completion.ending(), Some(first));
    }
}

#[test]
fn a_larger_throttle_does_not_refill_a_drained_bucket() {
    let tokens = Tokens::full();
    let retries = (0..5).filter(|_| tokens.spend(&Throttle::default())).count();
    assert_eq!(retries, 4);
    assert!(!tokens.spend(&Throttle { max_tokens: 1000, token_ratio: 0.1 }));
}
