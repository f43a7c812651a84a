//! Counts instructions with Callgrind and allocations with DHAT, then checks them against
//! references from the same run. It needs valgrind and `iai-callgrind-runner` 0.16.1.

// iai-callgrind's macros make public items without docs.
#![allow(missing_docs)]

mod counts;
mod limits;

use std::hint::black_box;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use iai_callgrind::{library_benchmark, library_benchmark_group};
use retune_benches::scenario::{Calls, Scenario};
use retune_benches::{Link, Policy, Stack};
use retune_core::cell::Cell;
use retune_core::lanes::Lanes;

/// Calls or captures in each measurement.
const REPEATS: u64 = 200;

const EMPTY: Policy = Policy::EMPTY;
const MINUTE: Duration = Duration::from_secs(60);
const TIMEOUT: Policy = Policy { timeout: Some(MINUTE), ..EMPTY };

fn making(calls: Calls, client: Policy) -> Scenario {
    Scenario::new(Stack::both(client, EMPTY), Link::default(), calls)
}

fn no_ops(client: usize, server: usize) -> Scenario {
    Scenario::of(Stack::both(Policy::no_ops(client), Policy::no_ops(server)))
}

/// Leaks the one that is not wanted, since freeing it would reorder the heap again.
fn after_replacements(wanted: usize) -> Scenario {
    let mut pair = mem::ManuallyDrop::new(Scenario::replaced_and_control(Stack::EMPTY).map(Some));
    pair[wanted].take().unwrap().warmed_up()
}

#[library_benchmark]
#[bench::tonic(Scenario::of(Stack::Tonic))]
#[bench::hand_built(Scenario::of(Stack::HandBuilt))]
#[bench::reference(Scenario::of(Stack::REFERENCE))]
#[bench::empty_client(Scenario::of(Stack::Retune(Some(EMPTY), None)))]
#[bench::empty_server(Scenario::of(Stack::Retune(None, Some(EMPTY))))]
#[bench::empty(Scenario::of(Stack::EMPTY))]
#[bench::replaced(after_replacements(0))]
#[bench::own_deadline(making(Calls::GetWithin(MINUTE), EMPTY))]
#[bench::client_timeout(making(Calls::Get, TIMEOUT))]
#[bench::server_timeout(Scenario::of(Stack::both(EMPTY, TIMEOUT)))]
#[bench::put(making(Calls::Put, EMPTY))]
#[bench::put_under_retry(making(Calls::Put, Policy { retry: true, ..EMPTY }))]
#[bench::client_1(no_ops(1, 0))]
#[bench::client_2(no_ops(2, 0))]
#[bench::client_10(no_ops(10, 0))]
#[bench::server_1(no_ops(0, 1))]
#[bench::server_2(no_ops(0, 2))]
#[bench::server_10(no_ops(0, 10))]
#[bench::full(Scenario::of(Stack::FULL))]
#[bench::not_replaced(after_replacements(1))]
fn unary(mut scenario: Scenario) {
    scenario.run(REPEATS);
    // Tearing it down is no part of a call.
    mem::forget(scenario);
}

/// A thread's first read sets up its slot, in either cell.
fn warm<C, T>(cell: C, read: impl Fn(&C) -> T) -> C {
    read(&cell);
    cell
}

#[library_benchmark]
#[bench::capture(warm(Cell::new(Lanes::at_least(4), Some(7)), Cell::capture))]
fn cell(cell: Cell<u64>) {
    (0..REPEATS).for_each(|_| drop(black_box(black_box(&cell).capture())));
    mem::forget(cell);
}

#[library_benchmark]
#[bench::load_full(warm(ArcSwap::new(Arc::new(7)), ArcSwap::load_full))]
fn peer(cell: ArcSwap<u64>) {
    (0..REPEATS).for_each(|_| drop(black_box(black_box(&cell).load_full())));
    mem::forget(cell);
}

library_benchmark_group!(name = counted; benchmarks = unary, cell, peer);

mod harness {
    use iai_callgrind::{Callgrind, Dhat, LibraryBenchmarkConfig};

    use super::counted;

    iai_callgrind::main!(
        config = LibraryBenchmarkConfig::default()
            .tool(Callgrind::with_args(["--cache-sim=no"]))
            // Deep enough for every stack to reach the benchmark's own frame.
            .tool(Dhat::with_args(["--num-callers=200"]));
        library_benchmark_groups = counted
    );

    pub fn run() {
        main();
    }
}

fn main() {
    // The runner starts this program again under valgrind for each benchmark.
    if std::env::args().any(|argument| argument == "--iai-run") {
        return harness::run();
    }
    counts::forget_earlier_runs();
    harness::run();
    limits::check();
}
