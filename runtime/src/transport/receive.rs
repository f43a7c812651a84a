//! Reads an HTTP/2 stream, for requests and responses alike.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::RecvStream;
use http_body::Frame;

/// The stream's next data or its trailers. The peer's window reopens only as frames are taken.
#[inline]
pub(super) fn poll_frame(
    stream: &mut RecvStream,
    cx: &mut Context<'_>,
) -> Poll<Result<Option<Frame<Bytes>>, h2::Error>> {
    if let Some(data) = ready!(stream.poll_data(cx)).transpose()? {
        // It fails only on a stream that has closed, which the next read reports.
        _ = stream.flow_control().release_capacity(data.len());
        return Poll::Ready(Ok(Some(Frame::data(data))));
    }
    stream.poll_trailers(cx).map_ok(|trailers| trailers.map(Frame::trailers))
}
