//! The shared checks on seeded random scripts. `fuzz/` runs the same ones under coverage guidance.

use std::fmt::Debug;

use arbitrary::{Arbitrary, Unstructured};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use retune_core_checks::{backoff, budget, cell, gate, hedging, throttle};

fn holds<Script: for<'a> Arbitrary<'a> + Debug>(check: fn(&Script)) {
    let rng_seed = RngSeed::Fixed(1);
    let config =
        ProptestConfig { cases: 512, rng_seed, failure_persistence: None, ..Default::default() };
    let scripts = vec(any::<u8>(), 0..512)
        .prop_filter_map("too short", |bytes| Unstructured::new(&bytes).arbitrary().ok());
    let result = TestRunner::new(config).run(&scripts, |script| {
        check(&script);
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn the_cell_answers_and_frees_like_a_locked_cell_and_arc_swap() {
    holds(cell::check);
}

#[test]
fn the_gate_counts_calls_and_wakes_each_waiter_once() {
    holds(gate::check);
}

#[test]
fn retries_keep_within_attempts_deadline_pushback_and_throttle() {
    holds(budget::check);
}

#[test]
fn hedges_keep_within_attempts_deadline_throttle_and_tokens() {
    holds(hedging::check);
}

#[test]
fn a_delay_stays_in_its_range_for_any_duration_and_ratio() {
    holds(backoff::check);
}

#[test]
fn the_throttle_decides_like_a_bucket_of_whole_thousandths() {
    holds(throttle::check);
}
