//! Keeping each key on one endpoint.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use retune::internals::OfflinePicks;
use retune::{Balancer, Channel, Endpoint, FailedAttempt, Policy, Retry};
use retune_tests::network::Network;
use retune_tests::node::{Node, assert_invalid, failures_in, put_request};
use retune_tests::{EchoClient, HOLD, Note, idle, millis, note, secs};
use tokio::time::{Instant, sleep};
use tonic::{Request, Status};

const HOSTS: [&str; 4] = ["a", "b", "c", "d"];

fn by_user() -> Policy {
    let mut policy = Policy::default();
    policy.hash = Some("x-user".into());
    policy
}

fn request(key: impl ToString, text: &str) -> Request<Note> {
    let mut request = Request::new(note(text));
    request.metadata_mut().insert("x-user", key.to_string().parse().unwrap());
    request
}

fn addresses(count: usize) -> Vec<String> {
    (1..=count).map(|port| format!("127.0.0.1:{}", 50_050 + port)).collect()
}

/// The address of each of the keys from 0.
fn homes(endpoints: impl IntoIterator<Item: Into<Endpoint>>, keys: usize) -> Vec<String> {
    let picks = OfflinePicks::new(endpoints, &by_user());
    (0..keys).map(|key| picks.call(request(key, "").metadata()).to_owned()).collect()
}

fn counts(homes: &[String]) -> BTreeMap<&str, usize> {
    let mut counts = BTreeMap::new();
    homes.iter().for_each(|home| *counts.entry(home.as_str()).or_default() += 1);
    counts
}

#[test]
fn keys_are_spread_evenly_and_a_new_endpoint_takes_only_its_own() {
    let (before, after) = (homes(addresses(10), 100_000), homes(addresses(11), 100_000));
    let busiest = counts(&before).into_values().max().unwrap();
    assert!(busiest <= 11_000, "the busiest has {busiest} keys");

    let moved: Vec<_> = before.iter().zip(&after).filter(|(old, new)| old != new).collect();
    assert!(moved.iter().all(|(_, new)| *new == "127.0.0.1:50061"));
    assert!((8_200..10_000).contains(&moved.len()), "{} keys moved", moved.len());
}

/// Processes of different releases share backends, so these values never change.
#[test]
fn the_hash_is_pinned_whatever_the_order_of_endpoints() {
    let ports =
        |homes: Vec<String>| Vec::from_iter(homes.iter().map(|it| it[13..].to_owned())).join(" ");
    let pinned = "59 54 55 56 60 60 54 58 55 55 60 60 53 55 51 60 57 59 54 60 55 51 60 53";
    assert_eq!(ports(homes(addresses(10), 24)), pinned);
    assert_eq!(ports(homes(addresses(10).into_iter().rev(), 24)), pinned);
}

#[test]
fn an_endpoint_has_keys_in_proportion_to_its_weight() {
    let weighted = |last: u32| {
        [1, 2, last].into_iter().zip(HOSTS).map(|(it, host)| Endpoint::new(host).weight(it))
    };
    let (before, after) = (homes(weighted(7), 10_000), homes(weighted(3), 10_000));
    for (count, expected) in counts(&before).into_values().zip([1_000, 2_000, 7_000]) {
        assert!(count.abs_diff(expected) < 300, "{count} keys, for {expected}");
    }
    assert!(before.iter().zip(&after).all(|(old, new)| old == new || old == "c"));
}

async fn fleet(network: &Network) -> ([Node; 4], Channel) {
    let nodes = HOSTS.map(|host| network.serve(host));
    let channel = network.connected(&HOSTS, |it| it).await;
    channel.control().update(|policy| *policy = by_user()).unwrap();
    (nodes, channel)
}

/// Which node serves each of the keys from 0.
async fn served_by(nodes: &[Node], channel: &Channel, keys: usize) -> Vec<usize> {
    let mut served = Vec::new();
    for key in 0..keys {
        put_request(channel, request(key, "")).await.unwrap();
        served.push(nodes.iter().position(|node| node.hits() == 1).unwrap());
    }
    served
}

#[tokio::test(start_paused = true)]
async fn only_the_keys_of_an_endpoint_that_fails_or_is_drained_move_and_they_come_back() {
    let network = Network::default();
    let (mut nodes, channel) = fleet(&network).await;
    let usual = served_by(&nodes, &channel, 60).await;
    assert!((0..4).all(|node| usual.contains(&node)));

    nodes[1].server.stop(secs(1)).await;
    let without = served_by(&nodes, &channel, 60).await;
    assert!(usual.iter().zip(&without).all(|(old, new)| (old == new) == (*old != 1)));
    nodes[1] = network.serve("b");
    sleep(secs(10)).await;
    assert_eq!(served_by(&nodes, &channel, 60).await, usual);

    channel.control().update(|policy| policy.endpoint("b:1").weight = Some(0.0)).unwrap();
    assert_eq!(served_by(&nodes, &channel, 60).await, without);
}

