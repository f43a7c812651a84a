//! A call of each shape, on each side, against each thing that can end or change it.

use std::sync::Arc;
use std::time::Duration;

use shuttle::future::block_on;
use tonic::Code;

use crate::carrier::{LEFT_OPEN, ONE_REPLY, SILENCE, Step, TWO_REPLIES};
use crate::explore::sample;
use crate::interceptor::{Shape, Side};
use crate::scene::{Scene, Setting, name};

const SCHEDULES: usize = 100;

/// Runs `model` for every shape and for an undeclared method, on both sides.
fn for_every_setting<O: retune_models::outcomes::Outcome + Clone>(
    is_own: bool,
    expected: impl Fn(Setting) -> Vec<O>,
    model: fn(Setting) -> O,
) {
    use Shape::*;
    for side in [Side::Client, Side::Server] {
        for shape in [Unary, ClientStreaming, ServerStreaming, Duplex, OneWay]
            .map(Some)
            .into_iter()
            .chain([None])
        {
            let setting = Setting { side, shape, is_own };
            println!("{setting:?}");
            sample(SCHEDULES, expected(setting), move || model(setting));
        }
    }
}

fn streams_replies(setting: Setting) -> bool {
    matches!(setting.shape, Some(Shape::ServerStreaming | Shape::Duplex))
}

fn whole_answer(setting: Setting) -> &'static [Step] {
    if streams_replies(setting) { TWO_REPLIES } else { ONE_REPLY }
}

/// Returns what the outermost interceptor got, if the call reached it. That is how a call ended
/// even if it is one-way, or its caller has gone.
fn race(setting: Setting, answer: &'static [Step], rival: fn(&Arc<Scene>)) -> Option<&'static str> {
    let scene = Scene::new(setting, &[answer], |_, _| {});
    rival(&scene);
    let (code, messages) = block_on(scene.call());
    scene.finish_one_call();
    let is_detached = setting.shape == Some(Shape::OneWay) && setting.side == Side::Client;
    if code == Code::Ok && !is_detached {
        assert_eq!(messages, 1 + usize::from(streams_replies(setting)));
        assert_eq!(scene.journal.outermost(), Some(Code::Ok));
    }
    scene.journal.outermost().map(name)
}

fn cancel(scene: &Arc<Scene>) {
    scene.at_some_point(async |scene| scene.cancel.set());
}

fn pass_the_deadline(scene: &Arc<Scene>) {
    scene.at_some_point(async |scene| {
        scene.carrier.first_arrival.wait().await;
        scene.pass_the_deadline();
    });
}

fn stop(scene: &Arc<Scene>) {
    scene.at_some_point(async |scene| scene.stop(Duration::ZERO).await);
}

#[test]
fn a_reply_races_cancellation() {
    let expected = |setting: Setting| match (setting.side, setting.shape) {
        // Its caller resumes within its first poll, and a task sees the call out.
        (Side::Client, Some(Shape::OneWay)) => vec![Some("OK")],
        _ => vec![Some("OK"), Some("CANCELLED")],
    };
    for_every_setting(true, expected, |setting| race(setting, whole_answer(setting), cancel));
}

#[test]
fn a_reply_races_the_deadline() {
    for_every_setting(
        true,
        |_| vec![Some("OK"), Some("DEADLINE_EXCEEDED")],
        |setting| race(setting, whole_answer(setting), pass_the_deadline),
    );
}

#[test]
fn a_reply_races_stop() {
    for_every_setting(
        true,
        |_| vec![None, Some("OK"), Some("UNAVAILABLE")],
        |setting| race(setting, whole_answer(setting), stop),
    );
}

#[test]
fn a_call_runs_on_one_generation_across_an_update() {
    for_every_setting(
        true,
        |_| vec![Some(1), Some(2)],
        |setting| {
            let scene = Scene::new(setting, &[whole_answer(setting)], |policy, journal| {
                if setting.side == Side::Client {
                    policy.attempt_interceptors = journal.chain(1);
                }
            });
            scene.at_some_point(async |scene| scene.update());
            assert_eq!(block_on(scene.call()).0, Code::Ok);
            scene.finish_one_call();
            scene.journal.generation()
        },
    );
}

#[test]
fn the_deadline_ends_a_call_that_is_never_answered() {
    for answer in [
        |setting| race(setting, SILENCE, pass_the_deadline),
        |setting| race(setting, LEFT_OPEN, pass_the_deadline),
    ] {
        for_every_setting(true, |_| vec![Some("DEADLINE_EXCEEDED")], answer);
    }
}

/// Our own transport wakes its calls at the cut, and a layer's does not.
#[test]
fn the_cut_ends_a_call_that_is_never_answered() {
    for is_own in [true, false] {
        for_every_setting(
            is_own,
            |_| vec![Some("UNAVAILABLE")],
            |setting| {
                race(setting, LEFT_OPEN, |scene| {
                    scene.at_some_point(async |scene| {
                        scene.carrier.first_arrival.wait().await;
                        scene.stop(Duration::ZERO).await;
                    });
                })
            },
        );
    }
}

#[test]
fn everything_happens_at_once() {
    for setting in [Setting::client(Shape::Unary), Setting::server(Shape::Duplex)] {
        let expected = ["OK", "CANCELLED", "DEADLINE_EXCEEDED", "UNAVAILABLE"].map(Some);
        sample(1000, expected.into_iter().chain([None]), move || {
            race(setting, whole_answer(setting), |scene| {
                scene.at_some_point(async |scene| scene.pass_the_deadline());
                scene.at_some_point(async |scene| scene.update());
                cancel(scene);
                stop(scene);
            })
        });
    }
}
