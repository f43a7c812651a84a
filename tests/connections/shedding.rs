//! A server's caps fall on the client that reached them, and never on an honest one beside it.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use retune::Shape;
use retune_tests::link::{Link, sized};
use retune_tests::peers::{HEADERS, PREFACE, grpc_request, h2_client, on_stream};
use retune_tests::{GET, HOLD, call, idle, methods, millis, note, raw, secs};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::sleep;
use tonic::body::Body;
use tower::{ServiceExt, service_fn};

/// Asks for a reply of 1 MB on a connection of its own, whose window never opens.
async fn never_read(link: &Link) -> impl Sized + use<> {
    let mut client = h2_client(link, h2::client::Builder::new().initial_window_size(0)).await;
    idle().await;
    let (response, mut upload) =
        client.send_request(grpc_request(GET).body(()).unwrap(), false).unwrap();
    upload.send_data(raw::framed(&sized(1_000_000, 0)), true).unwrap();
    (client, response, upload)
}

#[tokio::test(start_paused = true)]
async fn one_large_reply_that_is_being_read_outlasts_unread_ones() {
    let link = Link::default();
    let _server = link.serve(|server| server.max_unsent_bytes(16 << 20));
    let mut unread = vec![never_read(&link).await, never_read(&link).await];
    sleep(secs(60)).await;

    let mut reader = h2_client(&link, &h2::client::Builder::new()).await;
    let (response, mut upload) =
        reader.send_request(grpc_request(GET).body(()).unwrap(), false).unwrap();
    upload.send_data(raw::framed(&sized(4_000_000, 0)), true).unwrap();
    let (mut body, mut read) = (response.await.unwrap().into_body(), 0);
    while let Some(data) = body.data().await {
        let length = data.unwrap().len();
        read += length;
        body.flow_control().release_capacity(length).unwrap();
        if unread.len() < 40 {
            unread.push(never_read(&link).await);
        }
        sleep(millis(100)).await;
    }
    assert!(read > 4_000_000 && unread.len() == 40);
}

#[tokio::test(start_paused = true)]
async fn messages_that_never_finish_arriving_are_shed_before_one_that_does() {
    let link = Link::default();
    // Eight times this holds 33 of the messages.
    let _server = link.serve(|server| server.max_unread_bytes(4 << 20));
    let mut client = h2_client(&link, &h2::client::Builder::new()).await;
    let (message, mut stalled) = (raw::framed(&sized(1_000_000, 0)), Vec::new());
    for _ in 0..60 {
        let (response, mut upload) =
            client.send_request(grpc_request(GET).body(()).unwrap(), false).unwrap();
        upload.send_data(message.slice(..message.len() - 1), false).unwrap();
        stalled.push((response, upload));
        idle().await;
    }
    call(link.channel(), Shape::Unary, sized(3_000_000, 0)).await.unwrap();

    let ended = stalled.iter_mut().filter_map(|(response, _)| response.now_or_never());
    let codes: Vec<_> =
        ended.map(|response| response.unwrap().headers()["grpc-status"].clone()).collect();
    assert!((27..=31).contains(&codes.len()) && codes.iter().all(|code| code == "8"), "{codes:?}");
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_large_replies_that_are_all_being_read_finishes() {
    let message = raw::framed(&sized(4_000_000, 0));
    let reply = service_fn(move |_: Request<Body>| {
        let frames =
            [Frame::data(message.clone()), Frame::trailers(raw::fields(&[("grpc-status", "0")]))];
        let body = StreamBody::new(stream::iter(frames).map(Ok::<_, Infallible>));
        async move { Ok::<_, Infallible>(Response::new(body)) }
    });
    let link = Link::with_round_trip(millis(10)).at_rate(10_000_000);
    let _server = link.serve(|server| server.add_routes(reply));
    join_all((0..150).map(|_| async {
        let request = grpc_request("/big.Big/Get").body(Body::empty()).unwrap();
        let mut body = link.channel().oneshot(request).await.unwrap().into_body();
        let mut trailers = None;
        while let Some(frame) = body.frame().await {
            trailers = frame.unwrap().into_trailers().ok();
        }
        assert_eq!(trailers.unwrap()["grpc-status"], "0");
    }))
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_was_served_in_time_may_finish_crossing_a_slow_link() {
    let link = Link::with_round_trip(millis(10)).at_rate(1_000_000);
    let _server = link.serve(|server| server.methods(methods()).timeout(secs(4)));
    let start = tokio::time::Instant::now();
    call(link.channel(), Shape::Unary, sized(3_000_000, 0)).await.unwrap();
    assert!(start.elapsed() > secs(5));
}

/// A header field as HPACK writes it with no indexing.
fn literal(name: &str, value: &str) -> Vec<u8> {
    [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
}

/// Keeps one stream open, and has requests refused until it gets GOAWAY. Returns how many.
async fn grow_a_stream_table(link: &Link, kept: &mut Vec<Box<dyn Send>>) -> u32 {
    const GOAWAY: u8 = 7;
    let (from, mut to) = tokio::io::split(link.dial().unwrap());
    let is_going = Arc::new(AtomicBool::new(false));
    let seen = Arc::clone(&is_going);
    tokio::spawn(async move {
        let (mut from, mut head) = (BufReader::new(from), [0; 9]);
        while from.read_exact(&mut head).await.is_ok() {
            let length = u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize;
            _ = from.read_exact(&mut vec![0; length]).await;
            seen.fetch_or(head[3] == GOAWAY, Ordering::Relaxed);
        }
    });
    let (path, kind) =
        (literal(":path", "/echo.Echo/Upload"), literal("content-type", "application/grpc"));
    let open = on_stream(1, HEADERS, 4, &[&[0x83, 0x86][..], &path, &kind].concat());
    to.write_all(&[PREFACE, &open].concat()).await.unwrap();
    let mut refused = 0;
    while refused < 16_384 && !is_going.load(Ordering::Relaxed) {
        let get = |number| on_stream(2 * number + 3, HEADERS, 5, &[0x82, 0x86, 0x84]);
        to.write_all(&Vec::from_iter((refused..refused + 256).flat_map(get))).await.unwrap();
        idle().await;
        refused += 256;
    }
    kept.push(Box::new(to));
    refused
}

#[tokio::test(start_paused = true)]
#[ignore = "sends half a million requests"]
async fn full_stream_tables_close_the_largest_and_spare_a_busy_channel() {
    let link = Link::default();
    let (server, service) = link.serve(|server| server);
    let (mut kept, mut entries) = (Vec::new(), 0);
    while entries < 1 << 19 {
        entries += grow_a_stream_table(&link, &mut kept).await;
    }
    let channel = link.channel();
    let calls = Vec::from_iter(
        (0..600).map(|_| tokio::spawn(call(channel.clone(), Shape::Unary, note(HOLD)))),
    );
    sleep(secs(1)).await;
    (0..600).for_each(|_| service.hold.release());
    join_all(calls).await.into_iter().for_each(|ended| _ = ended.unwrap().unwrap());
    // The channel has added one connection, so at least one other has been closed.
    assert!(server.control().report().transport.unwrap().connections <= kept.len());
}
