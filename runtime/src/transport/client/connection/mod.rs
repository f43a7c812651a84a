//! One HTTP/2 connection, as its calls see it. It knows nothing of pools or backends.

mod awaited;
mod connector;
mod liveness_check;
mod stream_limit;
mod stream_permit;
mod task;

use std::sync::Arc;

use http::uri::{Authority, Scheme};

use self::awaited::Awaited;
pub(super) use self::connector::Connector;
use self::liveness_check::LivenessCheck;
use self::stream_limit::StreamLimit;
pub(super) use self::stream_permit::{StreamPermit, Unopened};
use crate::rt::{Handle, Latch, OnceLock};
use crate::transport::frame_observer::PeerInfo;
use crate::transport::http2::client::SendRequest;
use crate::transport::keepalive::OpenCalls;
use crate::transport::outbox::WriteStall;

/// The server at the other end of a connection.
pub(super) struct Remote {
    /// The server's name in error messages.
    pub(super) name: Arc<str>,
    pub(super) scheme: Scheme,
    pub(super) authority: Authority,
}

/// Dropping the last handle, stream permits included, closes the connection.
pub(super) struct Connection {
    /// h2 keeps the socket open for as long as this lives, so the task must not hold it.
    sender: SendRequest,
    shared: Arc<Shared>,
}

/// What the handle and the task both hold.
struct Shared {
    connector: Arc<Connector>,
    runtime: Handle,
    remote: Remote,
    peer_info: Arc<PeerInfo>,
    awaited: Awaited,
    write_stall: Arc<WriteStall>,
    streams: StreamLimit,
    calls: OpenCalls,
    liveness_check: LivenessCheck,
    /// The connection takes no more calls. Those that it has may still finish. Under TLS this is
    /// the latch of its `Trust`, so a replacement of the authorities retires it at once.
    retired: Arc<Latch>,
    /// The error that ended the connection's task.
    closed_because: OnceLock<String>,
}

impl Connection {
    /// Returns `None` if the connection has retired, or can take no more calls just now.
    #[inline]
    pub(super) fn try_acquire(self: &Arc<Self>) -> Option<StreamPermit> {
        let Shared { streams, write_stall, retired, .. } = &*self.shared;
        let is_usable = !retired.is_set() && !write_stall.is_stalled();
        (is_usable && streams.try_acquire()).then(|| StreamPermit::new(self))
    }

    /// Waits for a free stream. Returns `None` if the connection retires first.
    pub(super) async fn acquire(self: &Arc<Self>) -> Option<StreamPermit> {
        self.shared.retired.unless_set(self.shared.streams.acquire()).await?;
        // The permit counts as a call from here, since a write stall is just when a ping is needed.
        let permit = StreamPermit::new(self);
        if self.shared.write_stall.is_stalled() {
            self.shared.liveness_check.note_request(&self.shared.peer_info);
        }
        tokio::select! {
            biased;
            () = self.retired() => None,
            () = self.shared.write_stall.cleared() => Some(permit),
        }
    }

    /// Whether the connection has as many streams as the server allows.
    pub(super) fn is_full(&self) -> bool {
        self.shared.streams.is_full()
    }

    pub(super) fn name(&self) -> &str {
        &self.shared.remote.name
    }

    pub(super) fn is_idle(&self) -> bool {
        self.shared.calls.is_empty()
    }

    /// Whether the server has sent a GOAWAY that does not refuse every call.
    pub(super) fn go_away_covers_calls(&self) -> bool {
        self.shared.peer_info.go_away().is_some_and(|go_away| go_away.last_stream > 0)
    }

    #[inline]
    pub(super) fn is_retired(&self) -> bool {
        self.shared.retired.is_set()
    }

    pub(super) async fn retired(&self) {
        self.shared.retired.wait().await;
    }
}

impl Shared {
    fn retire(&self) {
        self.retired.set();
    }
}
