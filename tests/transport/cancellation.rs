//! Requests that are cancelled, or whose stream panics, before they have been sent.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;

use futures_util::stream::{self, BoxStream, StreamExt};
use http_body::Frame;
use http_body_util::StreamBody;
use retune_tests::{EchoClient, GET, Note, idle, millis, note, raw, secs};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::body::Body;
use tonic::{Code, Request};
use tower::ServiceExt;

use retune_tests::frames::HandWritten;
use retune_tests::network::Network;
use retune_tests::node::{assert_fails, put, put_request};

/// A stream that is refilled as fast as it is read, and the sender that shows if it is full.
fn busy() -> (BoxStream<'static, Note>, mpsc::Sender<Note>) {
    let (sender, notes) = mpsc::channel(1);
    let producer = sender.clone();
    tokio::spawn(async move { while producer.send(note("more")).await.is_ok() {} });
    (ReceiverStream::new(notes).boxed(), sender)
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_cancelled_while_it_waits_ends_at_once_and_is_never_sent() {
    let network = Network::default();
    let channel = network.builder("a:1").wait_for_ready(true).build().unwrap();
    let cancel_later = |handle: tonic::CancellationHandle| async {
        sleep(secs(5)).await;
        handle.cancel();
    };
    let mut request = Request::new(note(""));
    let cancel = cancel_later(request.cancellation_handle());
    let (outcome, ()) =
        tokio::join!(timeout(millis(5_001), put_request(&channel, request)), cancel);
    assert_fails(outcome.unwrap(), Code::Cancelled, "");

    let (endless, silent) = (stream::repeat(note("more")).boxed(), stream::pending().boxed());
    for notes in [stream::empty().boxed(), silent, endless, busy().0] {
        let (mut client, mut request) = (EchoClient::new(channel.clone()), Request::new(notes));
        let cancel = cancel_later(request.cancellation_handle());
        let (outcome, ()) = tokio::join!(timeout(millis(5_001), client.upload(request)), cancel);
        assert_fails(outcome.unwrap(), Code::Cancelled, "");
    }

    let node = network.serve("a");
    put(&channel).await.unwrap();
    assert_eq!(node.hits(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_waits_keeps_its_back_pressure_and_loses_no_message() {
    let network = Network::default();
    let channel = network.builder("a:1").wait_for_ready(true).build().unwrap();
    let ((notes, sender), mut client) = (busy(), EchoClient::new(channel));
    let (reply, _node) = tokio::join!(client.upload(notes.take(500)), async {
        sleep(secs(5)).await;
        assert!(!sender.is_closed() && sender.capacity() == 0);
        network.serve("a")
    });
    assert_eq!(reply.unwrap().into_inner().number, 500);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_was_cancelled_before_it_began_is_never_sent() {
    let network = Network::default();
    let (node, channel) = (network.serve("a"), network.connected(&["a"], |it| it).await);
    let mut request = Request::new(stream::iter([note("")]));
    request.cancellation_handle().cancel();
    assert_fails(EchoClient::new(channel).upload(request).await, Code::Cancelled, "");
    idle().await;
    assert_eq!(node.hits(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_request_stream_that_panics_at_its_first_poll_fails_only_its_call() {
    let network = Network::default();
    let (_node, channel) = (network.serve("a"), network.channel("a:1"));
    // The first waits for the connection, and the second finds it there.
    for _ in 0..2 {
        let notes = stream::poll_fn(|_| -> Poll<Option<Note>> { panic!("a bug") });
        let outcome = EchoClient::new(channel.clone()).upload(notes).await;
        assert_fails(outcome, Code::Internal, "panicked");
        put(&channel).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_cancelled_while_it_waits_for_its_resend_is_never_sent_again() {
    for messages in [1, 3] {
        let network = Network::default();
        let mut accepted = network.listen("a");
        let channel = network.builder("a:1").wait_for_ready(true).build().unwrap();
        let mut request = Request::new(stream::iter(vec![note(&"x".repeat(40_000)); messages]));
        let (handle, mut client) =
            (request.cancellation_handle(), EchoClient::new(channel.clone()));
        // It finds its connection there, and so does not wait before it is first sent.
        let (mut server, _) = tokio::join!(
            async { HandWritten::accept(accepted.recv().await.unwrap()).await },
            channel.connect()
        );
        drop(accepted);
        let (outcome, ()) = tokio::join!(timeout(secs(2), client.upload(request)), async {
            server.next_request().await;
            server.go_away(0).await;
            sleep(secs(1)).await;
            handle.cancel();
        });
        assert_fails(outcome.unwrap(), Code::Cancelled, "");
    }
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_waits_obeys_its_handle_however_much_it_has_offered() {
    let channel = Network::default().builder("a:1").wait_for_ready(true).build().unwrap();
    for messages in 30..36 {
        let (sender, notes) = mpsc::channel(64);
        let mut request = Request::new(ReceiverStream::new(notes));
        let (handle, mut client) =
            (request.cancellation_handle(), EchoClient::new(channel.clone()));
        let (outcome, ()) = tokio::join!(timeout(secs(60), client.upload(request)), async {
            for _ in 0..messages {
                sender.send(note("")).await.unwrap();
                idle().await;
            }
            handle.cancel();
        });
        assert_fails(outcome.unwrap(), Code::Cancelled, "");
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_no_stub_made_is_not_polled_past_its_end() {
    let network = Network::default();
    let channel = network.builder("a:1").wait_for_ready(true).build().unwrap();
    let (ends, mut frames) = (Arc::new(AtomicUsize::new(0)), [raw::framed(&note(""))].into_iter());
    let seen = Arc::clone(&ends);
    let body = stream::poll_fn(move |cx| {
        let frame = frames.next().map(|data| Ok::<_, tonic::Status>(Frame::data(data)));
        seen.fetch_add(frame.is_none().into(), Ordering::Relaxed);
        cx.waker().wake_by_ref();
        Poll::Ready(frame)
    });
    let request = crate::wire_server::request(GET).map(|()| Body::new(StreamBody::new(body)));
    let (response, _node) = tokio::join!(channel.oneshot(request), async {
        idle().await;
        network.serve("a")
    });
    response.unwrap();
    assert_eq!(ends.load(Ordering::Relaxed), 1);
}
