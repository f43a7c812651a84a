//! `end_older_calls`, against replies, further updates and stop. A call waits as it does in a
//! server's connection, on the shipped `Interrupts`.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::select;
use http::Request;
use shuttle::future::block_on;
use tonic::Code;
use tonic::body::Body;

use crate::call::Interrupt;
use crate::carrier::{ONE_REPLY, SILENCE};
use crate::explore::sample;
use crate::interceptor::Shape;
use crate::interrupts::Interrupts;
use crate::rt::{self, Latch};
use crate::scene::{PATH, Scene, Setting, install, name, read_to_end};
use crate::wire::status;

const SCHEDULES: usize = 300;
const WITHIN: Duration = Duration::from_secs(2);

/// A connection's task, which runs until its one call has ended.
fn connect(scene: &Arc<Scene>) -> Arc<(Interrupts, Latch)> {
    let connection = Arc::new(<(Interrupts, Latch)>::default());
    let own = Arc::clone(&connection);
    scene.meanwhile(async move |scene| {
        let following = own.0.follow(&scene.dispatcher.engine.shared.older_calls);
        select(pin!(following), pin!(own.1.wait())).await;
    });
    connection
}

/// Serves a call until it ends or is interrupted. `accepted` runs once it has its generation.
fn serve(scene: &Scene, connection: &(Interrupts, Latch), accepted: impl FnOnce(u64)) -> Code {
    let request = Request::post(PATH).body(Body::empty()).unwrap();
    let code = scene.dispatcher.accept(&request).map_or(Code::Unavailable, |mut call| {
        let (generation, older_calls) =
            (call.generation(), &scene.dispatcher.engine.shared.older_calls);
        accepted(generation);
        let mut interrupt = pin!(connection.0.wait(generation, Some(older_calls), scene.runtime()));
        let mut reply =
            Box::pin(scene.dispatcher.serve(&mut call, &mut scene.carrier.clone(), request));
        let opened = block_on(poll_fn(|cx| match reply.poll_unpin(cx) {
            Poll::Pending => {
                let status = ready!(interrupt.poll_unpin(cx));
                reply.interrupt(&status);
                Poll::Ready(Err(status))
            }
            opened => opened,
        }));
        block_on(read_to_end(opened)).0
    });
    connection.1.set();
    code
}

/// Publishes the next generation, which ends the older calls `within` that time.
fn update(scene: &Scene, within: Option<Duration>) {
    let next = scene.control.generation() + 1;
    _ = scene.control.update(|policy| {
        install(policy, &scene.journal, next);
        policy.end_older_calls = within;
    });
}

#[test]
fn an_older_call_ends_once_in_time_whatever_update_follows() {
    for later in [None, Some(Duration::ZERO), Some(100 * WITHIN)] {
        sample(SCHEDULES, ["UNAVAILABLE"], move || {
            let scene = Scene::new(Setting::server(Shape::Unary), &[SILENCE], |_, _| {});
            let code = serve(&scene, &connect(&scene), |_| {
                scene.at_some_point(async move |scene| {
                    update(&scene, Some(WITHIN));
                    update(&scene, later);
                    rt::advance_to(WITHIN);
                });
            });
            scene.finish_one_call();
            name(code)
        });
    }
}

#[test]
fn a_reply_races_the_ending_and_a_newer_call_is_never_ended() {
    sample(SCHEDULES, [(1, "OK"), (1, "UNAVAILABLE"), (2, "OK")], || {
        let scene = Scene::new(Setting::server(Shape::Unary), &[ONE_REPLY], |_, _| {});
        scene.meanwhile(async |scene| update(&scene, Some(Duration::ZERO)));
        let mut generation = 0;
        let code = serve(&scene, &connect(&scene), |own| generation = own);
        scene.finish_one_call();
        (generation, name(code))
    });
}

#[test]
fn the_cut_ends_a_call_that_waits_for_its_time() {
    sample(SCHEDULES, ["UNAVAILABLE"], || {
        let scene = Scene::new(Setting::server(Shape::Unary), &[SILENCE], |_, _| {});
        let connection = connect(&scene);
        let code = serve(&scene, &connection, |_| {
            let connection = Arc::clone(&connection);
            scene.at_some_point(async |scene| update(&scene, Some(WITHIN)));
            scene.at_some_point(async move |scene| {
                scene.dispatcher.engine.close_updates();
                connection.0.cut(status::stopped());
            });
        });
        scene.finish_one_call();
        name(code)
    });
}
