//! Limits with a key, against updates, cancellation, a key being forgotten, and stop. The table of
//! keys has room for three here.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::Request;
use shuttle::future::block_on;
use tonic::Code;
use tonic::body::Body;

use super::limits::concurrency;
use crate::call::ResponseFuture;
use crate::carrier::{Answer, ONE_REPLY, SILENCE, Step};
use crate::explore::sample;
use crate::interceptor::{Chain, Shape, from_fn};
use crate::policy::{KeyLimits, KeyedLimits, LimitKey, Limits};
use crate::rt::Latch;
use crate::scene::{PATH, Scene, Setting, name, read_to_end};

const SCHEDULES: usize = 100;

/// `a` and `b` are named, so each has a flow of its own from its first call.
fn keyed(per_key: KeyLimits) -> Option<KeyedLimits> {
    let keys = ["a", "b"].map(|name| (name.to_owned(), KeyLimits::default())).into();
    Some(KeyedLimits { key: LimitKey::Metadata("key".into()), per_key, keys })
}

/// With an interceptor, a call meets the limits in its terminal. With none, it does as it starts.
fn server(
    limits: Limits,
    per_key: KeyLimits,
    intercepts: bool,
    scripts: &[&'static [Step]],
) -> Arc<Scene> {
    Scene::new(Setting::server(Shape::Unary), scripts, |policy, _| {
        (policy.limits, policy.keyed_limits) = (limits, keyed(per_key));
        policy.interceptors = Chain::new();
        if intercepts {
            policy.interceptors.push(from_fn("pass", |call, next| Box::pin(next.run(call))));
        }
    })
}

/// A call that has gone as far as it can, and is not polled meanwhile.
fn start(scene: &Scene, key: &str) -> std::pin::Pin<Box<ResponseFuture<Answer>>> {
    let mut call = Box::pin(send(scene, key));
    assert!((&mut call).now_or_never().is_none());
    call
}

fn send(scene: &Scene, key: &str) -> ResponseFuture<Answer> {
    scene.send(Request::post(PATH).header("key", key).body(Body::empty()).unwrap())
}

async fn call(scene: &Scene, key: &str) -> Code {
    send(scene, key).then(read_to_end).await.0
}

/// A server whose only permit is held by a call of `a` that never ends, and that call.
fn full_server(queue: u32, intercepts: bool) -> (Arc<Scene>, impl Send) {
    let scene =
        server(concurrency(1, queue), KeyLimits::default(), intercepts, &[SILENCE, ONE_REPLY]);
    let holder = start(&scene, "a");
    (scene, holder)
}

/// Four new keys, so that some must be forgotten, and the same policy published again.
fn churn(scene: &Arc<Scene>) {
    for keys in [["c", "d"], ["e", "f"]] {
        scene.meanwhile(async move |scene| {
            for key in keys {
                call(&scene, key).await;
            }
        });
    }
    scene.at_some_point(async |scene| _ = scene.control.update(|_| {}));
}

#[test]
fn every_keys_call_gets_its_turn_while_keys_are_forgotten_and_the_key_goes() {
    for intercepts in [false, true] {
        sample(SCHEDULES, [5], move || {
            let scene = server(concurrency(1, 9), KeyLimits::default(), intercepts, &[ONE_REPLY]);
            for key in ["a", "a", "b", "c", "d"] {
                scene.meanwhile(async move |scene| assert_eq!(call(&scene, key).await, Code::Ok));
            }
            scene
                .at_some_point(async |scene| _ = scene.control.update(|it| it.keyed_limits = None));
            scene.finish();
            scene.carrier.attempts()
        });
    }
}

#[test]
fn no_update_or_flood_of_keys_makes_room_under_a_keys_cap() {
    sample(SCHEDULES, ["RESOURCE_EXHAUSTED"], || {
        let cap = KeyLimits { concurrency: Some(1), ..KeyLimits::default() };
        let scene = server(Limits::default(), cap, false, &[SILENCE, ONE_REPLY]);
        let holder = start(&scene, "x");
        churn(&scene);
        let code = block_on(call(&scene, "x"));
        drop(holder);
        scene.finish();
        name(code)
    });
}

#[test]
fn no_update_or_flood_of_keys_refills_a_key() {
    sample(SCHEDULES, ["RESOURCE_EXHAUSTED"], || {
        let rate = KeyLimits { rate: Some(1.0), ..KeyLimits::default() };
        let scene = server(Limits::default(), rate, false, &[ONE_REPLY]);
        assert_eq!(block_on(call(&scene, "x")), Code::Ok);
        churn(&scene);
        let code = block_on(call(&scene, "x"));
        scene.finish();
        name(code)
    });
}

#[test]
fn a_key_that_comes_last_does_not_wait_for_all_of_anothers_calls() {
    sample(SCHEDULES, ["OK"], || {
        let (scene, holder) = full_server(9, false);
        // So that the first call's turn comes before the last's, and the second's after it.
        let lighten = |keyed: &mut KeyedLimits| keyed.key_mut("b").weight = Some(0.75);
        scene.control.update(|policy| policy.keyed_limits.iter_mut().for_each(lighten)).unwrap();
        // The second is never polled, so it would keep the permit for good.
        let (first, second, last) = (start(&scene, "a"), start(&scene, "a"), start(&scene, "b"));
        scene.meanwhile(async move |_| _ = first.then(read_to_end).await);
        scene.meanwhile(async move |_| drop(holder));
        let (code, _) = block_on(last.then(read_to_end));
        drop(second);
        scene.finish();
        name(code)
    });
}

#[test]
fn a_waiter_that_is_turned_away_for_another_key_is_woken() {
    for intercepts in [false, true] {
        sample(SCHEDULES, ["RESOURCE_EXHAUSTED"], move || {
            let (scene, holder) = full_server(2, intercepts);
            let (older, newer) = (start(&scene, "a"), start(&scene, "a"));
            scene.meanwhile(async |scene| assert_eq!(call(&scene, "b").await, Code::Ok));
            let code = block_on(newer).unwrap_err().code();
            drop((older, holder));
            scene.finish();
            name(code)
        });
    }
}

#[test]
fn a_keyed_waiter_that_is_cancelled_as_its_turn_comes_passes_the_permit_on() {
    for intercepts in [false, true] {
        sample(SCHEDULES, ["OK"], move || {
            let (scene, holder) = full_server(9, intercepts);
            let first = start(&scene, "b");
            scene.meanwhile(async move |_| drop(first));
            scene.meanwhile(async move |_| drop(holder));
            let code = block_on(call(&scene, "c"));
            scene.finish();
            name(code)
        });
    }
}

#[test]
fn a_cancelled_waiter_leaves_the_queue_before_its_interceptors_have_unwound() {
    sample(SCHEDULES, ["OK"], || {
        let ((scene, holder), unwound) = (full_server(9, false), Arc::new(Latch::default()));
        let waits = Arc::clone(&unwound);
        let slow = Chain::new().with(from_fn("slow", move |call, next| {
            let unwound = Arc::clone(&waits);
            Box::pin(async move {
                let outcome = next.run(call).await;
                if outcome.is_err() {
                    unwound.wait().await;
                }
                outcome
            })
        }));
        scene.control.set_interceptors(slow).unwrap();
        drop(start(&scene, "b"));
        scene.meanwhile(async move |_| drop(holder));
        let code = block_on(call(&scene, "b"));
        unwound.set();
        scene.finish();
        name(code)
    });
}

#[test]
fn a_keyed_waiter_that_the_deadline_or_stop_reaches_never_runs() {
    for (code, stops) in [("DEADLINE_EXCEEDED", false), ("UNAVAILABLE", true)] {
        sample(SCHEDULES, [code], move || {
            let (scene, holder) = full_server(9, false);
            let waiter = send(&scene, "b");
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
