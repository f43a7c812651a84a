//! A socket in memory. The transport has one end, and a model's peer has the other.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tonic::transport::server::Connected;

use crate::rt::{SyncRefCell, step};

/// One direction of a socket.
#[derive(Default)]
pub(crate) struct Pipe {
    pub(crate) bytes: BytesMut,
    pub(crate) is_closed: bool,
    /// The pipe takes no writes.
    pub(crate) is_full: bool,
    pub(crate) reader: Option<Waker>,
    pub(crate) writer: Option<Waker>,
}

#[derive(Default)]
pub(crate) struct Pipes {
    pub(crate) to_transport: Pipe,
    pub(crate) to_peer: Pipe,
    /// How many writes the transport has made.
    pub(crate) writes: usize,
}

/// Each use is one step, as a system call is.
#[derive(Clone, Default)]
pub(crate) struct Link(Arc<SyncRefCell<Pipes>>);

impl Link {
    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut Pipes) -> R) -> R {
        step();
        work(&mut self.0.borrow_mut())
    }
}

pub(crate) fn wake(slot: &mut Option<Waker>) {
    slot.take().into_iter().for_each(Waker::wake);
}

impl Pipe {
    pub(crate) fn close(&mut self) {
        self.is_closed = true;
        wake(&mut self.reader);
        wake(&mut self.writer);
    }
}

/// The transport's end.
pub(crate) struct Socket(pub(crate) Link);

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.0.with(|Pipes { to_transport: pipe, .. }| {
            if pipe.bytes.is_empty() && !pipe.is_closed {
                pipe.reader = Some(cx.waker().clone());
                return Poll::Pending;
            }
            into.put_slice(&pipe.bytes.split_to(pipe.bytes.len().min(into.remaining())));
            Poll::Ready(Ok(()))
        })
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.with(|Pipes { to_peer: pipe, writes, .. }| {
            if pipe.is_closed {
                return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
            }
            if pipe.is_full {
                pipe.writer = Some(cx.waker().clone());
                return Poll::Pending;
            }
            *writes += 1;
            pipe.bytes.extend_from_slice(bytes);
            wake(&mut pipe.reader);
            Poll::Ready(Ok(bytes.len()))
        })
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.with(|pipes| pipes.to_peer.close());
        Poll::Ready(Ok(()))
    }
}

impl Connected for Socket {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl Drop for Socket {
    fn drop(&mut self) {
        // Once a model has failed, shuttle drops its tasks wherever they are.
        if !std::thread::panicking() {
            self.0.with(|pipes| pipes.to_peer.close());
        }
    }
}
