//! What stop does to updates, new calls, running calls and their interceptors.

use retune::{Chain, Error, Shape};
use retune_tests::{Checkpoint, Rig, SHAPES, Side, idle, millis, on_both_sides, open_chat, secs};
use tokio::time::{Instant, sleep};
use tonic::Code;

on_both_sides!(
    stop_refuses_updates_and_new_calls_but_keeps_an_admitted_calls_chain,
    past_the_grace_every_shape_is_cut_and_unwinds,
    the_cut_reaches_a_call_that_waits_in_an_interceptor,
    the_cut_reaches_a_stream_that_nobody_reads,
    a_stuck_interceptor_delays_stop_by_the_unwinding_time_at_most,
    stopping_twice_is_harmless,
);

async fn stop_refuses_updates_and_new_calls_but_keeps_an_admitted_calls_chain(side: Side) {
    let (rig, checkpoint) = (Rig::new(), Checkpoint::default());
    let a = rig.journal.step("A").waiting_before(&checkpoint);
    rig.set_interceptors(side, Chain::new().with(a).with(rig.journal.step("Auth"))).unwrap();
    let admitted = rig.spawn(Shape::Unary, "hello");
    checkpoint.reached().await;

    let start = Instant::now();
    tokio::join!(biased; rig.stop(side, secs(60)), async {
        assert!(matches!(rig.set_interceptors(side, Chain::new()), Err(Error::Stopped)));
        assert!(matches!(rig.set_timeout(side, Some(secs(0))), Err(Error::Stopped)));
        // By now a server's GOAWAY has reached the client.
        sleep(secs(1)).await;
        assert_eq!(rig.get().await.unwrap_err().code(), Code::Unavailable);
        sleep(secs(1)).await;
        checkpoint.release();
    });
    admitted.await.unwrap().unwrap();
    assert_eq!((start.elapsed(), rig.journal.take().as_str()), (secs(2), "A Auth Auth:Ok A:Ok"));
    assert_eq!((rig.generation(side), rig.in_flight(side)), (2, 0));
}

async fn past_the_grace_every_shape_is_cut_and_unwinds(side: Side) {
    for (names, journal) in [("", ""), ("A B", "A B B:Unavailable A:Unavailable")] {
        for shape in SHAPES {
            let rig = Rig::new();
            rig.set_chain(side, names);
            let open = rig.hold(shape).await;
            let start = Instant::now();
            rig.stop(side, secs(3)).await;
            assert_eq!(
                (start.elapsed(), rig.journal.take().as_str()),
                (secs(3), journal),
                "{shape:?}"
            );
            let code = open.await.unwrap().err().map(|status| status.code());
            assert_eq!(code, (shape != Shape::OneWay).then_some(Code::Unavailable), "{shape:?}");
            rig.drained().await;
        }
    }
}

async fn the_cut_reaches_a_call_that_waits_in_an_interceptor(side: Side) {
    let (rig, checkpoint) = (Rig::new(), Checkpoint::default());
    let b = rig.journal.step("B").waiting_before(&checkpoint);
    rig.set_interceptors(side, rig.journal.chain("A").with(b)).unwrap();
    let held = rig.spawn(Shape::Unary, "hello");
    checkpoint.reached().await;
    rig.stop(side, secs(1)).await;
    assert_eq!((rig.journal.take().as_str(), rig.in_flight(side)), ("A B A:Unavailable", 0));
    assert_eq!(held.await.unwrap().unwrap_err().code(), Code::Unavailable);
}

async fn the_cut_reaches_a_stream_that_nobody_reads(side: Side) {
    let rig = Rig::new();
    rig.set_chain(side, "A");
    let (_sender, mut replies) = open_chat(&rig.channel).await;
    rig.stop(side, secs(1)).await;
    assert_eq!((rig.journal.take().as_str(), rig.in_flight(side)), ("A A:Unavailable", 0));
    assert_eq!(replies.message().await.unwrap_err().code(), Code::Unavailable);
}

async fn a_stuck_interceptor_delays_stop_by_the_unwinding_time_at_most(side: Side) {
    let rig = Rig::new();
    let stuck = rig.journal.step("B").waiting_after(&Checkpoint::default());
    rig.set_interceptors(side, rig.journal.chain("A").with(stuck)).unwrap();
    let held = rig.hold(Shape::Unary).await;
    let start = Instant::now();
    tokio::join!(rig.stop(side, secs(1)), async {
        assert_eq!(held.await.unwrap().unwrap_err().code(), Code::Unavailable);
        assert!(start.elapsed() <= secs(1) + millis(1));
    });
    assert_eq!(start.elapsed(), secs(1 + 5));
    assert_eq!(
        (rig.journal.take().as_str(), rig.in_flight(side)),
        ("A B B:Unavailable A:Unavailable", 0)
    );
}

async fn stopping_twice_is_harmless(side: Side) {
    let rig = Rig::new();
    rig.set_chain(side, "A");
    let _open = rig.hold(Shape::Duplex).await;
    let start = Instant::now();
    tokio::join!(rig.stop(side, std::time::Duration::MAX), rig.stop(side, secs(1)));
    rig.stop(side, secs(1)).await;
    assert_eq!(start.elapsed(), secs(1));
    idle().await;
    assert_eq!(rig.journal.take(), "A A:Unavailable");
}

#[tokio::test(start_paused = true)]
async fn the_cut_reaches_an_interceptor_that_has_given_up_on_a_waiting_call() {
    let lingering = retune::from_fn("lingering", |call, next| {
        Box::pin(async move {
            tokio::time::timeout(secs(1), next.run(call)).await.unwrap_err();
            std::future::pending().await
        })
    });
    let unanswered = |_| std::future::pending::<std::io::Result<tokio::io::DuplexStream>>();
    let channel = retune::Channel::builder("a:1").connector(unanswered);
    let channel = channel.interceptors(retune::Chain::new().with(lingering)).build().unwrap();
    let waiting =
        tokio::spawn(retune_tests::call(channel.clone(), Shape::Unary, Default::default()));
    tokio::time::sleep(secs(2)).await;
    tokio::spawn(async move { channel.stop(secs(1)).await });
    let ended = tokio::time::timeout(secs(2), waiting).await.unwrap().unwrap();
    assert_eq!(ended.unwrap_err().code(), Code::Unavailable);
}
