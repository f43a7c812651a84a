//! How soon calls succeed once a server is back, with default settings.

use std::time::Duration;

use retune::{Channel, Retry, Shape};
use retune_tests::{call, idle, millis, note, secs};
use tokio::time::{Instant, sleep};
use tonic::Code;

use retune_tests::network::Network;
use retune_tests::node::{assert_fails, put};

/// Calls every `interval` until `is_done` says so of a call's success. Returns how long that took.
async fn call_until(
    channel: &Channel,
    interval: Duration,
    mut is_done: impl FnMut(bool) -> bool,
) -> Duration {
    let start = Instant::now();
    while !is_done(put(channel).await.is_ok()) && start.elapsed() < secs(3600) {
        sleep(interval).await;
    }
    start.elapsed()
}

#[tokio::test(start_paused = true)]
async fn calls_succeed_soon_after_an_outage_of_any_length_at_about_one_dial_a_second() {
    for (outage, interval, allowed) in
        [(millis(100), millis(1), millis(100)), (secs(300), millis(10), secs(1))]
    {
        let network = Network::default();
        let (node, channel) = (network.serve("a"), network.connected(&["a"], |it| it).await);
        node.server.stop(secs(1)).await;
        let back = Instant::now() + outage;
        call_until(&channel, interval, |_| Instant::now() >= back).await;
        let dials = network.dials("a").len() as u64;
        assert!(dials <= 10 + outage.as_secs() * 5 / 4, "{dials} dials");

        let _node = network.serve("a");
        let recovery = call_until(&channel, interval, |succeeded| succeeded).await;
        assert!(recovery <= allowed, "{recovery:?} after {outage:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_is_back_gets_calls_within_a_second_while_another_serves() {
    let network = Network::default();
    let (_up, channel) = (network.serve("up"), network.connected(&["up", "a"], |it| it).await);
    let back = Instant::now() + secs(300);
    call_until(&channel, millis(500), |_| Instant::now() >= back).await;

    let (node, dials) = (network.serve("a"), network.dials("a").len());
    let redial = call_until(&channel, millis(5), |_| network.dials("a").len() > dials).await;
    assert!(redial <= secs(1), "{redial:?}");
    call_until(&channel, millis(5), |_| node.hits() > 0).await;
}

#[tokio::test(start_paused = true)]
async fn default_retry_outlasts_a_refused_dial() {
    let network = Network::default();
    let channel = network.builder("a:1").retry(Retry::BuiltIn(Default::default())).build().unwrap();
    let (outcome, _node) = tokio::join!(call(channel, Shape::Unary, note("")), async {
        idle().await;
        assert_eq!(network.dials("a").len(), 1);
        network.serve("a")
    });
    outcome.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_first_call_of_an_idle_channel_succeeds_whenever_its_server_came_back() {
    for outage in [1, 300, 1_100, 2_700, 60_000, 3_600_000].map(millis) {
        let network = Network::default();
        let old = network.serve("a");
        let channel = network.connected(&["a", "refused"], |it| it).await;
        put(&channel).await.unwrap();
        old.server.stop(secs(1)).await;
        sleep(outage).await;
        let _new = network.serve("a");
        put(&channel).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_dial_that_no_call_asked_for_does_not_delay_one_that_a_call_does() {
    let network = Network::default();
    let channel = network.channel("a:1");
    put(&channel).await.unwrap_err();
    while network.dials("a").len() < 4 {
        idle().await;
    }
    let _node = network.serve("a");
    put(&channel).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_host_that_is_known_to_be_silent_holds_a_call_for_a_second_at_most() {
    let network = Network::default();
    let (_silent, channel) = (network.listen("a"), network.channel("a:1"));
    put(&channel).await.unwrap_err();
    for _ in 0..100 {
        let start = Instant::now();
        assert_fails(put(&channel).await, Code::Unavailable, "no answer");
        assert!(start.elapsed() <= millis(1_001));
        sleep(millis(700)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn calls_succeed_within_a_second_of_a_host_that_dropped_packets() {
    for outage in [100, 5_000, 19_500, 300_000].map(millis) {
        let (network, back) = (Network::default(), Instant::now() + outage);
        let _node = network.serve("a");
        let dial = move |_| {
            let answer = (Instant::now() >= back).then(|| network.dial("a"));
            async { if let Some(answer) = answer { answer } else { std::future::pending().await } }
        };
        let channel = Channel::builder("a:1").connector(dial).timeout(millis(50)).build().unwrap();
        call_until(&channel, millis(10), |succeeded| succeeded).await;
        assert!(back.elapsed() <= secs(1), "{:?} after {outage:?}", back.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_dial_that_is_only_slow_is_not_given_up_for_a_fresh_one() {
    let network = Network::default();
    let _node = network.serve("a");
    let dial = move |_| {
        let network = network.clone();
        async move { (sleep(secs(5)).await, network.dial("a")).1 }
    };
    let (channel, start) =
        (Channel::builder("a:1").connector(dial).build().unwrap(), Instant::now());
    put(&channel).await.unwrap();
    assert_eq!(start.elapsed().as_secs(), 5);
}

#[tokio::test(start_paused = true)]
async fn an_address_that_has_long_been_silent_holds_calls_for_a_second_of_an_outage() {
    let network = Network::default();
    let _silent = network.listen("b");
    let (node, channel) = (network.serve("a"), network.connected(&["a", "b"], |it| it).await);
    sleep(secs(25)).await;
    node.server.stop(secs(1)).await;
    for _ in 0..60 {
        let start = Instant::now();
        assert_fails(put(&channel).await, Code::Unavailable, "cannot connect to a:1");
        assert!(start.elapsed() <= secs(1), "{:?}", start.elapsed());
        sleep(millis(700)).await;
    }
}
