//! Pings across a network that stops carrying anything.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use retune::{Keepalive, Shape};
use retune_tests::secs;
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
