//! The heap that connections hold, for both their ends, counted by the allocator of one thread.

mod bound;

use std::any::Any;
use std::convert::Infallible;
use std::future::ready;
use std::io;
use std::sync::Mutex;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{join_all, poll_immediate};
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use retune::{Call, Chain, Channel, Interceptor, Listener, Next, Outcome, Server, ServerBuilder};
use retune_tests::{EchoClient, EchoServer, Service, idle, millis, note, secs};
use tokio::io::duplex;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::time::sleep;
use tonic::Code;
use tonic::body::Body;
use tonic::transport::Endpoint;
use tonic::transport::server::TcpIncoming;
use tower::{ServiceExt, service_fn};

use retune_tests::link::{Link, State, put};

const KIB: i64 = 1 << 10;
const MIB: i64 = 1 << 20;

/// A runtime on paused time, and the bytes that its counted steps have left allocated.
struct Heap {
    runtime: Runtime,
    held: i64,
    peak: i64,
}

impl Heap {
    fn new() -> Self {
        let runtime = Builder::new_current_thread().enable_all().start_paused(true).build();
        Self { runtime: runtime.unwrap(), held: 0, peak: 0 }
    }

    fn uncounted<T>(&self, step: impl Future<Output = T>) -> T {
        self.runtime.block_on(step)
    }

    fn counted<T>(&mut self, name: &str, step: impl Future<Output = T>) -> T {
        let mut output = None;
        let counts = allocation_counter::measure(|| {
            output = Some(self.uncounted(async { (step.await, idle().await).0 }));
        });
        self.peak = self.peak.max(self.held + counts.bytes_max as i64);
        self.held += counts.bytes_current;
        eprintln!("{name}: {} KiB held, {} KiB at the peak", self.held / KIB, self.peak / KIB);
        output.unwrap()
    }
}

/// Frames of `size` bytes without end, made without tonic's encoder, which would join them.
fn endless(size: usize, pause: Duration) -> Body {
    let frames = stream::repeat(Bytes::from(vec![0; size])).then(move |frame| async move {
        if !pause.is_zero() {
            sleep(pause).await;
        }
        Ok::<_, Infallible>(Frame::data(frame))
    });
    Body::new(StreamBody::new(frames))
}

/// A server that answers `/size/pause` with such frames, and keeps each request unread.
async fn source() -> (Server, Channel) {
    let answer = service_fn(|request: Request<Body>| async move {
        let (size, pause) = request.uri().path()[1..].split_once('/').unwrap();
        let frames = endless(size.parse().unwrap(), millis(pause.parse().unwrap()));
        Ok::<_, Infallible>(Response::new(frames.map_frame(move |frame| (&request, frame).1)))
    });
    connect(Server::builder().add_routes(answer)).await
}

/// Through a pipe that is small, since its own buffer is counted too.
async fn connect(server: ServerBuilder) -> (Server, Channel) {
    let (near, far) = duplex(32 << 10);
    let server = server.serve(Listener::from_stream(stream::iter([io::Result::Ok(far)]))).unwrap();
    let near = Mutex::new(Some(near));
    let dial = move |_| ready(near.lock().unwrap().take().ok_or(io::Error::other("dialled twice")));
    let channel = Channel::builder("a:1").connector(dial).build().unwrap();
    channel.connect().await.unwrap();
    (server, channel)
}

fn request(size: usize, pause: u64, body: Body) -> Request<Body> {
    let request = Request::post(format!("/{size}/{pause}"));
    request.header("content-type", "application/grpc").body(body).unwrap()
}

async fn open(channel: &Channel, size: usize, pause: u64, body: Body) -> Body {
    Body::new(channel.clone().oneshot(request(size, pause, body)).await.unwrap().into_body())
}

/// Fills the windows of `count` streams, and then drops them.
fn assert_follows_unread_bytes<S>(name: &str, count: i64, open: impl AsyncFn(&Channel) -> S) {
    let mut heap = Heap::new();
    let (_server, channel) = heap.uncounted(source());
    let unread = heap.counted(name, join_all((0..count).map(|_| open(&channel))));
    assert!(heap.held >= count * MIB, "the windows are not full");
    assert!(heap.peak <= 2 * count * MIB + MIB);
    heap.counted("once dropped", async { drop(unread) });
    assert!(heap.held <= MIB);
}

#[test]
fn unread_replies_hold_about_their_bytes_and_give_them_back() {
    for (size, count) in [(5, 2), (300, 4), (16 << 10, 4), (40_000, 4)] {
        let open = async |channel: &Channel| open(channel, size, 0, Body::empty()).await;
        assert_follows_unread_bytes(&format!("{count} streams of {size}-byte frames"), count, open);
    }
}

#[test]
fn replies_whose_headers_nobody_takes_hold_about_their_bytes_and_give_them_back() {
    for (size, count) in [(5, 2), (300, 4), (40_000, 4)] {
        let start = async |channel: &Channel| {
            let mut call = Box::pin(channel.clone().oneshot(request(size, 0, Body::empty())));
            assert!(poll_immediate(&mut call).await.is_none());
            Some(call)
        };
        assert_follows_unread_bytes(&format!("{count} calls of {size}-byte frames"), count, start);
    }
}

#[test]
fn an_unread_request_of_empty_messages_holds_about_its_bytes_and_gives_them_back() {
    let open = async |channel: &Channel| open(channel, 5, 60_000, endless(5, millis(0))).await;
    assert_follows_unread_bytes("a request of 5-byte frames", 1, open);
}