#[tokio::test(start_paused = true)]
async fn a_hot_key_spills_in_order_and_its_retries_go_to_its_next_endpoint() {
    let (nodes, channel) = fleet(&Network::default()).await;
    let home = served_by(&nodes, &channel, 1).await[0];
    let at_once = |_: &FailedAttempt| Some(Default::default());
    channel.control().set_retry(Retry::custom(2, at_once)).unwrap();
    nodes[home].service.fail_with(Status::unavailable(""));
    for _ in 0..10 {
        EchoClient::new(channel.clone()).get(request(0, "")).await.unwrap();
    }
    assert_eq!(nodes[home].hits(), 10);
    let next = nodes.iter().position(|node| node.hits() == 10).unwrap();

    nodes[home].service.script(|_| Ok(()));
    for (calls, busiest) in [(12, 10), (188, 90)] {
        for _ in 0..calls {
            let channel = channel.clone();
            tokio::spawn(async move { put_request(&channel, request(0, HOLD)).await });
        }
        idle().await;
        let running = nodes.each_ref().map(|node| node.service.running());
        assert!(running.iter().all(|calls| *calls <= busiest), "{running:?}");
        assert!(calls > 12 || running[home] + running[next] == 12, "{running:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_with_no_key_is_balanced_and_a_rule_can_hash_or_not() {
    let (nodes, channel) = fleet(&Network::default()).await;
    let control = channel.control();
    control.update(|policy| policy.balancer = Some(Balancer::RoundRobin)).unwrap();
    assert_eq!(failures_in(8, &channel).await, 0);
    assert_eq!(nodes.each_ref().map(Node::hits), [2; 4]);

    let busiest = async || {
        for _ in 0..8 {
            put_request(&channel, request("ada", "")).await.unwrap();
        }
        nodes.iter().map(Node::hits).max().unwrap()
    };
    control.update(|it| it.rule("/echo.Echo/*").balancer = Some(Balancer::RoundRobin)).unwrap();
    assert_eq!(busiest().await, 2);
    control.update(|it| it.rule("/echo.Echo/Put").hash = Some("x-user".into())).unwrap();
    assert_eq!(busiest().await, 8);
}

#[tokio::test(start_paused = true)]
async fn a_new_channels_first_calls_go_home_although_they_waited() {
    let network = Network::default();
    let (nodes, channel) = fleet(&network).await;
    let usual = served_by(&nodes, &channel, 12).await;

    // The hosts answer their dials 40 ms apart, and one more never does.
    let (dialler, start) = (network.clone(), Instant::now());
    let channel = Channel::builder("d:1,c:1,b:1,a:1,silent:1").connector(move |uri: http::Uri| {
        let (network, host) = (dialler.clone(), uri.host().unwrap().to_owned());
        let turn = HOSTS.iter().position(|it| *it == host).unwrap_or(1_000);
        async move {
            sleep(millis(40) * turn as u32).await;
            network.dial(&host)
        }
    });
    let channel = channel.build().unwrap();
    channel.control().update(|policy| *policy = by_user()).unwrap();
    let results = join_all((0..12).map(|key| put_request(&channel, request(key, "")))).await;
    assert!(results.iter().all(Result::is_ok) && start.elapsed() < millis(260));
    let expected = [0, 1, 2, 3].map(|node| usual.iter().filter(|it| **it == node).count());
    assert_eq!(nodes.each_ref().map(Node::hits), expected);
}

#[tokio::test]
async fn a_binary_reserved_or_malformed_name_is_refused() {
    let control = Network::default().channel("a:1").control();
    for (name, why) in [
        ("key-bin", "no `-bin`"),
        ("grpc-timeout", "reserves"),
        ("TE", "reserves"),
        ("", "letters"),
    ] {
        assert_invalid(control.update(|it| it.hash = Some(name.into())), why);
        let in_rule = control.update(|it| it.rule("/echo.Echo/Put").hash = Some(name.into()));
        assert_invalid(in_rule, "in the rule \"/echo.Echo/Put\", `hash` must be");
    }
    assert_eq!(control.current().generation, 1);
}
