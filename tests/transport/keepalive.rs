//! Pings across a network that stops carrying anything.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use retune::{Keepalive, Shape};
use retune_tests::peers::{PING, frame};
use retune_tests::{note, open_chat, secs};
use tokio::time::{Instant, sleep};
use tonic::Code;

use retune_tests::network::Network;
use retune_tests::node::{assert_fails, put};

/// A network, and the switch that has it discard traffic without closing anything.
fn failing_network() -> (Network, impl Fn(bool)) {
    let (network, discards) = (Network::default(), Arc::new(AtomicBool::new(false)));
    let switch = Arc::clone(&discards);
    network.filter(move |bytes| bytes.retain(|_| !discards.load(Ordering::Relaxed)));
    (network, move |on| switch.store(on, Ordering::Relaxed))
}

#[tokio::test(start_paused = true)]
async fn calls_into_a_black_hole_end_unavailable_and_the_channel_reconnects() {
    let (network, discard) = failing_network();
    let node = network.serve("a");
    let channel = network.builder("a:1").keepalive(Keepalive::every(secs(10))).build().unwrap();
    let unary = node.hold(&channel, Shape::Unary).await;
    let stream = node.hold(&channel, Shape::Duplex).await;
    sleep(secs(95)).await;
    assert!(!unary.is_finished() && !stream.is_finished());

    discard(true);
    let start = Instant::now();
    for held in [unary, stream] {
        assert_fails(held.await.unwrap(), Code::Unavailable, "did not answer a keepalive ping");
    }
    assert_eq!(start.elapsed().as_secs(), 5 + 20);
    assert_fails(put(&channel).await, Code::Unavailable, "cannot connect to a:1");

    discard(false);
    sleep(secs(25)).await;
    put(&channel).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_idle_connection_is_pinged_only_if_asked() {
    for (while_idle, dials) in [(false, 1), (true, 2)] {
        let (network, discard) = failing_network();
        let _node = network.serve("a");
        let keepalive = Keepalive { while_idle, ..Keepalive::every(secs(10)) };
        let channel = network.builder("a:1").keepalive(keepalive).build().unwrap();
        put(&channel).await.unwrap();
        retune_tests::idle().await;

        discard(true);
        sleep(secs(60)).await;
        discard(false);
        put(&channel).await.unwrap();
        assert_eq!(network.dials("a").len(), dials);
    }
}

#[tokio::test(start_paused = true)]
async fn by_default_a_server_releases_a_vanished_clients_handlers_after_two_hours() {
    let (network, discard) = failing_network();
    let (node, channel) = (network.serve("a"), network.channel("a:1"));
    let _held = node.hold(&channel, Shape::Unary).await;
    discard(true);
    sleep(secs(7_219)).await;
    assert_eq!(node.service.running(), 1);
    sleep(secs(2)).await;
    assert_eq!(node.service.running(), 0);
}

#[tokio::test(start_paused = true)]
async fn neither_side_pings_while_bytes_arrive() {
    let (network, pings) = (Network::default(), Arc::new(AtomicUsize::new(0)));
    let (counted, ping) = (Arc::clone(&pings), frame(PING, &[0; 8]));
    network.filter(move |bytes| {
        let found = bytes.windows(9).filter(|head| **head == ping[..9]).count();
        counted.fetch_add(found, Ordering::Relaxed);
    });
    let keepalive = Keepalive::every(secs(10));
    let _node = network.serve_with("a", |server| server.keepalive(Some(keepalive)));
    let channel = network.builder("a:1").keepalive(keepalive).build().unwrap();
    let (sender, mut replies) = open_chat(&channel).await;
    for _ in 0..20 {
        sleep(secs(8)).await;
        sender.send(note("")).unwrap();
        replies.message().await.unwrap();
    }
    assert_eq!(pings.load(Ordering::Relaxed), 0);
    sleep(secs(11)).await;
    assert_ne!(pings.load(Ordering::Relaxed), 0);
}
