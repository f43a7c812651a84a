//! A byte stream with a write buffer that it holds only while there are bytes in it.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{iter, mem};

use smallvec::SmallVec;
use tokio::io::AsyncWrite;

use crate::transport::BoxIo;

const CAPACITY: usize = 64 << 10;

/// Copying this much costs about what a write of its own does.
const LARGE: usize = 32 << 10;

/// A write that h2 must finish before it reads again is *urgent*. Behind a full socket, such a write
/// is still taken whole while the buffer holds less than this.
const OVERDRAFT: usize = 1 << 20;

/// How many empty buffers a thread keeps for its connections.
const MAX_SPARES: usize = 8;

thread_local! {
    static SPARES: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct Buffer {
    pub(super) io: BoxIo,
    bytes: Vec<u8>,
    sent: usize,
    /// The stream did not take the last write.
    pub(super) is_blocked: bool,
    /// How often the stream has made room for a write that was blocked.
    pub(super) unblocks: u64,
}

impl Buffer {
    pub(super) fn new(io: BoxIo) -> Self {
        Self { io, bytes: Vec::new(), sent: 0, is_blocked: false, unblocks: 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub(super) fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
        is_urgent: bool,
    ) -> Poll<io::Result<usize>> {
        let size = slices.iter().map(|slice| slice.len()).sum();
        if size < LARGE && self.bytes.len() + size < CAPACITY {
            return Poll::Ready(Ok(self.append(slices, size)));
        }
        match self.poll_write_through(cx, slices, size) {
            Poll::Pending if is_urgent && self.bytes.len() < OVERDRAFT => {
                Poll::Ready(Ok(self.append(slices, size)))
            }
            written => written,
        }
    }

    fn poll_write_through(
        &mut self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
        size: usize,
    ) -> Poll<io::Result<usize>> {
        if size < LARGE || !self.io.is_write_vectored() {
            ready!(self.poll_empty(cx))?;
            return Poll::Ready(Ok(self.append(slices, size.min(CAPACITY))));
        }
        // What has been gathered leaves in the same write.
        loop {
            let gathered = &self.bytes[self.sent..];
            let all = iter::once(IoSlice::new(gathered)).chain(slices.iter().copied());
            let all = SmallVec::<[_; 4]>::from_iter(all);
            let (written, gathered) =
                (Pin::new(&mut self.io).poll_write_vectored(cx, &all), gathered.len());
            drop(all);
            let written = ready!(self.note(written))?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.sent += written.min(gathered);
            if written > gathered {
                self.release();
                return Poll::Ready(Ok(written - gathered));
            }
        }
    }

    /// Takes the first `size` bytes of `slices`.
    fn append(&mut self, slices: &[IoSlice<'_>], size: usize) -> usize {
        if self.bytes.capacity() == 0 {
            let spare = SPARES.try_with(|spares| spares.borrow_mut().pop()).ok().flatten();
            self.bytes = spare.unwrap_or_else(|| Vec::with_capacity(CAPACITY));
        }
        if self.bytes.len() + size > self.bytes.capacity() {
            // Doubling would take an overdraft to twice its bound.
            self.bytes.reserve_exact(size.max(CAPACITY));
        }
        let mut left = size;
        for slice in slices {
            let part = &slice[..left.min(slice.len())];
            self.bytes.extend_from_slice(part);
            left -= part.len();
        }
        size
    }

    fn note(&mut self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        self.unblocks += u64::from(self.is_blocked && written.is_ready());
        self.is_blocked = written.is_pending();
        written
    }

    fn poll_empty(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.sent < self.bytes.len() {
            let written = Pin::new(&mut self.io).poll_write(cx, &self.bytes[self.sent..]);
            match ready!(self.note(written))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.sent += written,
            }
        }
        self.release();
        Poll::Ready(Ok(()))
    }

    /// Gives up the buffer, all of which has been sent.
    fn release(&mut self) {
        if self.bytes.capacity() > 0 {
            self.sent = 0;
            recycle(mem::take(&mut self.bytes));
        }
    }

    pub(super) fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_empty(cx))?;
        Pin::new(&mut self.io).poll_flush(cx)
    }

    pub(super) fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_empty(cx))?;
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

fn recycle(mut bytes: Vec<u8>) {
    bytes.clear();
    _ = SPARES.try_with(|spares| {
        let mut spares = spares.borrow_mut();
        if bytes.capacity() == CAPACITY && spares.len() < MAX_SPARES {
            spares.push(bytes);
        }
    });
}
