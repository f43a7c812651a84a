//! Each limit refuses quickly, and spares the other calls.

use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream;
use retune::{Channel, CircuitBreaker, Http2, Keepalive, Server, Shape};
use retune_tests::{EchoClient, EchoServer, Note, Service, idle, millis, note, secs};
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, sleep};
use tonic::{Code, Request, Status};
use tower::util::MapResponseLayer;

use retune_tests::network::Network;
use retune_tests::node::{assert_fails, assert_invalid, put, put_request, within};

fn with_metadata_of(bytes: usize) -> Request<Note> {
    let mut request = Request::new(note(""));
    request.metadata_mut().insert("large", "x".repeat(bytes).parse().unwrap());
    request
}

fn roomy() -> Http2 {
    Http2 { max_header_list_size: 128 << 10, ..Default::default() }
}

#[tokio::test(start_paused = true)]
async fn a_request_with_too_much_metadata_fails_alone() {
    let network = Network::default();
    let node = network.serve("a");
    for http2 in [Http2::default(), roomy()] {
        let channel = network.builder("a:1").http2(http2).build().unwrap();
        let held = node.hold(&channel, Shape::Duplex).await;
        put_request(&channel, with_metadata_of(15_000)).await.unwrap();
        let refused = put_request(&channel, with_metadata_of(17_000)).await;
        assert_fails(refused, Code::ResourceExhausted, "`max_header_list_size` (16384 bytes)");
        node.finish(held).await;
    }
}

