//! The behaviours of h2 that the transport relies on and that h2 does not document. No test here
//! runs Retune. The docs of `runtime/src/transport/http2` say what depends on each.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Wake, Waker};

use bytes::Bytes;
use futures_util::FutureExt;
use h2::client::{ResponseFuture, SendRequest};
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use retune_tests::peers::{
    HEADERS, PING, RST_STREAM, SETTINGS, cancel, frame, go_away, grpc_request, on_stream,
};
use retune_tests::{GET, idle, millis, raw, secs};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::time::timeout;

const DATA: u8 = 0;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

/// An h2 server that runs only when it is told to, and a client that writes frames by hand.
struct Served {
    server: h2::server::Connection<DuplexStream, Bytes>,
    client: DuplexStream,
}

/// The kind and payload of each frame that has been written.
async fn frames_from(io: &mut DuplexStream) -> Vec<(u8, Vec<u8>)> {
    let (mut frames, mut head) = (Vec::new(), [0; 9]);
    while let Ok(Ok(_)) = timeout(millis(1), io.read_exact(&mut head)).await {
        let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        io.read_exact(&mut payload).await.unwrap();
        frames.push((head[3], payload));
    }
    frames
}

impl Served {
    /// The client gives each reply a window of 10 bytes.
    async fn new(builder: &h2::server::Builder) -> Self {
        let (mut client, io) = duplex(1 << 16);
        let settings = frame(SETTINGS, &[0, 4, 0, 0, 0, 10]);
        client
            .write_all(&[b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", &*settings].concat())
            .await
            .unwrap();
        let mut served = Self { server: builder.handshake(io).await.unwrap(), client };
        served.exchange(&[]).await;
        served
    }

    async fn plain() -> Self {
        Self::new(&h2::server::Builder::new()).await
    }

    /// Sends `bytes`, lets the server run, and returns what it wrote.
    async fn exchange(&mut self, bytes: &[u8]) -> Vec<(u8, Vec<u8>)> {
        self.client.write_all(bytes).await.unwrap();
        _ = timeout(millis(1), poll_fn(|cx| self.server.poll_closed(cx))).await;
        frames_from(&mut self.client).await
    }

    async fn kinds(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.exchange(bytes).await.into_iter().map(|(kind, _)| kind).collect()
    }

    /// Opens a stream whose request has not ended.
    async fn open(&mut self, id: u32) -> (RecvStream, SendResponse<Bytes>) {
        self.client.write_all(&on_stream(id, HEADERS, 4, &[0x83, 0x86, 0x84])).await.unwrap();
        let accepted = timeout(secs(1), self.server.accept()).await.expect("it was not accepted");
        let (request, respond) = accepted.unwrap().unwrap();
        (request.into_body(), respond)
    }

    /// Answers stream 1 with 20 bytes and trailers. The returned bytes are unique once h2 has
    /// dropped its copy.
    async fn reply_behind_the_window(&mut self) -> (SendResponse<Bytes>, Bytes) {
        let ((_, mut respond), data) = (self.open(1).await, Bytes::from(vec![0; 20]));
        let mut reply = raw::begin(&mut respond);
        reply.send_data(data.clone(), false).unwrap();
        reply.send_trailers(raw::fields(&[("grpc-status", "0")])).unwrap();
        assert_eq!(self.kinds(&[]).await, [HEADERS, DATA]);
        assert!(!data.is_unique());
        (respond, data)
    }
}

fn widen(id: u32, bytes: u8) -> Vec<u8> {
    on_stream(id, WINDOW_UPDATE, 0, &[0, 0, 0, bytes])
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_buffer_is_dropped_once_it_is_written_or_cannot_be() {
    for ending in ["written", "cancelled", "closed"] {
        let mut served = Served::plain().await;
        let (_respond, data) = served.reply_behind_the_window().await;
        match ending {
            "written" => assert_eq!(served.kinds(&widen(1, 10)).await, [DATA, HEADERS]),
            "cancelled" => assert!(served.kinds(&cancel(1)).await.is_empty()),
            _ => drop(served),
        }
        assert!(data.is_unique(), "{ending}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reset_overtakes_queued_data_and_trailers() {
    let mut served = Served::plain().await;
    let (mut respond, data) = served.reply_behind_the_window().await;
    respond.send_reset(Reason::CANCEL);
    assert!(data.is_unique());
    assert_eq!(served.kinds(&[]).await, [RST_STREAM]);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_frees_a_finished_stream_whose_handle_is_kept() {
    let mut served = Served::plain().await;
    let (mut respond, _) = served.reply_behind_the_window().await;
    assert!(poll_fn(|cx| respond.poll_reset(cx)).now_or_never().is_none());
    served.exchange(&cancel(1)).await;
    assert_eq!(poll_fn(|cx| respond.poll_reset(cx)).await.unwrap(), Reason::CANCEL);
    drop(respond);
    assert!(!served.server.has_streams());
}

#[tokio::test(start_paused = true)]
async fn a_send_buffer_of_one_byte_gives_capacity_only_to_an_empty_queue() {
    let mut served = Served::new(h2::server::Builder::new().max_send_buffer_size(1)).await;
    let mut reply = raw::begin(&mut served.open(1).await.1);
    reply.send_data(vec![0; 5].into(), false).unwrap();
    reply.reserve_capacity(1);
    assert_eq!(reply.capacity(), 0);
    served.exchange(&[]).await;
    assert_eq!(poll_fn(|cx| reply.poll_capacity(cx)).await.unwrap().unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn requests_are_accepted_until_the_ping_of_a_graceful_shutdown_is_answered() {
    let mut served = Served::plain().await;
    served.server.graceful_shutdown();
    let [(GOAWAY, _), (PING, ping)] = &served.exchange(&[]).await[..] else { panic!() };
    let _crossed = served.open(1).await;
    served.server.graceful_shutdown();
    let last = served.exchange(&on_stream(0, PING, 1, ping)).await;
    assert_eq!(last, [(GOAWAY, vec![0, 0, 0, 1, 0, 0, 0, 0])]);
}

#[tokio::test(start_paused = true)]
async fn goaway_is_written_ahead_of_a_reset_from_the_same_turn() {
    let mut served = Served::plain().await;
    let (_request, mut respond) = served.open(1).await;
    served.server.graceful_shutdown();
    respond.send_reset(Reason::REFUSED_STREAM);
    assert_eq!(served.kinds(&[]).await, [GOAWAY, PING, RST_STREAM]);
}

#[tokio::test(start_paused = true)]
async fn only_data_for_a_forgotten_stream_counts_as_a_protocol_error() {
    let mut builder = h2::server::Builder::new();
    builder.max_local_error_reset_streams(Some(0)).max_concurrent_reset_streams(1);
    let mut served = Served::new(builder.reset_stream_duration(secs(600))).await;
    for id in [1, 3] {
        served.open(id).await.1.send_reset(Reason::CANCEL);
        served.exchange(&[]).await;
    }
    assert!(served.kinds(&on_stream(3, DATA, 0, b"late")).await.is_empty());
    assert_eq!(served.kinds(&on_stream(1, DATA, 0, b"late")).await, [GOAWAY]);
}

#[tokio::test(start_paused = true)]
async fn the_largest_data_frame_budget_is_never_spent() {
    let mut served = Served::new(h2::server::Builder::new().data_frame_budget(usize::MAX)).await;
    let _unread = served.open(1).await;
    assert!(served.kinds(&on_stream(1, DATA, 0, b"x").repeat(5_000)).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_readers_waker_is_woken_within_the_poll_of_the_connection_that_reads_its_data() {
    let (mut served, wakes) = (Served::plain().await, Arc::new(Wakes::default()));
    let ((mut request, _respond), waker) = (served.open(1).await, Waker::from(Arc::clone(&wakes)));
    assert!(request.poll_data(&mut Context::from_waker(&waker)).is_pending());
    served.client.write_all(&on_stream(1, DATA, 0, b"data")).await.unwrap();
    idle().await;
    assert_eq!(wakes.0.load(Ordering::Relaxed), 0);
    assert!(served.server.accept().now_or_never().is_none());
    assert_eq!(wakes.0.load(Ordering::Relaxed), 1);
}

#[tokio::test(start_paused = true)]
async fn a_streams_error_is_repeated_to_whoever_asks_for_its_trailers() {
    let mut served = Served::plain().await;
    let (mut request, _respond) = served.open(1).await;
    served.exchange(&cancel(1)).await;
    assert_eq!(request.data().await.unwrap().unwrap_err().reason(), Some(Reason::CANCEL));
    assert_eq!(request.trailers().await.unwrap_err().reason(), Some(Reason::CANCEL));
}

#[tokio::test(start_paused = true)]
async fn a_window_reopens_once_a_third_of_it_is_free() {
    let mut served = Served::plain().await;
    let (mut request, _respond) = served.open(1).await;
    let mut read = async |bytes| {
        served.exchange(&on_stream(1, DATA, 0, &vec![0; bytes])).await;
        request.data().await.unwrap().unwrap();
        request.flow_control().release_capacity(bytes).unwrap();
        served.kinds(&[]).await
    };
    assert!(read(16_000).await.is_empty());
    assert_eq!(read(6_000).await, [WINDOW_UPDATE; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_new_window_is_refused_until_the_last_settings_are_acknowledged() {
    let mut served = Served::plain().await;
    served.server.set_initial_window_size(1 << 20).unwrap_err();
    served.exchange(&on_stream(0, SETTINGS, 1, &[])).await;
    served.server.set_initial_window_size(1 << 20).unwrap();
    assert_eq!(served.kinds(&[]).await, [SETTINGS]);
}

#[tokio::test(start_paused = true)]
async fn a_full_socket_stops_reading_only_when_a_control_frame_is_due() {
    let mut served = Served::plain().await;
    let large = 1_u32 << 20;
    let mut reply = raw::begin(&mut served.open(1).await.1);
    reply.send_data(vec![0; large as usize].into(), false).unwrap();
    let windows = [0, 1].map(|id| on_stream(id, WINDOW_UPDATE, 0, &large.to_be_bytes()));
    served.client.write_all(&windows.concat()).await.unwrap();
    let _first = served.open(3).await;
    let _second = served.open(5).await;

    let request = on_stream(7, HEADERS, 4, &[0x83, 0x86, 0x84]);
    served.client.write_all(&[frame(PING, &[0; 8]), request].concat()).await.unwrap();
    assert!(timeout(secs(1), served.server.accept()).await.is_err());
}

/// An h2 client that runs by itself, and a server that writes frames by hand.
async fn dial() -> (SendRequest<Bytes>, DuplexStream) {
    let (io, mut server) = duplex(1 << 16);
    let mut builder = h2::client::Builder::new();
    let (client, connection) = builder.initial_max_send_streams(0).handshake(io).await.unwrap();
    tokio::spawn(connection);
    server.read_exact(&mut [0; 24]).await.unwrap();
    (client, server)
}

async fn tell(server: &mut DuplexStream, bytes: &[u8]) {
    server.write_all(bytes).await.unwrap();
    frames_from(server).await;
}

async fn request(client: &SendRequest<Bytes>) -> (ResponseFuture, SendStream<Bytes>) {
    let opened = client.clone().send_request(grpc_request(GET).body(()).unwrap(), false).unwrap();
    idle().await;
    opened
}

#[tokio::test(start_paused = true)]
async fn settings_with_no_stream_limit_lift_an_initial_limit_of_zero() {
    let (client, mut server) = dial().await;
    assert_eq!(client.current_max_send_streams(), 0);
    tell(&mut server, &frame(SETTINGS, &[])).await;
    assert_eq!(client.current_max_send_streams(), usize::MAX);
}

#[tokio::test(start_paused = true)]
async fn only_the_streams_that_goaway_leaves_out_fail_with_it() {
    let (client, mut server) = dial().await;
    tell(&mut server, &frame(SETTINGS, &[])).await;
    let (covered, left_out) = (request(&client).await, request(&client).await);
    tell(&mut server, &go_away(1, 0, "")).await;
    let error = left_out.0.await.unwrap_err();
    assert!(error.is_go_away() && error.is_remote());
    assert!(client.clone().ready().now_or_never().unwrap().unwrap_err().is_go_away());

    drop(server);
    assert!(covered.0.await.unwrap_err().is_io());
}

#[tokio::test(start_paused = true)]
async fn a_complete_response_outlives_a_reset_of_its_request() {
    let (client, mut server) = dial().await;
    tell(&mut server, &frame(SETTINGS, &[])).await;
    let (response, _upload) = request(&client).await;
    let (head, data) = (on_stream(1, HEADERS, 4, &[0x88]), on_stream(1, DATA, 1, b"reply"));
    tell(&mut server, &[head, data, on_stream(1, RST_STREAM, 0, &[0; 4])].concat()).await;
    let mut body = response.await.unwrap().into_body();
    assert_eq!(body.data().await.unwrap().unwrap(), "reply");
    assert!(body.data().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_request_with_forbidden_metadata_leaves_the_connection_ready() {
    let (mut client, mut server) = dial().await;
    tell(&mut server, &frame(SETTINGS, &[])).await;
    let forbidden = grpc_request(GET).header("connection", "close").body(()).unwrap();
    client.send_request(forbidden, false).unwrap_err();
    client.ready().now_or_never().unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_window_that_is_set_to_its_current_size_still_sends_settings() {
    let (io, mut server) = duplex(1 << 16);
    let (_client, mut connection) = h2::client::handshake(io).await.unwrap();
    server.read_exact(&mut [0; 24]).await.unwrap();
    for _ in 0..2 {
        server.write_all(&on_stream(0, SETTINGS, 1, &[])).await.unwrap();
        timeout(millis(1), &mut connection).await.unwrap_err();
        frames_from(&mut server).await;
        connection.set_initial_window_size(65_535).unwrap();
        timeout(millis(1), &mut connection).await.unwrap_err();
        assert_eq!(frames_from(&mut server).await, [(SETTINGS, vec![0, 4, 0, 0, 255, 255])]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_closes_once_its_sender_and_its_last_stream_are_dropped() {
    let (client, mut server) = dial().await;
    tell(&mut server, &frame(SETTINGS, &[])).await;
    let stream = request(&client).await;
    drop(client);
    let mut kinds = async || -> Vec<u8> {
        frames_from(&mut server).await.into_iter().map(|(kind, _)| kind).collect()
    };
    assert_eq!(kinds().await, [HEADERS]);
    drop(stream);
    assert_eq!(kinds().await, [RST_STREAM, GOAWAY]);
}

#[tokio::test(start_paused = true)]
async fn the_connections_wakers_are_registered_before_a_request_is_yielded() {
    #[derive(Default)]
    struct Count(AtomicUsize);

    impl Wake for Count {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }

    let (mut served, wakes) = (Served::plain().await, Arc::new(Count::default()));
    served.client.write_all(&on_stream(1, HEADERS, 4, &[0x83, 0x86, 0x84])).await.unwrap();
    let waker = Waker::from(Arc::clone(&wakes));
    let accepted = served.server.poll_accept(&mut Context::from_waker(&waker));
    let std::task::Poll::Ready(Some(Ok((_request, mut respond)))) = accepted else {
        panic!("it was not accepted");
    };
    assert_eq!(wakes.0.load(Ordering::Relaxed), 0);
    respond.send_response(http::Response::new(()), true).unwrap();
    assert_eq!(wakes.0.load(Ordering::Relaxed), 1, "for what it has to write");
    served.client.write_all(&frame(PING, &[0; 8])).await.unwrap();
    assert_eq!(wakes.0.load(Ordering::Relaxed), 2, "for what it has to read");
}

/// Why a channel drops an upload that has failed, and does not reset it.
#[tokio::test(start_paused = true)]
async fn only_a_dropped_stream_discards_messages_queued_before_it_opened() {
    for is_explicit in [true, false] {
        let (near, mut far) = duplex(1 << 20);
        let (mut client, connection) = h2::client::handshake(near).await.unwrap();
        let request = grpc_request("/a.B/C").body(()).unwrap();
        let (response, mut upload) = client.send_request(request, false).unwrap();
        upload.send_data(Bytes::from_static(b"message"), false).unwrap();
        if is_explicit {
            upload.send_reset(Reason::CANCEL);
        }
        drop((response, upload));
        tokio::spawn(connection);
        idle().await;
        let mut written = Vec::with_capacity(1 << 10);
        far.read_buf(&mut written).await.unwrap();
        assert_eq!(written.windows(7).any(|it| it == b"message"), is_explicit);
    }
}
