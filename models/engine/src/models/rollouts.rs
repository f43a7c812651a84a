//! A rollout, against calls, updates, a second rollout and stop.

use std::sync::Arc;
use std::time::Duration;

use shuttle::future::block_on;
use tonic::Code;

use crate::carrier::{ONE_REPLY, SILENCE};
use crate::engine::PendingVerdict;
use crate::engine::arm::Arm;
use crate::engine::method_names::{MethodNames, OTHER};
use crate::engine::rollout::{LOOK_INTERVAL, Trial, Verdict};
use crate::explore::sample;
use crate::interceptor::{Chain, Shape};
use crate::policy::{Limits, Policy, Rollout};
use crate::rt::{self, SyncRefCell};
use crate::scene::{Scene, Setting, install};

const SCHEDULES: usize = 300;

/// One step, which the judge ends at its first look.
fn halves() -> Rollout {
    Rollout { shares: vec![0.5], step: LOOK_INTERVAL, min_calls: 0, ..Rollout::default() }
}

fn scene() -> Arc<Scene> {
    Scene::new(Setting::server(Shape::Unary), &[ONE_REPLY], |_, _| {})
}

/// The candidate has the journal's chain for generation 2.
fn roll_out(scene: &Scene) -> PendingVerdict {
    let mut candidate = Policy::default();
    install(&mut candidate, &scene.journal, 2);
    scene.control.roll_out(candidate, halves()).unwrap()
}

/// The journal checks that the call's interceptors, number and deadline are all of one generation.
#[test]
fn a_call_runs_wholly_on_one_arm_and_the_loser_is_freed() {
    sample(SCHEDULES, [None, Some(1), Some(2)], || {
        let scene = scene();
        let verdict = roll_out(&scene);
        scene.at_some_point(async |scene| {
            scene.control.update(|policy| *policy = Policy::default()).unwrap();
        });
        block_on(scene.call());
        assert_eq!(block_on(verdict), Verdict::Superseded);
        scene.finish_one_call();
        scene.journal.generation()
    });
}

#[test]
fn no_call_that_starts_after_a_rollback_gets_the_candidate() {
    sample(SCHEDULES, [()], || {
        let scene = Scene::new(Setting::server(Shape::Unary), &[ONE_REPLY], |policy, _| {
            *policy = Policy::default();
        });
        let verdict = roll_out(&scene);
        scene.meanwhile(async |scene| _ = scene.control.abort().unwrap());
        block_on(verdict);
        block_on(scene.call());
        assert_eq!(scene.journal.generation(), None);
        scene.finish();
    });
}

#[test]
fn a_rollout_has_one_verdict_whoever_races_to_give_it() {
    sample(SCHEDULES, ["promoted", "rolled-back", "superseded"], || {
        let scene = scene();
        let verdict = roll_out(&scene);
        scene.meanwhile(async |_| rt::advance_to(LOOK_INTERVAL));
        scene.at_some_point(async |scene| _ = scene.control.abort());
        scene.at_some_point(async |scene| scene.stop(Duration::from_secs(1)).await);
        let verdict = block_on(verdict);
        scene.finish();
        let (current, report) = (scene.control.current(), scene.control.report());
        assert_eq!(
            (current.generation, report.rollout.unwrap().verdict),
            (3, Some(verdict.clone()))
        );
        let timeout = current.policy.methods.values().next().unwrap().timeout.flatten();
        let winner = if verdict == Verdict::Promoted { 2 } else { 1 };
        assert_eq!(timeout, Some(crate::scene::timeout_of(winner)));
        verdict.name()
    });
}

#[test]
fn the_first_rollouts_judge_never_decides_the_second() {
    sample(SCHEDULES, ["promoted", "superseded"], || {
        let scene = scene();
        let first = roll_out(&scene);
        scene.meanwhile(async |_| rt::advance_to(LOOK_INTERVAL));
        let second = Arc::new(SyncRefCell::new(None));
        let started = Arc::clone(&second);
        scene.at_some_point(async move |scene| {
            let endless = Rollout { min_calls: 1, ..halves() };
            let verdict = scene.control.roll_out(Policy::default(), endless).unwrap();
            *started.borrow_mut() = Some(verdict);
            shuttle::future::yield_now().await;
            scene.stop(Duration::from_secs(1)).await;
        });
        scene.finish();
        let second = second.borrow_mut().take().unwrap();
        assert_eq!(block_on(second), Verdict::Superseded);
        block_on(first).name()
    });
}

#[test]
fn a_rollout_that_starts_during_stop_still_ends() {
    sample(SCHEDULES, [false, true], || {
        let scene = scene();
        scene.at_some_point(async |scene| scene.stop(Duration::from_secs(1)).await);
        let started = scene.control.roll_out(Policy::default(), halves());
        let verdict = started.ok().map(block_on);
        scene.finish();
        verdict.inspect(|verdict| assert_eq!(*verdict, Verdict::Superseded)).is_some()
    });
}

/// Both policies allow one call, which a call from before the rollout holds throughout.
#[test]
fn neither_the_start_nor_the_end_of_a_rollout_creates_quota() {
    sample(SCHEDULES, [()], || {
        let scene =
            Scene::new(Setting::server(Shape::Unary), &[SILENCE, ONE_REPLY], |policy, _| {
                policy.interceptors = Chain::new();
                policy.limits = Limits { concurrency: Some(1), ..Limits::default() };
            });
        let holder = scene.start();
        scene.meanwhile(async |scene| {
            drop(scene.control.roll_out(scene.control.current().policy, halves()).unwrap());
            scene.control.promote().unwrap();
        });
        for _ in 0..2 {
            assert_eq!(block_on(scene.call()).0, Code::ResourceExhausted);
        }
        drop(holder);
        scene.finish();
    });
}

/// The judge closes cohorts while calls begin and end.
#[test]
fn each_call_is_counted_once_by_each_measure() {
    sample(SCHEDULES, [0, 1, 2], || {
        let trial = Arc::new(Trial::new(2, None, Rollout { min_calls: 99, ..halves() }));
        let names = MethodNames::default();
        let mut looks = (1..).map(Duration::from_secs);
        let mut look = || trial.look(looks.next().unwrap(), &names);
        // The stable policy's calls give the method its threshold.
        let mut earlier = 0;
        for _ in 0..2 {
            let mut stable = 0;
            while stable < 10 {
                let call = trial.begin_call(OTHER);
                trial.end_call(call, Code::Ok, 1);
                (earlier, stable) = (earlier + 1, stable + u32::from(call.arm == Arm::Stable));
            }
            look();
        }
        let calls = [(); 2].map(|()| {
            let trial = Arc::clone(&trial);
            shuttle::thread::spawn(move || {
                let call = trial.begin_call(OTHER);
                (0..60).for_each(|_| rt::step());
                trial.end_call(call, Code::Ok, 1);
            })
        });
        (0..3).for_each(|_| _ = look());
        calls.into_iter().for_each(|call| call.join().unwrap());
        (0..3).for_each(|_| _ = look());

        let report = trial.report(None);
        for figures in [report.failed, report.slow] {
            assert_eq!(figures.stable.calls + figures.candidate.calls, earlier + 2);
        }
        report.slow.stable.bad + report.slow.candidate.bad
    });
}
