//! Each cap behind the bound on a server's memory is reached, and spares the other clients.

use std::future::poll_fn;

use bytes::Bytes;
use futures_util::FutureExt;
use h2::Reason;
use h2::client::{ResponseFuture, SendRequest};
use retune::{Server, Shape, TransportReport};
use retune_tests::link::{Link, put, sized};
use retune_tests::peers::{HEADERS, PREFACE, cancel, grpc_request, h2_client, on_stream};
use retune_tests::{GET, HOLD, Journal, call, idle, note, raw, secs};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tonic::Code;

use crate::assert_fails;

type Call = (ResponseFuture, h2::SendStream<Bytes>);

fn usage(server: &Server) -> TransportReport {
    server.control().report().transport.unwrap()
}

/// A client that gives replies no window.
async fn never_reading(link: &Link) -> SendRequest<Bytes> {
    let client = h2_client(link, h2::client::Builder::new().initial_window_size(0)).await;
    idle().await;
    client
}

fn open(client: &mut SendRequest<Bytes>, path: &str) -> Call {
    client.send_request(grpc_request(path).body(()).unwrap(), false).unwrap()
}

fn send(client: &mut SendRequest<Bytes>, path: &str, message: &Bytes) -> Call {
    let (response, mut request) = open(client, path);
    request.send_data(message.clone(), true).unwrap();
    (response, request)
}

fn reset_of((_, request): &mut Call) -> Option<Reason> {
    poll_fn(|cx| request.poll_reset(cx)).now_or_never().map(Result::unwrap)
}

#[tokio::test(start_paused = true)]
async fn unsent_replies_are_reported_and_shed_past_their_budget() {
    let link = Link::default();
    let (server, _) = link.serve(|server| server.max_unsent_bytes(16 << 20));
    let (mut greedy, ordinary) = (never_reading(&link).await, link.channel());
    let (message, mut calls) = (raw::framed(&sized(1_000_000, 0)), Vec::new());
    for _ in 0..40 {
        calls.push(send(&mut greedy, GET, &message));
        idle().await;
        put(&ordinary, 2_000_000, secs(1)).await.unwrap();
        assert!(usage(&server).unsent_bytes <= 16 << 20);
    }
    idle().await;
    let resets: Vec<_> = calls.iter_mut().filter_map(reset_of).collect();
    assert_eq!(resets, [Reason::ENHANCE_YOUR_CALM; 26]);
    let held = usage(&server);
    assert_eq!((held.unsent_bytes / 1_000_000, held.open_calls), (14, 14));
    assert_eq!(server.control().in_flight(), 0);

    drop(calls);
    idle().await;
    assert_eq!((usage(&server).unsent_bytes, usage(&server).open_calls), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_shed_for_its_unsent_replies_tells_its_interceptors_why() {
    let (link, journal) = (Link::default(), Journal::default());
    let _server = link.serve(|it| it.max_unsent_bytes(4 << 20).interceptors(journal.chain("A")));
    let (mut client, message) = (never_reading(&link).await, raw::framed(&sized(1_200_000, 9)));
    let _calls = [(); 2].map(|()| send(&mut client, "/echo.Echo/Download", &message));
    idle().await;
    assert_eq!(journal.take(), "A A A:ResourceExhausted");
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_is_alone_may_be_larger_than_the_budget() {
    let link = Link::default();
    let _server = link.serve(|server| server.max_unsent_bytes(4 << 20));
    put(&link.channel(), (4 << 20) - 100, secs(1)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn past_a_connections_first_small_replies_each_unsent_one_is_counted() {
    let link = Link::default();
    let (server, _) = link.serve(|server| server);
    let (mut client, message) = (never_reading(&link).await, raw::framed(&note("small")));
    let _calls: Vec<_> = (0..200).map(|_| send(&mut client, GET, &message)).collect();
    idle().await;
    assert_eq!(usage(&server).open_calls, 200 - 128);
}

#[tokio::test(start_paused = true)]
async fn open_calls_have_a_cap_that_no_few_connections_can_fill() {
    let link = Link::default();
    let (server, service) = link.serve(|server| server.max_open_calls(90));
    let mut open = Vec::new();
    for _ in 0..4 {
        let channel = link.channel();
        put(&channel, 0, secs(1)).await.unwrap();
        for _ in 0..100 {
            tokio::spawn(call(channel.clone(), Shape::Unary, note(HOLD)));
        }
        idle().await;
        open.push(usage(&server).open_calls);
        let refused = put(&channel, 0, secs(1)).await;
        assert_fails(refused, Code::ResourceExhausted, "`max_open_calls` (90)");
        if service.running() == 90 {
            break;
        }
    }
    assert_eq!(open, [80, 89, 90]);
    service.hold.release();
    idle().await;
    put(&link.channel(), 0, secs(1)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_default_caps_on_calls_and_connections_are_the_manuals() {
    let link = Link::default();
    let (server, _) = link.serve(|server| server);
    let (mut calls, mut clients) = (Vec::new(), Vec::new());
    for wanted in [16_384, 16_384, 2_000, 300, 30, 10] {
        let mut client = never_reading(&link).await;
        calls.extend((0..wanted).map(|_| open(&mut client, "/echo.Echo/Upload")));
        clients.push(client);
        idle().await;
    }
    assert_eq!(usage(&server).open_calls, 32_768);

    let _silent: Vec<_> = (clients.len()..4_096).map(|_| link.dial().unwrap()).collect();
    idle().await;
    assert_eq!(usage(&server).connections, 4_096);
    assert_eq!(link.dial().unwrap().read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_connection_whose_stream_table_outgrows_its_share_is_sent_goaway() {
    let link = Link::default();
    let _server = link.serve(|server| server);
    let mut io = link.dial().unwrap();
    io.write_all(PREFACE).await.unwrap();
    // Each is a GET that is cancelled once it has been answered. The answers are never read.
    for batch in 0..700 {
        let ids = (batch * 100..batch * 100 + 100).map(|n| 2 * n + 1);
        let requests = ids.clone().flat_map(|id| on_stream(id, HEADERS, 5, &[0x82, 0x86, 0x84]));
        for frames in [requests.collect::<Vec<_>>(), ids.flat_map(cancel).collect()] {
            io.write_all(&frames).await.unwrap();
            idle().await;
        }
    }
    loop {
        let mut head = [0; 9];
        let read = tokio::time::timeout(secs(1), io.read_exact(&mut head)).await;
        read.expect("no GOAWAY came").unwrap();
        let length = u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize;
        io.read_exact(&mut vec![0; length]).await.unwrap();
        if head[3] == 7 {
            break;
        }
    }
}
