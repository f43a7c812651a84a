//! Requests that cross a GOAWAY: none fails, and none runs twice.

use futures_util::future::join_all;
use retune::{Channel, Shape};
use retune_tests::{HOLD, Note, call, idle, millis, note, secs};
use tokio::time::sleep;
use tonic::Status;

use retune_tests::network::Network;
use retune_tests::node::{Node, put, put_request};

/// Stops the first `stopping` of `nodes`, `gap` milliseconds apart, under 40 callers.
async fn stop_under_load(nodes: &[Node], stopping: usize, gap: u64, channel: &Channel) {
    sleep(secs(1)).await;
    let callers = join_all((0..40).map(|caller| async move {
        sleep(millis(caller)).await;
        for _ in 0..10 {
            put(channel).await.unwrap();
        }
    }));
    let stops = join_all(nodes[..stopping].iter().zip(0..).map(|(node, turn)| async move {
        sleep(millis(100 + gap * turn)).await;
        node.server.stop(secs(60)).await;
    }));
    tokio::join!(callers, stops);
    assert_eq!(nodes.iter().map(Node::hits).sum::<usize>(), 400);
}

#[tokio::test(start_paused = true)]
async fn half_of_the_servers_stop_at_once() {
    // A round trip takes 40 ms or more.
    for gap in [0, 10, 20, 30, 40] {
        let (network, hosts) = (Network::default(), ["a", "b", "c", "d", "e", "f"]);
        network.delay(millis(20));
        let nodes = hosts.map(|host| network.serve(host));
        stop_under_load(&nodes, 3, gap, &network.connected(&hosts, |it| it).await).await;
    }
}

#[tokio::test(start_paused = true)]
async fn servers_with_two_addresses_stop() {
    let network = Network::default();
    network.delay(millis(20));
    let nodes = ["a", "b", "c"].map(|host| network.serve(host));
    let channel = network.channel("a:1,a:2,b:1,b:2,c:1,c:2");
    channel.connect().await.unwrap();
    stop_under_load(&nodes, 2, 7, &channel).await;
}

/// Starts `calls`, and replaces `old` before they reach it. Returns how many `old` ran.
async fn cross_a_stop(
    network: &Network,
    old: Node,
    calls: impl Iterator<Item: Future<Output = Result<(), Status>>>,
) -> usize {
    old.hits();
    let (outcomes, (new, old)) = tokio::join!(join_all(calls), async {
        idle().await;
        let (new, service) = (network.serve("a"), old.service.clone());
        tokio::spawn(async move { old.server.stop(secs(3600)).await });
        (new, service)
    });
    assert_eq!(outcomes.iter().filter(|outcome| outcome.is_err()).count(), 0);
    assert_eq!(new.hits(), 0);
    old.arrivals().len()
}

async fn distant_server() -> (Network, Node, Channel) {
    let network = Network::default();
    network.delay(millis(5));
    let (node, channel) = (network.serve("a"), network.connected(&["a"], |it| it).await);
    sleep(secs(1)).await;
    (network, node, channel)
}

#[tokio::test(start_paused = true)]
async fn a_hundred_large_requests_cross_a_stop() {
    let (network, old, channel) = distant_server().await;
    let large = || Note { payload: vec![0; 1_000_000], ..note("") };
    let calls = (0..100).map(|_| put_request(&channel, tonic::Request::new(large())));
    assert_eq!(cross_a_stop(&network, old, calls).await, 100);
}

#[tokio::test(start_paused = true)]
async fn requests_cross_a_stop_beside_thousands_of_long_polls() {
    let (network, old, channel) = distant_server().await;
    for _ in 0..8_192 {
        tokio::spawn(call(channel.clone(), Shape::Unary, note(HOLD)));
    }
    for _ in 0..8_192 {
        old.service.hold.reached().await;
    }
    assert_eq!(cross_a_stop(&network, old, (0..20).map(|_| put(&channel))).await, 20);
}
