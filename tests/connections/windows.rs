//! Stream windows grow with the link, and only for a reader that keeps up.

use std::future::ready;
use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use hyper_util::rt::TokioIo;
use retune::{Channel, Http2, Keepalive, Shape};
use retune_tests::{EchoClient, EchoServer, Service, call, millis, secs};
use tokio::time::{Instant, sleep, timeout};
use tonic::transport::Endpoint;
use tower::service_fn;

use retune_tests::link::{Link, State, put, sized};

const ROUND_TRIP: Duration = millis(200);

/// The times to download and to upload 16 MiB, each on a new connection.
async fn times_to_transfer(http2: Http2) -> [Duration; 2] {
    let link = Link::with_round_trip(ROUND_TRIP);
    let _server = link.serve(|server| server.http2(http2));
    let connect = async || {
        let channel = link.builder().http2(http2).build().unwrap();
        put(&channel, 0, secs(1)).await.unwrap();
        (channel, Instant::now())
    };
    let (channel, start) = connect().await;
    call(channel, Shape::ServerStreaming, sized(64 << 10, 256)).await.unwrap();
    let download = start.elapsed();
    let (channel, start) = connect().await;
    EchoClient::new(channel).upload(stream::repeat(sized(64 << 10, 0)).take(256)).await.unwrap();
    [download, start.elapsed()]
}

/// The same under tonic, on its defaults.
async fn times_under_tonic() -> [Duration; 2] {
    let link = Link::with_round_trip(ROUND_TRIP);
    let (echo, incoming) = (EchoServer::new(Service::default()), link.listen().map(io::Result::Ok));
    tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(echo, incoming));
    let connect = async || {
        let link = link.clone();
        let dial = service_fn(move |_| ready(link.dial().map(TokioIo::new)));
        let channel = Endpoint::from_static("http://a:1").connect_with_connector_lazy(dial);
        let mut client = EchoClient::new(channel);
        client.put(sized(0, 0)).await.unwrap();
        (client, Instant::now())
    };
    let (mut client, start) = connect().await;
    let notes = client.download(sized(64 << 10, 256)).await.unwrap().into_inner();
    assert_eq!(notes.map(Result::unwrap).count().await, 256);
    let download = start.elapsed();
    let (mut client, start) = connect().await;
    client.upload(stream::repeat(sized(64 << 10, 0)).take(256)).await.unwrap();
    [download, start.elapsed()]
}

#[tokio::test(start_paused = true)]
async fn sixteen_mebibytes_cross_a_long_link_in_six_round_trips() {
    let times = times_to_transfer(Http2::default()).await;
    let under_tonic = times_under_tonic().await;
    eprintln!("down and up: {times:?}, and under tonic {under_tonic:?}");
    assert!(times.iter().zip(under_tonic).all(|(time, tonic)| time.mul_f64(1.5) < tonic));
    assert!(times.iter().all(|time| *time < 13 * ROUND_TRIP / 2), "{times:?}");
}

#[tokio::test(start_paused = true)]
async fn a_window_never_outgrows_its_setting() {
    let times = times_to_transfer(Http2 { stream_window: 2 << 20, ..Http2::default() }).await;
    assert!(times.iter().all(|time| *time >= 8 * ROUND_TRIP), "{times:?}");
}

/// How much of an endless stream arrives while nobody reads.
async fn window_of(link: &Link, channel: &Channel) -> usize {
    let download = EchoClient::new(channel.clone()).download(sized(64 << 10, u64::MAX)).await;
    let mut notes = download.unwrap().into_inner();
    sleep(secs(10)).await;
    link.set(State::Frozen);
    let mut bytes = 0;
    while let Ok(note) = timeout(secs(1), notes.message()).await {
        bytes += note.unwrap().unwrap().payload.len();
    }
    bytes
}

#[tokio::test(start_paused = true)]
async fn neither_a_slow_reader_nor_a_slow_link_earns_a_larger_window() {
    let long = || Link::with_round_trip(ROUND_TRIP);
    for (link, pause) in [(long(), millis(100)), (long().at_rate(1 << 20), millis(0))] {
        let (_server, channel) = (link.serve(|server| server), link.channel());
        let download = EchoClient::new(channel.clone()).download(sized(64 << 10, 128)).await;
        download.unwrap().into_inner().for_each(|_| sleep(pause)).await;
        assert!((900 << 10..=1 << 20).contains(&window_of(&link, &channel).await));
    }
}

#[tokio::test(start_paused = true)]
async fn two_sides_that_both_ping_while_their_sockets_are_full_keep_reading() {
    let keepalive = Keepalive { interval: millis(50), timeout: secs(3_600), while_idle: true };
    let link = Link::default().at_rate(4 << 20);
    // Frames larger than all that the link holds, so that neither side gets rid of one unaided.
    let http2 = Http2 { max_frame_size: 1 << 20, ..Http2::default() };
    let _server = link.serve(|server| server.http2(http2).keepalive(keepalive));
    let channel = link.builder().http2(http2).keepalive(keepalive).build().unwrap();
    let chats = (0..4).map(|_| async {
        let notes = stream::repeat(sized(900_000, 0)).take(8);
        let replies = EchoClient::new(channel.clone()).chat(notes).await.unwrap().into_inner();
        replies.map(Result::unwrap).count().await
    });
    assert_eq!(timeout(secs(60), join_all(chats)).await.unwrap(), [8; 4]);
}

#[tokio::test(start_paused = true)]
async fn calls_get_through_a_socket_that_is_always_full_although_others_give_up() {
    let link = Link::default().at_rate(1 << 20);
    let (_server, channel) = (link.serve(|server| server), link.channel());
    let mut client = EchoClient::new(channel.clone());
    tokio::spawn(async move { client.upload(stream::repeat(sized(100_000, 0))).await });
    for _ in 0..20 {
        put(&channel, 100_000, millis(10)).await.unwrap_err();
        put(&channel, 0, secs(1)).await.unwrap();
    }
}
