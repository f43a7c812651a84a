//! Messages that nobody reads hold up no other call, and past the budget the stalled calls fail.

use std::convert::Infallible;

use futures_util::future::{join_all, poll_immediate};
use futures_util::{TryStreamExt, stream};
use http_body_util::BodyExt;
use retune::{Channel, Http2, ServerBuilder, Shape};
use retune_tests::{
    EchoClient, HOLD, Journal, Note, Service, call, idle, millis, note, open_chat, secs,
};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tonic::body::Body;
use tonic::{Code, Status};
use tower::limit::GlobalConcurrencyLimitLayer;
use tower::{ServiceExt, service_fn};

use crate::assert_fails;
use retune_tests::link::{Link, put, sized};
use retune_tests::peers::grpc_request;

fn limit_to(calls: usize) -> impl FnOnce(ServerBuilder) -> ServerBuilder {
    move |server| server.layer(GlobalConcurrencyLimitLayer::new(calls))
}

/// Takes the one permit of a server with a limit of one.
async fn occupy(service: &Service, channel: &Channel) {
    tokio::spawn(call(channel.clone(), Shape::Unary, note(HOLD)));
    service.hold.reached().await;
}

/// Starts calls one after another, each once the last has sent all that it may.
async fn queue(
    channels: &[Channel],
    calls: usize,
    bytes: usize,
) -> Vec<JoinHandle<Result<(), Status>>> {
    let mut queued = Vec::new();
    for channel in channels.iter().cycle().take(calls) {
        let channel = channel.clone();
        queued.push(tokio::spawn(async move { put(&channel, bytes, secs(600)).await }));
        idle().await;
    }
    queued
}

#[tokio::test(start_paused = true)]
async fn replies_that_nobody_reads_hold_up_no_other_call_and_arrive_whole_later() {
    let link = Link::default();
    let (_server, channel) = (link.serve(|server| server), link.channel());
    let mut unread = Vec::new();
    for _ in 0..10 {
        let stream = EchoClient::new(channel.clone()).download(sized(8 << 10, 256)).await;
        unread.push(stream.unwrap().into_inner());
        idle().await;
        put(&channel, 0, millis(1)).await.unwrap();
    }
    put(&channel, 3 << 20, millis(1)).await.unwrap();
    for stream in unread {
        assert!(stream.try_collect::<Vec<_>>().await.unwrap() == vec![sized(8 << 10, 256); 256]);
    }
}

