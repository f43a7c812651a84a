//! Gathers a connection's frames into fewer writes, for clients and servers alike.
//!
//! h2 writes once for each message of 256 bytes or more. tokio also runs a woken connection ahead
//! of the other ready calls, so even smaller ones leave one at a time. Here h2 writes to a buffer,
//! and the connection's task decides when that goes out.

#[cfg(test)]
mod tests;

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::mem;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use super::BoxIo;
use crate::BoxError;
use crate::rt::lock;

/// A full frame of the default size is just over this, so large messages are not copied.
const CAPACITY: usize = 64 << 10;

/// This many writes in a row, with nothing read in between, make a burst. The number of open
/// streams would be a worse sign, since most of them may be idle.
const BURST: usize = 3;

/// A burst still writes this often, so that the peer can start on it. Calls that each take longer
/// than this are therefore never held.
const WRITE_INTERVAL: Duration = Duration::from_micros(100);

/// Only the connection's task takes this lock, through h2 or through the outbox.
type Shared = Arc<Mutex<Buffer>>;

struct Buffer {
    io: BufWriter<BoxIo>,
    writes_in_a_row: usize,
}

/// The byte stream that h2 is given. Flushing it does nothing, but shutting it down sends the rest.
pub(super) struct Gathered(Shared);

/// Sends what h2 has written to a [`Gathered`].
pub(super) struct Outbox {
    buffer: Shared,
    tasks: TaskTracker,
    last_write: Instant,
    /// Ends once the tasks that were ready when it was spawned have had their turn.
    turn: Option<JoinHandle<()>>,
}

pub(super) fn gather(io: BoxIo, tasks: &TaskTracker) -> (Gathered, Outbox) {
    let io = BufWriter::with_capacity(CAPACITY, io);
    let buffer = Arc::new(Mutex::new(Buffer { io, writes_in_a_row: 0 }));
    let gathered = Gathered(Arc::clone(&buffer));
    (gathered, Outbox { buffer, tasks: tasks.clone(), last_write: Instant::now(), turn: None })
}

impl Outbox {
    /// Runs `work`, which polls h2, and sends what it has written each time that it waits.
    pub(super) async fn during<T, E: Into<BoxError>>(
        &mut self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, BoxError> {
        let mut work = pin!(work);
        poll_fn(|cx| {
            let progress = work.as_mut().poll(cx);
            if progress.is_pending() {
                self.send(cx)?;
            }
            progress.map_err(Into::into)
        })
        .await
    }

    /// If anything is left unsent, the task is woken again.
    fn send(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        let mut buffer = lock(&self.buffer);
        let has_output = !buffer.io.buffer().is_empty();
        buffer.writes_in_a_row = buffer.writes_in_a_row.saturating_add(has_output.into());
        let is_burst = has_output && buffer.writes_in_a_row >= BURST;
        if is_burst && self.last_write.elapsed() < WRITE_INTERVAL {
            let turn = self.turn.get_or_insert_with(|| self.tasks.spawn(go_last()));
            if Pin::new(turn).poll(cx).is_pending() {
                return Ok(());
            }
            (self.turn, buffer.writes_in_a_row) = (None, 0);
        }
        // Even with no output of ours, TLS may have some left.
        let flushed = Pin::new(&mut buffer.io).poll_flush(cx);
        if is_burst {
            self.last_write = Instant::now();
        }
        match flushed {
            Poll::Ready(result) => result,
            Poll::Pending => Ok(()),
        }
    }
}

/// Moves its task to the back of the run queue, where an idle worker can take it. `yield_now`
/// would leave it with this worker, whose next task may block.
async fn go_last() {
    let mut has_moved = false;
    poll_fn(|cx| {
        if mem::replace(&mut has_moved, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

impl AsyncRead for Gathered {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut buffer = lock(&self.0);
        let read = ready!(Pin::new(&mut buffer.io).poll_read(cx, into));
        buffer.writes_in_a_row = 0;
        Poll::Ready(read)
    }
}

impl AsyncWrite for Gathered {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut lock(&self.0).io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut lock(&self.0).io).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut lock(&self.0).io).poll_shutdown(cx)
    }
}
