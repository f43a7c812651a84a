//! A server's limits, against updates, cancellation and stop.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use shuttle::future::block_on;
use tonic::Code;

use crate::carrier::{ONE_REPLY, SILENCE};
use crate::explore::sample;
use crate::interceptor::{Chain, Shape, from_fn};
use crate::policy::Limits;
use crate::rt::{self, SyncRefCell};
use crate::scene::{PATH, Scene, Setting, name};

const SCHEDULES: usize = 500;

pub fn concurrency(limit: u32, queue: u32) -> Limits {
    Limits { concurrency: Some(limit), queue, ..Limits::default() }
}

/// How many calls are past the limits, and the most that there have been.
#[derive(Default)]
struct Gauge(SyncRefCell<(u32, u32)>);

impl Gauge {
    fn peak(&self) -> u32 {
        self.0.borrow_mut().1
    }
}

/// A server with these limits at the top and in a rule, and one interceptor that keeps the gauge.
fn server(top: Limits, rule: Limits) -> (Arc<Scene>, Arc<Gauge>) {
    let gauge = Arc::new(Gauge::default());
    let kept = Arc::clone(&gauge);
    let scene = Scene::new(Setting::server(Shape::Unary), &[ONE_REPLY], |policy, _| {
        (policy.limits, policy.rule(PATH).limits) = (top, rule);
        policy.interceptors = Chain::new().with(from_fn("gauge", move |call, next| {
            let gauge = Arc::clone(&kept);
            Box::pin(async move {
                let count = |change| {
                    let (running, peak) = &mut *gauge.0.borrow_mut();
                    *running = running.strict_add_signed(change);
                    *peak = (*peak).max(*running);
                };
                count(1);
                let outcome = next.run(call).await;
                count(-1);
                outcome
            })
        }));
    });
    (scene, gauge)
}

/// Makes `count` calls at once, waits for the scene to end, and returns how many succeeded.
fn successes(scene: &Arc<Scene>, count: usize) -> usize {
    let codes = Arc::new(SyncRefCell::new(Vec::new()));
    for _ in 0..count {
        let codes = Arc::clone(&codes);
        scene.meanwhile(async move |scene| {
            let (code, _) = scene.call().await;
            codes.borrow_mut().push(code);
        });
    }
    scene.finish();
    codes.borrow_mut().iter().filter(|code| **code == Code::Ok).count()
}

fn set_limits(scene: &Scene, limits: Limits) {
    _ = scene.control.update(|policy| policy.limits = limits);
}

/// A server whose only place is held by a direct call that never ends, and that call.
fn full_server() -> (Arc<Scene>, impl Send) {
    let scene = Scene::new(Setting::server(Shape::Unary), &[SILENCE, ONE_REPLY], |policy, _| {
        (policy.limits, policy.interceptors) = (concurrency(1, 9), Chain::new());
    });
    let holder = scene.start();
    (scene, holder)
}

#[test]
fn every_waiter_gets_its_turn_and_none_above_the_limit() {
    for (top, rule) in
        [(concurrency(1, 9), Limits::default()), (concurrency(1, 9), concurrency(2, 9))]
    {
        sample(SCHEDULES, [(3, 1)], move || {
            let (scene, gauge) = server(top, rule);
            (successes(&scene, 3), gauge.peak())
        });
    }
}

#[test]
fn a_full_queue_refuses_and_loses_no_place() {
    sample(SCHEDULES, [2, 3], || {
        let (scene, gauge) = server(concurrency(1, 1), Limits::default());
        let served = successes(&scene, 3);
        assert_eq!(gauge.peak(), 1);
        served
    });
}

#[test]
fn publishing_the_same_limits_creates_no_places() {
    sample(SCHEDULES, [(3, 1)], || {
        let (scene, gauge) = server(concurrency(1, 9), Limits::default());
        scene.at_some_point(async |scene| set_limits(&scene, concurrency(1, 9)));
        (successes(&scene, 3), gauge.peak())
    });
}

