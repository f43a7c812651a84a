//! The time of one unary call, end to end on one thread, under each kind of policy.

use std::time::{Duration, Instant};

use criterion::Criterion;
use retune_benches::scenario::Scenario;
use retune_benches::{Calls, Feature, Link, Policy, Stack};

fn main() {
    let (empty, no_op) = (Policy::EMPTY, Policy::no_ops(1));
    let start_only = Policy { start_only: true, ..empty };
    let retrying = Stack::both(Policy { retry: true, ..empty }, empty);
    let on_server = |feature| Scenario::of(Stack::both(empty, Policy::with(feature)));
    let scenarios = [
        ("tonic", Scenario::of(Stack::Tonic)),
        ("no policy code", Scenario::of(Stack::REFERENCE)),
        ("empty policy", Scenario::of(Stack::EMPTY)),
        ("client no-op", Scenario::of(Stack::both(no_op, empty))),
        ("server no-op", Scenario::of(Stack::both(empty, no_op))),
        ("both no-ops", Scenario::of(Stack::both(no_op, no_op))),
        ("both, after replacements", Scenario::replaced(Stack::both(no_op, no_op))),
        ("start-only, retry armed", Scenario::of(Stack::WITH_POLICY)),
        ("auto limit", on_server(Feature::AutoLimit)),
        ("keyed limits", on_server(Feature::KeyedLimits)),
        ("statistics", on_server(Feature::Statistics)),
        ("a rollout", on_server(Feature::Rollout)),
        ("spans", on_server(Feature::Spans)),
        ("metrics", on_server(Feature::Metrics)),
        ("empty layers over tonic", Scenario::of(Stack::Layered(empty, empty))),
        (
            "layers, start-only, retry armed",
            Scenario::of(Stack::Layered(Policy { retry: true, ..start_only }, start_only)),
        ),
        ("retry armed", Scenario::of(retrying)),
        (
            "retry firing",
            Scenario::new(retrying, Link { flaky: true, ..Link::default() }, Calls::Get),
        ),
    ];

    let quick = Criterion::default().warm_up_time(Duration::from_millis(500));
    let mut criterion = quick.measurement_time(Duration::from_secs(2)).configure_from_args();
    let mut group = criterion.benchmark_group("unary");
    for (name, mut scenario) in scenarios {
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|calls| {
                let start = Instant::now();
                scenario.run(calls);
                start.elapsed()
            });
        });
    }
    group.finish();
    criterion.final_summary();
}
