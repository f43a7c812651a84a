//! A hedged or retried call delivers one reply, and keeps within its attempts.

use std::sync::Arc;
use std::time::Duration;

use shuttle::future::block_on;
use tonic::Code;

use crate::carrier::{ONE_REPLY, SILENCE, Step, UNAVAILABLE};
use crate::explore::sample;
use crate::interceptor::Shape;
use crate::policy::{HedgeOptions, Retry, RetryOptions};
use crate::rt;
use crate::scene::{Scene, Setting, name};

const SCHEDULES: usize = 400;
const DELAY: Duration = Duration::from_millis(20);

fn hedged(max_attempts: u32, delay: Duration) -> Retry {
    Retry::Hedged(HedgeOptions { max_attempts, delay, ..Default::default() })
}

/// Returns the caller's code and the number of attempts.
fn race(
    retry: Retry,
    scripts: &[&'static [Step]],
    rival: impl FnOnce(&Arc<Scene>),
) -> (&'static str, usize) {
    let max_attempts = retry.bounds().max_attempts as usize;
    let scene = Scene::new(Setting::client(Shape::Unary), scripts, |policy, journal| {
        (policy.retry, policy.attempt_interceptors) = (retry, journal.chain(1));
    });
    rival(&scene);
    let (code, messages) = block_on(scene.call());
    scene.finish_one_call();
    assert!(messages <= 1 && (code != Code::Ok || messages == 1), "{messages} replies");
    assert!(scene.carrier.attempts() <= max_attempts, "too many attempts");
    (name(code), scene.carrier.attempts())
}

fn after_the_first_attempt(scene: &Arc<Scene>, elapsed: Duration) {
    scene.at_some_point(async move |scene| {
        scene.carrier.first_arrival.wait().await;
        rt::advance_to(elapsed);
    });
}

#[test]
fn attempts_that_all_succeed_deliver_one_reply() {
    let expected = [("OK", 1), ("OK", 2), ("OK", 3)];
    sample(SCHEDULES, expected, || race(hedged(3, Duration::ZERO), &[ONE_REPLY], |_| {}));
}

#[test]
fn a_hedge_wins_over_a_silent_attempt() {
    sample(SCHEDULES, [("OK", 2)], || {
        race(hedged(2, DELAY), &[SILENCE, ONE_REPLY], |scene| after_the_first_attempt(scene, DELAY))
    });
}

#[test]
fn only_an_attempt_that_a_later_one_beats_counts_against_its_endpoint() {
    // The first attempt can also win before the second has started.
    let first_wins = [vec![false], vec![false, false]];
    let cases =
        [([SILENCE, ONE_REPLY], &[vec![true, false]][..]), ([ONE_REPLY, SILENCE], &first_wins)];
    for (scripts, expected) in cases {
        sample(SCHEDULES, expected.to_vec(), move || {
            let scene = Scene::new(Setting::client(Shape::Unary), &scripts, |policy, journal| {
                policy.retry = hedged(2, Duration::ZERO);
                policy.attempt_interceptors = journal.chain(1);
            });
            assert_eq!(block_on(scene.call()).0, Code::Ok);
            scene.finish_one_call();
            scene.carrier.lost_to_hedge()
        });
    }
}

#[test]
fn failures_race_the_delay_and_use_each_attempt_once() {
    sample(SCHEDULES, [("UNAVAILABLE", 3)], || {
        race(hedged(3, DELAY), &[UNAVAILABLE], |scene| after_the_first_attempt(scene, DELAY))
    });
}

#[test]
fn a_reply_races_its_attempt_timeout() {
    // An attempt is final at its message, so one whose time runs out after that is not retried.
    sample(SCHEDULES, [("OK", 1), ("OK", 2), ("DEADLINE_EXCEEDED", 1)], || {
        let (attempt_timeout, initial_backoff) = (Some(DELAY), Duration::ZERO);
        let retry =
            Retry::BuiltIn(RetryOptions { attempt_timeout, initial_backoff, ..Default::default() });
        race(retry, &[ONE_REPLY], |scene| after_the_first_attempt(scene, DELAY))
    });
}

#[test]
fn stop_ends_a_backoff() {
    sample(SCHEDULES, [("UNAVAILABLE", 1)], || {
        race(Retry::BuiltIn(RetryOptions::default()), &[UNAVAILABLE], |scene| {
            scene.at_some_point(async |scene| {
                scene.carrier.first_arrival.wait().await;
                scene.stop(Duration::from_secs(1)).await;
            });
        })
    });
}

#[test]
fn a_hedged_call_races_cancellation_deadline_update_and_stop() {
    type Rival = fn(&Arc<Scene>);
    let rivals: [(&[&str], Rival); 4] = [
        (&["OK", "CANCELLED"], |scene| scene.at_some_point(async |scene| scene.cancel.set())),
        (&["OK", "DEADLINE_EXCEEDED"], |scene| {
            after_the_first_attempt(scene, crate::scene::timeout_of(1))
        }),
        (&["OK", "UNAVAILABLE"], |scene| {
            scene.at_some_point(async |scene| scene.stop(Duration::ZERO).await)
        }),
        // The update allows more attempts, which a call of the first generation must not get.
        (&["OK"], |scene| {
            scene.at_some_point(async |scene| {
                scene.carrier.first_arrival.wait().await;
                scene.control.set_retry(hedged(10, Duration::ZERO)).unwrap();
            });
        }),
    ];
    for (expected, rival) in rivals {
        sample(SCHEDULES, expected.iter().copied(), move || {
            race(hedged(3, Duration::ZERO), &[UNAVAILABLE, SILENCE, ONE_REPLY], rival).0
        });
    }
}

/// With no interceptors, the caller's own future runs the attempts.
#[test]
fn a_retried_call_with_no_driver_ends_whatever_interrupts_it() {
    type Rival = fn(&Arc<Scene>);
    let deadline: Rival = |scene| after_the_first_attempt(scene, crate::scene::timeout_of(1));
    let cancel: Rival = |scene| scene.at_some_point(async |scene| scene.cancel.set());
    let stop: Rival = |scene| scene.at_some_point(async |scene| scene.stop(Duration::ZERO).await);
    let rivals = [(deadline, "DEADLINE_EXCEEDED"), (cancel, "CANCELLED"), (stop, "UNAVAILABLE")];
    for ((rival, code), is_own) in rivals.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        sample(SCHEDULES / 4, [code], move || {
            let setting = Setting { is_own, ..Setting::client(Shape::Unary) };
            let last = if is_own { crate::carrier::LEFT_OPEN } else { SILENCE };
            let scene = Scene::new(setting, &[UNAVAILABLE, last], |policy, _| {
                let at_once =
                    RetryOptions { initial_backoff: Duration::ZERO, ..Default::default() };
                policy.retry = Retry::BuiltIn(at_once);
                policy.interceptors.clear();
            });
            rival(&scene);
            let (code, _) = block_on(scene.call());
            scene.finish();
            name(code)
        });
    }
}
