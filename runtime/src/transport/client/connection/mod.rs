//! One HTTP/2 connection, as its calls see it. It knows nothing of pools or backends.

mod awaited;
mod connector;
mod stream_permit;
mod task;

use std::sync::{Arc, OnceLock};

use http::uri::{Authority, Scheme};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, SetOnce};

use self::awaited::Awaited;
pub(super) use self::connector::Connector;
pub(super) use self::stream_permit::{StreamPermit, Unopened};
use crate::transport::frame_observer::PeerInfo;
use crate::transport::http2::client::SendRequest;
use crate::transport::keepalive::OpenCalls;
use crate::transport::outbox::WriteStall;

/// Whom a connection is to.
pub(super) struct Remote {
    /// What errors call it.
    pub(super) name: String,
    pub(super) scheme: Scheme,
    pub(super) authority: Authority,
}

/// Why a connection takes no more calls. Those that it has may still finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Retired {
    /// The server sent GOAWAY, or the stream ids ran out.
    GoAway,
    /// It broke, went silent or was cut, or its runtime ended.
    Lost,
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
    /// The peer's stream limit. A call waits here and not in h2's queue, so that until it has a
    /// stream it can move to another connection, and leaves no trace if it is cancelled.
    streams: Semaphore,
    calls: OpenCalls,
    retired: SetOnce<Retired>,
    /// The error that ended its task.
    closed_because: OnceLock<String>,
}

impl Connection {
    /// `None` if it has retired, or can take no more calls just now.
    #[inline]
    pub(super) fn try_acquire(self: &Arc<Self>) -> Option<StreamPermit> {
        let acquired = self.shared.streams.try_acquire().ok()?;
        (!self.shared.write_stall.is_stalled()).then(|| StreamPermit::new(self, acquired))
    }

    /// Waits its turn. Returns `None` if the connection retires first.
    pub(super) async fn acquire(self: &Arc<Self>) -> Option<StreamPermit> {
        // It counts as a call from here, since a write stall is just when a ping is needed.
        let permit = StreamPermit::new(self, self.shared.streams.acquire().await.ok()?);
        tokio::select! {
            biased;
            _ = self.retired() => None,
            () = self.shared.write_stall.cleared() => Some(permit),
        }
    }

    /// Whether it has as many streams as the server allows.
    pub(super) fn is_full(&self) -> bool {
        self.shared.streams.available_permits() == 0
    }

    pub(super) fn is_idle(&self) -> bool {
        self.shared.calls.is_empty()
    }

    /// Whether the server has sent a GOAWAY that does not refuse every call.
    pub(super) fn has_left_with_calls(&self) -> bool {
        self.shared.peer_info.go_away().is_some_and(|go_away| go_away.last_stream > 0)
    }

    #[inline]
    pub(super) fn is_retired(&self) -> bool {
        self.shared.retired.initialized()
    }

    pub(super) async fn retired(&self) -> Retired {
        *self.shared.retired.wait().await
    }
}

impl Shared {
    fn retire(&self, why: Retired) {
        _ = self.retired.set(why);
        self.streams.close();
    }
}