#[test]
fn unread_messages_amid_other_traffic_keep_none_of_its_buffers() {
    let mut heap = Heap::new();
    let (_server, channel) = heap.uncounted(source());
    let _streams = heap.counted("2,000 empty messages between large ones", async {
        let unread = open(&channel, 5, 1, Body::empty()).await;
        let mut busy = open(&channel, 60_000, 1, Body::empty()).await;
        for _ in 0..2_000 {
            busy.frame().await.unwrap().unwrap();
        }
        (unread, busy)
    });
    assert!(heap.peak < MIB);
}

struct Inspect;

impl Interceptor for Inspect {
    async fn intercept(&self, mut call: Call, next: Next<'_>) -> Outcome {
        call.check_request_messages(|_| Ok(()));
        call.on_request_message(|_| ());
        next.run(call).await
    }
}

#[test]
fn an_open_stream_keeps_nothing_of_a_message_that_has_passed_its_checks() {
    let reads_it_all = service_fn(|request: Request<Body>| async move {
        request.into_body().into_data_stream().count().await;
        Ok::<_, Infallible>(Response::new(Body::empty()))
    });
    let server = Server::builder().interceptors(Chain::new().with(Inspect));
    let mut heap = Heap::new();
    let (_server, channel) = heap.uncounted(connect(server.add_routes(reads_it_all)));
    channel.control().set_interceptors(Chain::new().with(Inspect)).unwrap();
    heap.counted("an open stream, after a checked message of 3 MiB", async {
        let message = [&[0, 0, 0x30, 0, 0], &vec![0; 3 << 20][..]].concat();
        let frames = stream::iter([Ok::<_, Infallible>(Frame::data(Bytes::from(message)))]);
        let body = Body::new(StreamBody::new(frames.chain(stream::pending())));
        let request = Request::post("/any.Any/Send").header("content-type", "application/grpc");
        tokio::spawn(channel.clone().oneshot(request.body(body).unwrap()));
    });
    // The transport keeps what it has sent until the response's headers, in case of a refusal.
    assert!((3 * MIB..4 * MIB).contains(&heap.held));
}

#[test]
fn calls_to_a_silent_peer_leave_nothing_behind_and_resume_when_it_does() {
    let cases = [(1_000_000, 10, 10), (100, 100, 100)];
    for (state, (bytes, callers, rounds)) in
        [State::Frozen, State::Discarding].map(|state| cases.map(|case| (state, case))).concat()
    {
        let (mut heap, link) = (Heap::new(), Link::default());
        let (_server, channel) = heap.uncounted(async { (link.serve(|it| it), link.channel()) });
        heap.uncounted(put(&channel, 0, secs(1))).unwrap();
        link.set(state);
        let time_out = async || {
            for _ in 0..rounds {
                let calls = (0..callers).map(|_| put(&channel, bytes, millis(100)));
                for outcome in join_all(calls).await {
                    assert_eq!(outcome.unwrap_err().code(), Code::DeadlineExceeded);
                }
            }
        };
        heap.counted(&format!("{state:?}, {callers} callers of {bytes} bytes"), time_out());
        let early = heap.held;
        heap.counted("as long again", time_out());
        assert!(heap.held < 12 * MIB && heap.held <= early + 64 * KIB);

        if state == State::Frozen {
            let heal = async { (sleep(secs(1)).await, link.set(State::Up)) };
            heap.uncounted(async { tokio::join!(put(&channel, bytes, secs(2)), heal) }).0.unwrap();
        }
    }
}

/// The heap for each of 100 connections over TCP, once each has carried one call.
fn idle_connections<C>(
    name: &str,
    serve: impl FnOnce(TcpListener, EchoServer<Service>) -> Box<dyn Any>,
    call: impl AsyncFn(String) -> C,
) -> i64 {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let (mut heap, service) = (Heap { runtime, held: 0, peak: 0 }, Service::default());
    let (address, _server) = heap.uncounted(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        (listener.local_addr().unwrap(), serve(listener, EchoServer::new(service.clone())))
    });
    let _clients = heap.counted(&format!("100 idle connections of {name}"), async {
        let mut clients = Vec::new();
        for _ in 0..100 {
            clients.push(call(format!("http://{address}")).await);
            service.take_arrivals();
        }
        clients
    });
    heap.held / 100
}

#[test]
fn an_idle_connection_and_its_channel_hold_about_as_much_as_under_tonic() {
    let retune = idle_connections(
        "Retune",
        |listener, echo| Box::new(Server::builder().add_service(echo).serve(listener).unwrap()),
        async |address| {
            let mut client = EchoClient::new(Channel::builder(address).build().unwrap());
            (client.put(note("")).await.map(drop).unwrap(), client)
        },
    );
    let tonic = idle_connections(
        "tonic",
        |listener, echo| {
            let server = tonic::transport::Server::builder();
            Box::new(tokio::spawn(server.serve_with_incoming(echo, TcpIncoming::from(listener))))
        },
        async |address| {
            let mut client = EchoClient::new(Endpoint::new(address).unwrap().connect_lazy());
            (client.put(note("")).await.map(drop).unwrap(), client)
        },
    );
    assert!(retune < tonic + tonic / 10);
}

#[test]
fn a_burst_of_small_calls_does_not_keep_an_encode_buffer_for_each() {
    let mut heap = Heap::new();
    let server = Server::builder().add_service(EchoServer::new(Service::default()));
    let (_server, channel) = heap.uncounted(connect(server));
    let burst = async || join_all((0..100).map(|_| put(&channel, 64, secs(1)))).await;
    heap.uncounted(burst());
    heap.counted("100 calls at once", burst()).into_iter().for_each(Result::unwrap);
    assert!(heap.peak / 100 < 8 * KIB);
}
