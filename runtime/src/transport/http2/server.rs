//! The server's end of a connection.

use std::task::{Context, Poll};
use std::time::Duration;

use h2::Reason;
use http::{Request, Response};

use super::stream::{DATA_FRAME_BUDGET, SEND_BUFFER};
use super::{Chunk, Error, Pings, RecvStream, SendStream};
use crate::transport::outbox::Gathered;
use crate::transport::{Http2, metadata};

/// h2 closes a connection once this many streams were reset before they could be accepted. Its
/// default of 20 is less than one burst of honest cancellations.
const RESETS_BEFORE_ACCEPT: usize = 16_384;

/// How many of its own resets h2 remembers on one connection, and for how long. Data for a stream
/// that h2 has forgotten counts towards a lifetime cap of 1,024 protocol errors. So the memory has
/// to outlast any stall that TCP itself survives.
pub(crate) const REMEMBERED_RESETS: usize = 16_384;
const RESET_MEMORY: Duration = Duration::from_secs(20 * 60);

/// Sends SETTINGS, and waits for the client's preface.
pub(in crate::transport) async fn handshake(
    io: Gathered,
    settings: &Http2,
    stream_window: u32,
    max_streams: u32,
) -> Result<Connection, Error> {
    let connection = h2::server::Builder::new()
        .initial_window_size(stream_window)
        .initial_connection_window_size(settings.connection_window)
        .max_frame_size(settings.max_frame_size)
        .max_header_list_size(metadata::server_ceiling(settings.max_header_list_size))
        .data_frame_budget(DATA_FRAME_BUDGET)
        .max_send_buffer_size(SEND_BUFFER)
        .max_concurrent_streams(max_streams)
        .max_concurrent_reset_streams(REMEMBERED_RESETS)
        .reset_stream_duration(RESET_MEMORY)
        .max_pending_accept_reset_streams(RESETS_BEFORE_ACCEPT)
        .handshake(io);
    Ok(Connection(Box::new(connection.await.map_err(Error)?)))
}

/// Reads and writes the connection's frames whenever it is polled. It is boxed, or each future
/// that it passes through would keep room for it.
pub(crate) struct Connection(Box<h2::server::Connection<Gathered, Chunk>>);

type Accepted = (Request<RecvStream>, SendResponse);

impl Connection {
    /// The next request, or `None` once the connection has closed.
    #[inline]
    pub(crate) fn poll_accept(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Accepted, Error>>> {
        let accepted = self.0.poll_accept(cx).map_err(Error);
        accepted.map_ok(|(request, respond)| (request.map(RecvStream), SendResponse(respond)))
    }

    /// Sends a GOAWAY that refuses nothing and a PING, then a last GOAWAY once that is answered.
    pub(crate) fn graceful_shutdown(&mut self) {
        self.0.graceful_shutdown();
    }

    /// Fails every stream, sends a last GOAWAY and closes.
    pub(crate) fn abrupt_shutdown(&mut self) {
        self.0.abrupt_shutdown(Reason::NO_ERROR);
    }

    pub(crate) fn has_streams(&self) -> bool {
        self.0.has_streams()
    }

    /// Returns `false` while earlier SETTINGS await their acknowledgement.
    pub(crate) fn set_stream_window(&mut self, size: u32) -> bool {
        self.0.set_initial_window_size(size).is_ok()
    }

    /// `None` after the first call.
    pub(crate) fn pings(&mut self) -> Option<Pings> {
        self.0.ping_pong().map(Pings)
    }
}

pub(crate) struct SendResponse(h2::server::SendResponse<Chunk>);

impl SendResponse {
    #[inline]
    pub(crate) fn send_response(
        &mut self,
        head: Response<()>,
        is_last: bool,
    ) -> Result<SendStream, Error> {
        self.0.send_response(head, is_last).map(SendStream).map_err(Error)
    }

    /// Also discards all that is queued.
    pub(crate) fn send_reset(&mut self, reason: Reason) {
        self.0.send_reset(reason);
    }

    /// Ready once the client has reset the stream, or the connection has ended.
    #[inline]
    pub(crate) fn poll_reset(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.0.poll_reset(cx).map(drop)
    }
}
