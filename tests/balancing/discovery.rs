//! Following DNS, and the application's own stream of endpoints.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use retune::{Channel, ChannelBuilder, Shape, Target};
use retune_tests::{idle, millis, note, open_chat, secs};
use tokio::io::DuplexStream;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Code;

use retune_tests::network::Network;
use retune_tests::node::{Node, assert_fails, failures_in, put};

/// A resolver that fails while it has no addresses.
#[derive(Clone, Default)]
struct Dns {
    addresses: Arc<Mutex<Vec<SocketAddr>>>,
    lookups: Arc<Mutex<Vec<Instant>>>,
}

impl Dns {
    fn point_at(&self, nodes: &[Node]) {
        *self.addresses.lock().unwrap() = nodes.iter().map(Node::address).collect();
    }

    fn lookups(&self) -> Vec<Instant> {
        self.lookups.lock().unwrap().clone()
    }

    fn builder(&self) -> ChannelBuilder {
        let dns = self.clone();
        Channel::builder("dns:///orders.test:1").resolver(move |_, _| {
            dns.lookups.lock().unwrap().push(Instant::now());
            let found = Some(dns.addresses.lock().unwrap().clone()).filter(|it| !it.is_empty());
            std::future::ready(found.ok_or_else(|| io::Error::other("SERVFAIL")))
        })
    }
}

async fn nodes(count: usize) -> Vec<Node> {
    futures_util::future::join_all((0..count).map(|_| Node::on_loopback(|it| it))).await
}

/// Makes calls, all of which must succeed, until each of `nodes` has had one.
async fn call_until_reaching(nodes: &[Node], channel: &Channel) {
    nodes.iter().for_each(|node| _ = node.hits());
    let calls = async {
        while nodes.iter().any(|node| node.service.arrivals().is_empty()) {
            put(channel).await.unwrap();
            sleep(millis(1)).await;
        }
    };
    timeout(secs(20), calls).await.expect("a server got no call");
}

#[tokio::test]
async fn new_addresses_get_traffic_removed_ones_drain_and_the_last_good_set_stays() {
    let (dns, old, new) = (Dns::default(), nodes(4).await, nodes(2).await);
    let channel = dns.builder().dns_refresh(millis(20)).build().unwrap();
    for count in [2, 4] {
        dns.point_at(&old[..count]);
        call_until_reaching(&old[..count], &channel).await;
    }

    let (sender, mut replies) = open_chat(&channel).await;
    dns.point_at(&new);
    call_until_reaching(&new, &channel).await;
    old.iter().for_each(|node| _ = node.hits());
    sender.send(note("still here")).unwrap();
    assert_eq!(replies.message().await.unwrap(), Some(note("still here")));

    dns.point_at(&[]);
    let failed_twice = dns.lookups().len() + 2;
    while dns.lookups().len() < failed_twice {
        put(&channel).await.unwrap();
    }
    call_until_reaching(&new, &channel).await;
    assert_eq!(old.iter().map(Node::hits).sum::<usize>(), 0);
}

#[tokio::test]
async fn a_name_is_looked_up_every_thirty_seconds() {
    let (dns, nodes) = (Dns::default(), nodes(1).await);
    dns.point_at(&nodes);
    let channel = dns.builder().build().unwrap();
    put(&channel).await.unwrap();

    tokio::time::pause();
    sleep(secs(125)).await;
    let gaps: Vec<_> = dns.lookups()[1..4].windows(2).map(|at| (at[1] - at[0]).as_secs()).collect();
    assert_eq!(gaps, [30, 30]);
}

#[tokio::test]
async fn a_lost_connection_has_the_name_looked_up_again() {
    let (dns, nodes) = (Dns::default(), nodes(2).await);
    dns.point_at(&nodes[..1]);
    let channel = dns.builder().dns_refresh(secs(3600)).wait_for_ready(true).build().unwrap();
    put(&channel).await.unwrap();

    dns.point_at(&nodes[1..]);
    nodes[0].server.stop(secs(30)).await;
    while dns.lookups().len() < 2 {
        assert!(dns.lookups()[0].elapsed() < secs(30), "there was no second lookup");
        sleep(millis(10)).await;
    }
    call_until_reaching(&nodes[1..], &channel).await;
}

#[tokio::test(start_paused = true)]
async fn a_name_that_never_resolved_fails_calls_and_is_retried_with_backoff() {
    let dns = Dns::default();
    let channel = dns.builder().build().unwrap();
    assert_fails(put(&channel).await, Code::Unavailable, "cannot resolve orders.test:1: SERVFAIL");
    assert_eq!(failures_in(100, &channel).await, 100);
    sleep(millis(3_500)).await;
    assert_eq!(dns.lookups().len(), 3);
}

type Sets = UnboundedSender<Result<Vec<&'static str>, &'static str>>;

