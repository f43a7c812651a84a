//! Health checking, by gRFC A17.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use retune::{
    Call, Chain, Channel, EndpointState, Interceptor, Next, Outcome, Policy, Rollout, Shape,
    WaitForReady,
};
use retune_tests::{Arrival, Logs, idle, millis, note, open_chat, raw, secs};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Request, Status};
use tonic_health::ServingStatus::{self, NotServing, Serving};
use tonic_health::server::{HealthReporter, health_reporter};

use retune_tests::network::Network;
use retune_tests::node::{Node, assert_fails, failures_in, put, put_request, within};

struct Checked {
    node: Node,
    reporter: HealthReporter,
}

impl Checked {
    async fn serve(network: &Network, host: &str, status: ServingStatus) -> Self {
        let (reporter, health) = health_reporter();
        reporter.set_service_status("echo", status).await;
        Self { node: network.serve_with(host, |server| server.add_service(health)), reporter }
    }

    async fn say(&self, status: ServingStatus) {
        self.reporter.set_service_status("echo", status).await;
        idle().await;
    }
}

fn check(channel: &Channel, service: Option<&str>) {
    channel.control().update(|policy| policy.health_check = service.map(Into::into)).unwrap();
}

fn checking(network: &Network, target: &str) -> Channel {
    let channel = network.channel(target);
    check(&channel, Some("echo"));
    channel
}

fn states(channel: &Channel) -> Vec<EndpointState> {
    channel.control().report().endpoints.iter().map(|endpoint| endpoint.state).collect()
}

