//! How the default balancer shares calls when endpoints fail, hang, lag or hold idle streams.

use futures_util::future::join_all;
use futures_util::stream;
use retune::{Channel, Shape};
use retune_tests::{EchoClient, HOLD, call, idle, millis, note, open_chat, secs};
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};

use retune_tests::network::Network;
use retune_tests::node::{failures_in, put, put_request, within};

use crate::pace::{Backend, fleet};

/// Makes 600 calls from `callers` loops, each with a deadline of 100 ms.
async fn load(callers: usize, channel: &Channel) {
    join_all((0..callers).map(|_| async {
        for _ in 0..600 / callers {
            _ = put_request(channel, within(millis(100), note(""))).await;
        }
    }))
    .await;
}

#[track_caller]
fn assert_share(backend: &Backend, percent: std::ops::Range<usize>) {
    let share = backend.calls() / 6;
    assert!(percent.contains(&share), "it got {share}% of the calls");
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_fails_at_once_gets_few_calls_until_it_is_well() {
    let cases = [(1, Code::Unavailable), (20, Code::Internal), (20, Code::ResourceExhausted)];
    for (callers, code) in cases {
        let ([_good, bad], channel) = &fleet(["good", "bad"]).await;
        bad.takes(millis(0));
        bad.node.service.fail_with(Status::new(code, ""));
        load(callers, channel).await;
        assert_share(bad, 0..10);

        bad.takes(millis(10));
        bad.node.service.script(|_| Ok(()));
        load(callers, channel).await;
        assert_share(bad, 35..65);
    }
}

#[tokio::test(start_paused = true)]
async fn failing_backends_get_few_calls_even_when_they_are_most_of_the_fleet() {
    let (backends, channel) = &fleet(["good", "a", "b", "c"]).await;
    backends[1..].iter().for_each(|bad| bad.node.service.fail_with(Status::unavailable("")));
    load(10, channel).await;
    assert_share(&backends[0], 90..101);
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_never_answers_gets_few_calls_until_it_is_well() {
    for callers in [1, 20] {
        let ([_good, silent], channel) = &fleet(["good", "silent"]).await;
        silent.takes(secs(3600));
        load(callers, channel).await;
        assert_share(silent, 0..10);

        silent.takes(millis(10));
        load(callers, channel).await;
        assert_share(silent, 35..65);
    }
}

#[tokio::test(start_paused = true)]
async fn silence_counts_however_the_caller_gives_up_and_however_rarely_it_calls() {
    let ([_good, silent], channel) = &fleet(["good", "silent"]).await;
    silent.takes(secs(3600));
    for _ in 0..600 {
        _ = timeout(millis(100), put(channel)).await;
        sleep(secs(60)).await;
    }
    assert_share(silent, 0..10);
}

#[tokio::test(start_paused = true)]
async fn a_silent_backend_traps_few_calls_that_have_no_deadline() {
    let ([_good, silent], channel) = &fleet(["good", "silent"]).await;
    silent.takes(secs(3600));
    for _ in 0..600 {
        tokio::spawn(call(channel.clone(), Shape::Unary, note("")));
        sleep(millis(20)).await;
    }
    assert_share(silent, 0..2);
}

#[tokio::test(start_paused = true)]
async fn a_slow_backend_is_not_mistaken_for_an_idle_one() {
    let ([_quick, slow], channel) = &fleet(["quick", "slow"]).await;
    slow.takes(millis(90));
    load(20, channel).await;
    assert_share(slow, 1..10);
}

#[tokio::test(start_paused = true)]
async fn a_backend_with_idle_streams_gets_its_share() {
    for kind in ["streams with headers", "uploads", "long polls"] {
        let network = Network::default();
        let (old, channel) = (network.serve("old"), network.channel("old:1,new:1"));
        let mut chats = Vec::new();
        for _ in 0..200 {
            let mut client = EchoClient::new(channel.clone());
            match kind {
                "uploads" => {
                    _ = tokio::spawn(async move { client.upload(stream::pending()).await })
                }
                "long polls" => _ = tokio::spawn(async move { client.get(note(HOLD)).await }),
                _ => chats.push(open_chat(&channel).await),
            }
        }
        idle().await;
        assert_eq!(old.hits(), 200);

        let _new = network.serve("new");
        sleep(secs(120)).await;
        assert_eq!(failures_in(600, &channel).await, 0);
        let hits = old.hits();
        assert!((210..390).contains(&hits), "beside {kind} it got {hits} of 600 calls");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hung_backend_traps_few_calls_whatever_the_others_return() {
    async fn check<const N: usize>(hosts: [&str; N], code: Code, fail_one_in: usize, gap: u64) {
        let (backends, channel) = &fleet(hosts).await;
        backends[0].takes(secs(3600));
        for other in &backends[1..] {
            other.node.service.script(move |arrival| match arrival.number % fail_one_in {
                0 => Err(Status::new(code, "")),
                _ => Ok(()),
            });
        }
        for _ in 0..600 {
            tokio::spawn(call(channel.clone(), Shape::Unary, note("")));
            sleep(millis(gap)).await;
        }
        assert_share(&backends[0], 0..5);
    }
    for code in [Code::ResourceExhausted, Code::NotFound] {
        for (fail_one_in, gap) in [(2, 20), (2, 2), (1, 20), (1, 2)] {
            check(["hung", "a"], code, fail_one_in, gap).await;
            let ten = ["hung", "a", "b", "c", "d", "e", "f", "g", "h", "i"];
            check(ten, code, fail_one_in, gap).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn hung_backends_trap_few_calls_even_when_they_are_most_of_the_fleet() {
    async fn check<const N: usize>(hosts: [&str; N], hung: usize, gap: u64) {
        let (backends, channel) = &fleet(hosts).await;
        backends[..hung].iter().for_each(|backend| backend.takes(secs(3600)));
        for _ in 0..600 {
            tokio::spawn(call(channel.clone(), Shape::Unary, note("")));
            sleep(millis(gap)).await;
        }
        backends[..hung].iter().for_each(|backend| assert_share(backend, 0..3));
    }
    for gap in [2, 20] {
        check(["a", "b", "c"], 2, gap).await;
        check(["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"], 5, gap).await;
        check(["a", "b", "c", "d", "e", "f"], 5, gap).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_backend_that_gets_its_calls_in_bursts_is_not_mistaken_for_a_hung_one() {
    let ([slow, bad], channel) = &fleet(["slow", "bad"]).await;
    slow.takes(millis(200));
    bad.takes(millis(0));
    bad.node.service.fail_with(Status::unavailable(""));
    for burst in 0..22 {
        if burst == 10 {
            bad.calls();
        }
        for _ in 0..50 {
            tokio::spawn(call(channel.clone(), Shape::Unary, note("")));
            sleep(millis(2)).await;
        }
        sleep(secs(1)).await;
    }
    assert_share(bad, 0..10);
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_returns_any_error_at_once_gets_no_more_than_its_even_share() {
    for code in [Code::PermissionDenied, Code::Aborted, Code::NotFound, Code::Unauthenticated] {
        let ([bad, ..], channel) = &fleet(["bad", "a", "b", "c"]).await;
        bad.takes(millis(0));
        bad.node.service.fail_with(Status::new(code, ""));
        load(20, channel).await;
        assert_share(bad, 5..25);

        bad.takes(millis(10));
        bad.node.service.script(|_| Ok(()));
        load(20, channel).await;
        assert_share(bad, 20..31);
    }
}
