//! The two halves of a stream, and a connection's pings. Clients and servers use them alike.

use std::task::{Context, Poll};

use bytes::Bytes;
use h2::Reason;
use http::HeaderMap;

use super::{Chunk, Error};

/// h2's `data_frame_budget`, which would close a connection for its small unread frames. h2 never
/// refunds the frames of a cancelled stream, so any finite budget runs out in time. The inboxes
/// bound those frames instead.
pub(super) const DATA_FRAME_BUDGET: usize = usize::MAX;

pub(crate) struct RecvStream(pub(super) h2::RecvStream);

impl RecvStream {
    #[inline]
    pub(crate) fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, Error>>> {
        self.0.poll_data(cx).map_err(Error)
    }

    #[inline]
    pub(crate) fn poll_trailers(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<HeaderMap>, Error>> {
        self.0.poll_trailers(cx).map_err(Error)
    }

    pub(crate) fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    /// Reopens the stream's and the connection's windows for `bytes` that have been taken.
    #[inline]
    pub(crate) fn release_capacity(&mut self, bytes: usize) {
        // Releasing fails only on a stream that has closed, which the next read reports.
        _ = self.0.flow_control().release_capacity(bytes);
    }
}

/// h2's `max_send_buffer_size`. At this size, a stream has capacity only while its queue is empty.
pub(super) const SEND_BUFFER: usize = 1;

pub(crate) struct SendStream(pub(super) h2::SendStream<Chunk>);

impl SendStream {
    /// Queues `data`, whatever the peer's window.
    #[inline]
    pub(crate) fn send_data(&mut self, data: Chunk, is_last: bool) -> Result<(), Error> {
        self.0.send_data(data, is_last).map_err(Error)
    }

    #[inline]
    pub(crate) fn send_trailers(&mut self, trailers: HeaderMap) -> Result<(), Error> {
        self.0.send_trailers(trailers).map_err(Error)
    }

    /// Also discards all that is queued.
    pub(crate) fn send_reset(&mut self, reason: Reason) {
        self.0.send_reset(reason);
    }

    /// Ready once the peer has reset the stream, or the connection has ended.
    #[inline]
    pub(crate) fn poll_reset(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.0.poll_reset(cx).map(drop)
    }

    /// Ready with `true` once nothing is queued and the peer's window is open, or with `false` if
    /// the stream has closed.
    pub(crate) fn poll_drained(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        self.0.reserve_capacity(1);
        while self.0.capacity() == 0 {
            if !matches!(std::task::ready!(self.0.poll_capacity(cx)), Some(Ok(_))) {
                return Poll::Ready(false);
            }
        }
        // An idle stream must not sit on any of the connection's window.
        self.0.reserve_capacity(0);
        Poll::Ready(true)
    }
}

pub(crate) struct Pings(pub(super) h2::PingPong);

impl Pings {
    /// Sends a PING, and waits for its acknowledgement.
    pub(crate) async fn ping(&mut self) -> Result<(), Error> {
        self.0.ping(h2::Ping::opaque()).await.map(drop).map_err(Error)
    }
}
