//! The application's own pickers.

use std::sync::{Arc, Mutex};

use retune::{Balancer, Candidate, Channel, Control, Endpoint, Pick, Picker, Shape, Target};
use retune_tests::network::Network;
use retune_tests::node::{Node, assert_fails, assert_invalid, failures_in, put, put_request};
use retune_tests::{idle, note};
use tonic::{Code, Request, Status};

/// Picks the endpoint whose `shard` label the request names.
struct ByShard;

impl Picker for ByShard {
    fn pick<'a>(&self, pick: &Pick<'a>) -> Option<Candidate<'a>> {
        match pick.metadata().get("x-shard").map(|shard| shard.to_str().unwrap()) {
            None => pick.balanced(),
            Some("panic") => panic!("a picker's own bug"),
            shard => pick.endpoints().find(|it| it.label("shard") == shard),
        }
    }

    fn name(&self) -> &str {
        "by-shard"
    }
}

fn install(channel: &Channel, picker: impl Picker) {
    let picker: Arc<dyn Picker> = Arc::new(picker);
    channel.control().update(|policy| policy.picker = Some(Arc::clone(&picker))).unwrap();
}

fn sharded(network: &Network, hosts: &[&str]) -> Channel {
    let endpoints = hosts.iter().map(|it| Endpoint::new(format!("{it}:1")).label("shard", *it));
    let channel = network.builder(Target::list(endpoints)).max_connections_per_endpoint(1);
    let channel = channel.build().unwrap();
    install(&channel, ByShard);
    channel
}

async fn put_to(channel: &Channel, shard: &str) -> Result<(), Status> {
    let mut request = Request::new(note(""));
    request.metadata_mut().insert("x-shard", shard.parse().unwrap());
    put_request(channel, request).await
}

#[tokio::test(start_paused = true)]
async fn a_picker_steers_by_metadata_and_labels_from_the_first_call() {
    let network = Network::default();
    let (nodes, channel) = (["a", "b"].map(|it| network.serve(it)), sharded(&network, &["a", "b"]));
    for shard in ["b", "b", "a", "b"] {
        put_to(&channel, shard).await.unwrap();
    }
    assert_eq!(nodes.each_ref().map(Node::hits), [1, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_picker_that_panics_or_takes_no_endpoint_fails_one_call_by_name() {
    for hosts in [&["a"][..], &["a", "b"]] {
        let network = Network::default();
        let (_nodes, channel) = (["a", "b"].map(|it| network.serve(it)), sharded(&network, hosts));
        // The first of these waits for the connections.
        for _ in 0..2 {
            assert_fails(put_to(&channel, "panic").await, Code::Internal, "by-shard panicked");
            let why = "the picker by-shard chose no endpoint";
            assert_fails(put_to(&channel, "z").await, Code::Unavailable, why);
            put(&channel).await.unwrap();
        }
        assert!(channel.control().report().endpoints.iter().all(|it| it.load == 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_picker_sees_the_method_and_each_usable_endpoint_and_runs_under_no_lock() {
    struct Watcher(Control, Arc<Mutex<Vec<String>>>);

    impl Picker for Watcher {
        fn pick<'a>(&self, pick: &Pick<'a>) -> Option<Candidate<'a>> {
            assert_eq!(self.0.report().endpoints.len(), 4);
            let each = pick.endpoints().map(|it| format!(" {}={}", it.address(), it.load()));
            self.1.lock().unwrap().push(pick.method().to_owned() + &each.collect::<String>());
            Balancer::PickFirst.pick(pick)
        }
    }

    let (network, seen) = (Network::default(), Arc::default());
    let [a, ..] =
        &["a", "drained", "b"].map(|it| network.serve_with(it, |it| it.max_concurrent_streams(1)));
    let channel = network.builder("a:1,drained:1,down:1,b:1").max_connections_per_endpoint(1);
    let channel = channel.build().unwrap();
    channel.control().update(|it| it.endpoint("drained:1").weight = Some(0.0)).unwrap();
    install(&channel, Watcher(channel.control(), Arc::clone(&seen)));
    put(&channel).await.unwrap();
    let _held = a.hold(&channel, Shape::Unary).await;
    put(&channel).await.unwrap();
    let seen = seen.lock().unwrap();
    assert_eq!(
        seen[1..],
        ["/echo.Echo/Get a:1=0 b:1=0", "/echo.Echo/Put a:1=1 b:1=0", "/echo.Echo/Put b:1=0"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_for_a_stream_asks_its_picker_when_it_is_served() {
    let network = Network::default();
    let node = network.serve_with("a", |server| server.max_concurrent_streams(1));
    let channel = sharded(&network, &["a"]);
    let held = node.hold(&channel, Shape::Unary).await;
    let (first, second, third, ()) =
        tokio::join!(put_to(&channel, "a"), put_to(&channel, "z"), put_to(&channel, "a"), async {
            idle().await;
            node.finish(held).await;
        });
    first.and(third).unwrap();
    assert_fails(second, Code::Unavailable, "chose no endpoint");
}

#[tokio::test(start_paused = true)]
async fn a_built_in_balancer_is_a_picker_and_no_scope_has_a_hash_too() {
    let network = Network::default();
    let nodes = ["a", "b"].map(|host| network.serve(host));
    let channel = network.connected(&["a", "b"], |it| it).await;
    install(&channel, Balancer::PickFirst);
    assert_eq!(failures_in(10, &channel).await, 0);
    assert_eq!(nodes.each_ref().map(Node::hits), [10, 0]);
    let both = channel.control().update(|policy| policy.hash = Some("x-user".into()));
    assert_invalid(both, "`hash` must be unset where `picker` is set");
}
