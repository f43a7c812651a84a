//! On default settings, a connection that goes silent is replaced, and a slow server's is not.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use retune::Shape;
use retune_tests::link::{self, Link, State};
use retune_tests::network::Network;
use retune_tests::node::{put, put_request, within};
use retune_tests::peers::{PING, frame};
use retune_tests::{HOLD, millis, note, open_chat, secs};
use tokio::time::{Instant, sleep};

#[tokio::test(start_paused = true)]
async fn calls_succeed_again_within_thirty_seconds_of_a_connection_going_silent() {
    for (state, bytes) in
        [State::Frozen, State::Discarding].map(|it| [(it, 0), (it, 200_000)]).concat()
    {
        let (old, new) = (Link::default(), Link::default());
        let _servers = [&old, &new].map(|link| link.serve(|server| server));
        let links = (old.clone(), new.clone());
        let channel = old.builder().connector(move |_| {
            std::future::ready(if links.0.dials() == 0 { links.0.dial() } else { links.1.dial() })
        });
        let channel = channel.build().unwrap();
        for _ in 0..3 {
            link::put(&channel, bytes, millis(500)).await.unwrap();
            sleep(millis(100)).await;
        }

        old.set(state);
        let start = Instant::now();
        while link::put(&channel, bytes, millis(500)).await.is_err() {
            assert!(start.elapsed() < secs(30), "{state:?}, {bytes} bytes");
        }
        assert_eq!(new.dials(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn open_calls_outlast_a_long_stall_while_new_ones_move_on() {
    let link = Link::default();
    let _server = link.serve(|server| server);
    let channel = link.channel();
    let (sender, mut replies) = open_chat(&channel).await;
    link.set(State::Frozen);
    link::put(&channel, 0, secs(60)).await.unwrap_err();
    assert_eq!(channel.control().report().endpoints[0].connections, 0);

    link.set(State::Up);
    put(&channel).await.unwrap();
    sender.send(note("still open")).unwrap();
    assert_eq!((replies.message().await.unwrap(), link.dials()), (Some(note("still open")), 2));
}

#[tokio::test(start_paused = true)]
async fn a_slow_server_keeps_its_connection_and_gets_no_ping() {
    let (network, pings) = (Network::default(), Arc::new(AtomicUsize::new(0)));
    let (counted, ping) = (Arc::clone(&pings), frame(PING, &[0; 8]));
    network.filter(move |bytes| {
        let found = bytes.windows(9).filter(|head| **head == ping[..9]).count();
        counted.fetch_add(found, Ordering::Relaxed);
    });
    let (node, channel) = (network.serve("a"), network.channel("a:1"));
    let held = node.hold(&channel, Shape::Unary).await;
    for _ in 0..20 {
        _ = put_request(&channel, within(secs(40), note(HOLD))).await;
    }
    node.finish(held).await;
    assert_eq!((network.dials("a").len(), pings.load(Ordering::Relaxed)), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn the_window_still_grows_after_a_slow_call() {
    let mut times = Vec::new();
    for is_slow in [false, true] {
        let link = Link::with_round_trip(millis(200));
        let _server = link.serve(|server| server);
        let channel = link.channel();
        link::put(&channel, 0, secs(1)).await.unwrap();
        if is_slow {
            _ = put_request(&channel, within(secs(8), note(HOLD))).await;
        }
        sleep(secs(1)).await;
        let start = Instant::now();
        retune_tests::call(channel, Shape::ServerStreaming, link::sized(1 << 20, 16))
            .await
            .unwrap();
        times.push(start.elapsed());
    }
    assert!(times[1] <= times[0] + millis(100), "{times:?}");
}
