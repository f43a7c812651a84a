//! Reads and writes a connection's frames, for both sides.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::frame::{Frame, PREFACE};
use crate::streams::{Shared, Shutdown};
use crate::{Error, PingPong};

const READ_SIZE: usize = 16 << 10;

pub(crate) struct Connection<T> {
    io: T,
    pub(crate) shared: Shared,
    input: BytesMut,
    output: BytesMut,
    scratch: Vec<u8>,
    is_closing: bool,
}

impl<T: AsyncRead + AsyncWrite + Unpin> Connection<T> {
    pub(crate) fn new(io: T, is_client: bool) -> Self {
        let (shared, input, mut output) = <(Shared, _, BytesMut)>::default();
        output.extend_from_slice(if is_client { PREFACE } else { &[] });
        Frame::Settings { max_streams: None, window: None }.encode(&mut output);
        let mut streams = shared.lock();
        (streams.is_client, streams.senders) = (is_client, is_client.into());
        streams.awaits_settings_ack = true;
        drop(streams);
        Self { io, shared, input, output, scratch: vec![0; READ_SIZE], is_closing: false }
    }

    pub(crate) fn poll_preface(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        ready!(poll_write(&mut self.io, &mut self.output, cx))?;
        while self.input.len() < PREFACE.len() {
            if ready!(self.poll_read(cx))? == 0 {
                return Poll::Ready(Err(Error::Io));
            }
        }
        self.input.advance(PREFACE.len());
        Poll::Ready(Ok(()))
    }

    pub(crate) fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if !self.is_closing {
            let ended = ready!(self.poll_open(cx));
            self.shared.lock().fail_all(Error::Io);
            self.is_closing = true;
            ended?;
        }
        Pin::new(&mut self.io).poll_shutdown(cx).map_err(Error::from)
    }

    /// Ready once the peer has closed, or nothing is left to do.
    fn poll_open(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        loop {
            while let Some(frame) = Frame::decode(&mut self.input) {
                self.shared.lock().receive(frame);
            }
            match self.poll_read(cx)? {
                Poll::Ready(0) => return Poll::Ready(Ok(())),
                Poll::Ready(_) => {}
                Poll::Pending => break,
            }
        }
        let mut streams = loop {
            ready!(poll_write(&mut self.io, &mut self.output, cx))?;
            let mut streams = self.shared.lock();
            let Some(frame) = streams.next_frame() else { break streams };
            frame.encode(&mut self.output);
        };
        streams.task = Some(cx.waker().clone());
        let is_unused = streams.is_client && streams.senders == 0 && streams.by_id.is_empty();
        let is_drained = streams.shutdown == Shutdown::WhenIdle && !streams.has_open_streams();
        if is_unused || is_drained || streams.shutdown == Shutdown::Now {
            return Poll::Ready(Ok(()));
        }
        Poll::Pending
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<usize, Error>> {
        let mut read = ReadBuf::new(&mut self.scratch);
        ready!(Pin::new(&mut self.io).poll_read(cx, &mut read))?;
        self.input.extend_from_slice(read.filled());
        Poll::Ready(Ok(read.filled().len()))
    }

    /// As in h2, the SETTINGS leave at the next poll, and nothing wakes the task for that.
    pub(crate) fn set_initial_window_size(&mut self, size: u32) -> Result<(), Error> {
        let mut streams = self.shared.lock();
        if std::mem::replace(&mut streams.awaits_settings_ack, true) {
            return Err(Error::Misuse);
        }
        streams.push_control(Frame::Settings { max_streams: None, window: Some(size) });
        Ok(())
    }

    pub(crate) fn ping_pong(&self) -> Option<PingPong> {
        Some(PingPong(self.shared.clone()))
    }
}

fn poll_write(
    io: &mut (impl AsyncWrite + Unpin),
    output: &mut BytesMut,
    cx: &mut Context<'_>,
) -> Poll<Result<(), Error>> {
    while !output.is_empty() {
        let written = ready!(Pin::new(&mut *io).poll_write(cx, output))?;
        output.advance(written);
    }
    Poll::Ready(Ok(()))
}

impl<T> Drop for Connection<T> {
    fn drop(&mut self) {
        self.shared.lock_unless_failed().iter_mut().for_each(|streams| streams.fail_all(Error::Io));
    }
}
