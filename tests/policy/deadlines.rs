//! Which timeout applies to a call, and for how long.

use std::time::Duration;

use retune::Shape;
use retune_tests::{
    Checkpoint, EchoClient, HOLD, Rig, Side, millis, note, on_both_sides, open_chat, raw, secs,
};
use tokio::time::{Instant, sleep};
use tonic::{Code, Request};

use crate::with_timeout;

on_both_sides!(
    the_policys_timeout_ends_a_unary_call,
    the_policys_timeout_spares_declared_streams,
    for_an_undeclared_method_it_lasts_until_the_headers,
    a_deadline_covers_the_interceptors,
    a_running_call_keeps_its_own_timeout,
);

/// How long a held call runs before it fails with DEADLINE_EXCEEDED.
async fn time_allowed(rig: &Rig, request: Request<retune_tests::Note>) -> Duration {
    let start = Instant::now();
    assert_eq!(rig.client().get(request).await.unwrap_err().code(), Code::DeadlineExceeded);
    let allowed = start.elapsed();
    rig.drained().await;
    allowed
}

async fn the_policys_timeout_ends_a_unary_call(side: Side) {
    let rig = Rig::new();
    rig.set_timeout(side, Some(secs(2))).unwrap();
    assert_eq!(time_allowed(&rig, Request::new(note(HOLD))).await, secs(2));
    let sent = (side == Side::Client).then_some("2000000u");
    assert_eq!(rig.service.arrivals()[0].header("grpc-timeout"), sent);

    assert_eq!(time_allowed(&rig, with_timeout(HOLD, secs(1))).await, secs(1));
    // A caller's own timeout beats its client's default, but not its server's limit.
    let longer = if side == Side::Client { secs(9) } else { secs(2) };
    assert_eq!(time_allowed(&rig, with_timeout(HOLD, secs(9))).await, longer);
}

async fn the_policys_timeout_spares_declared_streams(side: Side) {
    let rig = Rig::new();
    rig.set_timeout(side, Some(secs(1))).unwrap();
    for shape in [Shape::ClientStreaming, Shape::ServerStreaming, Shape::Duplex] {
        let open = rig.hold(shape).await;
        sleep(secs(60)).await;
        rig.service.hold.release();
        open.await.unwrap().unwrap();
    }
}

async fn for_an_undeclared_method_it_lasts_until_the_headers(side: Side) {
    for names in ["", "A"] {
        let rig = Rig::undeclared();
        rig.set_chain(side, names);
        rig.set_timeout(side, Some(secs(1))).unwrap();
        assert_eq!(time_allowed(&rig, Request::new(note(HOLD))).await, secs(1));
        assert_eq!(rig.service.arrivals()[0].header("grpc-timeout"), None);

        let (sender, mut replies) = open_chat(&rig.channel).await;
        sleep(secs(60)).await;
        sender.send(note("later")).unwrap();
        assert_eq!(replies.message().await.unwrap(), Some(note("later")));
    }
}

async fn a_deadline_covers_the_interceptors(side: Side) {
    let rig = Rig::new();
    let slow = rig.journal.step("A").waiting_before(&Checkpoint::default());
    rig.set_interceptors(side, retune::Chain::new().with(slow)).unwrap();
    rig.set_timeout(side, Some(secs(1))).unwrap();
    assert_eq!(time_allowed(&rig, Request::new(note("hello"))).await, secs(1));
    assert!(rig.service.arrivals().is_empty());
}

async fn a_running_call_keeps_its_own_timeout(side: Side) {
    let rig = Rig::new();
    rig.set_timeout(side, Some(secs(5))).unwrap();
    let start = Instant::now();
    let held = rig.hold(Shape::Unary).await;
    rig.set_timeout(side, Some(secs(1))).unwrap();
    assert_eq!(held.await.unwrap().unwrap_err().code(), Code::DeadlineExceeded);
    assert_eq!(start.elapsed(), secs(5));
}

#[tokio::test(start_paused = true)]
async fn a_deadline_covers_connecting() {
    let never = |_| std::future::pending::<std::io::Result<tokio::io::DuplexStream>>();
    let rig = Rig::with(|server| server, |channel| channel.connector(never).timeout(secs(3)));
    assert_eq!(time_allowed(&rig, Request::new(note("hello"))).await, secs(3));
}

#[tokio::test(start_paused = true)]
async fn an_expired_call_is_never_sent() {
    let rig = Rig::new();
    rig.get().await.unwrap();
    assert_eq!(time_allowed(&rig, with_timeout("hello", Duration::ZERO)).await, Duration::ZERO);
    retune_tests::idle().await;
    assert_eq!(rig.service.arrivals().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_peers_cancellation_at_the_deadline_is_the_deadline() {
    for (after, code) in [(millis(999), Code::DeadlineExceeded), (millis(500), Code::Cancelled)] {
        for headers_first in [false, true] {
            let channel = raw::channel(move |_, mut respond| async move {
                let _stream = headers_first.then(|| raw::begin(&mut respond));
                sleep(after).await;
                respond.send_reset(h2::Reason::CANCEL);
            });
            let mut client = EchoClient::new(channel.build().unwrap());
            let status = client.get(with_timeout("hello", secs(1))).await.unwrap_err();
            assert_eq!(status.code(), code, "after {after:?}, headers first: {headers_first}");
        }
    }
}
