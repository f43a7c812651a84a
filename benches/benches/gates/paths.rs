//! What is counted: calls under each kind of policy, one read of a cell, and two large jobs.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use iai_callgrind::{library_benchmark, library_benchmark_group};
use retune_benches::picks::Picks;
use retune_benches::scenario::Scenario;
use retune_benches::{Calls, Feature, Link, Policy, Stack};
use retune_core::cell::Cell;
use retune_core::lanes::Lanes;

use crate::growth::{read_descriptors, update_while_holding};
use crate::tools::{Work, config, measured, work};

const CALLS: u64 = 200;
const READS: u64 = 100_000;
const PICKS: u64 = 2000;
const UPDATES: u64 = 20_000;

const EMPTY: Policy = Policy::EMPTY;
const MINUTE: Duration = Duration::from_secs(60);
const TIMEOUT: Policy = Policy { timeout: Some(MINUTE), ..EMPTY };
const RETRY: Policy = Policy { retry: true, ..EMPTY };
const START_ONLY: Policy = Policy { start_only: true, ..EMPTY };
const STREAM: Calls = Calls::Download(16);

/// Makes each path an iai-callgrind benchmark, whose configuration knows its name and its repeats.
macro_rules! paths {
    ($($repeats:tt { $($name:ident: $setup:expr,)+ })+) => {
        /// Each path, with the number of times that its work repeats.
        pub const REPEATS: &[(&str, u64)] = &[$($((stringify!($name), $repeats),)+)+];

        #[library_benchmark]
        $($(#[bench::$name(args = ($setup), config = config(stringify!($name), $repeats))])+)+
        fn path(work: Work) {
            measured(work);
        }
    };
}

paths! {
    CALLS {
        tonic: get(Stack::Tonic),
        routed_tonic: get(Stack::RoutedTonic),
        hand_built: get(Stack::HandBuilt),
        reference: get(Stack::REFERENCE),
        empty_client: get(Stack::Retune(Some(EMPTY), None)),
        empty_server: get(Stack::Retune(None, Some(EMPTY))),
        empty: get(Stack::EMPTY),
        replaced: repeat(Scenario::replaced(Stack::EMPTY)),
        full: get(Stack::FULL),
        own_deadline: calls(Calls::GetWithin(MINUTE), Stack::EMPTY),
        client_timeout: get(Stack::both(TIMEOUT, EMPTY)),
        server_timeout: get(Stack::both(EMPTY, TIMEOUT)),
        put: calls(Calls::Put, Stack::EMPTY),
        put_under_retry: calls(Calls::Put, Stack::both(RETRY, EMPTY)),
        retry: get(Stack::both(RETRY, EMPTY)),
        client_1: no_ops(1, 0),
        client_2: no_ops(2, 0),
        client_10: no_ops(10, 0),
        server_1: no_ops(0, 1),
        server_2: no_ops(0, 2),
        server_10: no_ops(0, 10),
        rules_1: other_rules(1),
        rules_1000: other_rules(1000),
        limits: on_server(Feature::Limits),
        auto_limit: on_server(Feature::AutoLimit),
        keyed_limits: on_server(Feature::KeyedLimits),
        server_statistics: on_server(Feature::Statistics),
        client_statistics: get(Stack::both(Policy::with(Feature::Statistics), EMPTY)),
        rollout: on_server(Feature::Rollout),
        start_only: get(Stack::both(START_ONLY, START_ONLY)),
        with_policy: get(Stack::WITH_POLICY),
        metadata_tonic: calls(Calls::GetWithMetadata, Stack::InterceptedTonic),
        metadata_policy: calls(Calls::GetWithMetadata, Stack::WITH_POLICY),
        failure_policy: calls(Calls::GetMissing, Stack::WITH_POLICY),
        stream_policy: calls(STREAM, Stack::WITH_POLICY),
        ping_pong: calls(Calls::PingPong, Stack::WITH_POLICY),
        failure_reference: calls(Calls::GetMissing, Stack::REFERENCE),
        failure_empty: calls(Calls::GetMissing, Stack::EMPTY),
        failure_full: calls(Calls::GetMissing, Stack::FULL),
        stream_reference: calls(STREAM, Stack::REFERENCE),
        stream_empty: calls(STREAM, Stack::EMPTY),
        stream_full: calls(STREAM, Stack::FULL),
    }
    READS {
        capture: read(Cell::new(Lanes::at_least(4), Some(7)), Cell::capture),
        load_full: read(ArcSwap::new(Arc::new(7)), ArcSwap::load_full),
    }
    PICKS {
        pick_10: pick("least-loaded", 10),
        pick_2000: pick("least-loaded", 2000),
        hash_10: pick("hash", 10),
        hash_2000: pick("hash", 2000),
    }
    UPDATES {
        update: update_while_holding(0, UPDATES),
        update_10000_held: update_while_holding(10_000, UPDATES),
    }
    1 {
        methods_10000: read_descriptors(10_000),
        methods_40000: read_descriptors(40_000),
    }
}

library_benchmark_group!(name = all; benchmarks = path);

fn get(stack: Stack) -> Work {
    calls(Calls::Get, stack)
}

fn calls(calls: Calls, stack: Stack) -> Work {
    repeat(Scenario::new(stack, Link::default(), calls))
}

fn on_server(feature: Feature) -> Work {
    get(Stack::both(EMPTY, Policy::with(feature)))
}

fn no_ops(client: usize, server: usize) -> Work {
    get(Stack::both(Policy::no_ops(client), Policy::no_ops(server)))
}

fn other_rules(other_rules: usize) -> Work {
    let policy = Policy { other_rules, ..EMPTY };
    get(Stack::both(policy, policy))
}

fn pick(kind: &str, endpoints: u32) -> Work {
    fastrand::seed(1);
    let picks = Picks::new(kind, endpoints);
    work(move || picks.run(PICKS as usize))
}

fn repeat(mut scenario: Scenario) -> Work {
    work(move || scenario.run(CALLS))
}

fn read<C: 'static, T>(cell: C, read: impl Fn(&C) -> T + 'static) -> Work {
    // A thread's first read sets up its slot, in either cell.
    read(&cell);
    work(move || (0..READS).for_each(|_| drop(black_box(read(black_box(&cell))))))
}
