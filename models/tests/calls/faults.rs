//! Faults that need no invariant.

use std::sync::Arc;
use std::time::Duration;

use retune_models::calls::{Explorer, check};
use tokio::sync::Semaphore;
use tokio::task::yield_now;
use tokio::time::sleep;
use tonic::Code;

use crate::{after, before, calm, failure};

#[test]
fn a_panic_fails_even_though_the_engine_contains_it() {
    let failure = failure(|| after(|code| async move { assert_ne!(code, Code::Unavailable) }));
    assert!(failure.fault.contains("faults.rs") && failure.fault.contains("left != right"));
    assert_eq!(failure.schedule, "start:1 answer:1.1:Unavailable");
}

#[test]
fn a_call_that_nothing_wakes_fails() {
    let failure = failure(|| {
        let permits = Arc::new(Semaphore::new(1));
        calm(before(move || {
            let permits = Arc::clone(&permits);
            async move { permits.acquire().await.unwrap().forget() }
        }))
    });
    assert!(failure.fault.contains("never ends: nothing woke it within 300s"), "{failure}");
}

#[test]
fn a_call_that_spins_for_ever_fails() {
    let spin = || async {
        loop {
            yield_now().await;
        }
    };
    assert!(failure(|| before(spin)).fault.contains("`max_steps`, which is 200"));
}

#[test]
fn patience_decides_which_timers_fire() {
    let slow = || calm(before(|| sleep(Duration::from_secs(600)))).calls(1);
    assert!(failure(slow).fault.contains("never ends"));
    let patient = Explorer { patience: Duration::from_secs(601), ..Explorer::default() };
    assert!(patient.explore(slow).unwrap().exhaustive);
}

#[test]
fn a_task_that_ticks_for_ever_is_no_fault() {
    let report = check(|| {
        tokio::spawn(async {
            loop {
                sleep(Duration::from_secs(60)).await;
            }
        });
        calm(before(yield_now))
    });
    assert_eq!((report.schedules, report.exhaustive), (10, true));
}
