//! Whole calls. `call::run` checks each one's order, attempts and generation.

use crate::completion::Completion;
use crate::explore::{explore, spawn};
use crate::shared::call::{self, Channel, Policy, Script};

/// The outcome is the call's generation, its count of events and its count of attempts.
fn call_across_a_publish(script: Script, expected: [(u64, usize, usize); 2]) {
    explore(expected, move || {
        let channel = Channel::new(1, Policy { interceptors: 2, max_attempts: 3 });
        let caller =
            spawn(0, &channel, move |channel| call::run(channel, &Completion::default(), script));
        channel.cell.publish(Some(Policy { interceptors: 1, max_attempts: 2 })).unwrap();
        let trace = caller.join().unwrap();
        (trace.admitted.unwrap().0, trace.events.len(), trace.attempts())
    });
}

#[test]
fn a_chain_walk_across_a_publish_stays_in_one_generation() {
    call_across_a_publish(Script::default(), [(1, 5, 1), (2, 3, 1)]);
}

#[test]
fn retries_across_a_publish_keep_their_own_attempt_bound() {
    let script = Script { failures: u32::MAX, ..Script::default() };
    call_across_a_publish(script, [(1, 7, 3), (2, 4, 2)]);
}