#[test]
fn once_a_limit_has_shrunk_nobody_enters_above_it() {
    sample(SCHEDULES, ["RESOURCE_EXHAUSTED"], || {
        let scene = Scene::new(
            Setting::server(Shape::Unary),
            &[SILENCE, SILENCE, ONE_REPLY],
            |policy, _| {
                (policy.limits, policy.interceptors) = (concurrency(2, 0), Chain::new());
            },
        );
        let (stays, leaves) = (scene.start(), scene.start());
        scene.meanwhile(async move |_| drop(leaves));
        set_limits(&scene, concurrency(1, 0));
        let (code, _) = block_on(scene.call());
        drop(stays);
        scene.finish();
        name(code)
    });
}

#[test]
fn a_limit_that_grows_or_goes_admits_a_waiter() {
    for limits in [concurrency(2, 9), Limits::default()] {
        sample(SCHEDULES, ["OK"], move || {
            let (scene, holder) = full_server();
            scene.at_some_point(async move |scene| set_limits(&scene, limits));
            let (code, _) = block_on(scene.call());
            drop(holder);
            scene.finish();
            name(code)
        });
    }
}

#[test]
fn a_waiter_that_is_cancelled_as_its_turn_comes_passes_the_place_on() {
    sample(SCHEDULES, ["OK"], || {
        let (scene, holder) = full_server();
        let mut first = Box::pin(scene.start());
        assert!((&mut first).now_or_never().is_none());
        scene.meanwhile(async move |_| drop(first));
        scene.meanwhile(async move |_| drop(holder));
        let (code, _) = block_on(scene.call());
        scene.finish();
        name(code)
    });
}

#[test]
fn a_waiter_that_the_deadline_or_stop_reaches_never_runs() {
    for (code, stops) in [("DEADLINE_EXCEEDED", false), ("UNAVAILABLE", true)] {
        sample(SCHEDULES, [code], move || {
            let (scene, holder) = full_server();
            let waiter = scene.start();
            scene.at_some_point(async move |scene| {
                if stops { scene.stop(Duration::ZERO).await } else { scene.pass_the_deadline() }
            });
            let code = block_on(waiter).unwrap_err().code();
            drop(holder);
            scene.finish();
            assert_eq!(scene.carrier.attempts(), 1);
            name(code)
        });
    }
}

#[test]
fn no_update_refills_a_rate() {
    let rate = |rate| Limits { rate: Some(rate), burst: Some(2), ..Limits::default() };
    for (later, elapsed, expected) in
        [(1.0, 0, vec![2]), (1000.0, 0, vec![2]), (1.0, 1, vec![2, 3])]
    {
        sample(SCHEDULES, expected, move || {
            let (scene, _) = server(rate(1.0), Limits::default());
            scene.at_some_point(async move |scene| set_limits(&scene, rate(later)));
            scene.at_some_point(async move |_| rt::advance_to(Duration::from_secs(elapsed)));
            successes(&scene, 4)
        });
    }
}

#[test]
fn a_limit_that_is_not_reached_takes_no_lock() {
    sample(1, [0], || {
        let scene = Scene::new(Setting::server(Shape::Unary), &[ONE_REPLY], |policy, _| {
            (policy.limits, policy.interceptors) = (concurrency(9, 9), Chain::new());
            *policy.rule(PATH) = Default::default();
            policy.rule(PATH).limits = Limits { rate: Some(9.0), ..Limits::AUTO };
        });
        let before = rt::LOCKS.get();
        assert_eq!(block_on(scene.call()).0, Code::Ok);
        let locks = rt::LOCKS.get() - before;
        scene.finish();
        locks
    });
}

#[test]
fn auto_gives_back_each_permit_once_and_one_call_at_a_time_takes_its_tick() {
    sample(SCHEDULES, [0, 1, 2, 3], || {
        let (scene, _) = server(Limits::AUTO, concurrency(9, 0));
        scene.at_some_point(async |scene| set_limits(&scene, concurrency(9, 0)));
        scene.at_some_point(async |scene| scene.cancel.set());
        successes(&scene, 3)
    });
}
