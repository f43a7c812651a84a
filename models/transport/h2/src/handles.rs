//! The handles that tasks hold to a connection's streams and pings.

use std::future::poll_fn;
use std::marker::PhantomData;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use h2::Reason;
use http::HeaderMap;

use crate::Error;
use crate::frame::Frame;
use crate::streams::{Queued, Shared, Stream, wake};

/// One of the handles that a stream has counted.
pub(crate) struct Handle {
    pub(crate) shared: Shared,
    pub(crate) id: u32,
}

impl Handle {
    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut Stream) -> R) -> R {
        work(self.shared.lock().stream(self.id))
    }

    pub(crate) fn send_reset(&self, reason: Reason) {
        self.shared.lock().send_reset(self.id, reason);
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.shared
            .lock_unless_failed()
            .iter_mut()
            .for_each(|streams| streams.drop_handle(self.id));
    }
}

pub(crate) fn poll_reset(stream: &mut Stream, cx: &Context<'_>) -> Poll<Result<Reason, Error>> {
    let Some(error) = stream.error else {
        stream.writer = Some(cx.waker().clone());
        return Poll::Pending;
    };
    Poll::Ready(error.reason().ok_or(error))
}

/// Ready once nothing more will come. A stream that has come whole keeps that through an error.
pub(crate) fn poll_end(stream: &mut Stream, cx: &Context<'_>) -> Poll<Result<(), Error>> {
    match stream.error {
        _ if stream.has_received_end => Poll::Ready(Ok(())),
        Some(error) => Poll::Ready(Err(error)),
        None => {
            stream.reader = Some(cx.waker().clone());
            Poll::Pending
        }
    }
}

pub struct RecvStream(pub(crate) FlowControl);

pub struct FlowControl(pub(crate) Handle);

impl RecvStream {
    pub fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, Error>>> {
        self.0.0.with(|stream| match stream.data.pop_front() {
            Some(data) => {
                stream.unreleased += data.len();
                Poll::Ready(Some(Ok(data)))
            }
            None => poll_end(stream, cx).map(|end| end.err().map(Err)),
        })
    }

    pub fn poll_trailers(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<HeaderMap>, Error>> {
        self.0.0.with(|stream| poll_end(stream, cx).map_ok(|()| stream.trailers.take()))
    }

    pub fn is_end_stream(&self) -> bool {
        self.0.0.with(|it| it.has_received_end && it.data.is_empty() && it.trailers.is_none())
    }

    pub fn flow_control(&mut self) -> &mut FlowControl {
        &mut self.0
    }
}

impl FlowControl {
    /// Unlike h2, it tells the peer of every release, so that a model can count them.
    pub fn release_capacity(&mut self, bytes: usize) -> Result<(), Error> {
        let (id, mut streams) = (self.0.id, self.0.shared.lock());
        let unreleased = &mut streams.stream(id).unreleased;
        *unreleased = unreleased.checked_sub(bytes).expect("no byte's window is released twice");
        if bytes > 0 {
            streams.push_control(Frame::WindowUpdate { id, bytes: bytes as u32 });
            wake(&mut streams.task);
        }
        Ok(())
    }
}

pub struct SendStream<B>(pub(crate) Handle, pub(crate) PhantomData<B>);

impl<B: Buf + Send + 'static> SendStream<B> {
    pub fn send_data(&mut self, data: B, is_last: bool) -> Result<(), Error> {
        self.0.shared.lock().send(self.0.id, Queued::Data(Box::new(data), is_last), is_last)
    }

    pub fn send_trailers(&mut self, trailers: HeaderMap) -> Result<(), Error> {
        self.0.shared.lock().send_headers(self.0.id, trailers, true)
    }

    pub fn send_reset(&mut self, reason: Reason) {
        self.0.send_reset(reason);
    }

    pub fn poll_reset(&mut self, cx: &mut Context<'_>) -> Poll<Result<Reason, Error>> {
        self.0.with(|stream| poll_reset(stream, cx))
    }

    pub fn reserve_capacity(&mut self, bytes: usize) {
        self.0.with(|stream| stream.wants_capacity = bytes > 0);
    }

    /// This is h2's answer with a send buffer of one byte.
    pub fn capacity(&self) -> usize {
        self.0.with(|stream| stream.error.is_none() && stream.has_capacity()).into()
    }

    pub fn poll_capacity(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<usize, Error>>> {
        self.0.with(|stream| match stream.error {
            None if stream.has_capacity() => Poll::Ready(Some(Ok(1))),
            _ => poll_reset(stream, cx).map(|_| None),
        })
    }
}

pub struct PingPong(pub(crate) Shared);

pub struct Ping;

impl Ping {
    pub fn opaque() -> Self {
        Self
    }
}

impl PingPong {
    pub async fn ping(&mut self, _: Ping) -> Result<(), Error> {
        {
            let mut streams = self.0.lock();
            streams.push_control(Frame::Ping);
            wake(&mut streams.task);
        }
        poll_fn(|cx| {
            let mut streams = self.0.lock();
            match (std::mem::take(&mut streams.has_pong), streams.error) {
                (true, _) => Poll::Ready(Ok(())),
                (false, Some(Error::Io)) => Poll::Ready(Err(Error::Io)),
                (false, _) => {
                    streams.pinger = Some(cx.waker().clone());
                    Poll::Pending
                }
            }
        })
        .await
    }
}