fn discovered(network: &Network) -> (Sets, Channel) {
    let (sets, updates) = unbounded_channel();
    (sets, network.channel(Target::stream("fleet", UnboundedReceiverStream::new(updates))))
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_endpoints_is_followed_and_its_errors_keep_the_last_set() {
    let network = Network::default();
    let (nodes, (sets, channel)) =
        (["a", "b", "c"].map(|it| network.serve(it)), discovered(&network));
    sets.send(Ok(vec!["a:1"])).unwrap();
    let held = nodes[0].hold(&channel, Shape::Unary).await;
    sets.send(Ok(vec!["b:1", "c:1"])).unwrap();
    sets.send(Err("the registry is down")).unwrap();
    sets.send(Ok(vec!["a:1", "no port"])).unwrap();
    drop(sets);
    idle().await;

    call_until_reaching(&nodes[1..], &channel).await;
    assert_eq!(nodes[0].hits(), 1);
    nodes[0].finish(held).await;
}

#[tokio::test(start_paused = true)]
async fn calls_wait_for_the_first_set_and_fail_on_an_empty_one() {
    let network = Network::default();
    let (_node, (sets, channel)) = (network.serve("a"), discovered(&network));
    let (first, ()) = tokio::join!(put(&channel), async {
        sleep(secs(60)).await;
        sets.send(Ok(vec!["a:1"])).unwrap();
    });
    first.unwrap();

    sets.send(Ok(vec![])).unwrap();
    idle().await;
    assert_fails(put(&channel).await, Code::Unavailable, "the target has no endpoints");
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_ends_before_its_first_set_fails_calls() {
    let (_, channel) = discovered(&Network::default());
    let outcome = timeout(secs(60), put(&channel)).await.expect("the call hung");
    assert_fails(outcome, Code::Unavailable, "discovery ended");
}

#[tokio::test(start_paused = true)]
async fn a_lone_endpoint_that_lost_its_connection_is_dialled_when_others_join_it() {
    let network = Network::default();
    let (first, (sets, channel)) = (network.serve("a"), discovered(&network));
    sets.send(Ok(vec!["a:1"])).unwrap();
    put(&channel).await.unwrap();
    first.server.stop(secs(1)).await;
    idle().await;

    let nodes = ["a", "b"].map(|host| network.serve(host));
    sets.send(Ok(vec!["a:1", "b:1"])).unwrap();
    idle().await;
    call_until_reaching(&nodes, &channel).await;
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_the_connector_resolver_or_stream_fails_calls_and_hangs_none() {
    type Never<T> = std::future::Ready<io::Result<T>>;
    let sets =
        futures_util::stream::poll_fn(|_| -> Poll<Option<io::Result<Vec<String>>>> { panic!() });
    let builders = [
        Channel::builder("orders.test:1").connector(|_| -> Never<DuplexStream> { panic!() }),
        Channel::builder("orders.test:1").resolver(|_, _| -> Never<Vec<SocketAddr>> { panic!() }),
        Channel::builder(Target::stream("orders", sets)),
    ];
    for builder in builders {
        let status = put(&builder.build().unwrap()).await.unwrap_err();
        assert_eq!(status.code(), Code::Unavailable);
        assert!(["panicked", "discovery ended"].iter().any(|it| status.message().contains(it)));
    }
}

#[tokio::test]
async fn a_name_that_is_slow_to_resolve_holds_up_no_other_entry() {
    let nodes = nodes(3).await;
    let [literal, quick, slow] = [0, 1, 2].map(|at| nodes[at].address());
    let gate = retune_tests::Checkpoint::default();
    let waits_at = gate.clone();
    let builder = Channel::builder(format!("slow.test:1,{literal},quick.test:1"));
    let builder = builder.connect_timeout(secs(3600)).resolver(move |host, _| {
        let gate = waits_at.clone();
        async move {
            if host == "quick.test" {
                return Ok(vec![quick]);
            }
            gate.pass().await;
            Ok(vec![slow])
        }
    });
    let channel = builder.build().unwrap();
    call_until_reaching(&nodes[..2], &channel).await;
    gate.release();
    call_until_reaching(&nodes, &channel).await;
}

#[tokio::test(start_paused = true)]
async fn while_calls_come_a_name_that_fails_is_looked_up_once_a_second() {
    for waits in [false, true] {
        let (dns, start) = (Dns::default(), Instant::now());
        let channel = dns.builder().wait_for_ready(waits).build().unwrap();
        while start.elapsed() < secs(60) {
            assert!(!matches!(timeout(secs(60), put(&channel)).await, Ok(Ok(()))));
            sleep(millis(100)).await;
        }
        assert!((55..=70).contains(&dns.lookups().len()), "{}", dns.lookups().len());
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_call_goes_by_the_latest_set_that_discovery_has_given() {
    let network = Network::default();
    let _node = network.serve("a");
    let sets = [Ok(vec![]), Err(io::Error::other("not yet")), Ok(vec!["a:1"])];
    put(&network.channel(Target::stream("orders", tokio_stream::iter(sets)))).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_name_that_has_never_resolved_is_logged_truly_and_seldom() {
    let logs = retune_tests::Logs::capture();
    let channel = Dns::default().builder().build().unwrap();
    for _ in 0..150 {
        assert_fails(put(&channel).await, Code::Unavailable, "SERVFAIL");
        sleep(secs(1)).await;
    }
    let lines = logs.lines_with("SERVFAIL");
    assert_eq!(lines.len(), 3, "{lines:?}");
    assert!(lines.iter().all(|line| line.contains("no addresses yet")), "{lines:?}");
}

#[tokio::test(start_paused = true)]
async fn discovery_that_keeps_failing_is_logged_truly_and_seldom() {
    let (logs, (discovery, sets)) = (retune_tests::Logs::capture(), unbounded_channel());
    let channel =
        Network::default().channel(Target::stream("a", UnboundedReceiverStream::new(sets)));
    for (first, saying) in [(Err("down"), "no endpoints yet"), (Ok(["a:1"]), "endpoints stay")] {
        discovery.send(first).unwrap();
        for _ in 0..90 {
            discovery.send(Err("down")).unwrap();
            put(&channel).await.unwrap_err();
            sleep(secs(1)).await;
        }
        assert!((1..=2).contains(&logs.lines_with(saying).len()), "{saying}");
    }
}
