//! What is counted: a unary call under each kind of policy, one read of a cell, and two large jobs.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use retune_benches::scenario::{Calls, Scenario};
use retune_benches::{Link, Policy, Stack};
use retune_core::cell::Cell;
use retune_core::lanes::Lanes;

use crate::growth::{read_descriptors, update_while_holding};

/// Calls or captures in each measurement.
pub const REPEATS: u64 = 200;

/// Other people's code, and jobs that are no part of a call. They are counted only to compare.
pub const UNLIMITED: [&str; 8] = [
    "tonic",
    "routed_tonic",
    "hand_built",
    "load_full",
    "methods_10000",
    "methods_40000",
    "update",
    "update_10000_held",
];

const EMPTY: Policy = Policy::EMPTY;
const MINUTE: Duration = Duration::from_secs(60);
const TIMEOUT: Policy = Policy { timeout: Some(MINUTE), ..EMPTY };
const RETRY: Policy = Policy { retry: true, ..EMPTY };

/// The slowest to set up is first.
const PATHS: [(&str, fn()); 30] = [
    ("replaced", || measure_calls(Scenario::replaced(Stack::EMPTY))),
    ("tonic", || get(Stack::Tonic)),
    ("routed_tonic", || get(Stack::RoutedTonic)),
    ("hand_built", || get(Stack::HandBuilt)),
    ("reference", || get(Stack::REFERENCE)),
    ("empty_client", || get(Stack::Retune(Some(EMPTY), None))),
    ("empty_server", || get(Stack::Retune(None, Some(EMPTY)))),
    ("empty", || get(Stack::EMPTY)),
    ("full", || get(Stack::FULL)),
    ("own_deadline", || calls(Calls::GetWithin(MINUTE), EMPTY)),
    ("client_timeout", || calls(Calls::Get, TIMEOUT)),
    ("server_timeout", || get(Stack::both(EMPTY, TIMEOUT))),
    ("put", || calls(Calls::Put, EMPTY)),
    ("put_under_retry", || calls(Calls::Put, RETRY)),
    ("retry", || calls(Calls::Get, RETRY)),
    ("client_1", || no_ops(1, 0)),
    ("client_2", || no_ops(2, 0)),
    ("client_10", || no_ops(10, 0)),
    ("server_1", || no_ops(0, 1)),
    ("server_2", || no_ops(0, 2)),
    ("server_10", || no_ops(0, 10)),
    ("rules_1", || other_rules(1)),
    ("rules_1000", || other_rules(1000)),
    ("limits", || get(Stack::both(EMPTY, Policy { limits: true, ..EMPTY }))),
    ("methods_10000", || read_descriptors(10_000)),
    ("methods_40000", || read_descriptors(40_000)),
    ("update", || update_while_holding(0)),
    ("update_10000_held", || update_while_holding(10_000)),
    ("capture", || read(Cell::new(Lanes::at_least(4), Some(7)), Cell::capture)),
    ("load_full", || read(ArcSwap::new(Arc::new(7)), ArcSwap::load_full)),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    PATHS.into_iter().map(|(name, _)| name)
}

pub fn run(path: &str) {
    PATHS.iter().filter(|(name, _)| *name == path).for_each(|(_, run)| run());
}

fn get(stack: Stack) {
    measure_calls(Scenario::of(stack));
}

fn calls(calls: Calls, client: Policy) {
    measure_calls(Scenario::new(Stack::both(client, EMPTY), Link::default(), calls));
}

fn no_ops(client: usize, server: usize) {
    get(Stack::both(Policy::no_ops(client), Policy::no_ops(server)));
}

fn other_rules(other_rules: usize) {
    let policy = Policy { other_rules, ..EMPTY };
    get(Stack::both(policy, policy));
}

fn measure_calls(mut scenario: Scenario) {
    measured(&mut || scenario.run(REPEATS));
}

fn read<C, T>(cell: C, read: impl Fn(&C) -> T) {
    // A thread's first read sets up its slot, in either cell.
    read(&cell);
    measured(&mut || (0..REPEATS).for_each(|_| drop(black_box(read(black_box(&cell))))));
}

/// Callgrind counts only inside this.
#[inline(never)]
pub fn measured(work: &mut dyn FnMut()) {
    work();
    // Keeps the call above from becoming a jump.
    black_box(());
}
