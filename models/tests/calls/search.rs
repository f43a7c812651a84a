//! Counts of schedules, limits and replay.

use std::cell::Cell;
use std::time::Duration;

use retune_models::calls::{Explorer, Scenario, check};
use tokio::sync::Mutex;
use tokio::task::yield_now;
use tonic::Request;

use crate::{before, calm, failure};

fn schedules<P: retune::AnyPolicy>(scenario: impl Fn() -> Scenario<P>) -> usize {
    let report = check(scenario);
    assert!(report.exhaustive);
    report.schedules
}

/// `n` calls of `k` steps have (nk)! / k!^n interleavings, of which 1 in n! starts them in order.
#[test]
fn every_interleaving_runs_once() {
    let plain = || calm(Scenario::server(|_| {}));
    assert_eq!(schedules(plain), 3);
    assert_eq!(schedules(|| plain().calls(3)), 15);
    assert_eq!(schedules(|| plain().update(|_| {})), 3 * 5);
    assert_eq!(schedules(|| calm(before(yield_now))), 10);
}

#[test]
fn calls_that_differ_start_in_every_order() {
    let own = |path| move |scenario: Scenario<_>| scenario.call(path, Request::new(""));
    assert_eq!(schedules(|| own("/a.B/C")(own("/a.B/D")(calm(Scenario::server(|_| {}))))), 6);
}

#[test]
fn each_await_on_a_free_lock_is_a_step() {
    let lock_twice = || async {
        let lock = Mutex::new(());
        drop(lock.lock().await);
        drop(lock.lock().await);
    };
    assert_eq!(schedules(|| calm(before(lock_twice))), 35);
}

#[test]
fn a_search_that_reaches_its_limit_says_so() {
    let explore = |max_schedules| {
        let explorer = Explorer { max_schedules, ..Explorer::default() };
        explorer.explore(|| calm(before(yield_now))).unwrap().to_string()
    };
    assert_eq!(explore(9), "ran 9 schedules, which is not all of them");
    assert_eq!(explore(10), "ran 10 schedules, which is all of them");
}

#[test]
fn a_scenario_that_does_not_repeat_itself_is_not_called_exhausted() {
    let made = Cell::new(0);
    let report = check(|| {
        let is_first = made.replace(made.get() + 1) == 0;
        calm(Scenario::server(|_| {})).cancellation(is_first)
    });
    assert!(!report.exhaustive);
}

/// The first schedule to fail has four steps.
#[test]
fn the_shortest_failure_is_reported_in_words() {
    let failure = failure(|| {
        Scenario::server(|_| {}).always("a call has no status", |history| {
            let replied = history.calls.iter().all(|call| call.status.is_some());
            !replied && !history.calls[0].cancelled
        })
    });
    let expected = format!(
        "\"a call has no status\" does not hold
  1. call 1 starts: call 1 reaches the service
  2. call 1 is cancelled: the service loses call 1
No shorter schedule fails. Schedules run: {}.
To replay it: Explorer::default().replay(\"start:1 cancel:1\", scenario)",
        failure.report.schedules
    );
    assert_eq!(failure.to_string(), expected);
}

#[test]
fn a_replay_names_a_step_that_cannot_happen() {
    let replay = |schedule| Explorer::default().replay(schedule, || Scenario::server(|_| {}));
    assert!(replay("start:1 cancel:1").is_ok());
    for (schedule, word) in [("start:1 cancel:2", "cancel:2"), ("wait", "wait"), ("go", "go")] {
        let fault = replay(schedule).unwrap_err().fault;
        assert_eq!(fault, format!("the schedule's `{word}` cannot happen"));
    }
}

#[test]
fn a_scenario_that_cannot_run_is_refused_with_the_cause() {
    let plain = || Scenario::client(|_| {});
    assert_eq!(failure(|| plain().calls(0)).to_string(), "the scenario has no calls");
    assert!(failure(|| plain().call("Get", Request::new(""))).fault.contains("Get"));
    let rejected = failure(|| plain().update(|policy| policy.timeout = Some(Duration::ZERO)));
    assert!(rejected.fault.contains("timeout"), "{rejected}");
    assert_eq!(rejected.schedule, "update");
}
