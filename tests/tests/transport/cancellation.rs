//! Requests that are cancelled, or whose stream panics, before they have been sent.

use std::task::Poll;

use futures_util::stream::{self, BoxStream, StreamExt};
use retune_tests::{EchoClient, Note, idle, millis, note, secs};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Request};

use crate::frames::HandWritten;
use crate::network::Network;
use crate::node::{assert_fails, put, put_request};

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
