//! Opens one channel's connections, and holds what they share.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Poll;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{Semaphore, SetOnce};
use tokio::time::sleep;
use tokio_util::task::TaskTracker;

use super::awaited::Awaited;
use super::task::{Serving, Task};
use super::{Connection, Remote, Shared};
use crate::BoxError;
use crate::rt::{Latch, lock};
use crate::transport::inbox::{Budget, Collector};
use crate::transport::keepalive::OpenCalls;
use crate::transport::outbox::gather;
use crate::transport::tap::Tap;
use crate::transport::{BoxIo, Http2, Keepalive, metadata, pump};

pub(crate) struct Opener {
    pub(super) http2: Http2,
    /// For the next connection.
    keepalive: Mutex<Option<Keepalive>>,
    connect_timeout: Duration,
    budget: Arc<Budget>,
    pub(super) tasks: TaskTracker,
    pub(super) cut: Latch,
}

impl Opener {
    pub(crate) fn new(
        http2: Http2,
        keepalive: Option<Keepalive>,
        connect_timeout: Duration,
        max_unread_bytes: usize,
        tasks: TaskTracker,
    ) -> Arc<Self> {
        let (keepalive, budget) = (Mutex::new(keepalive), Budget::new(max_unread_bytes));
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
        dial: impl Future<Output = io::Result<BoxIo>>,
        remote: Remote,
    ) -> Result<Arc<Connection>, BoxError> {
        let tap = Tap::on_server();
        let announced = tap.announced();
        let opening = pin!(async { self.greet(dial.await?, tap, remote).await });
        let failure = tokio::select! {
            biased;
            opened = opening => match opened {
                Ok(connection) => return Ok(connection),
                Err(error) => error,
            },
            () = sleep(self.connect_timeout) => match announced.stream_limit() {
                Some(0) => "the server allows no streams: its limit on them is 0".into(),
                _ => format!("no answer within {:?}", self.connect_timeout).into(),
            },
        };
        Err(announced.go_away().map_or(failure, |it| format!("the server sent {it}").into()))
    }

    async fn greet(
        self: &Arc<Self>,
        io: BoxIo,
        tap: Tap,
        remote: Remote,
    ) -> Result<Arc<Connection>, BoxError> {
        let announced = tap.announced();
        let (io, mut outbox) = gather(io, tap, &self.tasks);
        let collector = Collector::new(&self.http2, &self.budget, Arc::clone(&announced));
        let (sender, mut socket) = self.builder(collector.window()).handshake(io).await?;
        let settings = poll_fn(|cx| match Pin::new(&mut socket).poll(cx) {
            Poll::Ready(closed) => Poll::Ready(Err(match closed {
                Ok(()) => BoxError::from("the server closed the connection"),
                Err(error) => error.into(),
            })),
            Poll::Pending if socket.max_concurrent_send_streams() > 0 => Poll::Ready(Ok(())),
            Poll::Pending => Poll::Pending,
        });
        outbox.during(settings).await?;

        let shared = Arc::new(Shared {
            opener: Arc::clone(self),
            runtime: Handle::current(),
            remote,
            announced,
            awaited: Awaited::new(collector.intake()),
            jam: outbox.jam(),
            streams: Semaphore::new(0),
            calls: OpenCalls::default(),
            retired: SetOnce::new(),
            closed_because: OnceLock::new(),
        });
        let serving = Serving::new(Arc::clone(&shared), *lock(&self.keepalive));
        self.tasks.spawn(Box::new(Task { serving, socket, outbox, collector }).run());
        Ok(Arc::new(Connection { sender, shared }))
    }

    fn builder(&self, window: u32) -> h2::client::Builder {
        let mut builder = h2::client::Builder::new();
        builder
            .initial_window_size(window)
            .initial_connection_window_size(self.http2.connection_window)
            .max_frame_size(self.http2.max_frame_size)
            .max_header_list_size(metadata::CLIENT_CEILING)
            .data_frame_budget(self.http2.data_frame_budget())
            .max_send_buffer_size(pump::SEND_BUFFER)
            .enable_push(false)
            // It counts over the connection's whole life, and guards servers, not clients.
            .max_local_error_reset_streams(None)
            // h2 returns before the server has said anything. Its SETTINGS will raise this.
            .initial_max_send_streams(0);
        builder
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
