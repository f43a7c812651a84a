//! Power of two choices.

use retune::{Channel, FailedAttempt, Retry, Shape};
use retune_tests::{call, idle, note, open_chat};
use tonic::Status;

use crate::network::Network;
use crate::node::{Node, failures_in};

async fn connected<const N: usize>(hosts: [&str; N]) -> ([Node; N], Channel) {
    let network = Network::default();
    let nodes = hosts.map(|host| network.serve(host));
    let channel = network.channel(hosts.map(|host| format!("{host}:1")).join(","));
    channel.connect().await.unwrap();
    idle().await;
    (nodes, channel)
}

#[tokio::test(start_paused = true)]
async fn idle_backends_share_the_calls() {
    let (nodes, channel) = connected(["a", "b", "c"]).await;
    assert_eq!(failures_in(600, &channel).await, 0);
    for hits in nodes.iter().map(Node::hits) {
        // Seven standard deviations.
        assert!((120..=280).contains(&hits), "{hits}");
    }
}

#[tokio::test(start_paused = true)]
async fn open_streams_are_spread_evenly_over_two_backends() {
    let (nodes, channel) = connected(["a", "b"]).await;
    let mut open = Vec::new();
    for _ in 0..40 {
        open.push(open_chat(&channel).await);
    }
    assert_eq!(nodes.each_ref().map(Node::hits), [20, 20]);
}

#[tokio::test(start_paused = true)]
async fn a_call_counts_as_load_until_its_trailers() {
    let (nodes, channel) = connected(["a", "b", "c"]).await;
    let (sender, mut replies) = open_chat(&channel).await;
    let slow = nodes.iter().find(|node| node.hits() == 1).unwrap();
    assert_eq!(failures_in(100, &channel).await, 0);
    assert_eq!(slow.hits(), 0);

    drop(sender);
    assert_eq!(replies.message().await.unwrap(), None);
    assert_eq!(failures_in(100, &channel).await, 0);
    assert!(slow.hits() > 0);
}

#[tokio::test(start_paused = true)]
async fn a_retry_leaves_a_failing_backend_although_it_is_the_least_loaded() {
    let (nodes, channel) = connected(["good", "slow", "failing"]).await;
    let [good, slow, failing] = &nodes;
    failing.service.fail_with(Status::unavailable("broken"));
    channel
        .control()
        .set_retry(Retry::custom(2, |_: &FailedAttempt| Some(Default::default())))
        .unwrap();
    let mut streams = Vec::new();
    while slow.service.running() == 0 || good.service.running() == 0 {
        streams.push(tokio::spawn(call(channel.clone(), Shape::Duplex, note(retune_tests::HOLD))));
        idle().await;
    }
    nodes.iter().for_each(|node| _ = node.hits());

    for _ in 0..100 {
        call(channel.clone(), Shape::Unary, note("hello")).await.unwrap();
    }
    assert!(failing.hits() > 30);
    assert_eq!(good.hits() + slow.hits(), 100);
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_that_is_down_or_silent_costs_no_call_any_time() {
    let network = Network::default();
    let (_up, _silent) = (network.serve("up"), network.listen("silent"));
    let start = tokio::time::Instant::now();
    assert_eq!(failures_in(50, &network.channel("down:1,silent:1,up:1")).await, 0);
    assert!(start.elapsed().is_zero());
}