#[tokio::test(start_paused = true)]
async fn both_sides_can_raise_the_limit_on_metadata() {
    let network = Network::default();
    let _node = network.serve_with("a", |server| server.http2(roomy()));
    let channel = network.builder("a:1").http2(roomy()).build().unwrap();
    put_request(&channel, with_metadata_of(100_000)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_status_too_large_to_send_keeps_its_code_and_the_start_of_its_message() {
    let network = Network::default();
    let (node, channel) = (network.serve("a"), network.channel("a:1"));
    let held = node.hold(&channel, Shape::Duplex).await;
    node.service.fail_with(Status::not_found("é".repeat(500_000)));
    assert_fails(put(&channel).await, Code::NotFound, "éé (the response's metadata is over");
    node.finish(held).await;
}

#[tokio::test(start_paused = true)]
async fn a_thousand_large_uploads_pass_through_ten_streams() {
    let network = Network::default();
    let node = network.serve_with("a", |server| server.max_concurrent_streams(10));
    let control = node.server.control();
    node.service.script(move |_| {
        assert!(control.in_flight() <= 10);
        Ok(())
    });
    let channel = network.builder("a:1").max_connections_per_endpoint(1).build().unwrap();
    let uploads = (0..1_000).map(|_| {
        let mut client = EchoClient::new(channel.clone());
        let large = (0..3).map(|_| Note { payload: vec![0; 100_000], ..note("") });
        async move { client.upload(stream::iter(large)).await.unwrap().into_inner().number }
    });
    assert_eq!(join_all(uploads).await, [3; 1_000]);
    assert_eq!((node.hits(), network.dials("a").len()), (1_000, 1));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_for_a_stream_obeys_its_deadline_and_never_reaches_the_server() {
    let (network, start) = (Network::default(), Instant::now());
    let node = network.serve_with("a", |server| server.max_concurrent_streams(1));
    let channel = network.builder("a:1").max_connections_per_endpoint(1).build().unwrap();
    let held = node.hold(&channel, Shape::Unary).await;
    let waiting = (0..100).map(|_| put_request(&channel, within(secs(2), note(""))));
    for outcome in join_all(waiting).await {
        assert_fails(outcome, Code::DeadlineExceeded, "");
    }
    assert_eq!(start.elapsed().as_secs(), 2);

    let (patient, ()) = tokio::join!(put(&channel), node.finish(held));
    patient.unwrap();
    assert_eq!(node.hits(), 2);
}

#[tokio::test(start_paused = true)]
async fn calls_that_wait_for_a_stream_move_on_when_their_server_drains() {
    let network = Network::default();
    let old = network.serve_with("a", |server| server.max_concurrent_streams(1));
    let channel = network.builder("a:1").max_connections_per_endpoint(1).build().unwrap();
    let _held = old.hold(&channel, Shape::Unary).await;
    let (waited, new) = tokio::join!(put(&channel), async {
        let new = network.serve("a");
        old.server.stop(secs(60)).await;
        new
    });
    waited.unwrap();
    assert_eq!(new.hits(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_server_announces_its_default_limit_on_streams() {
    let network = Network::default();
    let (_node, client) = (network.serve("a"), network.h2_client("a").await);
    idle().await;
    assert_eq!(client.current_max_send_streams(), 16_384);
}

#[tokio::test(start_paused = true)]
async fn a_connection_past_the_limit_is_closed_at_once_until_another_has_ended() {
    let (network, start) = (Network::default(), Instant::now());
    let _node = network.serve_with("a", |server| server.max_connections(1));
    let (first, second) = (network.channel("a:1"), network.channel("a:1"));
    put(&first).await.unwrap();
    assert_fails(put(&second).await, Code::Unavailable, "cannot connect to a:1");
    put(&first).await.unwrap();
    assert!(start.elapsed().is_zero());

    drop(first);
    sleep(secs(2)).await;
    put(&second).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_client_that_never_greets_is_dropped_at_the_handshake_timeout() {
    let (network, start) = (Network::default(), Instant::now());
    let _node = network.serve_with("a", |server| server.handshake_timeout(secs(3)));
    network.dial("a").unwrap().read_to_end(&mut Vec::new()).await.unwrap();
    assert_eq!(start.elapsed().as_secs(), 3);
}

#[tokio::test(start_paused = true)]
async fn the_largest_value_of_every_option_works() {
    let (network, never) = (Network::default(), Duration::MAX);
    let keepalive = Keepalive { interval: never, timeout: never, while_idle: true };
    let http2 = Http2 {
        stream_window: u32::MAX / 2,
        connection_window: u32::MAX / 2,
        max_frame_size: (16 << 20) - 1,
        max_header_list_size: 512 << 10,
    };
    let node = network.serve_with("a", |server| {
        let server = server.http2(http2).keepalive(keepalive).handshake_timeout(never);
        let server = server.max_connection_age(never).max_connection_age_grace(never);
        let server = server.max_open_calls(u32::MAX).max_unsent_bytes(usize::MAX);
        server.max_connections(u32::MAX).max_concurrent_streams(u32::MAX)
    });
    let channel = network.builder("down:1,a:1").http2(http2).keepalive(keepalive);
    let channel = channel.connect_timeout(never).reconnect_backoff(never, never).dns_refresh(never);
    let channel = channel.build().unwrap();
    put(&channel).await.unwrap();
    channel.stop(never).await;
    node.server.stop(never).await;
}

#[test]
fn an_option_out_of_range_is_an_error_that_names_it() {
    let (channel, zero) = (|| Channel::builder("a:1"), Duration::ZERO);
    let http2 = Http2::default();
    for (builder, field) in [
        (channel().http2(Http2 { stream_window: 1, ..http2 }), "stream_window"),
        (channel().http2(Http2 { connection_window: u32::MAX, ..http2 }), "connection_window"),
        (channel().http2(Http2 { max_frame_size: 1 << 24, ..http2 }), "max_frame_size"),
        (channel().http2(Http2 { max_header_list_size: 0, ..http2 }), "max_header_list_size"),
        (channel().keepalive(Keepalive::every(zero)), "keepalive.interval"),
        (channel().tcp_keepalive(millis(999)), "tcp_keepalive"),
        (channel().tcp_keepalive(secs(1)).tcp_keepalive_probes(secs(1), 0), "tcp_keepalive_probes"),
        (channel().tcp_keepalive_probes(secs(1), 3), "tcp_keepalive"),
        (channel().connect_timeout(zero), "connect_timeout"),
        (channel().reconnect_backoff(secs(2), secs(1)), "reconnect_backoff"),
        (channel().dns_refresh(zero), "dns_refresh"),
        (channel().authority("a b"), "authority"),
        (channel().user_agent("a\r\nb: c"), "user_agent"),
        (
            channel().circuit_breaker(CircuitBreaker { failures: 0, cool_down: secs(1) }),
            "circuit_breaker.failures",
        ),
    ] {
        assert_invalid(builder.build(), &format!("`{field}` must be"));
    }
    let (server, echo) = (Server::builder, EchoServer::new(Service::default()));
    for (builder, field) in [
        (server().max_concurrent_streams(0), "max_concurrent_streams"),
        (server().max_connections(0), "max_connections"),
        (server().max_unread_bytes(1 << 20), "max_unread_bytes"),
        (server().max_unsent_bytes(1 << 20), "max_unsent_bytes"),
        (server().max_open_calls(0), "max_open_calls"),
        (server().handshake_timeout(zero), "handshake_timeout"),
        (server().max_connection_age(zero), "max_connection_age"),
        (server().add_service(echo.clone()).add_service(echo), "add_service"),
    ] {
        assert_invalid(builder.build(), &format!("`{field}` must be"));
    }
}

#[tokio::test(start_paused = true)]
async fn response_headers_too_large_to_send_are_resource_exhausted() {
    let enlarge = MapResponseLayer::new(|mut response: http::Response<tonic::body::Body>| {
        response.headers_mut().insert("large", "x".repeat(17_000).parse().unwrap());
        response
    });
    let network = Network::default();
    let _node = network.serve_with("a", |server| server.layer(enlarge));
    assert_fails(put(&network.channel("a:1")).await, Code::ResourceExhausted, "16384 bytes");
}
