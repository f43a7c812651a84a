//! The client's end of a connection.

use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use http::{Request, Response};

use super::stream::{DATA_FRAME_BUDGET, SEND_BUFFER};
use super::{Chunk, Error, Pings, RecvStream, SendStream};
use crate::transport::outbox::Gathered;
use crate::transport::{Http2, metadata};

/// Sends the preface. It does not wait for the server's SETTINGS.
pub(in crate::transport) async fn handshake(
    io: Gathered,
    settings: &Http2,
    stream_window: u32,
) -> Result<(SendRequest, Connection), Error> {
    let (sender, connection) = h2::client::Builder::new()
        .initial_window_size(stream_window)
        .initial_connection_window_size(settings.connection_window)
        .max_frame_size(settings.max_frame_size)
        .max_header_list_size(metadata::CLIENT_CEILING)
        .data_frame_budget(DATA_FRAME_BUDGET)
        .max_send_buffer_size(SEND_BUFFER)
        .enable_push(false)
        // It counts over the connection's whole life, and guards servers, not clients.
        .max_local_error_reset_streams(None)
        // The server's SETTINGS will raise this.
        .initial_max_send_streams(0)
        .handshake(io)
        .await
        .map_err(Error)?;
    Ok((SendRequest(sender), Connection(connection)))
}

/// Reads and writes the connection's frames whenever it is polled.
pub(crate) struct Connection(h2::client::Connection<Gathered, Chunk>);

impl Connection {
    #[inline]
    pub(crate) fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.poll_unpin(cx).map_err(Error)
    }

    /// Whether the server's SETTINGS have come, and allow any stream.
    pub(crate) fn allows_streams(&self) -> bool {
        self.0.max_concurrent_send_streams() > 0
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

/// Opens streams. The socket stays open for as long as this lives.
pub(crate) struct SendRequest(h2::client::SendRequest<Chunk>);

impl SendRequest {
    #[inline]
    pub(crate) fn send(&self, head: Request<()>) -> Result<(ResponseFuture, SendStream), Error> {
        let (response, stream) = self.0.clone().send_request(head, false).map_err(Error)?;
        Ok((ResponseFuture(response), SendStream(stream)))
    }

    /// Returns `false` once the connection has failed, had a GOAWAY or run out of stream ids.
    pub(crate) fn opens_streams(&self) -> bool {
        let ready = self.0.clone().poll_ready(&mut Context::from_waker(Waker::noop()));
        !matches!(ready, Poll::Ready(Err(_)))
    }
}

pub(crate) struct ResponseFuture(h2::client::ResponseFuture);

impl ResponseFuture {
    #[inline]
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Response<RecvStream>, Error>> {
        self.0.poll_unpin(cx).map_ok(|response| response.map(RecvStream)).map_err(Error)
    }
}
