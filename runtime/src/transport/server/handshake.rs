//! Takes an accepted socket through TLS and HTTP/2's greeting.

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use http::Extensions;
use tokio::time::{sleep, timeout};

use super::connection::PATIENCE;
use super::listener::Socket;
use super::{Settings, Transport};
use crate::BoxError;
use crate::transport::inbox::Collector;
use crate::transport::outbox::{Gathered, Outbox, gather};
use crate::transport::tap::{Announced, Tap};
use crate::transport::{metadata, pump};

/// h2 closes a connection once this many streams were reset before they could be accepted. Its
/// default of 20 is less than one burst of honest cancellations.
const RESETS_BEFORE_ACCEPT: usize = 16_384;

pub(super) type Http2 = h2::server::Connection<Gathered, Bytes>;

pub(super) struct Greeted {
    /// Boxed, or each future that it passes through would keep room for it.
    pub(super) connection: Box<Http2>,
    pub(super) io: Gathered,
    pub(super) outbox: Outbox,
    pub(super) collector: Collector,
    pub(super) announced: Arc<Announced>,
    pub(super) extensions: Extensions,
}

pub(super) async fn greet(
    transport: &Transport,
    socket: Box<dyn Socket>,
) -> Result<Greeted, BoxError> {
    let settings = &transport.settings;
    // A client may send its first call as soon as it has our SETTINGS. So a drain does not drop
    // a handshake at once: it lets it finish, and GOAWAY then says that the call was not taken.
    let drained = async {
        transport.draining.wait().await;
        transport.cut.unless_set(sleep(PATIENCE)).await
    };
    let mut give_up = pin!(timeout(settings.handshake_timeout, drained));
    let (opened, extensions) = tokio::select! {
        biased;
        opened = socket.open(settings) => opened?,
        _ = &mut give_up => return Err("the TLS handshake timed out".into()),
    };
    let tap = Tap::on_client();
    let announced = tap.announced();
    let (io, mut outbox) = gather(opened, tap, &transport.tasks);
    let collector = Collector::new(&settings.http2, &transport.budget, Arc::clone(&announced));
    let handshake = builder(settings, collector.window()).handshake(io.clone());
    let connection = tokio::select! {
        biased;
        connection = outbox.during(handshake) => Box::new(connection?),
        _ = give_up => return Err("the HTTP/2 handshake timed out".into()),
    };
    Ok(Greeted { connection, io, outbox, collector, announced, extensions })
}

fn builder(settings: &Settings, window: u32) -> h2::server::Builder {
    let mut builder = h2::server::Builder::new();
    builder
        .initial_window_size(window)
        .initial_connection_window_size(settings.http2.connection_window)
        .max_frame_size(settings.http2.max_frame_size)
        .max_header_list_size(metadata::server_ceiling(settings.http2.max_header_list_size))
        .data_frame_budget(settings.http2.data_frame_budget())
        .max_send_buffer_size(pump::SEND_BUFFER)
        .max_concurrent_streams(settings.max_concurrent_streams)
        .max_concurrent_reset_streams(RESETS_BEFORE_ACCEPT)
        .max_pending_accept_reset_streams(RESETS_BEFORE_ACCEPT);
    builder
}
