//! Preferring the endpoints that have some labels.

use retune::{Channel, Endpoint, FailedAttempt, Retry, Shape, Target};
use retune_tests::network::Network;
use retune_tests::node::{Node, failures_in};
use retune_tests::{call, idle, millis, note, open_chat, secs};
use tokio::time::sleep;
use tonic::Status;

use crate::pace::{Backend, fleet, shares};

fn prefer(channel: &Channel, zone: &str) {
    channel.control().update(|it| it.prefer = [("zone".into(), zone.into())].into()).unwrap();
}

/// Three near endpoints and a far one, and a channel that prefers the near.
async fn zones() -> ([Node; 4], Channel) {
    let (network, hosts) = (Network::default(), ["a", "b", "c", "far"]);
    let zone = |host| if host == "far" { "far" } else { "near" };
    let endpoints = hosts.map(|host| Endpoint::new(format!("{host}:1")).label("zone", zone(host)));
    let (nodes, channel) =
        (hosts.map(|it| network.serve(it)), network.channel(Target::list(endpoints)));
    prefer(&channel, "near");
    (nodes, channel)
}

async fn far_calls(nodes: &[Node; 4], channel: &Channel) -> usize {
    nodes[3].hits();
    failures_in(100, channel).await;
    nodes[3].hits()
}

#[tokio::test(start_paused = true)]
async fn calls_stay_in_the_zone_until_most_of_it_has_gone() {
    let (nodes, channel) = &zones().await;
    assert_eq!(far_calls(nodes, channel).await, 0);
    nodes[0].server.stop(secs(1)).await;
    idle().await;
    assert_eq!(far_calls(nodes, channel).await, 0);
    nodes[1].server.stop(secs(1)).await;
    idle().await;
    assert!((20..80).contains(&far_calls(nodes, channel).await));

    prefer(channel, "far");
    assert_eq!(far_calls(nodes, channel).await, 100);
    prefer(channel, "nowhere");
    assert!((20..80).contains(&far_calls(nodes, channel).await));
}

#[tokio::test(start_paused = true)]
async fn calls_leave_a_zone_that_fails_them_and_return_once_it_is_well() {
    let (nodes, channel) = &zones().await;
    nodes[..3].iter().for_each(|node| node.service.fail_with(Status::unavailable("")));
    assert!(far_calls(nodes, channel).await > 70);
    nodes[..3].iter().for_each(|node| node.service.script(|_| Ok(())));
    failures_in(300, channel).await;
    assert_eq!(far_calls(nodes, channel).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_retry_leaves_the_zone_once_it_has_tried_all_of_it() {
    let (nodes, channel) = &zones().await;
    nodes[..3].iter().for_each(|node| node.service.fail_with(Status::unavailable("")));
    let at_once = |_: &FailedAttempt| Some(Default::default());
    channel.control().set_retry(Retry::custom(4, at_once)).unwrap();
    call(channel.clone(), Shape::Unary, note("")).await.unwrap();
    assert_eq!(nodes.each_ref().map(Node::hits), [1; 4]);
}

/// Two near backends and a far one, and a channel that prefers the near.
async fn paced_zones() -> ([Backend; 3], Channel) {
    let (backends, channel) = fleet(["a", "b", "far"]).await;
    for address in ["a:1", "b:1"] {
        let labels = || [("zone".into(), "near".into())].into();
        channel.control().update(|it| it.endpoint(address).labels = labels()).unwrap();
    }
    prefer(&channel, "near");
    (backends, channel)
}

/// Starts 50 calls a second, with no deadline.
async fn start_calls(count: usize, channel: &Channel) {
    for _ in 0..count {
        tokio::spawn(call(channel.clone(), Shape::Unary, note("")));
        sleep(millis(20)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn calls_with_no_deadline_leave_a_zone_that_hangs_and_return_once_it_answers() {
    let (backends @ [a, b, far], channel) = &paced_zones().await;
    [a, b].iter().for_each(|near| near.takes(secs(3600)));
    start_calls(600, channel).await;
    let escaped = far.calls();
    assert!(escaped > 500, "{escaped} of 600 calls left the zone");

    [a, b].iter().for_each(|near| near.takes(millis(10)));
    start_calls(2_000, channel).await;
    assert_eq!(shares(backends, channel, 1, 100).await[2], 0.0);
}

#[tokio::test(start_paused = true)]
async fn a_zone_with_idle_streams_or_slow_bursts_is_not_mistaken_for_a_hung_one() {
    let ([a, b, far], channel) = &paced_zones().await;
    let mut chats = Vec::new();
    for _ in 0..20 {
        chats.push(open_chat(channel).await);
    }
    for delay in [millis(10), millis(900), secs(3)] {
        [a, b].iter().for_each(|near| near.takes(delay));
        for burst in 0..6 {
            // Silences of over a second have to be learnt.
            if burst == 3 && delay > secs(1) {
                far.calls();
            }
            start_calls(100, channel).await;
            sleep(secs(10)).await;
        }
        assert_eq!(far.calls(), 0, "with calls of {delay:?}");
    }
}
