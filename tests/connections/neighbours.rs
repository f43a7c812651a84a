//! What one client or call does, or fails to do, costs its neighbours nothing.

use std::convert::Infallible;
use std::future::poll_fn;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use h2::Reason;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use retune::{Http2, Limits, Shape};
use retune_tests::link::{Link, State, put, sized};
use retune_tests::peers::{HEADERS, PREFACE, grpc_request, h2_client, on_stream};
use retune_tests::{
    EchoClient, GET, HOLD, call, idle, methods, millis, note, open_chat, raw, secs,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};
use tonic::body::Body;
use tower::{ServiceExt, service_fn};

use crate::assert_fails;

/// A handler that keeps its request, and never reads it.
async fn deaf(_request: Request<Body>) -> Result<Response<Body>, Infallible> {
    std::future::pending().await
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_freed_when_its_client_cancels_after_the_handler_has_finished() {
    // Each reply is behind the stream's window, or behind the connection's.
    for (bytes, window) in [(100, 10), (100_000, 65_535), (100_000, 1 << 20)] {
        let link = Link::default();
        let reply = service_fn(move |_: Request<Body>| async move {
            let frames = [
                Frame::data(raw::framed(&sized(bytes, 0))),
                Frame::trailers(raw::fields(&[("grpc-status", "0")])),
            ];
            let body = StreamBody::new(stream::iter(frames).map(Ok::<_, Infallible>));
            Ok::<_, Infallible>(Response::new(body))
        });
        let _server = link.serve(|server| server.max_concurrent_streams(2).add_routes(reply));
        let mut client =
            h2_client(&link, h2::client::Builder::new().initial_window_size(window)).await;
        for _ in 0..10 {
            let request = grpc_request("/any.Any/Chat").body(()).unwrap();
            let (response, mut upload) = client.send_request(request, false).unwrap();
            let _unread = response.await.unwrap();
            idle().await;
            upload.send_reset(Reason::CANCEL);
            idle().await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_is_never_read_holds_no_permit_and_is_reset_at_its_deadline() {
    for (path, times) in [(GET, 0), ("/echo.Echo/Download", 100)] {
        let link = Link::default();
        let limits = Limits { concurrency: Some(10), ..Limits::default() };
        let (server, _) =
            link.serve(|server| server.methods(methods()).limits(limits).timeout(secs(1)));
        let (mut client, start) =
            (h2_client(&link, &h2::client::Builder::new()).await, Instant::now());
        let mut unread = Vec::new();
        for _ in 0..if times == 0 { 30 } else { 10 } {
            // The policy's timeout covers the unary call, and the stream has to bring its own.
            let own_timeout = if path == GET { "1H" } else { "1S" };
            let request = grpc_request(path).header("grpc-timeout", own_timeout).body(()).unwrap();
            let (response, mut upload) = client.send_request(request, false).unwrap();
            upload.send_data(raw::framed(&sized(200_000, times)), true).unwrap();
            let response = response.await.unwrap();
            assert!(!response.headers().contains_key("grpc-status"));
            unread.push((response, upload));
        }
        for (_, upload) in &mut unread {
            let reset = timeout(secs(2), poll_fn(|cx| upload.poll_reset(cx))).await;
            assert_eq!(reset.unwrap().unwrap(), Reason::CANCEL);
        }
        assert!((secs(1)..millis(1_200)).contains(&start.elapsed()), "{:?}", start.elapsed());
        assert_eq!(server.control().in_flight(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn one_connections_unread_uploads_fail_no_call_of_another() {
    let link = Link::default();
    let _server = link.serve(|it| it.add_routes(service_fn(deaf)).max_unread_bytes(16 << 20));
    let (greedy, ordinary) = (link.channel(), link.channel());
    let upload = || {
        let body = http_body_util::Full::new(Bytes::from(vec![0; 64_000]));
        let request = grpc_request("/deaf.Deaf/Send").body(Body::new(body)).unwrap();
        tokio::spawn(greedy.clone().oneshot(request))
    };
    let mut uploads: Vec<_> = (0..300).map(|_| upload()).collect();
    idle().await;
    for _ in 0..80 {
        uploads.push(upload());
        idle().await;
        put(&ordinary, 100_000, secs(1)).await.unwrap();
    }
    let kept = uploads.iter().filter(|upload| !upload.is_finished()).count();
    assert!(((16 << 20) / 64_000 - 3..=(16 << 20) / 64_000).contains(&kept), "{kept}");
}

#[tokio::test(start_paused = true)]
async fn a_channels_unread_streams_fail_no_call_that_reads_its_reply() {
    let link = Link::default();
    let _server = link.serve(|server| server);
    let channel = link.builder().max_unread_bytes(4 << 20).build().unwrap();
    let mut unread = Vec::new();
    for round in 0..160 {
        let stream = EchoClient::new(channel.clone()).download(sized(8_000, 8)).await;
        unread.push(stream.unwrap().into_inner());
        idle().await;
        if round >= 80 {
            put(&channel, 100_000, secs(1)).await.unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn large_requests_from_many_quiet_clients_all_pass_a_queue() {
    quiet_clients_pass_a_queue(0).await;
}

/// The gaps give a busy connection time to shrink its window, so only a quiet one's can be at fault.
#[tokio::test(start_paused = true)]
async fn large_requests_from_quiet_clients_pass_a_queue_when_they_come_one_by_one() {
    quiet_clients_pass_a_queue(20).await;
}

async fn quiet_clients_pass_a_queue(gap_millis: u64) {
    let link = Link::with_round_trip(millis(2));
    let limits = Limits { concurrency: Some(5), queue: 100, ..Limits::default() };
    let (_server, service) = link.serve(|it| it.limits(limits).max_unread_bytes(16 << 20));
    let channels: Vec<_> = (0..40).map(|_| link.channel()).collect();
    for channel in &channels {
        // Enough for the connection's window to grow.
        let notes = stream::repeat(sized(100_000, 0)).take(30);
        EchoClient::new(channel.clone()).upload(notes).await.unwrap();
    }
    sleep(secs(5)).await;
    for _ in 0..5 {
        tokio::spawn(call(channels[0].clone(), Shape::Unary, note(HOLD)));
        service.hold.reached().await;
    }
    let calls = join_all(channels.iter().zip(0..).map(|(channel, number)| async move {
        // Even a sleep of no length may wait for the timer's next tick.
        if gap_millis > 0 {
            sleep(millis(gap_millis * number)).await;
        }
        put(channel, 1_000_000, secs(60)).await
    }));
    let (outcomes, ()) = tokio::join!(calls, async {
        sleep(secs(1)).await;
        (0..5).for_each(|_| service.hold.release());
    });
    outcomes.into_iter().for_each(Result::unwrap);
}

#[tokio::test(start_paused = true)]
async fn cancelled_streams_of_tiny_messages_spare_their_connection() {
    let tiny = service_fn(|_: Request<Body>| async {
        let message = || Ok::<_, Infallible>(Frame::data(Bytes::from_static(&[0; 5])));
        Ok::<_, Infallible>(Response::new(StreamBody::new(
            stream::repeat_with(message).take(2_000),
        )))
    });
    let link = Link::with_round_trip(millis(100));
    let _server = link.serve(|server| server.add_routes(tiny));
    let http2 = Http2 { connection_window: 65_535, ..Http2::default() };
    let channel = link.builder().http2(http2).build().unwrap();
    let (sender, mut replies) = open_chat(&channel).await;
    for _ in 0..20 {
        // Each is cancelled while its messages are on their way.
        let request = grpc_request("/tiny.Tiny/Watch").body(Body::empty()).unwrap();
        let first = async { channel.clone().oneshot(request).await?.frame().await.unwrap() };
        timeout(millis(75), first).await.unwrap_err();
        sleep(millis(200)).await;
    }
    sender.send(note("still here")).unwrap();
    assert_eq!(replies.message().await.unwrap(), Some(note("still here")));
}

#[tokio::test(start_paused = true)]
async fn uploads_that_expire_during_a_stall_of_the_link_spare_their_connection() {
    let link = Link::default();
    let (_server, service) = link.serve(|server| server.timeout(secs(2)));
    let mut client = h2_client(&link, &h2::client::Builder::new()).await;
    idle().await;
    let mut open = |path| client.send_request(grpc_request(path).body(()).unwrap(), false).unwrap();
    let mut uploads: Vec<_> = (0..1_100).map(|_| open("/echo.Echo/Upload")).collect();
    idle().await;
    assert_eq!(service.running(), 1_100);

    link.set(State::Frozen);
    for (_, upload) in &mut uploads {
        upload.send_data(raw::framed(&note("late")), false).unwrap();
    }
    sleep(secs(3)).await;
    // h2 times its memory of a reset by the real clock, and keeps it for 5 s by default.
    std::thread::sleep(millis(5_200));
    link.set(State::Up);
    sleep(secs(1)).await;

    let (response, mut request) = open(GET);
    request.send_data(raw::framed(&note("hello")), true).unwrap();
    assert!(!response.await.unwrap().headers().contains_key("grpc-status"));
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_malformed_requests_loses_its_connection() {
    let link = Link::default();
    let _server = link.serve(|server| server);
    let (mut from_server, mut to_server) = tokio::io::split(link.dial().unwrap());
    // Each has a method and nothing else.
    let requests = (0..2_000).flat_map(|n| on_stream(2 * n + 1, HEADERS, 5, &[0x83]));
    to_server.write_all(&[PREFACE, &requests.collect::<Vec<_>>()].concat()).await.unwrap();
    let mut answer = Vec::new();
    timeout(secs(1), from_server.read_to_end(&mut answer)).await.unwrap().unwrap();
    assert!(answer.ends_with(b"too_many_internal_resets"));
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_requests_past_the_announced_metadata_limit_loses_its_connection() {
    let link = Link::default();
    let _server = link.serve(|server| server);
    let (mut from_server, mut to_server) = tokio::io::split(link.dial().unwrap());
    // The first request puts a field of 4,000 bytes in HPACK's table, and each refers to it 70 times.
    let field = [&[0x40, 1, b'x', 0x7f, 0xa1, 0x1e][..], &[b'x'; 4_000]].concat();
    let requests = (0..1_500).flat_map(|n| {
        let block =
            [&[0x83, 0x86, 0x84][..], if n == 0 { &*field } else { &[] }, &[0xbe; 70]].concat();
        on_stream(2 * n + 1, HEADERS, 5, &block)
    });
    to_server.write_all(&[PREFACE, &requests.collect::<Vec<_>>()].concat()).await.unwrap();
    let mut answers = Vec::new();
    timeout(secs(1), from_server.read_to_end(&mut answers)).await.unwrap().unwrap();
    assert!(answers.len() > 1_000 * 9, "the connection closed before the cap");
}

#[tokio::test(start_paused = true)]
async fn at_the_limit_a_connection_that_has_been_idle_for_ten_seconds_makes_room() {
    let link = Link::default();
    let _server = link.serve(|server| server.max_connections(3));
    let (busy, recent) = (link.channel(), link.channel());
    let (sender, mut replies) = open_chat(&busy).await;
    put(&recent, 0, secs(1)).await.unwrap();
    let mut silent = link.dial().unwrap();
    silent.write_all(PREFACE).await.unwrap();

    sleep(secs(9)).await;
    put(&recent, 0, secs(1)).await.unwrap();
    let refused = async || put(&link.channel(), 0, secs(5)).await;
    assert_fails(refused().await, tonic::Code::Unavailable, "cannot connect");
    sleep(secs(2)).await;
    let newcomer = link.channel();
    put(&newcomer, 0, millis(10)).await.unwrap();
    timeout(secs(1), silent.read_to_end(&mut Vec::new())).await.unwrap().unwrap();
    assert_fails(refused().await, tonic::Code::Unavailable, "cannot connect");

    // A connection that has made calls gives way too, and one with a call open never does.
    sleep(secs(9)).await;
    put(&link.channel(), 0, millis(10)).await.unwrap();
    sender.send(note("still here")).unwrap();
    assert_eq!(replies.message().await.unwrap(), Some(note("still here")));
}
