//! Weights, from the target and from the policy, and draining.

use std::convert::Infallible;

use retune::{
    Balancer, Breaker, Channel, CircuitBreaker, Endpoint, EndpointState, Target, WaitForReady,
};
use retune_tests::network::Network;
use retune_tests::node::{
    Node, assert_fails, assert_invalid, failures_in, put, put_request, within,
};
use retune_tests::{idle, millis, note, open_chat, secs};
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::sleep;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status};

use crate::pace::{Backend, fleet, shares};

fn weigh(channel: &Channel, address: &str, weight: f64) {
    channel.control().update(|policy| policy.endpoint(address).weight = Some(weight)).unwrap();
}

#[tokio::test(start_paused = true)]
async fn weights_hold_within_three_points_at_any_number_of_callers() {
    fastrand::seed(1);
    let (backends, channel) = &fleet(["a", "b", "c"]).await;
    let default = [1, 2, 20, 200].map(|callers| (Balancer::LeastLoaded, callers, 2_000));
    for (turn, (balancer, callers, calls)) in
        default.into_iter().chain([(Balancer::RoundRobin, 5, 200)]).enumerate()
    {
        let weights = [[60.0, 30.0, 10.0], [45.0, 45.0, 10.0]][turn % 2];
        channel.control().update(|policy| policy.balancer = Some(balancer)).unwrap();
        ["a:1", "b:1", "c:1"].into_iter().zip(weights).for_each(|(at, it)| weigh(channel, at, it));
        let shares = shares(backends, channel, callers, calls).await;
        let holds = shares.iter().zip(weights).all(|(share, weight)| (share - weight).abs() <= 3.0);
        assert!(holds, "{balancer:?} with {callers} callers gave {shares:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn weights_hold_among_the_rest_while_the_heaviest_takes_no_calls() {
    fastrand::seed(1);
    let (backends, channel) = &fleet(["heavy", "new", "old"]).await;
    weigh(channel, "heavy:1", 100.0);
    weigh(channel, "old:1", 9.0);
    let breaker = Breaker::On(CircuitBreaker { failures: 1, cool_down: secs(3600) });
    channel.control().update(|policy| policy.breaker = Some(breaker)).unwrap();
    backends[0].node.service.fail_with(Status::unavailable(""));
    assert_eq!(failures_in(20, channel).await, 1);
    for balancer in [Balancer::LeastLoaded, Balancer::RoundRobin] {
        channel.control().update(|policy| policy.balancer = Some(balancer)).unwrap();
        let shares = shares(backends, channel, 1, 1_000).await;
        assert!((shares[1] - 10.0).abs() <= 3.0, "{balancer:?} gave {shares:?}");
    }
}

/// The manual's recipe for draining.
#[tokio::test(start_paused = true)]
async fn draining_under_load_fails_no_call_and_spares_open_streams() {
    let (backends, channel) = &fleet(["a", "b"]).await;
    let mut chats = [open_chat(channel).await, open_chat(channel).await];
    let load = || channel.control().report().endpoints[0].load;
    assert_eq!(load(), 1);
    tokio::join!(shares(backends, channel, 20, 400), async {
        sleep(millis(55)).await;
        weigh(channel, "a:1", 0.0);
        sleep(millis(1)).await;
        assert!(backends[0].calls() > 0);
        sleep(secs(1)).await;
        assert_eq!(backends[0].calls(), 0);
    });
    for (sender, replies) in &mut chats {
        sender.send(note("still here")).unwrap();
        assert_eq!(replies.message().await.unwrap(), Some(note("still here")));
    }
    assert_eq!(load(), 1);
    drop(chats);
    assert_eq!(load(), 0);

    channel.control().update(|policy| _ = policy.endpoints.remove("a:1")).unwrap();
    assert!(shares(backends, channel, 20, 400).await[0] > 35.0);
}

/// The manual's recipe for new backends.
#[tokio::test(start_paused = true)]
async fn discovery_can_give_new_backends_a_share_and_a_policy_can_override_it() {
    let network = Network::default();
    let backends = ["a", "b", "c", "new"].map(|host| Backend::new(&network, host));
    let (discovery, sets) = unbounded_channel::<Result<Vec<Endpoint>, Infallible>>();
    let target = Target::stream("fleet", UnboundedReceiverStream::new(sets));
    let channel = network.builder(target).balancer(Balancer::RoundRobin).build().unwrap();
    let share_at = async |weight: f64| {
        let old = ["a:1", "b:1", "c:1"].map(|it| Endpoint::new(it).weight(3));
        discovery.send(Ok([&old[..], &[Endpoint::new("new:1").weight(weight)]].concat())).unwrap();
        channel.connect().await.unwrap();
        idle().await;
        shares(&backends, &channel, 1, 200).await[3]
    };
    // A set with a negative weight is invalid, so the last one stays.
    for (weight, share) in [(1.0, 10.0), (9.0, 50.0), (-1.0, 50.0), (0.0, 0.0)] {
        assert!((share_at(weight).await - share).abs() <= 1.0, "at {weight}");
    }
    weigh(&channel, "new:1", 3.0);
    assert_eq!(share_at(0.0).await, 25.0);
    assert_eq!(network.dials("new").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_drained_endpoint_is_no_last_resort_unless_all_are_drained() {
    let network = Network::default();
    let (drained, channel) = (network.serve("drained"), network.channel("drained:1,down:1"));
    weigh(&channel, "drained:1", 0.0);
    assert_fails(put(&channel).await, Code::Unavailable, "1 more endpoint(s) are drained");
    weigh(&channel, "down:1", 0.0);
    assert_eq!((failures_in(3, &channel).await, drained.hits()), (0, 3));
}

#[tokio::test(start_paused = true)]
async fn a_waiting_call_keeps_its_own_weights_and_holds_up_no_later_generation() {
    let network = Network::default();
    let (a, channel) = (network.serve("a"), network.channel("a:1,b:1"));
    weigh(&channel, "a:1", 0.0);
    let patient = || {
        let mut request = within(secs(60), note(""));
        request.extensions_mut().insert(WaitForReady(true));
        put_request(&channel, request)
    };
    let (older, b) = tokio::join!(patient(), async {
        sleep(secs(1)).await;
        weigh(&channel, "a:1", 2.0);
        patient().await.unwrap();
        network.serve("b")
    });
    older.unwrap();
    assert_eq!([a, b].each_ref().map(Node::hits), [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn the_report_has_weights_and_labels_and_marks_an_address_that_the_target_lacks() {
    let network = Network::default();
    let _node = network.serve("a");
    let listed = Endpoint::new("a:1").weight(2).label("zone", "west").label("disk", "ssd");
    let channel = network.channel(Target::list([listed]));
    weigh(&channel, "gone:1", 0.0);
    channel
        .control()
        .update(|it| _ = it.endpoint("a:1").labels.insert("zone".into(), "east".into()))
        .unwrap();
    put(&channel).await.unwrap();
    let [a, gone] = &channel.control().report().endpoints[..] else { panic!() };
    assert_eq!((a.weight, &*a.labels["zone"], &*a.labels["disk"]), (2.0, "east", "ssd"));
    assert_eq!((&*gone.address, gone.state, gone.weight), ("gone:1", EndpointState::Absent, 0.0));
}

#[tokio::test]
async fn a_name_stands_for_each_of_its_addresses_and_an_address_overrides_it() {
    let nodes = [Node::on_loopback(|it| it).await, Node::on_loopback(|it| it).await];
    let addresses = nodes.each_ref().map(Node::address).to_vec();
    let resolve = move |_, _| std::future::ready(std::io::Result::Ok(addresses.clone()));
    let channel = Channel::builder("orders.test:1").resolver(resolve).build().unwrap();
    weigh(&channel, "orders.test:1", 0.0);
    weigh(&channel, &nodes[1].address().to_string(), 1.0);
    assert_eq!(failures_in(10, &channel).await, 0);
    assert_eq!(nodes.each_ref().map(Node::hits), [0, 10]);
    assert_eq!(channel.control().report().endpoints.len(), 2);
}

#[tokio::test]
async fn a_weight_that_is_negative_or_no_number_is_refused_with_its_address() {
    let control = Network::default().channel("a:1").control();
    for weight in [-1.0, f64::NAN, f64::INFINITY] {
        let why = "for the endpoint \"b:1\", `weight` must be from 0";
        assert_invalid(control.update(|it| it.endpoint("b:1").weight = Some(weight)), why);
        let target = Target::list(["a:1,c:1".into(), Endpoint::new("b:1").weight(weight)]);
        assert_invalid(Channel::builder(target).build(), why);
    }
}
