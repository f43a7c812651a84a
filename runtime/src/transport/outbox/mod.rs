//! Gathers a connection's frames into fewer writes, for clients and servers alike.
//!
//! h2 writes once for each message of 256 bytes or more. tokio also runs a woken connection ahead
//! of the other ready calls, so even smaller ones leave one at a time. Here h2 writes to a buffer,
//! and the connection's task decides when that goes out. Each poll of that task is a turn, in which
//! h2 may read only as much as the [`FrameObserver`] allows.

mod buffer;
#[cfg(test)]
mod tests;
mod write_stall;

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::mem;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use self::buffer::Buffer;
pub(super) use self::write_stall::WriteStall;
use super::BoxIo;
use super::frame_observer::FrameObserver;
use crate::BoxError;
use crate::rt::{self, Instant, JoinHandle, Mutex, TaskTracker, lock};

/// This many writes in a row, with nothing read in between, make a burst. The number of open
/// streams would be a worse sign, since most of them may be idle.
const BURST: usize = 3;

/// A burst still writes this often, so that the peer can start its work. Calls that each take
/// longer than this are therefore never delayed.
const WRITE_INTERVAL: Duration = Duration::from_micros(100);

/// Only the connection's task takes this lock, through h2 or through the outbox.
type Shared = Arc<Mutex<Socket>>;

struct Socket {
    output: Buffer,
    /// `None` once h2 has finished with the socket.
    observer: Option<FrameObserver>,
    writes_in_a_row: usize,
    reads: u64,
    /// h2 has read all that it can in this turn.
    awaits_input: bool,
}

/// The byte stream that h2 is given. Flushing it does nothing, but shutting it down sends the rest.
#[derive(Clone)]
pub(super) struct Gathered(Shared);

/// Sends what h2 has written to a [`Gathered`].
pub(super) struct Outbox {
    socket: Shared,
    write_stall: Arc<WriteStall>,
    /// The buffer's `unblocks` at the end of the last turn.
    unblocks: u64,
    tasks: TaskTracker,
    last_write: Instant,
    /// A task that delays a burst's write until the other ready tasks have been polled.
    hold: Option<JoinHandle<()>>,
}

pub(super) fn gather(
    io: BoxIo,
    observer: FrameObserver,
    tasks: &TaskTracker,
) -> (Gathered, Outbox) {
    let (output, observer) = (Buffer::new(io), Some(observer));
    let socket = Socket { output, observer, writes_in_a_row: 0, reads: 0, awaits_input: false };
    let outbox = Outbox {
        socket: Arc::new(Mutex::new(socket)),
        write_stall: Arc::default(),
        unblocks: 0,
        tasks: tasks.clone(),
        last_write: rt::now(),
        hold: None,
    };
    (Gathered(Arc::clone(&outbox.socket)), outbox)
}

/// The signs that a peer is alive.
pub(super) struct Liveness {
    socket: Shared,
    reads: u64,
    unblocks: u64,
}

impl Liveness {
    /// Whether anything has come since this was last asked, or a full socket has made room. A socket
    /// that does not stay full proves nothing: a broken proxy may take bytes as fast as they come.
    pub(super) fn has_progressed(&mut self) -> bool {
        let Socket { output, reads, .. } = &*lock(&self.socket);
        let has_read = mem::replace(&mut self.reads, *reads) != *reads;
        let has_made_room = mem::replace(&mut self.unblocks, output.unblocks) != output.unblocks;
        has_read || (has_made_room && output.is_blocked)
    }
}

impl Outbox {
    pub(super) fn write_stall(&self) -> Arc<WriteStall> {
        Arc::clone(&self.write_stall)
    }

    pub(super) fn liveness(&self) -> Liveness {
        Liveness { socket: Arc::clone(&self.socket), reads: 0, unblocks: 0 }
    }

    /// Runs `work`, which polls h2, and sends what h2 has written each time that `work` waits.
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

    /// Ends a turn. If anything is left unsent, the task is woken again.
    fn send(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        let Socket { output, observer, writes_in_a_row, awaits_input, .. } =
            &mut *lock(&self.socket);
        *awaits_input = false;
        observer.iter_mut().for_each(FrameObserver::end_turn);

        let has_output = !output.is_empty();
        *writes_in_a_row = writes_in_a_row.saturating_add(has_output.into());
        let is_burst = has_output && *writes_in_a_row >= BURST;
        if is_burst && rt::now() - self.last_write < WRITE_INTERVAL {
            let hold = self.hold.get_or_insert_with(|| self.tasks.spawn(requeue()));
            if Pin::new(hold).poll(cx).is_pending() {
                return Ok(());
            }
            (self.hold, *writes_in_a_row) = (None, 0);
        }
        // Even with no output of ours, TLS may have some left.
        let flushed = output.poll_flush(cx);
        if is_burst {
            self.last_write = rt::now();
        }
        let has_made_room = mem::replace(&mut self.unblocks, output.unblocks) != output.unblocks;
        self.write_stall.observe(output.is_blocked, has_made_room);
        match flushed {
            Poll::Ready(result) => result,
            Poll::Pending => Ok(()),
        }
    }
}

/// Moves its task to the back of the run queue, where an idle worker can take it. `yield_now`
/// would leave it with this worker, whose next task may block.
async fn requeue() {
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
        let Socket { output, observer, writes_in_a_row, reads, awaits_input } = &mut *lock(&self.0);
        let Some(observer) = observer else { return Pin::new(&mut output.io).poll_read(cx, into) };
        let before = into.filled().len();
        let read = match observer.allowance() {
            Some(most) => Pin::new(&mut (&mut output.io).take(most as u64)).poll_read(cx, into)?,
            None => {
                cx.waker().wake_by_ref();
                Poll::Pending
            }
        };
        *awaits_input = read.is_pending();
        read.map(|()| {
            (*writes_in_a_row, *reads) = (0, *reads + 1);
            observer.follow(&into.filled()[before..])
        })
    }
}

impl AsyncWrite for Gathered {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let socket = &mut *lock(&self.0);
        // h2 writes ahead of reading only to make room for a ping, SETTINGS or GOAWAY, and reads
        // nothing until it has. Two peers that both waited there would wait for ever.
        socket.output.poll_write(cx, slices, !socket.awaits_input)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let socket = &mut *lock(&self.0);
        socket.observer = None;
        socket.output.poll_shutdown(cx)
    }
}
