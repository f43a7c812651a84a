//! Moves a body into an HTTP/2 stream with back-pressure, for requests and responses alike.

use std::cell::RefCell;
use std::mem;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use http::HeaderMap;
use tonic::Status;

use super::http2::{Chunk, Reason, SendStream};
use crate::contain::contain;
use crate::rt::coop;
use crate::wire::headers::drop_http_framing;
use crate::wire::{End, Item, Messages, poll_item};

/// h2 buffers whatever it is given, so each time that the pump has sent this much, it waits until
/// h2 has written it all. A small unary call therefore never asks.
const BURST: usize = 128 << 10;

/// The least that a frame counts for. h2 spends some 300 bytes to queue one, and keeps that room.
const FRAME_OVERHEAD: usize = BURST / 128;

/// tonic encodes each message into a buffer of this size.
const ENCODE_BUFFER: usize = 8 << 10;

thread_local! {
    static SHORT_MESSAGES: RefCell<BytesMut> = RefCell::new(BytesMut::with_capacity(ENCODE_BUFFER));
}

/// Moves a short message to a buffer that it shares with others, so that its own can be freed now
/// and not at the write. A burst of calls would otherwise grow the heap, and glibc then trim it.
#[inline]
fn compact(data: Bytes) -> Bytes {
    if data.len() > ENCODE_BUFFER / 8 {
        return data;
    }
    let copy = SHORT_MESSAGES.try_with(|shared| {
        let mut shared = shared.borrow_mut();
        shared.extend_from_slice(&data);
        shared.split().freeze()
    });
    copy.unwrap_or(data)
}

pub(super) struct Pump {
    stream: SendStream,
    burst: usize,
    /// Only the first message is compacted, since later ones already share a buffer.
    is_first: bool,
    /// A frame that has left the body, and waits for room.
    waiting: Option<Chunk>,
}

/// Why a pump stopped.
pub(super) enum Pumped {
    /// The body ended, and so did the stream.
    Everything,
    /// The body's data is sent. The stream is still open, for these trailers.
    Trailers(HeaderMap),
    /// The body failed. The stream is still open.
    Failed(Status),
    /// The stream was reset, or its connection lost.
    Closed,
    /// The same, found only as the body ended. The body must not be polled again.
    ClosedAtEnd,
}

impl Pump {
    pub(super) fn new(stream: SendStream) -> Self {
        Self { stream, burst: 0, is_first: true, waiting: None }
    }

    /// Sends what `body` has, and shows each frame to `taken` as it leaves the body.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut impl Messages,
        mut taken: impl FnMut(&Bytes),
    ) -> Poll<Pumped> {
        self.poll_chunks(cx, body, |data| {
            taken(&data);
            data.into()
        })
    }

    /// Sends what `body` has. `to_chunk` wraps each frame as it leaves the body.
    pub(super) fn poll_chunks(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut impl Messages,
        mut to_chunk: impl FnMut(Bytes) -> Chunk,
    ) -> Poll<Pumped> {
        loop {
            let data = match self.waiting.take() {
                Some(data) => data,
                None => match contain("a message stream", || poll_item(body, cx)) {
                    Ok(Poll::Ready(Item::Data(data))) => {
                        to_chunk(if mem::take(&mut self.is_first) { compact(data) } else { data })
                    }
                    Ok(Poll::Ready(Item::End(end))) => return Poll::Ready(self.end(end)),
                    Ok(Poll::Pending) => {
                        return self.stream.poll_reset(cx).map(|()| Pumped::Closed);
                    }
                    Err(panic) => return Poll::Ready(Pumped::Failed(panic)),
                },
            };
            // Only data waits. Trailers that waited would cost a large reply one more round trip.
            if self.burst >= BURST {
                match self.poll_room(cx) {
                    Poll::Ready(true) => {}
                    Poll::Ready(false) => return Poll::Ready(Pumped::Closed),
                    Poll::Pending => {
                        self.waiting = Some(data);
                        return Poll::Pending;
                    }
                }
            }
            self.burst += data.remaining().max(FRAME_OVERHEAD);
            let is_last = body.is_end_stream();
            if self.stream.send_data(data, is_last).is_err() {
                return Poll::Ready(Pumped::Closed);
            }
            if is_last {
                return Poll::Ready(Pumped::Everything);
            }
        }
    }

    fn end(&mut self, end: End) -> Pumped {
        match end {
            Ok(Some(trailers)) => Pumped::Trailers(trailers),
            Ok(None) if self.stream.send_data(Bytes::new().into(), true).is_ok() => {
                Pumped::Everything
            }
            Ok(None) => Pumped::ClosedAtEnd,
            Err(status) => Pumped::Failed(status),
        }
    }

    /// Ready with `true` once nothing is queued and the peer's window is open, or `false` if the
    /// stream has closed.
    fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        let turn = ready!(coop::poll_proceed(cx));
        let is_open = ready!(self.stream.poll_drained(cx));
        self.burst = 0;
        turn.made_progress();
        Poll::Ready(is_open)
    }

    /// Closes a request's side of the stream. A failed upload is reset, so that it cannot look whole.
    pub(super) fn end_upload(&mut self, pumped: Pumped) -> Result<(), Status> {
        match pumped {
            // The response says why a stream closed, and may be a good one.
            Pumped::Everything | Pumped::Closed | Pumped::ClosedAtEnd => {}
            Pumped::Trailers(trailers) => self.send_trailers(trailers),
            Pumped::Failed(status) => {
                self.reset(Reason::CANCEL);
                return Err(status);
            }
        }
        Ok(())
    }

    pub(super) fn send_trailers(&mut self, mut trailers: HeaderMap) {
        drop_http_framing(&mut trailers);
        if self.stream.send_trailers(trailers).is_err() {
            self.reset(Reason::INTERNAL_ERROR);
        }
    }

    pub(super) fn reset(&mut self, reason: Reason) {
        self.stream.send_reset(reason);
    }
}
