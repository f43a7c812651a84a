//! Takes an accepted socket through TLS and HTTP/2's preface.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::Extensions;

use super::Transport;
use super::listener::Socket;
use crate::BoxError;
use crate::rt::{sleep, timeout};
use crate::transport::frame_observer::{FrameObserver, PeerInfo};
use crate::transport::http2::server::{Connection, handshake};
use crate::transport::inbox::Collector;
use crate::transport::outbox::{Gathered, Outbox, gather};
use crate::transport::trust::Trust;

/// How long a server that has to close a connection waits for the peer at each step: to finish a
/// handshake, to take the last frames, and to close its own side.
pub(super) const HURRIED_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Established {
    pub(super) connection: Connection,
    pub(super) io: Gathered,
    pub(super) outbox: Outbox,
    pub(super) collector: Collector,
    pub(super) peer_info: Arc<PeerInfo>,
    pub(super) extensions: Extensions,
    /// `None` if the client presented no certificate.
    pub(super) trust: Option<Trust>,
}

pub(super) async fn establish(
    transport: &Transport,
    socket: Box<dyn Socket>,
) -> Result<Established, BoxError> {
    let settings = &transport.settings;
    // A client may send its first call as soon as it has our SETTINGS. So a drain does not drop
    // a handshake at once: the handshake may finish, and that call is then served.
    let drained = async {
        transport.draining.wait().await;
        transport.cut.unless_set(sleep(HURRIED_TIMEOUT)).await
    };
    let mut give_up = pin!(timeout(settings.handshake_timeout, drained));
    let (opened, mut extensions) = tokio::select! {
        biased;
        opened = socket.open(settings) => opened?,
        _ = &mut give_up => return Err("the TLS handshake timed out".into()),
    };
    let trust = extensions.remove();
    let observer = FrameObserver::for_server();
    let peer_info = observer.peer_info();
    let (io, mut outbox) = gather(opened, observer, &transport.tasks);
    let collector = Collector::new(&settings.http2, &transport.unread, Arc::clone(&peer_info));
    let handshake =
        handshake(io.clone(), &settings.http2, collector.window(), settings.max_concurrent_streams);
    let connection = tokio::select! {
        biased;
        connection = outbox.during(handshake) => connection?,
        _ = give_up => return Err("the HTTP/2 handshake timed out".into()),
    };
    Ok(Established { connection, io, outbox, collector, peer_info, extensions, trust })
}
