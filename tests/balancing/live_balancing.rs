//! A policy's balancer and breaker, and the report of the endpoints.

use retune::{
    Balancer, Breaker, BreakerState, Channel, CircuitBreaker, EndpointReport, EndpointState, Shape,
};
use retune_tests::{idle, millis, note, secs};
use tokio::time::sleep;
use tonic::{Code, Status};

use retune_tests::network::Network;
use retune_tests::node::{Node, assert_fails, failures_in, put, put_request, within};

fn endpoints(channel: &Channel) -> Vec<EndpointReport> {
    channel.control().report().endpoints
}

fn set_breaker(channel: &Channel, breaker: Option<Breaker>) {
    channel.control().update(|policy| policy.breaker = breaker).unwrap();
}

fn after(failures: u32) -> CircuitBreaker {
    CircuitBreaker { failures, cool_down: secs(10) }
}

#[tokio::test(start_paused = true)]
async fn a_policys_balancer_replaces_the_builders_until_it_is_taken_away() {
    let network = Network::default();
    let nodes = ["a", "b"].map(|host| network.serve(host));
    let channel = network.connected(&["a", "b"], |it| it.balancer(Balancer::PickFirst)).await;
    let _held = nodes[0].hold(&channel, Shape::Unary).await;
    nodes[0].hits();
    for (balancer, hits) in [
        (Some(Balancer::RoundRobin), [5, 5]),
        // The held call was counted under another balancer.
        (Some(Balancer::LeastLoaded), [0, 10]),
        (None, [10, 0]),
    ] {
        channel.control().update(|policy| policy.balancer = balancer).unwrap();
        assert_eq!(failures_in(10, &channel).await, 0);
        assert_eq!(nodes.each_ref().map(Node::hits), hits, "{balancer:?}");
    }
    assert_eq!(network.dials("a").len() + network.dials("b").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_breaker_keeps_its_state_and_counts_across_every_change() {
    let network = Network::default();
    let [bad, _good] = ["bad", "good"].map(|host| network.serve(host));
    bad.service.fail_with(Status::unavailable(""));
    let first = |it: retune::ChannelBuilder| it.balancer(Balancer::PickFirst);
    let channel =
        network.connected(&["bad", "good"], |it| first(it).circuit_breaker(after(5))).await;
    assert_eq!(failures_in(3, &channel).await, 3);

    set_breaker(&channel, Some(Breaker::On(after(4))));
    assert_eq!(failures_in(20, &channel).await, 1);
    set_breaker(&channel, Some(Breaker::On(after(100))));
    assert_eq!(failures_in(20, &channel).await, 0);
    set_breaker(&channel, Some(Breaker::Off));
    assert_eq!(failures_in(20, &channel).await, 20);
    set_breaker(&channel, None);
    assert_eq!(failures_in(20, &channel).await, 0);
    let report = &endpoints(&channel)[0];
    assert_eq!((report.breaker, report.failures), (BreakerState::Open, 24));

    // A shorter cool-down counts from when the breaker opened.
    sleep(secs(2)).await;
    set_breaker(&channel, Some(Breaker::On(CircuitBreaker { failures: 5, cool_down: secs(1) })));
    assert_eq!(failures_in(20, &channel).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_policys_wait_for_ready_replaces_the_builders() {
    for (waits, code) in [(true, Code::DeadlineExceeded), (false, Code::Unavailable)] {
        let channel = Network::default().builder("a:1").wait_for_ready(!waits).build().unwrap();
        channel.control().update(|policy| policy.wait_for_ready = Some(waits)).unwrap();
        assert_fails(put_request(&channel, within(millis(50), note(""))).await, code, "a:1");
    }
}

#[tokio::test(start_paused = true)]
async fn the_report_shows_each_endpoint_as_it_stands() {
    use EndpointState::{Connecting, Failed, Idle, Ready};

    let network = Network::default();
    let up = network.serve_with("up", |server| server.max_concurrent_streams(2));
    let (_silent, channel) = (network.listen("silent"), network.channel("up:1,down:1,silent:1"));
    assert_eq!(endpoints(&channel), []);
    let mut held = Vec::new();
    for _ in 0..3 {
        held.push(up.hold(&channel, Shape::Unary).await);
    }
    let report = endpoints(&channel);
    let seen: Vec<_> =
        report.iter().map(|it| (&*it.address, it.state, it.connections, it.load)).collect();
    assert_eq!(
        seen,
        [("up:1", Ready, 2, 3), ("down:1", Failed, 0, 0), ("silent:1", Connecting, 0, 0)]
    );
    assert!(report[1].error.as_ref().unwrap().contains("refused"));

    for held in held {
        up.finish(held).await;
    }
    up.service.fail_with(Status::internal(""));
    put(&channel).await.unwrap_err();
    up.server.stop(secs(1)).await;
    idle().await;
    let report = &endpoints(&channel)[0];
    assert_eq!((report.connections, report.load), (0, 0));
    assert!(matches!(report.state, Idle | Failed));
}
