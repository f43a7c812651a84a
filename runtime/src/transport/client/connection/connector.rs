//! Opens one channel's connections, and holds what they share.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::awaited::Awaited;
use super::liveness_check::LivenessCheck;
use super::stream_limit::StreamLimit;
use super::task::{PeerTracker, Task};
use super::{Connection, Remote, Shared};
use crate::BoxError;
use crate::rt::{Handle, Latch, Mutex, OnceLock, TaskTracker, lock, sleep};
use crate::transport::frame_observer::FrameObserver;
use crate::transport::inbox::{Collector, UnreadBudget};
use crate::transport::keepalive::OpenCalls;
use crate::transport::outbox::gather;
use crate::transport::trust::Trust;
use crate::transport::{BoxIo, Http2, Keepalive, http2};

pub(crate) struct Connector {
    pub(super) http2: Http2,
    /// The setting for the next connection.
    keepalive: Mutex<Option<Keepalive>>,
    connect_timeout: Duration,
    budget: Arc<UnreadBudget>,
    pub(super) tasks: TaskTracker,
    pub(super) cut: Latch,
}

impl Connector {
    pub(crate) fn new(
        http2: Http2,
        keepalive: Option<Keepalive>,
        connect_timeout: Duration,
        max_unread_bytes: usize,
        tasks: TaskTracker,
    ) -> Arc<Self> {
        let (keepalive, budget) = (Mutex::new(keepalive), UnreadBudget::new(max_unread_bytes));
        Arc::new(Self { http2, keepalive, connect_timeout, budget, tasks, cut: Latch::default() })
    }

    /// Closes every connection now, which fails the calls on them.
    pub(crate) fn cut(&self) {
        self.cut.set();
    }

    /// Awaits `dial` and the server's settings, both within the connect timeout. The connection's
    /// tasks run on the runtime that awaits this.
    pub(in crate::transport::client) async fn open(
        self: &Arc<Self>,
        dial: impl Future<Output = io::Result<(BoxIo, Option<Trust>)>>,
        remote: Remote,
    ) -> Result<Arc<Connection>, BoxError> {
        let observer = FrameObserver::for_client();
        let peer_info = observer.peer_info();
        let opening = pin!(async { self.handshake(dial.await?, observer, remote).await });
        let failure = tokio::select! {
            biased;
            opened = opening => match opened {
                Ok(connection) => return Ok(connection),
                Err(error) => error,
            },
            () = sleep(self.connect_timeout) => match peer_info.stream_limit() {
                Some(0) => "the server allows no streams: its limit on them is 0".into(),
                _ => format!("no answer within {:?}", self.connect_timeout).into(),
            },
        };
        Err(peer_info.go_away().map_or(failure, |it| format!("the server sent {it}").into()))
    }

    async fn handshake(
        self: &Arc<Self>,
        (io, trust): (BoxIo, Option<Trust>),
        observer: FrameObserver,
        remote: Remote,
    ) -> Result<Arc<Connection>, BoxError> {
        let peer_info = observer.peer_info();
        let (io, mut outbox) = gather(io, observer, &self.tasks);
        let collector = Collector::new(&self.http2, &self.budget, Arc::clone(&peer_info));
        let (sender, mut socket) =
            http2::client::handshake(io, &self.http2, collector.window()).await?;
        let settings = poll_fn(|cx| match socket.poll_closed(cx) {
            Poll::Ready(closed) => Poll::Ready(Err(match closed {
                Ok(()) => BoxError::from("the server closed the connection"),
                Err(error) => error.into(),
            })),
            Poll::Pending if socket.allows_streams() => Poll::Ready(Ok(())),
            Poll::Pending => Poll::Pending,
        });
        outbox.during(settings).await?;

        let shared = Arc::new(Shared {
            connector: Arc::clone(self),
            runtime: Handle::current(),
            remote,
            peer_info,
            awaited: Awaited::new(collector.inboxes()),
            write_stall: outbox.write_stall(),
            streams: StreamLimit::default(),
            calls: OpenCalls::default(),
            liveness_check: LivenessCheck::new(),
            retired: trust.as_ref().map_or_else(Arc::default, |trust| Arc::clone(&trust.lapsed)),
            closed_because: OnceLock::new(),
        });
        let peer_tracker = PeerTracker::new(Arc::clone(&shared), *lock(&self.keepalive));
        self.tasks.spawn(Box::new(Task { peer_tracker, socket, outbox, collector, trust }).run());
        Ok(Arc::new(Connection { sender, shared }))
    }

    /// A server has objected to pings at `refused`. Connections that shared that interval double
    /// it once between them (gRFC A8).
    pub(super) fn ping_less(&self, server: &str, refused: Duration) {
        let Some(interval) = lock(&self.keepalive).as_mut().map(|keepalive| {
            keepalive.interval = keepalive.interval.max(refused.saturating_mul(2));
            keepalive.interval
        }) else {
            return;
        };
        tracing::warn!(
            server,
            ?refused,
            ?interval,
            "a server sent GOAWAY with too_many_pings, so new connections will ping less often"
        );
    }
}
