//! The per-endpoint circuit breaker.

use futures_util::{StreamExt, stream};
use retune::{Balancer, Channel, ChannelBuilder, CircuitBreaker, Retry};
use retune_tests::{EchoClient, Note, idle, secs};
use tokio::time::sleep;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Request, Status};

use retune_tests::network::Network;
use retune_tests::node::{Node, failures_in};

/// Two backends, of which the second fails every call with `status`.
async fn one_failing(status: Status, breaker: Option<CircuitBreaker>) -> ([Node; 2], Channel) {
    let network = Network::default();
    let nodes = ["a", "b"].map(|host| network.serve(host));
    nodes[1].service.fail_with(status);
    let channel =
        breaker.into_iter().fold(network.builder("a:1,b:1"), |it, on| it.circuit_breaker(on));
    let channel = channel.build().unwrap();
    channel.connect().await.unwrap();
    idle().await;
    (nodes, channel)
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_lets_one_trial_through_per_cool_down_until_one_succeeds() {
    let ([_, bad], channel) = &one_failing(Status::internal(""), Some(Default::default())).await;
    assert_eq!(failures_in(100, channel).await, 5);
    sleep(secs(9)).await;
    assert_eq!(failures_in(100, channel).await, 0);
    sleep(secs(1)).await;
    assert_eq!(failures_in(100, channel).await, 1);

    bad.service.script(|_| Ok(()));
    sleep(secs(10)).await;
    assert_eq!(failures_in(100, channel).await, 0);
    assert!(bad.hits() > 6 + 10);
}

#[tokio::test(start_paused = true)]
async fn an_applications_own_errors_do_not_open_the_breaker() {
    let (_nodes, channel) = one_failing(Status::not_found(""), Some(Default::default())).await;
    assert!(failures_in(200, &channel).await > 40);
}

#[tokio::test(start_paused = true)]
async fn breakers_never_empty_the_pool() {
    let (nodes, channel) = one_failing(Status::unavailable(""), Some(Default::default())).await;
    nodes[0].service.fail_with(Status::unavailable(""));
    assert_eq!(failures_in(100, &channel).await, 100);
    assert_eq!(nodes.iter().map(Node::hits).sum::<usize>(), 100);
}

#[tokio::test(start_paused = true)]
async fn policy_updates_do_not_reset_the_breaker() {
    let (_nodes, channel) = one_failing(Status::unavailable(""), Some(Default::default())).await;
    assert_eq!(failures_in(100, &channel).await, 5);
    for retry in [Retry::BuiltIn(Default::default()), Retry::Disabled] {
        channel.control().set_retry(retry).unwrap();
        assert_eq!(failures_in(100, &channel).await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn the_breaker_is_off_by_default() {
    let (_nodes, channel) = one_failing(Status::unavailable(""), None).await;
    assert!(failures_in(400, &channel).await > 10);
}

#[tokio::test(start_paused = true)]
async fn a_pick_that_sends_nothing_does_not_use_up_the_trial() {
    let (_nodes, channel) = one_failing(Status::internal(""), Some(Default::default())).await;
    assert_eq!(failures_in(100, &channel).await, 5);
    sleep(secs(10)).await;
    for _ in 0..50 {
        channel.connect().await.unwrap();
    }
    assert_eq!(failures_in(100, &channel).await, 1);
}

#[tokio::test(start_paused = true)]
async fn of_many_calls_at_once_exactly_one_is_the_trial() {
    let ([_, bad], channel) = &one_failing(Status::internal(""), Some(Default::default())).await;
    assert_eq!((failures_in(100, channel).await, bad.hits()), (5, 5));
    sleep(secs(10)).await;
    futures_util::future::join_all((0..100).map(|_| failures_in(1, channel))).await;
    assert_eq!(bad.hits(), 1);
}

#[tokio::test(start_paused = true)]
async fn what_a_caller_does_to_its_own_stream_counts_neither_way() {
    let network = Network::default();
    let nodes = ["a", "b"].map(|host| network.serve(host));
    let settings =
        |it: ChannelBuilder| it.balancer(Balancer::PickFirst).circuit_breaker(Default::default());
    let channel = network.connected(&["a", "b"], settings).await;
    let failures = || channel.control().report().endpoints[0].failures;
    let (sender, notes) = tokio::sync::mpsc::unbounded_channel::<()>();
    let panicking = UnboundedReceiverStream::new(notes).map(|()| -> Note { panic!("a bug") });
    let mut cancellable = Request::new(stream::pending::<Note>());
    let (handle, mut client) =
        (cancellable.cancellation_handle(), EchoClient::new(channel.clone()));
    let mut broken = client.chat(panicking).await.unwrap().into_inner();
    let mut cancelled = client.chat(cancellable).await.unwrap().into_inner();

    nodes[0].service.fail_with(Status::internal(""));
    assert_eq!((failures_in(2, &channel).await, failures()), (2, 2));
    sender.send(()).unwrap();
    assert_eq!((broken.message().await.unwrap_err().code(), failures()), (Code::Internal, 2));
    handle.cancel();
    assert_eq!((cancelled.message().await.unwrap_err().code(), failures()), (Code::Cancelled, 2));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_cancelled_and_then_refused_counts_neither_way() {
    let count = std::sync::atomic::AtomicUsize::new(0);
    let channel = retune_tests::raw::channel(move |_request, mut respond| {
        let is_first = count.fetch_add(1, std::sync::atomic::Ordering::Relaxed) == 0;
        async move {
            sleep(secs(1)).await;
            respond.send_reset(if is_first {
                h2::Reason::INTERNAL_ERROR
            } else {
                h2::Reason::REFUSED_STREAM
            });
        }
    });
    let channel = channel.circuit_breaker(Default::default()).build().unwrap();
    assert_eq!(failures_in(1, &channel).await, 1);
    let mut request = Request::new(Note::default());
    let handle = request.cancellation_handle();
    let (outcome, _) = tokio::join!(retune_tests::node::put_request(&channel, request), async {
        (idle().await, handle.cancel())
    });
    assert_eq!(outcome.unwrap_err().code(), Code::Cancelled);
    assert_eq!(channel.control().report().endpoints[0].failures, 1);
}
