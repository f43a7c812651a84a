//! Calls that wait for a connection: what they cost, and their bound.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::join_all;
use retune::Target;
use retune_tests::{idle, millis, note, secs};
use tokio::time::{Instant, sleep, timeout};
use tonic::Code;

use retune_tests::network::Network;
use retune_tests::node::{Pass, assert_fails, assert_invalid, put, put_request, within};

fn many_hosts(count: usize) -> Target {
    Target::list((0..count).map(|host| format!("h{host}:1")))
}

#[tokio::test(start_paused = true)]
async fn failed_dials_do_not_wake_the_calls_that_wait() {
    let channel = Network::default().builder(many_hosts(500)).wait_for_ready(true).build().unwrap();
    let polls = Arc::new(AtomicUsize::new(0));
    let wait = |_| {
        let (channel, polls) = (channel.clone(), Arc::clone(&polls));
        tokio::spawn(async move {
            let mut call = pin!(put_request(&channel, within(secs(10), note(""))));
            poll_fn(|cx| {
                assert!(polls.fetch_add(1, Ordering::Relaxed) < 3 * 2_000, "too many polls");
                call.as_mut().poll(cx)
            })
            .await
        })
    };
    for outcome in join_all((0..2_000).map(wait)).await {
        assert_fails(outcome.unwrap(), Code::DeadlineExceeded, "");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_does_not_wait_for_dials_that_began_after_it() {
    // Each dial takes so long to fail that there is always one under way.
    let channel = retune::Channel::builder(many_hosts(50)).connector(|_| async {
        sleep(millis(fastrand::u64(100..300))).await;
        Err::<tokio::io::DuplexStream, _>(std::io::ErrorKind::ConnectionRefused.into())
    });
    let channel = channel.build().unwrap();
    for _ in 0..20 {
        let outcome = timeout(millis(302), put(&channel)).await.unwrap();
        assert_fails(outcome, Code::Unavailable, "cannot connect to h0:1");
    }
}

#[tokio::test(start_paused = true)]
async fn past_the_bound_the_newest_call_is_refused_at_once_and_the_rest_go_on() {
    let (network, start) = (Network::default(), Instant::now());
    let channel = network.builder("a:1").wait_for_ready(true).max_waiting_calls(3).build().unwrap();
    // Calls that have given up leave their places.
    join_all((0..3).map(|_| timeout(millis(1), put(&channel)))).await;

    let (waited, _node) = tokio::join!(join_all((0..3).map(|_| put(&channel))), async {
        idle().await;
        assert_fails(put(&channel).await, Code::ResourceExhausted, "`max_waiting_calls` (3)");
        assert!(start.elapsed() < millis(5));
        network.serve("a")
    });
    assert!(waited.iter().all(Result::is_ok));
}

#[test]
fn a_bound_of_zero_is_rejected() {
    let builder = || Network::default().builder("a:1");
    assert_invalid(builder().max_waiting_calls(0).build(), "max_waiting_calls");
    assert_invalid(builder().max_connections_per_endpoint(0).build(), "max_connections_per");
    assert_invalid(builder().max_unread_bytes(0).build(), "max_unread_bytes");
}

#[tokio::test(start_paused = true)]
async fn a_deadline_that_passes_before_the_request_has_left_says_what_it_waited_for() {
    let network = Network::default();
    let _silent = network.listen("silent");
    let full = network.serve_with("full", |it| it.max_concurrent_streams(1).max_connections(1));
    let no_sets = futures_util::stream::pending::<std::io::Result<Vec<String>>>;
    for is_intercepted in [false, true] {
        let cases = [
            (Target::from("down:1"), "waiting for a connection: cannot connect to down:1"),
            (Target::from("silent:1"), "waiting for a connection: silent:1 has not answered"),
            (Target::stream("fleet", no_sets()), "still being resolved"),
            (Target::from("full:1"), "waiting for a stream: full:1 has none free"),
        ];
        for (target, cause) in cases {
            let channel = network.builder(target).wait_for_ready(true).build().unwrap();
            if is_intercepted {
                let audit = retune::Chain::new().with(Pass);
                channel.control().set_interceptors(audit).unwrap();
            }
            let held = match cause.contains("full") {
                true => Some(full.hold(&channel, retune::Shape::Unary).await),
                false => None,
            };
            let outcome = put_request(&channel, within(secs(2), note(""))).await;
            assert_fails(outcome, Code::DeadlineExceeded, cause);
            if let Some(held) = held {
                full.finish(held).await;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_deadline_that_passes_behind_a_peer_that_reads_nothing_says_so() {
    let network = Network::default();
    let (mut accepted, channel) = (network.listen("a"), network.channel("a:1"));
    let accept =
        async { retune_tests::frames::HandWritten::accept(accepted.recv().await.unwrap()).await };
    let (_silent, connected) = tokio::join!(accept, channel.connect());
    connected.unwrap();
    let mut outcome = Ok(());
    for _ in 0..2_000 {
        let mut request = within(millis(10), note(""));
        // Headers need no window, so they fill the socket.
        request.metadata_mut().insert("padding", "x".repeat(8 << 10).parse().unwrap());
        outcome = put_request(&channel, request).await;
    }
    assert_fails(outcome, Code::DeadlineExceeded, "the connection to a:1 takes no writes");
}