#[tokio::test(start_paused = true)]
async fn requests_that_nobody_reads_hold_up_no_other_call() {
    let deaf = service_fn(|_request: http::Request<Body>| async move {
        let _kept = _request;
        std::future::pending::<Result<http::Response<Body>, Infallible>>().await
    });
    let link = Link::default();
    let (_server, channel) = (link.serve(|server| server.add_routes(deaf)), link.channel());
    for _ in 0..10 {
        let body = http_body_util::Full::new(bytes::Bytes::from(vec![0; 2 << 20]));
        let request =
            grpc_request("/deaf.Deaf/Send").body(Body::new(body.map_err(|_| Status::ok(""))));
        tokio::spawn(channel.clone().oneshot(request.unwrap()));
        idle().await;
        put(&channel, 100_000, millis(1)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn large_requests_all_pass_a_concurrency_limit() {
    let link = Link::default();
    let _server = link.serve(limit_to(8));
    let channels = [link.channel(), link.channel()];
    // The calls that have the permits send last, behind all that the queued ones have sent.
    let admitted = (0..8).map(|_| {
        let mut client = EchoClient::new(channels[0].clone());
        let late = stream::once(async { (sleep(secs(1)).await, sized(256 << 10, 0)).1 });
        tokio::spawn(async move { client.upload(late).await.map(drop) })
    });
    let mut calls: Vec<_> = admitted.collect();
    idle().await;
    calls.extend(queue(&channels, 64, 256 << 10).await);
    let outcomes = tokio::time::timeout(secs(2), join_all(calls)).await.unwrap();
    outcomes.into_iter().for_each(|outcome| outcome.unwrap().unwrap());
}

#[tokio::test(start_paused = true)]
async fn past_the_servers_budget_only_the_excess_fails_and_the_rest_finish() {
    let link = Link::default();
    let (_server, service) = link.serve(|server| limit_to(1)(server).max_unread_bytes(4 << 20));
    let channels = [link.channel(), link.channel(), link.channel()];
    // Each round also shows that the last gave back all that it held.
    for bytes in [60_000, 15_000, 60_000] {
        occupy(&service, &channels[0]).await;
        let queued = queue(&channels, (6 << 20) / bytes, bytes).await;
        let (shed, kept): (Vec<_>, Vec<_>) = queued.into_iter().partition(JoinHandle::is_finished);
        assert_eq!(kept.len(), (4 << 20) / bytes);
        for call in shed {
            let saying = "`max_unread_bytes` (4194304 bytes)";
            assert_fails(call.await.unwrap(), Code::ResourceExhausted, saying);
        }
        service.hold.release();
        join_all(kept).await.into_iter().for_each(|outcome| outcome.unwrap().unwrap());
    }
}

#[tokio::test(start_paused = true)]
async fn replies_to_callers_that_stopped_polling_count_against_the_channels_budget() {
    let link = Link::default();
    let _server = link.serve(|server| server);
    let channel = link.builder().max_unread_bytes(4 << 20).build().unwrap();
    channel.connect().await.unwrap();
    let mut neglected = Vec::new();
    for _ in 0..100 {
        let mut client = EchoClient::new(channel.clone());
        let mut call = Box::pin(async move {
            let replies = client.download(sized(8 << 10, 7)).await?.into_inner();
            replies.try_collect::<Vec<_>>().await
        });
        assert!(poll_immediate(&mut call).await.is_none());
        neglected.push(call);
        idle().await;
    }
    let outcomes = join_all(neglected).await;
    let (whole, shed): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(Result::is_ok);
    assert!((60..95).contains(&whole.len()), "{} of 100 arrived", whole.len());
    assert!(whole.into_iter().all(|replies| replies.unwrap() == vec![sized(8 << 10, 7); 7]));
    for outcome in shed {
        assert_fails(outcome, Code::ResourceExhausted, "`max_unread_bytes`");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_read_goes_on_at_the_cost_of_one_that_is_not() {
    let link = Link::default();
    let (_server, service) = link.serve(|server| limit_to(1)(server).max_unread_bytes(4 << 20));
    let channel = link.channel();
    let (sender, mut replies) = open_chat(&channel).await;
    occupy(&service, &channel).await;
    let queued = queue(&[channel], (4 << 20) / 60_000, 60_000).await;
    assert!(!queued.iter().any(JoinHandle::is_finished));

    sender.send(sized(60_000, 0)).unwrap();
    assert!(replies.message().await.unwrap() == Some(sized(60_000, 0)));
    idle().await;
    assert_eq!(queued.iter().filter(|call| call.is_finished()).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn windows_shrink_before_the_budget_runs_out_and_recover_afterwards() {
    let link = Link::with_round_trip(millis(2));
    let (_server, service) = link.serve(|server| limit_to(1)(server).max_unread_bytes(16 << 20));
    let channel = link.channel();
    occupy(&service, &channel).await;
    // Together they are over twice the budget.
    let queued = queue(std::slice::from_ref(&channel), 40, 1_000_000).await;
    sleep(secs(1)).await;
    service.hold.release();
    join_all(queued).await.into_iter().for_each(|outcome| outcome.unwrap().unwrap());

    sleep(secs(1)).await;
    let start = Instant::now();
    let notes = stream::iter([sized(900_000, 0), Note::default()]);
    EchoClient::new(channel).upload(notes).await.unwrap();
    assert!(start.elapsed() < millis(2 * 3), "{:?}", start.elapsed());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn across_threads_each_stream_arrives_in_order_or_is_shed() {
    let link = Link::default();
    let _server = link.serve(|server| limit_to(2)(server).max_unread_bytes(4 << 20));
    let channels = [link.channel(), link.channel()];
    let chats = (0..32).map(|seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut size = move || 1 << random.u32(..17);
        let notes: Vec<_> = (0..100).map(|number| sized(size(), number)).collect();
        let mut client = EchoClient::new(channels[seed as usize % 2].clone());
        tokio::spawn(async move {
            let replies = client.chat(stream::iter(notes.clone())).await?.into_inner();
            Ok::<_, Status>(replies.try_collect::<Vec<_>>().await? == notes)
        })
    });
    for outcome in tokio::time::timeout(secs(120), join_all(chats)).await.unwrap() {
        match outcome.unwrap() {
            Ok(is_intact) => assert!(is_intact),
            shed => assert_fails(shed, Code::ResourceExhausted, "`max_unread_bytes`"),
        }
    }
    put(&channels[0], 1 << 20, secs(120)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_dropped_unread_gives_back_its_share_of_the_connections_window() {
    let drops_it_later = service_fn(|request: http::Request<Body>| async move {
        sleep(secs(1)).await;
        drop(request);
        std::future::pending::<Result<http::Response<Body>, Infallible>>().await
    });
    // One that fills its window, and many that each come whole.
    for (calls, bytes) in [(1, 2 << 20), (1_100, 1_000)] {
        let (link, http2) =
            (Link::default(), Http2 { connection_window: 1 << 20, ..Http2::default() });
        let (_server, _) = link.serve(|server| server.http2(http2).add_routes(drops_it_later));
        let channel = link.channel();
        for _ in 0..calls {
            let body = http_body_util::Full::new(bytes::Bytes::from(vec![0; bytes]));
            let request =
                grpc_request("/deaf.Deaf/Send").body(Body::new(body.map_err(|_| Status::ok(""))));
            tokio::spawn(channel.clone().oneshot(request.unwrap()));
        }
        sleep(secs(3)).await;
        put(&channel, 900_000, secs(1)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_servers_interceptors_get_the_status_of_a_call_that_it_sheds() {
    let (link, journal) = (Link::default(), Journal::default());
    let (_server, service) = link.serve(|server| {
        limit_to(1)(server).max_unread_bytes(4 << 20).interceptors(journal.chain("A"))
    });
    let channel = link.channel();
    occupy(&service, &channel).await;
    let queued = queue(&[channel], 75, 60_000).await;
    let (shed, seen) = (queued.iter().filter(|call| call.is_finished()).count(), journal.take());
    assert!(shed > 0 && seen.matches("A:ResourceExhausted").count() == shed, "{seen}");
}
