//! An open stream's driver, between its caller, nobody and a task.

use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::{Either, select};
use futures_util::stream::FuturesUnordered;
use shuttle::future::block_on;
use tonic::body::Body;
use tonic::{Code, Status};

use crate::carrier::{LEFT_OPEN, SILENCE, Step, TWO_REPLIES};
use crate::explore::sample;
use crate::interceptor::{Chain, Interceptor, Shape, from_fn};
use crate::rt::Latch;
use crate::scene::{Scene, Setting, name, read_to_end};
use crate::wire::{Item, poll_item};

const SCHEDULES: usize = 300;

/// Waits on `signal` beside its call. If `ends_the_call`, it then drops `next.run`.
fn listener(signal: &Arc<Latch>, ends_the_call: bool) -> impl Interceptor + use<> {
    let signal = Arc::clone(signal);
    from_fn("listener", move |call, next| {
        let signal = Arc::clone(&signal);
        Box::pin(async move {
            match select(pin!(next.run(call)), pin!(signal.wait())).await {
                Either::Left((outcome, _)) => outcome,
                Either::Right(_) if ends_the_call => Err(Status::unauthenticated("expired")),
                Either::Right((_, running)) => running.await,
            }
        })
    })
}

/// A stream that stays open, with a listener between its two recorders that a task signals.
fn stream(ends_the_call: bool) -> Arc<Scene> {
    let signal = Arc::new(Latch::default());
    let scene = Scene::new(Setting::client(Shape::Duplex), &[LEFT_OPEN], |policy, _| {
        policy.interceptors.insert(1, listener(&signal, ends_the_call));
    });
    scene.at_some_point(async move |_| signal.set());
    scene
}

#[test]
fn an_interceptor_ends_a_stream_that_nobody_reads() {
    sample(SCHEDULES, [true, false], || {
        let scene = stream(true);
        let opened = scene.open();
        block_on(scene.journal.unwound.wait());
        assert_eq!(block_on(read_to_end(opened)).0, Code::Unauthenticated);
        scene.finish() > 0
    });
}

#[test]
fn a_task_that_ends_the_call_wakes_its_reader() {
    sample(SCHEDULES, ["UNAUTHENTICATED"], || {
        let scene = stream(true);
        let (code, _) = block_on(scene.call());
        scene.finish();
        name(code)
    });
}

#[test]
fn the_deadline_ends_a_stream_that_nobody_reads() {
    for has_chain in [true, false] {
        sample(SCHEDULES, ["DEADLINE_EXCEEDED"], move || {
            let scene = Scene::new(Setting::client(Shape::Duplex), &[LEFT_OPEN], |policy, _| {
                policy.interceptors.retain(|_| has_chain);
            });
            let opened = scene.open();
            scene.pass_the_deadline();
            // Nothing is left of the call before the caller looks.
            scene.finish_one_call();
            name(block_on(read_to_end(opened)).0)
        });
    }
}

#[test]
fn the_end_of_a_stream_reaches_a_driver_wherever_it_is() {
    sample(SCHEDULES, ["OK"], || {
        let scene = stream(false);
        let opened = scene.open();
        scene.meanwhile(async |scene| {
            scene.carrier.peers.join();
            scene.carrier.send(Step::Trailers);
        });
        let (code, _) = block_on(read_to_end(opened));
        scene.finish_one_call();
        name(code)
    });
}

#[test]
fn a_drop_reaches_a_driver_wherever_it_is() {
    sample(SCHEDULES, [Some("CANCELLED")], || {
        let scene = stream(false);
        drop(scene.open());
        scene.finish_one_call();
        scene.journal.outermost().map(name)
    });
}

#[test]
fn a_stream_that_is_read_needs_no_task() {
    sample(SCHEDULES, [0], || {
        let scene = Scene::new(Setting::client(Shape::Duplex), &[TWO_REPLIES], |policy, _| {
            policy.interceptors =
                Chain::new().with(from_fn("plain", |call, next| Box::pin(next.run(call))));
        });
        assert_eq!(block_on(scene.call()), (Code::Ok, 2));
        scene.finish()
    });
}

#[test]
fn a_reader_takes_over_from_a_task_that_never_ran() {
    sample(SCHEDULES, ["DEADLINE_EXCEEDED"], || {
        let scene = Scene::new(Setting::client(Shape::Duplex), &[LEFT_OPEN], |_, _| {});
        let opened = scene.open();
        scene.carrier.peers.join();
        scene.runtime().lose_next_task();
        scene.meanwhile(async |scene| scene.pass_the_deadline());
        let (code, _) = block_on(read_to_end(opened));
        scene.finish_one_call();
        name(code)
    });
}

/// A `FuturesUnordered` polls only what was woken through its own wakers.
#[test]
fn next_gets_its_outcome_under_a_waker_of_the_interceptors_own() {
    sample(SCHEDULES, [Some("OK"), Some("DEADLINE_EXCEEDED")], || {
        let scene = Scene::new(Setting::client(Shape::Duplex), &[LEFT_OPEN], |policy, _| {
            policy.interceptors.insert(
                1,
                from_fn("selective", |call, next| {
                    let mut running = FuturesUnordered::from_iter([next.run(call)]);
                    Box::pin(async move { running.next().await.unwrap() })
                }),
            );
        });
        let opened = scene.open();
        scene.carrier.peers.join();
        scene.meanwhile(async |scene| scene.carrier.send(Step::Trailers));
        scene.at_some_point(async |scene| scene.pass_the_deadline());
        block_on(read_to_end(opened));
        scene.finish_one_call();
        scene.journal.outermost().map(name)
    });
}

#[test]
fn a_handlers_own_task_hears_that_its_request_is_cut_off() {
    /// An upload that never goes on.
    struct Stalled;

    impl http_body::Body for Stalled {
        type Data = bytes::Bytes;
        type Error = Status;

        fn poll_frame(
            self: std::pin::Pin<&mut Self>,
            _: &mut std::task::Context<'_>,
        ) -> std::task::Poll<Option<Result<http_body::Frame<Self::Data>, Status>>> {
            std::task::Poll::Pending
        }
    }

    sample(SCHEDULES, ["DEADLINE_EXCEEDED"], || {
        let scene = Scene::new(Setting::server(Shape::ClientStreaming), &[SILENCE], |_, _| {});
        scene.meanwhile(async |scene| {
            scene.carrier.first_arrival.wait().await;
            scene.meanwhile(async |scene| scene.pass_the_deadline());
            let mut request = scene.carrier.requests.borrow_mut().remove(0);
            let read = std::future::poll_fn(|cx| poll_item(&mut request, cx)).await;
            assert!(matches!(read, Item::End(Err(status)) if status.code() == Code::Aborted));
        });
        let (code, _) = block_on(read_to_end(block_on(scene.start_with(Body::new(Stalled)))));
        scene.finish_one_call();
        name(code)
    });
}