/// Checks that the first endpoint is marked as having given no verdict, for this reason.
#[track_caller]
fn assert_unverified(channel: &Channel, why: &str) {
    let report = &channel.control().report().endpoints[0];
    assert!(report.unverified && report.error.as_ref().unwrap().contains(why), "{report:?}");
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_gets_new_calls_only_while_it_says_that_it_serves() {
    let network = Network::default();
    let a = Checked::serve(&network, "a", Serving).await;
    let b = Checked::serve(&network, "b", NotServing).await;
    let channel = checking(&network, "a:1,b:1");
    assert_eq!((failures_in(50, &channel).await, a.node.hits(), b.node.hits()), (0, 50, 0));
    assert_eq!(states(&channel), [EndpointState::Ready, EndpointState::Unhealthy]);
    assert!(channel.control().report().endpoints.iter().all(|endpoint| endpoint.load == 0));

    let held = a.node.hold(&channel, Shape::Duplex).await;
    b.say(Serving).await;
    a.say(NotServing).await;
    assert_eq!((failures_in(50, &channel).await, a.node.hits(), b.node.hits()), (0, 1, 50));
    a.node.finish(held).await;
}

#[tokio::test(start_paused = true)]
async fn with_no_healthy_endpoint_a_call_fails_or_waits_for_one() {
    let network = Network::default();
    let (a, channel) = (Checked::serve(&network, "a", NotServing).await, checking(&network, "a:1"));
    let why = "a:1 is unhealthy: its health service says NOT_SERVING";
    assert_fails(put(&channel).await, Code::Unavailable, why);
    assert_fails(channel.connect().await, Code::Unavailable, why);

    let mut request = Request::new(note(""));
    request.extensions_mut().insert(WaitForReady(true));
    let (waited, ()) = tokio::join!(put_request(&channel, request), async {
        sleep(secs(60)).await;
        assert_eq!(a.node.hits(), 0);
        a.say(Serving).await;
    });
    waited.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_very_next_call_follows_a_change_of_check_on_the_same_connection() {
    let network = Network::default();
    let (_a, channel) = (Checked::serve(&network, "a", NotServing).await, network.channel("a:1"));
    // The whole server says that it serves.
    for (service, succeeds) in
        [(None, true), (Some("echo"), false), (Some(""), true), (Some("echo"), false), (None, true)]
    {
        check(&channel, service);
        assert_eq!(put(&channel).await.is_ok(), succeeds, "{service:?}");
    }
    assert_eq!(network.dials("a").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_watch_ends_when_its_check_or_its_channel_does() {
    let network = Network::default();
    let (a, channel) = (Checked::serve(&network, "a", Serving).await, network.channel("a:1"));
    let (server, client) = (a.node.server.control(), channel.control());
    for (service, watches) in [(Some("echo"), 1), (Some(""), 1), (None, 0), (Some("echo"), 1)] {
        check(&channel, service);
        put(&channel).await.unwrap();
        idle().await;
        assert_eq!((server.in_flight(), client.in_flight()), (watches, 0));
    }
    drop(channel);
    idle().await;
    assert_eq!((server.in_flight(), client.report().endpoints.len()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_server_with_no_health_service_is_healthy() {
    let network = Network::default();
    let (_node, channel) = (network.serve("a"), checking(&network, "a:1"));
    assert_eq!(failures_in(3, &channel).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_watch_never_holds_up_a_servers_stop_and_follows_the_next_connection() {
    let (network, start) = (Network::default(), Instant::now());
    let (old, channel) = (Checked::serve(&network, "a", Serving).await, checking(&network, "a:1"));
    put(&channel).await.unwrap();
    old.node.server.stop(secs(60)).await;
    assert!(start.elapsed() < millis(100), "{:?}", start.elapsed());

    let new = Checked::serve(&network, "a", NotServing).await;
    assert_fails(put(&channel).await, Code::Unavailable, "NOT_SERVING");
    new.say(Serving).await;
    put(&channel).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_takes_the_only_stream_leaves_calls_a_further_connection() {
    let (network, (_reporter, health)) = (Network::default(), health_reporter());
    let _node = network.serve_with("a", |it| it.max_concurrent_streams(1).add_service(health));
    let channel = network.channel("a:1");
    check(&channel, Some(""));
    assert_eq!(timeout(millis(1), failures_in(3, &channel)).await, Ok(0));
}

#[tokio::test(start_paused = true)]
async fn a_full_connection_does_not_keep_an_endpoint_from_being_asked() {
    for has_a_second_already in [true, false] {
        let (network, (reporter, health)) = (Network::default(), health_reporter());
        reporter.set_service_status("echo", NotServing).await;
        let node = network.serve_with("a", |it| it.max_concurrent_streams(2).add_service(health));
        let channel = network.channel("a:1");
        let _first = node.hold(&channel, Shape::Duplex).await;
        let _second = node.hold(&channel, Shape::Duplex).await;
        if has_a_second_already {
            put(&channel).await.unwrap();
        }
        check(&channel, Some("echo"));
        // With every connection full, it takes a call to open another.
        _ = put(&channel).await;
        idle().await;
        assert_fails(put(&channel).await, Code::Unavailable, "NOT_SERVING");
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_fails_is_started_again_until_it_works() {
    let network = Network::default();
    let (a, channel) = (Checked::serve(&network, "a", Serving).await, network.channel("a:1"));
    check(&channel, Some("late"));
    put(&channel).await.unwrap();
    assert_unverified(&channel, "health check failed with NOT_FOUND");
    sleep(secs(600)).await;
    a.reporter.set_service_status("late", NotServing).await;
    sleep(secs(13)).await;
    assert_fails(put(&channel).await, Code::Unavailable, "NOT_SERVING");
    a.reporter.set_service_status("late", Serving).await;
    sleep(secs(13)).await;
    put(&channel).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_health_service_that_misbehaves_is_named_and_not_asked_in_a_loop() {
    let endless = [[0, 0xff, 0, 0, 0].as_slice(), &[0; 8 << 10]].concat();
    let cases = [
        (vec![], "no answer within 20s"),
        (vec![0, 0, 0, 0, 1, 0xff], "unreadable"),
        (endless, "a message of over 4096 bytes"),
    ];
    for (reply, why) in cases {
        let watches = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&watches);
        let channel = raw::channel(move |request, mut respond| {
            counted.fetch_add(1, Ordering::Relaxed);
            let mut stream = raw::begin(&mut respond);
            stream.send_data(Bytes::from(reply.clone()), false).unwrap();
            async move {
                _ = std::future::poll_fn(|cx| stream.poll_reset(cx)).await;
                drop(request);
            }
        });
        let channel = channel.build().unwrap();
        check(&channel, Some(""));
        channel.connect().await.unwrap();
        assert_unverified(&channel, why);
        sleep(secs(60)).await;
        assert!(watches.load(Ordering::Relaxed) < 20);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unhealthy_endpoint_stays_so_when_only_a_full_connection_is_left_to_ask() {
    let network = Network::default();
    let (reporter, health) = health_reporter();
    reporter.set_service_status("echo", Serving).await;
    let node = network.serve_with("a", |server| {
        server.add_service(health).max_concurrent_streams(2).max_connection_age(secs(100))
    });
    let (a, channel) = (Checked { node, reporter }, checking(&network, "a:1"));
    // The watch is on the first connection, which reaches its age long before the second.
    channel.connect().await.unwrap();
    sleep(secs(50)).await;
    let _chats = [open_chat(&channel).await, open_chat(&channel).await, open_chat(&channel).await];
    a.say(NotServing).await;
    for _ in 0..70 {
        sleep(secs(1)).await;
        assert_fails(put(&channel).await, Code::Unavailable, "NOT_SERVING");
    }
    idle().await;
    a.say(Serving).await;
    put(&channel).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_keeps_failing_on_a_further_connection_is_not_lost_with_it() {
    let network = Network::default();
    let (_reporter, health) = health_reporter();
    let node =
        network.serve_with("a", |server| server.add_service(health).max_concurrent_streams(1));
    let channel = network.channel("a:1");
    let (first, second) = (open_chat(&channel).await, open_chat(&channel).await);
    drop(second);
    let failing = retune::stock::Fault::status(1.0, Code::Unavailable).unwrap();
    node.server.control().set_interceptors(retune::Chain::new().with(failing)).unwrap();
    idle().await;
    check(&channel, Some(""));
    idle().await;
    drop(first);
    sleep(secs(300)).await;
    assert_unverified(&channel, "UNAVAILABLE");
    node.server.control().set_interceptors(retune::Chain::new()).unwrap();
    sleep(secs(15)).await;
    put(&channel).await.unwrap();
    assert_eq!(channel.control().report().endpoints[0].error, None);
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_that_gives_no_verdict_is_used_only_while_none_says_that_it_serves() {
    let (network, logs) = (Network::default(), Logs::capture());
    let guarded =
        network.serve_with("guarded", |server| server.interceptors(Chain::new().with(Guard)));
    let open = Checked::serve(&network, "open", Serving).await;
    let channel = network.connected(&["guarded", "open"], |it| it).await;
    check(&channel, Some("echo"));
    idle().await;
    assert_eq!((failures_in(50, &channel).await, guarded.hits(), open.node.hits()), (0, 0, 50));
    assert_eq!(states(&channel), [EndpointState::Unhealthy, EndpointState::Ready]);

    open.say(NotServing).await;
    assert_eq!((failures_in(50, &channel).await, guarded.hits(), open.node.hits()), (0, 50, 0));
    assert_eq!(states(&channel), [EndpointState::Ready, EndpointState::Unhealthy]);
    assert_unverified(&channel, "health check failed with UNAUTHENTICATED");

    sleep(secs(600)).await;
    let warnings = logs.lines_with("no verdict");
    assert!(matches!(&warnings[..], [only] if only.contains("WARN") && only.contains("guarded:1")));
}

/// Refuses health checks, as a server that wants credentials does.
struct Guard;

impl Interceptor for Guard {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        if call.method().path().contains("Health") {
            return Err(Status::unauthenticated(""));
        }
        next.run(call).await
    }
}

#[tokio::test(start_paused = true)]
async fn not_serving_stands_when_later_watches_give_no_verdict() {
    let watches = AtomicUsize::new(0);
    let channel = raw::channel(move |_request, mut respond| {
        let mut stream = raw::begin(&mut respond);
        if watches.fetch_add(1, Ordering::Relaxed) == 0 {
            stream.send_data(Bytes::from_static(&[0, 0, 0, 0, 2, 8, 2]), false).unwrap();
        }
        stream.send_trailers(raw::fields(&[("grpc-status", "16")])).unwrap();
        async {}
    });
    let channel = channel.build().unwrap();
    check(&channel, Some(""));
    for _ in 0..3 {
        assert_fails(put(&channel).await, Code::Unavailable, "NOT_SERVING");
        sleep(secs(10)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_checks_health_obeys_not_serving_after_an_update_ends_the_watches() {
    let network = Network::default();
    let (a, channel) = (Checked::serve(&network, "a", NotServing).await, checking(&network, "a:1"));
    let mut request = within(secs(5), note(""));
    request.extensions_mut().insert(WaitForReady(true));
    let (older, ()) = tokio::join!(put_request(&channel, request), async {
        sleep(secs(1)).await;
        check(&channel, None);
        idle().await;
        put(&channel).await.unwrap();
        assert_eq!(states(&channel), [EndpointState::Ready]);
    });
    assert_fails(older, Code::DeadlineExceeded, "NOT_SERVING");
    assert_eq!(a.node.hits(), 1);
}

#[tokio::test(start_paused = true)]
async fn in_a_rollout_each_call_obeys_its_own_policys_check_and_weights() {
    let network = Network::default();
    let a = Checked::serve(&network, "a", NotServing).await;
    let b = Checked::serve(&network, "b", Serving).await;
    b.reporter.set_service_status("", NotServing).await;
    // Each of these allows only `a`, or only `b`.
    let checks =
        |service: &'static str| move |it: &mut Policy| it.health_check = Some(service.into());
    let drains =
        |address: &'static str| move |it: &mut Policy| it.endpoint(address).weight = Some(0.0);
    let only_a: [&dyn Fn(&mut Policy); 2] = [&checks(""), &drains("b:1")];
    let only_b: [&dyn Fn(&mut Policy); 2] = [&checks("echo"), &drains("a:1")];
    for case in 0..8 {
        let channel = network.connected(&["a", "b"], |it| it).await;
        let (control, mut candidate) = (channel.control(), Policy::default());
        control.update(only_a[case % 2]).unwrap();
        only_b[case / 2 % 2](&mut candidate);
        // Only the candidate's calls carry this.
        candidate.timeout = Some(secs(9));
        let rollout = Rollout { shares: vec![0.5], ..Rollout::default() };
        let _verdict = control.roll_out(candidate, rollout).unwrap();
        assert_eq!(failures_in(40, &channel).await, 0);
        for (node, is_candidate) in [(&a.node, false), (&b.node, true)] {
            let arrivals = node.service.take_arrivals();
            let is_own = |it: &Arrival| it.metadata.contains_key("grpc-timeout") == is_candidate;
            assert!(!arrivals.is_empty() && arrivals.iter().all(is_own), "case {case}");
        }

        let is_promoted = case >= 4;
        if is_promoted { control.promote() } else { control.abort() }.unwrap();
        assert!(!states(&channel).contains(&EndpointState::Connecting), "a verdict was lost");
        assert_eq!(failures_in(10, &channel).await, 0);
        assert_eq!([a.node.hits(), b.node.hits()], if is_promoted { [0, 10] } else { [10, 0] });
    }
}
