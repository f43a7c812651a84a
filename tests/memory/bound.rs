//! The cost of each unit behind the manual's bound on a server's memory. The clients write their
//! frames by hand and never read, so nearly all that is counted is the server's.

use std::io;

use futures_util::stream;
use retune::{Listener, Server, ServerBuilder};
use retune_tests::link::sized;
use retune_tests::peers::{HEADERS, PING, PREFACE, frame, on_stream};
use retune_tests::{EchoServer, GET, Service, idle, millis, raw};
use tokio::io::{AsyncWriteExt, DuplexStream, duplex};
use tokio::time::timeout;

use crate::{Heap, KIB, MIB};

const DATA: u8 = 0;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

async fn connect(server: ServerBuilder) -> (Server, Service, DuplexStream) {
    let ((mut client, socket), service) = (duplex(1 << 10), Service::default());
    let listener = Listener::from_stream(stream::iter([io::Result::Ok(socket)]));
    let server = server.add_service(EchoServer::new(service.clone())).serve(listener).unwrap();
    client.write_all(PREFACE).await.unwrap();
    (server, service, client)
}

/// A field that HPACK neither indexes nor compresses. Its value must be under 127 bytes.
fn field(name: &str, value: &str) -> Vec<u8> {
    [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
}

fn request(id: u32, path: &str, metadata: &[u8]) -> Vec<u8> {
    let (path, grpc) = (field(":path", path), field("content-type", "application/grpc"));
    on_stream(id, HEADERS, END_HEADERS, &[&[0x83, 0x86], &*path, &grpc, metadata].concat())
}

fn ids(count: u32) -> impl Iterator<Item = u32> {
    (0..count).map(|n| 2 * n + 1)
}

#[test]
fn a_connection_whose_client_pings_and_never_reads_holds_under_two_mebibytes() {
    let mut heap = Heap::new();
    let pings = frame(PING, &[0; 8]).repeat(100_000);
    let (_server, _, mut client) = heap.uncounted(connect(Server::builder()));
    let written =
        heap.counted("unread pongs", async { timeout(millis(10), client.write_all(&pings)).await });
    assert!(written.is_err(), "the server never stopped reading");
    assert!((MIB..2 * MIB - 700 * KIB).contains(&heap.held), "no room is left for metadata");
}

#[test]
fn an_entry_in_a_stream_table_holds_under_four_kibibytes() {
    // The table has just doubled, and each entry has a status queued.
    const STREAMS: u32 = 8_300;
    let mut heap = Heap::new();
    let (_server, _, mut client) = heap.uncounted(connect(Server::builder()));
    let path = format!("/{}/Unknown", "s".repeat(100));
    let requests: Vec<_> = ids(STREAMS).flat_map(|id| request(id, &path, &[])).collect();
    heap.counted("unread statuses", client.write_all(&requests)).unwrap();
    assert!((200..4 * KIB).contains(&(heap.peak / i64::from(STREAMS))));
}

#[test]
fn an_open_call_with_the_most_metadata_holds_under_160_kibibytes() {
    let mut heap = Heap::new();
    let (server, service, mut client) = heap.uncounted(connect(Server::builder()));
    let metadata: Vec<_> = (0..440).flat_map(|n| field(&format!("k{n}"), "")).collect();
    let requests: Vec<_> =
        ids(100).flat_map(|id| request(id, "/echo.Echo/Upload", &metadata)).collect();
    heap.counted("100 open calls", async {
        client.write_all(&requests).await.unwrap();
        idle().await;
        service.take_arrivals();
    });
    assert_eq!(server.control().in_flight(), 100);
    assert!(heap.peak / 100 < 160 * KIB);
}

#[test]
fn replies_that_are_never_read_hold_under_twice_their_budget() {
    let mut heap = Heap::new();
    let (_server, _, mut client) =
        heap.uncounted(connect(Server::builder().max_unsent_bytes(4 << 20)));
    let message = raw::framed(&sized(60_000, 0));
    heap.counted("300 unread replies of 60 kB", async {
        for id in ids(300) {
            let frames = [request(id, GET, &[]), on_stream(id, DATA, END_STREAM, &message)];
            client.write_all(&frames.concat()).await.unwrap();
        }
    });
    assert!((3 * MIB..8 * MIB).contains(&heap.held));
}
