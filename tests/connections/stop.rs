//! A stopping server serves what crosses its GOAWAY, and waits for nothing that cannot come.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{FutureExt, stream};
use h2::Reason;
use retune::{Listener, Server};
use retune_tests::{GET, idle, millis, raw, secs};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf, duplex};
use tokio::time::{Instant, sleep};
use tonic::transport::server::Connected;

use retune_tests::link::{Link, sized};
use retune_tests::peers::{grpc_request, h2_client};

/// Delivers `input`. From then on it takes no write, and the first to fail calls `on_death`.
struct Dying {
    input: Vec<u8>,
    on_death: Option<Box<dyn FnOnce() + Send>>,
}

impl Connected for Dying {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Dying {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let size = into.remaining().min(self.input.len());
        into.put_slice(self.input.drain(..size).as_slice());
        if size == 0 { Poll::Pending } else { Poll::Ready(Ok(())) }
    }
}

impl AsyncWrite for Dying {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        _: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.on_death.take().into_iter().for_each(|on_death| on_death());
        Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// The bytes of a client's preface and first request.
async fn opening() -> Vec<u8> {
    let (io, mut recording) = duplex(1 << 10);
    let (mut client, connection) = h2::client::handshake(io).await.unwrap();
    tokio::spawn(connection);
    let _open = client.send_request(grpc_request(GET).body(()).unwrap(), true).unwrap();
    idle().await;
    let mut bytes = Vec::with_capacity(1 << 10);
    recording.read_buf(&mut bytes).await.unwrap();
    bytes
}

#[tokio::test(start_paused = true)]
async fn stop_returns_although_a_connection_died_before_its_call_was_first_polled() {
    let shared = Arc::new(Mutex::new(None::<Arc<Server>>));
    let stopped = Arc::clone(&shared);
    // The call's task has been spawned by the first write, which begins the stop and then fails.
    let begin_stop = move || {
        let server = stopped.lock().unwrap().take().unwrap();
        assert!(server.stop(secs(1)).now_or_never().is_none());
    };
    let dying = Dying { input: opening().await, on_death: Some(Box::new(begin_stop)) };
    let listener = Listener::from_stream(stream::iter([io::Result::Ok(dying)]));
    let server = Arc::new(Server::builder().serve(listener).unwrap());
    *shared.lock().unwrap() = Some(Arc::clone(&server));
    idle().await;
    assert!(shared.lock().unwrap().is_none());

    let start = Instant::now();
    tokio::time::timeout(secs(60), server.stop(secs(1))).await.unwrap();
    assert_eq!(start.elapsed(), millis(0));
    idle().await;
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn each_request_that_crosses_a_stops_goaway_is_answered() {
    for (callers, bytes) in [(100, 1_000_000), (3_000, 10)] {
        let link = Link::with_round_trip(millis(20));
        let (server, service) = link.serve(|server| server);
        let client =
            h2_client(&link, h2::client::Builder::new().data_frame_budget(usize::MAX)).await;
        sleep(millis(100)).await;
        let message = raw::framed(&sized(bytes, 0));
        // Half of them arrive before the stop, and half cross its GOAWAY.
        let calls = (0..callers).map(|index| send(client.clone(), index % 2 * 15, message.clone()));
        let (answered, ()) = tokio::join!(join_all(calls), async {
            sleep(millis(12)).await;
            server.stop(secs(600)).await;
        });
        assert_eq!(answered.iter().filter(|it| **it).count(), callers as usize);
        assert_eq!(service.arrivals().len(), callers as usize);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_arrives_after_the_grace_is_refused_untouched() {
    let link = Link::with_round_trip(millis(20));
    let (server, service) = link.serve(|server| server);
    let client = h2_client(&link, &h2::client::Builder::new()).await;
    sleep(millis(100)).await;
    let (is_answered, ()) =
        tokio::join!(send(client, 0, raw::framed(&sized(10, 0))), server.stop(millis(5)));
    assert!(!is_answered && service.arrivals().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_the_listener_has_yet_to_yield_is_served() {
    let link = Link::default();
    let (server, _) = link.serve(|server| server);
    let mut io = link.dial().unwrap();
    drop(server);
    let (client, connection) = h2::client::handshake(&mut io).await.unwrap();
    let (is_answered, _) = tokio::join!(send(client, 0, raw::framed(&sized(10, 0))), connection);
    assert!(is_answered);
}

/// Returns whether the request was answered in full. Otherwise it must have been refused.
async fn send(mut client: h2::client::SendRequest<Bytes>, after: u64, message: Bytes) -> bool {
    if after > 0 {
        sleep(millis(after)).await;
    }
    let (response, mut stream) =
        client.send_request(grpc_request(GET).body(()).unwrap(), false).unwrap();
    stream.send_data(message, true).unwrap();
    let mut body = match response.await {
        Ok(response) => response.into_body(),
        Err(error) => {
            assert_eq!(error.reason(), Some(Reason::REFUSED_STREAM), "{error}");
            return false;
        }
    };
    while let Some(data) = body.data().await {
        body.flow_control().release_capacity(data.unwrap().len()).unwrap();
    }
    assert_eq!(body.trailers().await.unwrap().unwrap()["grpc-status"], "0");
    true
}

#[tokio::test(start_paused = true)]
async fn the_end_of_a_connections_grace_is_named_to_the_client_and_to_interceptors() {
    let (link, journal) = (Link::default(), retune_tests::Journal::default());
    let _server = link.serve(|server| {
        let server = server.max_connection_age(secs(10)).max_connection_age_grace(secs(1));
        server.interceptors(journal.chain("A"))
    });
    let (_sender, mut replies) = retune_tests::open_chat(&link.channel()).await;
    crate::assert_fails(
        replies.message().await,
        tonic::Code::Unavailable,
        "`max_connection_age_grace`",
    );
    journal.expect("A A:Unavailable").await;
}
