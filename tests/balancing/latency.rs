//! How the default balancer treats a slow endpoint, and what the report says of recent calls.

use retune::{Chain, Channel};
use retune_tests::network::Network;
use retune_tests::node::{Node, failures_in};
use retune_tests::{millis, secs};
use tokio::time::sleep;
use tonic::Status;

use crate::pace::{Backend, fleet, shares};

const FIVE: [&str; 5] = ["a", "b", "c", "d", "e"];

#[tokio::test(start_paused = true)]
async fn a_backend_that_is_ten_times_slower_gets_few_calls_until_it_is_well() {
    for (callers, calls) in [(1, 600), (200, 2_000)] {
        let (backends, channel) = &fleet(FIVE).await;
        shares(backends, channel, callers, 200).await;
        backends[0].takes(millis(100));
        let [slow, ..] = shares(backends, channel, callers, calls).await;
        assert!(slow < 5.0, "with {callers} callers it got {slow}%");

        backends[0].takes(millis(10));
        shares(backends, channel, callers, 600).await;
        let [well, ..] = shares(backends, channel, callers, 600).await;
        assert!((13.0..27.0).contains(&well), "with {callers} callers it got back {well}%");
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_backend_is_not_flooded() {
    for (callers, takes) in [(1, 10), (100, 10), (100, 1_000)] {
        let network = Network::default();
        let [a, b, c, d] = ["a", "b", "c", "d"].map(|host| Backend::new(&network, host));
        let channel = network.connected(&FIVE, |it| it).await;
        let old = [a, b, c, d];
        shares(&old, &channel, callers, 200).await;

        let ([a, b, c, d], new) = (old, Backend::new(&network, "e"));
        new.takes(millis(takes));
        sleep(secs(10)).await;
        let [new, ..] = shares(&[new, a, b, c, d], &channel, callers, 500).await;
        assert!(new > 0.0 && new < 28.0, "with {callers} callers it got {new}%");
    }
}

#[tokio::test(start_paused = true)]
async fn backends_that_are_alike_share_calls_whose_times_differ_a_hundredfold() {
    let network = Network::default();
    let varied = retune::from_fn("varied", |call, next| {
        Box::pin(async move {
            sleep(millis(if fastrand::bool() { 1 } else { 100 })).await;
            next.run(call).await
        })
    });
    let varied = Chain::new().with(varied);
    let nodes =
        ["a", "b", "c"].map(|it| network.serve_with(it, |it| it.interceptors(varied.clone())));
    let channel = network.connected(&["a", "b", "c"], |it| it).await;
    fastrand::seed(1);
    assert_eq!(failures_in(1_500, &channel).await, 0);
    let hits = nodes.each_ref().map(Node::hits);
    assert!(hits.iter().all(|hits| (400..600).contains(hits)), "{hits:?}");
}

#[tokio::test(start_paused = true)]
async fn the_report_shows_recent_failures_and_latency_even_of_an_only_endpoint() {
    async fn check(backend: &Backend, channel: &Channel) {
        let report = || channel.control().report().endpoints.remove(0);
        assert_eq!((report().failure_rate, report().latency), (0.0, None));
        failures_in(200, channel).await;
        assert_eq!(report().failure_rate, 0.0);
        assert!(report().latency.unwrap().abs_diff(millis(10)) < millis(2), "{:?}", report());

        backend.node.service.script(|arrival| match arrival.number % 10 {
            0 | 3 | 6 => Err(Status::not_found("")),
            _ => Ok(()),
        });
        failures_in(300, channel).await;
        assert!((0.25..0.35).contains(&report().failure_rate), "{:?}", report());
        backend.node.service.script(|_| Ok(()));
        failures_in(250, channel).await;
        assert_eq!(report().failure_rate, 0.0);
    }
    let ([only], channel) = &fleet(["only"]).await;
    check(only, channel).await;
    let ([first, _], channel) = &fleet(["first", "second"]).await;
    check(first, channel).await;
}
