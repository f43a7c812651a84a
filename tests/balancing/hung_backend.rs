//! Attempts that are too slow go elsewhere, and count against their endpoint.

use futures_util::future::join_all;
use retune::{
    Balancer, Breaker, BreakerState, Call, Chain, Channel, CircuitBreaker, HedgeOptions,
    Interceptor, Next, Outcome, Retry, RetryOptions, Shape,
};
use retune_tests::{HOLD, call, idle, millis, note, raw};
use tokio::time::sleep;

use retune_tests::network::Network;
use retune_tests::node::{Node, Pass, failures_in, put_request, within};

struct Hang;

impl Interceptor for Hang {
    async fn intercept(&self, _: Call, _: Next<'_>) -> Outcome {
        std::future::pending().await
    }
}

fn hung(network: &Network, host: &str) -> Node {
    let node = network.serve(host);
    node.server.control().set_interceptors(Chain::new().with(Hang)).unwrap();
    node
}

/// Each way to get past a slow attempt, with and without attempt interceptors.
fn remedies() -> impl Iterator<Item = (Retry, Chain)> {
    let timed = RetryOptions { attempt_timeout: Some(millis(50)), ..Default::default() };
    let hedged = HedgeOptions { delay: millis(50), ..Default::default() };
    let chains = || [Chain::new(), Chain::new().with(Pass)];
    let retries = [Retry::BuiltIn(timed), Retry::Hedged(hedged)].into_iter();
    retries.flat_map(move |retry| chains().map(|chain| (retry.clone(), chain)))
}

fn apply(channel: &Channel, (retry, chain): &(Retry, Chain)) {
    let edit = |policy: &mut retune::Policy| {
        (policy.retry, policy.attempt_interceptors) = (retry.clone(), chain.clone());
        policy.timeout = Some(millis(1_000));
    };
    channel.control().update(edit).unwrap();
}

/// Makes `each` idempotent calls from each of ten callers. All must succeed.
async fn get_all(each: usize, channel: &Channel) {
    join_all((0..10).map(|_| async {
        for _ in 0..each {
            call(channel.clone(), Shape::Unary, note("")).await.unwrap();
            sleep(millis(5)).await;
        }
    }))
    .await;
    idle().await;
}

#[tokio::test(start_paused = true)]
async fn with_one_of_two_backends_hung_no_call_fails_and_no_loser_keeps_running() {
    for remedy in remedies() {
        let network = Network::default();
        let (good, hung) = (network.serve("good"), hung(&network, "hung"));
        let channel = network.connected(&["good", "hung"], |it| it).await;
        apply(&channel, &remedy);
        get_all(100, &channel).await;

        assert_eq!((good.hits(), hung.server.control().in_flight()), (1_000, 0), "{remedy:?}");
        let report = channel.control().report();
        let seen: Vec<_> = report.endpoints.iter().map(|it| (it.load, it.suspect)).collect();
        assert_eq!((report.in_flight, seen), (0, vec![(0, false), (0, true)]), "{remedy:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn slow_attempts_open_their_endpoints_breaker_before_or_after_their_headers() {
    for (remedy, sends_headers) in remedies().flat_map(|it| [(it.clone(), false), (it, true)]) {
        let network = Network::default();
        let (_good, mut accepted) = (network.serve("good"), network.listen("hung"));
        tokio::spawn(async move {
            let mut server = h2::server::handshake(accepted.recv().await.unwrap()).await.unwrap();
            let mut open = Vec::new();
            while let Some(Ok((request, mut respond))) = server.accept().await {
                open.push((request, sends_headers.then(|| raw::begin(&mut respond)), respond));
            }
        });
        let channel =
            network.connected(&["hung", "good"], |it| it.balancer(Balancer::PickFirst)).await;
        apply(&channel, &remedy);
        channel.control().update(|it| it.breaker = Some(Breaker::On(Default::default()))).unwrap();
        get_all(5, &channel).await;

        let report = channel.control().report();
        let seen: Vec<_> = report.endpoints.iter().map(|it| (it.breaker, it.failures)).collect();
        let expected = [(BreakerState::Open, 10), (BreakerState::Closed, 0)];
        assert_eq!(seen, expected, "{remedy:?}, headers: {sends_headers}");
    }
}

#[tokio::test(start_paused = true)]
async fn concurrent_hedges_each_go_to_another_endpoint() {
    for chain in [Chain::new(), Chain::new().with(Pass)] {
        let network = Network::default();
        let nodes = ["a", "b", "c"].map(|host| hung(&network, host));
        let first = |it: retune::ChannelBuilder| it.balancer(Balancer::PickFirst);
        let channel = network.connected(&["a", "b", "c"], first).await;
        let hedged = HedgeOptions { max_attempts: 3, delay: millis(10), ..Default::default() };
        apply(&channel, &(Retry::Hedged(hedged), chain));
        tokio::spawn(call(channel, Shape::Unary, note("")));
        sleep(millis(100)).await;
        assert_eq!(nodes.each_ref().map(|node| node.server.control().in_flight()), [1; 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_attempt_timeout_counts_although_the_server_notices_it_first() {
    let channel = raw::channel(|_request, mut respond| async move {
        sleep(millis(48)).await;
        raw::begin(&mut respond).send_trailers(raw::fields(&[("grpc-status", "4")])).unwrap();
    });
    let channel = channel.methods(retune_tests::methods()).circuit_breaker(Default::default());
    let channel = channel.build().unwrap();
    apply(&channel, &remedies().next().unwrap());
    call(channel.clone(), Shape::Unary, note("")).await.unwrap_err();
    assert_eq!(channel.control().report().endpoints[0].failures, 3);
}

#[tokio::test(start_paused = true)]
async fn silence_until_the_policys_timeout_opens_the_breaker_without_any_retry() {
    for (declares_methods, chain) in
        [true, false].into_iter().flat_map(|it| [(it, Chain::new()), (it, Chain::new().with(Pass))])
    {
        let network = Network::default();
        let _nodes = (hung(&network, "hung"), network.serve("good"));
        let channel = network
            .connected(&["hung", "good"], |it| {
                let it = if declares_methods { it } else { it.methods(Default::default()) };
                let breaker = CircuitBreaker { failures: 3, ..Default::default() };
                it.balancer(Balancer::PickFirst).circuit_breaker(breaker).timeout(millis(100))
            })
            .await;
        channel.control().set_interceptors(chain).unwrap();
        // A caller's own shorter deadline says nothing of the server.
        for _ in 0..5 {
            put_request(&channel, within(millis(50), note(""))).await.unwrap_err();
        }
        assert_eq!(failures_in(20, &channel).await, 3, "methods: {declares_methods}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_delivers_until_the_policys_timeout_is_no_failure() {
    let network = Network::default();
    let _node = network.serve("a");
    let channel = network.connected(&["a"], |it| it.circuit_breaker(Default::default())).await;
    channel
        .control()
        .update(|it| it.rule("/echo.Echo/Download").set_timeout(Some(millis(100))))
        .unwrap();
    let ended = call(channel.clone(), Shape::ServerStreaming, note(HOLD)).await;
    assert_eq!(ended.unwrap_err().code(), tonic::Code::DeadlineExceeded);
    idle().await;
    assert_eq!(channel.control().report().endpoints[0].failures, 0);
}
