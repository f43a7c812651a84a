//! Backoff, wait-for-ready, and connections that a server ends.

use futures_util::future::join_all;
use retune::{Shape, WaitForReady};
use retune_tests::{idle, millis, note, secs};
use tokio::time::{Instant, sleep, timeout};
use tonic::Code;

use retune_tests::frames::HandWritten;
use retune_tests::network::Network;
use retune_tests::node::{assert_fails, failures_in, put, put_request, within};

fn gaps(dials: &[Instant]) -> Vec<f64> {
    dials.windows(2).map(|at| (at[1] - at[0]).as_secs_f64()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_channel_dials_nothing_until_it_is_used() {
    let network = Network::default();
    let (_node, channel) = (network.serve("a"), network.channel("a:1"));
    sleep(secs(60)).await;
    assert_eq!(network.dials("a").len(), 0);
    channel.connect().await.unwrap();
    assert_eq!(failures_in(3, &channel).await, 0);
    assert_eq!(network.dials("a").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_backoff_that_was_set_is_obeyed_however_many_calls_come() {
    let network = Network::default();
    let channel = network.builder("a:1").reconnect_backoff(secs(1), secs(120)).build().unwrap();
    for _ in 0..1_000 {
        assert_fails(put(&channel).await, Code::Unavailable, "cannot connect to a:1");
        sleep(secs(1)).await;
    }
    assert_back_off_as_grpc_prescribes(&network.dials("a"));
}

#[tokio::test(start_paused = true)]
async fn with_no_calls_failed_dials_back_off_as_grpc_prescribes() {
    let network = Network::default();
    let channel = network.channel("a:1");
    put(&channel).await.unwrap_err();
    sleep(secs(1_000)).await;
    assert_back_off_as_grpc_prescribes(&network.dials("a"));
}

fn assert_back_off_as_grpc_prescribes(dials: &[Instant]) {
    let nominal = (0..).map(|step| 1.6_f64.powi(step).min(120.0));
    let ratios: Vec<_> = gaps(dials).iter().zip(nominal).map(|(a, b)| a / b).collect();
    assert!(ratios.len() > 13 && ratios.iter().all(|it| (0.799..1.202).contains(it)), "{ratios:?}");
    assert!(ratios.iter().any(|ratio| (ratio - 1.0).abs() > 0.02), "no jitter: {ratios:?}");
}

#[tokio::test(start_paused = true)]
async fn a_connection_resets_the_backoff() {
    let network = Network::default();
    let channel = network.builder("a:1").reconnect_backoff(secs(2), secs(50)).build().unwrap();
    put(&channel).await.unwrap_err();
    sleep(secs(500)).await;
    let node = network.serve("a");
    sleep(secs(61)).await;
    put(&channel).await.unwrap();

    node.server.stop(secs(1)).await;
    let earlier = network.dials("a").len();
    put(&channel).await.unwrap_err();
    sleep(secs(3)).await;
    assert!(matches!(gaps(&network.dials("a")[earlier..])[..], [1.6..2.41]));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_never_speaks_fails_the_dial_after_twenty_seconds() {
    let (network, start) = (Network::default(), Instant::now());
    let _silent = network.listen("a");
    assert_fails(put(&network.channel("a:1")).await, Code::Unavailable, "no answer within 20s");
    assert_eq!(start.elapsed().as_secs(), 20);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_greets_every_connection_with_goaway_is_not_dialled_in_a_loop() {
    let network = Network::default();
    let mut accepted = network.listen("a");
    tokio::spawn(async move {
        let mut open = Vec::new();
        while let Some(io) = accepted.recv().await.filter(|_| open.len() < 100) {
            let mut server = HandWritten::accept(io).await;
            server.go_away(0).await;
            open.push(server);
        }
    });
    assert_fails(put(&network.channel("a:1")).await, Code::Unavailable, "a:1");
    assert_eq!(network.dials("a").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn wait_for_ready_holds_a_call_until_a_server_comes_or_its_deadline() {
    let (network, start) = (Network::default(), Instant::now());
    let channel = network.builder("a:1").wait_for_ready(true).build().unwrap();
    let late = put_request(&channel, within(secs(5), note(""))).await;
    assert_fails(late, Code::DeadlineExceeded, "");
    assert_eq!(start.elapsed().as_secs(), 5);

    let (waited, _node) = tokio::join!(put(&channel), async {
        sleep(secs(30)).await;
        network.serve("a")
    });
    waited.unwrap();
}

#[tokio::test(start_paused = true)]
async fn one_call_can_override_wait_for_ready_either_way() {
    for (wait, code) in [(true, Code::DeadlineExceeded), (false, Code::Unavailable)] {
        let channel = Network::default().builder("a:1").wait_for_ready(!wait).build().unwrap();
        let mut request = within(secs(5), note(""));
        request.extensions_mut().insert(WaitForReady(wait));
        assert_fails(put_request(&channel, request).await, code, "");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_server_that_restarts_between_calls_fails_none() {
    let network = Network::default();
    let channel = network.channel("a:1");
    for _ in 0..3 {
        let node = network.serve("a");
        put(&channel).await.unwrap();
        node.server.stop(secs(1)).await;
        sleep(millis(300)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn when_the_last_server_goes_the_ones_in_backoff_are_dialled_at_once() {
    let network = Network::default();
    let (last, channel) = (network.serve("a"), network.channel("a:1,b:1"));
    put(&channel).await.unwrap();
    sleep(secs(600)).await;

    let _back = network.serve("b");
    last.server.stop(secs(1)).await;
    timeout(millis(1), put(&channel)).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn after_goaway_old_calls_finish_where_they_are_and_new_ones_reconnect() {
    let network = Network::default();
    let (old, channel) = (network.serve("a"), network.channel("a:1"));
    let held = old.hold(&channel, Shape::Duplex).await;
    let new = network.serve("a");
    tokio::join!(old.server.stop(secs(60)), async {
        idle().await;
        put(&channel).await.unwrap();
        old.finish(held).await;
    });
    assert_eq!((old.hits(), new.hits()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn connections_are_replaced_at_a_jittered_age_and_no_call_fails() {
    let network = Network::default();
    let node = network.serve_with("a", |server| server.max_connection_age(millis(200)));
    let channel = network.channel("a:1");
    let long = node.hold(&channel, Shape::ServerStreaming).await;
    join_all((0..2).map(|_| async {
        for _ in 0..2_000 {
            put(&channel).await.unwrap();
            idle().await;
        }
    }))
    .await;
    node.finish(long).await;

    assert_eq!(node.hits(), 4_001);
    let ages = gaps(&network.dials("a"));
    assert!(ages.len() >= 8 && ages.iter().all(|age| (0.179..0.224).contains(age)), "{ages:?}");
    assert!(ages.iter().any(|age| (age - ages[0]).abs() > 0.002), "no jitter: {ages:?}");
}

#[tokio::test(start_paused = true)]
async fn calls_that_outlast_the_age_and_its_grace_are_unavailable() {
    let (network, start) = (Network::default(), Instant::now());
    let node = network
        .serve_with("a", |it| it.max_connection_age(secs(10)).max_connection_age_grace(secs(20)));
    let channel = network.channel("a:1");
    let held = node.hold(&channel, Shape::ServerStreaming).await;
    assert_fails(held.await.unwrap(), Code::Unavailable, "");
    assert!((29..=31).contains(&start.elapsed().as_secs()));
    put(&channel).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_server_that_closes_each_connection_just_after_it_opens_is_not_dialled_in_a_loop() {
    let network = Network::default();
    let mut accepted = network.listen("flapping");
    tokio::spawn(async move {
        while let Some(io) = accepted.recv().await {
            let _server = HandWritten::accept(io).await;
            idle().await;
        }
    });
    let _up = network.serve("up");
    let _channel = network.connected(&["up", "flapping"], |it| it).await;
    sleep(secs(60)).await;
    let dials = network.dials("flapping").len();
    assert!((4..15).contains(&dials), "{dials}");
}

#[tokio::test(start_paused = true)]
async fn a_server_that_goes_away_and_refuses_each_request_is_not_dialled_in_a_loop() {
    for refuses_later in [false, true] {
        let network = Network::default();
        let mut accepted = network.listen("a");
        tokio::spawn(async move {
            while let Some(io) = accepted.recv().await {
                tokio::spawn(async move {
                    let mut server = HandWritten::accept(io).await;
                    while let Some(id) = server.try_next_request().await {
                        server.go_away(u32::MAX >> 1).await;
                        if refuses_later {
                            idle().await;
                        }
                        server.refuse(id).await;
                    }
                });
            }
        });
        let (channel, start) = (network.channel("a:1"), Instant::now());
        while start.elapsed() < secs(2) {
            assert_fails(put(&channel).await, Code::Unavailable, "a:1");
            sleep(millis(10)).await;
        }
        let dials = network.dials("a").len();
        assert!(dials < 20, "{dials}");

        let _well = network.serve("a");
        sleep(secs(1)).await;
        put(&channel).await.unwrap();
    }
}
