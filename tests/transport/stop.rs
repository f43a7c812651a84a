//! Stop and drop, as the connections and tasks see them.

use std::io::ErrorKind;

use futures_util::{FutureExt, TryStreamExt};
use retune::{Channel, Shape};
use retune_tests::{EchoClient, Note, SHAPES, call, idle, note, open_chat, raw, secs};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};
use tonic::Code;

use retune_tests::frames::HandWritten;
use retune_tests::network::Network;
use retune_tests::node::{Node, assert_fails, put};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

fn tasks() -> usize {
    Handle::current().metrics().num_alive_tasks()
}

/// Asks for far more than the windows hold.
fn endless() -> Note {
    Note { payload: vec![0; 100_000], number: u64::MAX, ..note("") }
}

#[tokio::test(start_paused = true)]
async fn stop_returns_as_soon_as_the_last_call_ends() {
    let (network, start) = (Network::default(), Instant::now());
    let (node, channel) = (network.serve("a"), network.channel("a:1"));
    let held = node.hold(&channel, Shape::Unary).await;
    tokio::join!(node.server.stop(secs(60)), async {
        sleep(secs(7)).await;
        node.finish(held).await;
    });
    assert_eq!(start.elapsed().as_secs(), 7);
}

#[tokio::test(start_paused = true)]
async fn either_sides_stop_cuts_what_outlasts_the_grace_and_leaves_no_task() {
    for server_first in [true, false] {
        for shape in &SHAPES[..4] {
            let (network, start) = (Network::default(), Instant::now());
            let (node, channel) = (network.serve("a"), network.channel("a:1"));
            let held = node.hold(&channel, *shape).await;
            match server_first {
                true => node.server.stop(secs(3)).await,
                false => channel.stop(secs(3)).await,
            }
            assert_fails(held.await.unwrap(), Code::Unavailable, "stopped");
            tokio::join!(node.server.stop(secs(3)), channel.stop(secs(3)));
            assert_eq!((start.elapsed().as_secs(), node.service.running(), tasks()), (3, 0, 0));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_stops_in_time_although_its_peers_never_read_or_speak() {
    let network = Network::default();
    let node = network.serve("a");
    let (_silent, mut greeting_only) = (network.dial("a").unwrap(), network.dial("a").unwrap());
    greeting_only.write_all(PREFACE).await.unwrap();

    let mut client = h2::client::Builder::new();
    client.initial_window_size(1 << 30).initial_connection_window_size(1 << 30);
    let (mut client, mut frozen) = client.handshake(network.dial("a").unwrap()).await.unwrap();
    let request = crate::wire_server::request("/echo.Echo/Download");
    let (_response, mut upload) = client.send_request(request, false).unwrap();
    upload.send_data(raw::framed(&Note { payload: vec![0; 9_000], ..endless() }), true).unwrap();
    // It writes the request, and is never polled again.
    assert!((&mut frozen).now_or_never().is_none());
    idle().await;
    assert_eq!(node.service.running(), 1);

    let start = Instant::now();
    node.server.stop(secs(3)).await;
    assert!(start.elapsed() <= secs(3 + 5), "{:?}", start.elapsed());
    assert_eq!((node.service.running(), tasks()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn both_sides_stop_in_time_although_a_caller_never_reads() {
    for server_first in [true, false] {
        let (network, start) = (Network::default(), Instant::now());
        let (node, channel) = (network.serve("a"), network.channel("a:1"));
        let mut unread = EchoClient::new(channel.clone()).download(endless()).await.unwrap();
        let _open_upload = open_chat(&channel).await;
        if server_first {
            node.server.stop(secs(3)).await;
        }
        channel.stop(secs(if server_first { 0 } else { 3 })).await;
        node.server.stop(secs(0)).await;
        assert!(start.elapsed() <= secs(3 + 5), "{:?}", start.elapsed());
        assert_eq!(tasks(), 0);
        assert_fails(unread.get_mut().trailers().await, Code::Unavailable, "");
    }
}

#[tokio::test(start_paused = true)]
async fn a_channel_stops_in_time_although_its_servers_never_read_or_speak() {
    let network = Network::default();
    let (mut deaf, _silent) = (network.listen("deaf"), network.listen("silent"));
    let channels = ["deaf:1", "silent:1"].map(|target| network.channel(target));
    let calls =
        channels.clone().map(|channel| tokio::spawn(call(channel, Shape::Unary, endless())));
    let _deaf = HandWritten::accept(deaf.recv().await.unwrap()).await;
    idle().await;

    let start = Instant::now();
    tokio::join!(channels[0].stop(secs(3)), channels[1].stop(secs(3)));
    for call in calls {
        assert_fails(call.await.unwrap(), Code::Unavailable, "stopped");
    }
    assert_eq!((start.elapsed().as_secs(), tasks()), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_channel_finishes_its_calls_and_leaves_no_task() {
    let network = Network::default();
    let (node, _silent) = (network.serve("a"), network.listen("silent"));
    let (before, channel) = (tasks(), network.channel("a:1,down:1,silent:1"));
    let (control, (sender, mut replies)) = (channel.control(), open_chat(&channel).await);
    drop(channel);
    idle().await;

    sender.send(note("still here")).unwrap();
    drop(sender);
    assert_eq!(replies.message().await.unwrap(), Some(note("still here")));
    assert_eq!(replies.message().await.unwrap(), None);
    idle().await;
    assert_eq!((tasks(), control.in_flight(), node.hits()), (before, 0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_server_finishes_its_calls_and_leaves_no_task() {
    let network = Network::default();
    let (node, channel) = (network.serve("a"), network.channel("a:1"));
    let held = node.hold(&channel, Shape::Unary).await;
    drop(node.server);
    sleep(secs(60)).await;
    assert_fails(put(&channel).await, Code::Unavailable, "refused");

    node.service.hold.release();
    held.await.unwrap().unwrap();
    drop(channel);
    idle().await;
    assert_eq!(tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_server_does_not_wait_for_ever_on_a_peer_that_ignores_goaway() {
    let network = Network::default();
    let node = network.serve_with("a", |server| server.keepalive(None));
    let mut peer = network.dial("a").unwrap();
    peer.write_all(PREFACE).await.unwrap();
    idle().await;
    drop(node);
    sleep(secs(60)).await;
    assert_eq!(tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_closing_connection_still_takes_input_from_a_peer_that_is_far_behind() {
    let network = Network::default();
    let node = network.serve_with("a", |server| server.max_connection_age(secs(1)));
    let mut peer = network.dial("a").unwrap();
    peer.write_all(PREFACE).await.unwrap();
    peer.read_to_end(&mut Vec::new()).await.unwrap();
    sleep(secs(10)).await;
    // Over TCP, a failure here would be a reset that destroys the end of the last response.
    peer.write_all(b"a window update").await.unwrap();

    let start = Instant::now();
    node.server.stop(secs(0)).await;
    assert_eq!((start.elapsed().as_secs(), tasks()), (1, 0));
}

#[tokio::test]
async fn a_new_client_is_refused_at_once_while_the_server_drains() {
    let (address, _reserved) = retune_tests::node::reserve_port();
    let node = Node::serve(tokio::net::TcpListener::bind(address).await.unwrap(), |it| it);
    let channel = Channel::builder(address).build().unwrap();
    let held = node.hold(&channel, Shape::Unary).await;
    tokio::join!(biased; node.server.stop(secs(60)), async {
        tokio::task::yield_now().await;
        let refusal = TcpStream::connect(address).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::ConnectionRefused);
        node.finish(held).await;
    });
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_gets_its_whole_stream_long_after_goaway() {
    let network = Network::default();
    let (node, channel) = (network.serve("a"), network.channel("a:1"));
    let download =
        EchoClient::new(channel.clone()).download(Note { number: 11, ..endless() }).await;
    let replies = download.unwrap().into_inner();
    drop(node);
    sleep(secs(600)).await;
    assert_eq!(replies.try_collect::<Vec<_>>().await.unwrap().len(), 11);
}
