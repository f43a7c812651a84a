//! The balancers, among endpoints that are well.

use retune::{Balancer, Channel, FailedAttempt, Retry, Shape};
use retune_tests::{call, idle, note, open_chat, secs};
use tonic::Status;

use retune_tests::network::Network;
use retune_tests::node::{Node, failures_in};

async fn connected<const N: usize>(hosts: [&str; N]) -> ([Node; N], Channel) {
    let network = Network::default();
    let nodes = hosts.map(|host| network.serve(host));
    (nodes, network.connected(&hosts, |it| it).await)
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
    // Too few for the stream to be found idle.
    assert_eq!(failures_in(16, &channel).await, 0);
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
    assert!(failing.hits() > 0);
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

#[tokio::test(start_paused = true)]
async fn round_robin_gives_each_connected_endpoint_its_turn_whatever_its_load() {
    let network = Network::default();
    let nodes = ["a", "b", "c"].map(|host| network.serve(host));
    let hosts = ["a", "down", "b", "c"];
    let channel = network.connected(&hosts, |it| it.balancer(Balancer::RoundRobin)).await;
    let _open = open_chat(&channel).await;
    assert_eq!(failures_in(29, &channel).await, 0);
    assert_eq!(nodes.each_ref().map(Node::hits), [10; 3]);
}

#[tokio::test(start_paused = true)]
async fn pick_first_uses_the_first_endpoint_that_is_up_and_goes_back_to_it() {
    let network = Network::default();
    let [a, b, c] = ["a", "b", "c"].map(|host| network.serve(host));
    let channel = network.connected(&["a", "b", "c"], |it| it.balancer(Balancer::PickFirst)).await;
    assert_eq!((failures_in(10, &channel).await, a.hits()), (0, 10));
    a.server.stop(secs(1)).await;
    assert_eq!((failures_in(10, &channel).await, b.hits()), (0, 10));

    let a = network.serve("a");
    tokio::time::sleep(secs(2)).await;
    assert_eq!((failures_in(10, &channel).await, a.hits(), c.hits()), (0, 10, 0));
}

#[tokio::test(start_paused = true)]
async fn each_retry_goes_to_an_endpoint_that_the_call_has_not_tried() {
    let hosts = ["a", "b", "c", "d"];
    let (nodes, channel) = connected(hosts).await;
    nodes.iter().for_each(|node| node.service.fail_with(Status::unavailable("broken")));
    let at_once = |_: &FailedAttempt| Some(Default::default());
    channel.control().set_retry(Retry::custom(4, at_once)).unwrap();
    for _ in 0..10 {
        call(channel.clone(), Shape::Unary, note("")).await.unwrap_err();
        assert_eq!(nodes.each_ref().map(Node::hits), [1; 4]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hedge_goes_elsewhere_even_if_an_interceptor_held_both_attempts_back() {
    let network = Network::default();
    let nodes = ["a", "b"].map(|host| network.serve(host));
    let slow = retune::from_fn("slow", |call, next| {
        Box::pin(async move {
            tokio::time::sleep(retune_tests::millis(500)).await;
            next.run(call).await
        })
    });
    let hedged = |channel: retune::ChannelBuilder| {
        let channel =
            channel.balancer(Balancer::PickFirst).retry(Retry::Hedged(Default::default()));
        channel.attempt_interceptors(retune::Chain::new().with(slow))
    };
    let _held = nodes[0].hold(&network.connected(&["a", "b"], hedged).await, Shape::Unary).await;
    tokio::time::sleep(retune_tests::secs(1)).await;
    assert_eq!(nodes.map(|node| node.hits()), [1, 1]);
}
