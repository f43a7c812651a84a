//! A fleet of real channels and servers, on virtual time and a network in memory.
//!
//! A seed decides the fleet, its calls, and what befalls it: see `traffic`, `operations`, `faults`,
//! `policies`, `rollouts` and `visitors`. `invariants` then judges each call, and `run` watches
//! memory and the counts. With `RETUNE_FAIL_FAST` set, no seed starts after one has failed.
//!
//! ```text
//! RETUNE_SEEDS=17 cargo test --test simulation every_seed        # one seed, and its story
//! RETUNE_SEEDS=0..10000 cargo test --test simulation every_seed
//! ```

mod bare;
mod caller;
mod faults;
mod fleet;
mod handler;
mod health;
mod interceptors;
mod invariants;
mod ledger;
mod limits;
mod link;
mod network;
mod operations;
mod overload;
mod policies;
mod rollouts;
mod routing;
mod run;
mod script;
mod traffic;
mod visitors;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::{env, thread};

use crate::run::Report;

const SEEDS: &str = "RETUNE_SEEDS";

fn seeds_or(default: Range<u64>) -> Range<u64> {
    let Ok(text) = env::var(SEEDS) else { return default };
    let number = |part: &str| -> u64 {
        part.parse().unwrap_or_else(|_| panic!("{SEEDS} must be like 17 or 0..200, not {text:?}"))
    };
    let seeds = match text.split_once("..") {
        Some((start, end)) => number(start)..number(end),
        None => number(&text)..number(&text) + 1,
    };
    assert!(!seeds.is_empty(), "{SEEDS}={text} names no seed");
    seeds
}

/// Shares the seeds among the cores.
fn for_each(seeds: Range<u64>, visit: impl Fn(u64) + Sync) {
    let seeds = Mutex::new(seeds);
    let next = || seeds.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| std::iter::from_fn(next).for_each(&visit));
        }
    });
}

#[test]
fn every_seed_keeps_the_invariants() {
    let seeds = seeds_or(0..200);
    let (count, fails_fast) = (seeds.end - seeds.start, env::var_os("RETUNE_FAIL_FAST").is_some());
    let (totals, failed) = (Mutex::default(), Mutex::new(BTreeMap::new()));
    for_each(seeds, |seed| {
        if fails_fast && failed.lock().unwrap().keys().any(|earlier| *earlier < seed) {
            return;
        }
        let Report { story, violations, counts, .. } = run::seed(seed);
        if count == 1 {
            println!("{}", story.join("\n"));
        }
        if let Some(first) = violations.first() {
            println!("seed {seed} has {} violations, first: {first}", violations.len());
            failed.lock().unwrap().insert(seed, first.replace('\n', " "));
        }
        let totals: &mut BTreeMap<_, usize> = &mut totals.lock().unwrap();
        counts.into_iter().for_each(|(what, count)| *totals.entry(what).or_default() += count);
    });

    let (totals, failed) = (totals.into_inner().unwrap(), failed.into_inner().unwrap());
    println!("{totals:#?}");
    if let Some((seed, violation)) = failed.first_key_value() {
        panic!(
            "seed {seed} is the first to fail: {violation}\n\
             {} of {count} seeds failed. To replay the first:\n\
             {SEEDS}={seed} cargo test --test simulation every_seed",
            failed.len()
        );
    }
    if count >= 200 {
        // Faults excuse the calls that they overlap, so too many would leave little to check.
        assert!(totals[invariants::STRICT] > totals[invariants::EXCUSED]);
        assert!(totals.contains_key(invariants::SHED), "no seed reached `max_unread_bytes`");
        for kind in visitors::KINDS.iter().chain(&rollouts::KINDS) {
            assert!(totals.contains_key(kind), "no {kind}");
        }
    }
}

#[test]
fn a_seed_replays_exactly() {
    for_each(seeds_or(0..10), |seed| {
        let (first, second) = (run::seed(seed), run::seed(seed));
        let difference = first.story.iter().zip(&second.story).find(|(one, other)| one != other);
        assert_eq!(difference, None, "seed {seed}");
        assert_eq!(first.traffic_digest, second.traffic_digest, "seed {seed}");
    });
}
