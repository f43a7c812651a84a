//! How each side uses its socket.

use std::future::ready;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use retune::{Channel, Listener, Shape};
use retune_tests::{call, idle, note};
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Code;
use tonic::transport::server::Connected;

use retune_tests::network::Network;
use retune_tests::node::{Node, assert_fails, put};

#[derive(Default)]
struct Writes {
    count: AtomicUsize,
    fail: AtomicBool,
}

impl Writes {
    fn take_count(&self) -> usize {
        self.count.swap(0, Ordering::Relaxed)
    }
}

struct Watched(DuplexStream, Arc<Writes>);

impl Connected for Watched {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, into)
    }
}

impl AsyncWrite for Watched {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.1.fail.load(Ordering::Relaxed) {
            return Poll::Ready(Err(io::Error::other("the cable is cut")));
        }
        self.1.count.fetch_add(1, Ordering::Relaxed);
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

/// A connected pair with the client's writes and the server's, counted from now.
async fn watched_pair() -> (Node, Channel, [Arc<Writes>; 2]) {
    let (network, writes) = (Network::default(), <[Arc<Writes>; 2]>::default());
    let [client, server] = writes.clone();
    let accepted = UnboundedReceiverStream::new(network.listen("a"))
        .map(move |io| io::Result::Ok(Watched(io, Arc::clone(&server))));
    let node = Node::serve(Listener::from_stream(accepted), |server| server);
    let dial = move |_| ready(network.dial("a").map(|io| Watched(io, Arc::clone(&client))));
    let channel = Channel::builder("a:1").connector(dial).build().unwrap();
    put(&channel).await.unwrap();
    idle().await;
    writes.iter().for_each(|side| _ = side.take_count());
    (node, channel, writes)
}

#[tokio::test(start_paused = true)]
async fn calls_that_are_ready_together_share_one_write_on_each_side() {
    let (_node, channel, writes) = watched_pair().await;
    let sent = note(&"x".repeat(1024));
    for callers in [1, 16] {
        let calls = (0..callers).map(|_| call(channel.clone(), Shape::Unary, sent.clone()));
        assert_eq!(try_join_all(calls).await.unwrap().len(), callers);
        assert_eq!(writes.each_ref().map(|side| side.take_count()), [1, 1], "{callers} callers");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_write_on_either_side_is_unavailable_and_the_channel_reconnects() {
    for (side, cause) in ["a:1: the cable is cut", "lost the connection"].into_iter().enumerate() {
        let (_node, channel, writes) = watched_pair().await;
        writes[side].fail.store(true, Ordering::Relaxed);
        assert_fails(put(&channel).await, Code::Unavailable, cause);
        writes[side].fail.store(false, Ordering::Relaxed);
        put(&channel).await.unwrap();
    }
}
