//! One HTTP/2 connection to a backend, the task that runs its socket, and a call's claim on it.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use bytes::Bytes;
use h2::client::SendRequest;
use http::uri::{Authority, Scheme};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tonic::{Code, Status};

use super::backend::Backend;
use super::dial::{dial, scheme};
use super::pool::Pool;
use crate::BoxError;
use crate::contain::contain_io;
use crate::rt::Latch;
use crate::transport::alarms::Alarms;
use crate::transport::outbox::{Gathered, Outbox, gather};
use crate::wire::status;

type Socket = h2::client::Connection<Gathered, Bytes>;

pub(super) struct Connection {
    pub(super) backend: Arc<Backend>,
    pub(super) sender: SendRequest<Bytes>,
    pub(super) scheme: Scheme,
    pub(super) authority: Authority,
    /// The peer's stream limit. A call waits here and not in h2's queue, so that until it has a
    /// stream it can move to another connection, and leaves no trace if it is cancelled.
    streams: Semaphore,
    /// It takes no more calls. Those that it has may still finish.
    pub(super) retired: Latch,
    /// The error that ended its task.
    closed_because: OnceLock<String>,
}

impl Connection {
    pub(super) fn retire(&self) {
        self.retired.set();
        self.streams.close();
    }

    pub(super) fn status_of(&self, error: &h2::Error) -> Status {
        let place = &self.backend.endpoint.place;
        let message = match self.closed_because.get() {
            Some(reason) if error.is_io() => format!("lost the connection to {place}: {reason}"),
            _ if error.is_io() => format!("lost the connection to {place}: {error}"),
            _ => format!("the stream to {place} failed: {error}"),
        };
        Status::new(status::code_of_h2(error), message)
    }
}

/// Dials, waits for the server's settings, and starts the connection's task.
pub(super) async fn open(
    backend: &Arc<Backend>,
    pool: &Arc<Pool>,
) -> Result<Arc<Connection>, BoxError> {
    let settings = &pool.settings;
    let (sender, socket, outbox) = timeout(settings.connect_timeout, handshake(backend, pool))
        .await
        .map_err(|_| format!("no answer within {:?}", settings.connect_timeout))??;
    let granted = stream_limit(&socket);
    let connection = Arc::new(Connection {
        backend: Arc::clone(backend),
        sender,
        scheme: scheme(settings),
        authority: settings.authority.as_ref().unwrap_or(&backend.endpoint.authority).clone(),
        streams: Semaphore::new(granted),
        retired: Latch::default(),
        closed_because: OnceLock::new(),
    });
    let serving =
        Serving { sender: connection.sender.clone(), connection: Arc::clone(&connection), granted };
    pool.tasks.spawn(run(socket, outbox, serving, Arc::clone(pool)));
    Ok(connection)
}

async fn handshake(
    backend: &Backend,
    pool: &Pool,
) -> Result<(SendRequest<Bytes>, Socket, Outbox), BoxError> {
    let io = contain_io("the connector", dial(&backend.endpoint, &pool.settings)).await?;
    let (io, mut outbox) = gather(io, &pool.tasks);
    let http2 = pool.settings.http2;
    let (sender, mut socket) = h2::client::Builder::new()
        .initial_window_size(http2.stream_window)
        .initial_connection_window_size(http2.connection_window)
        .max_frame_size(http2.max_frame_size)
        .max_header_list_size(http2.max_header_list_size)
        .data_frame_budget(http2.data_frame_budget())
        .enable_push(false)
        // It counts over the connection's whole life, and guards servers, not clients.
        .max_local_error_reset_streams(None)
        // h2 returns before the server has said anything. Its SETTINGS will raise this.
        .initial_max_send_streams(0)
        .handshake(io)
        .await?;
    let settings = poll_fn(|cx| match Pin::new(&mut socket).poll(cx) {
        Poll::Ready(closed) => Poll::Ready(Err(match closed {
            Ok(()) => BoxError::from("the server closed the connection"),
            Err(error) => error.into(),
        })),
        Poll::Pending if stream_limit(&socket) > 0 => Poll::Ready(Ok(())),
        Poll::Pending => Poll::Pending,
    });
    outbox.during(settings).await?;
    Ok((sender, socket, outbox))
}

fn stream_limit(socket: &Socket) -> usize {
    socket.max_concurrent_send_streams().min(Semaphore::MAX_PERMITS)
}

/// The task's hold on a connection that takes calls. h2 closes the socket once this and every
/// call have let go.
struct Serving {
    connection: Arc<Connection>,
    sender: SendRequest<Bytes>,
    granted: usize,
}

impl Serving {
    /// Follows the peer's stream limit. Returns `false` once it has sent GOAWAY.
    fn keep_up(&mut self, socket: &Socket, cx: &mut Context<'_>) -> bool {
        let (limit, streams) = (stream_limit(socket), &self.connection.streams);
        if limit > self.granted {
            streams.add_permits(limit - self.granted);
            self.granted = limit;
        } else if limit < self.granted {
            self.granted -= streams.forget_permits(self.granted - limit);
        }
        !matches!(self.sender.poll_ready(cx), Poll::Ready(Err(_)))
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.connection.retire();
    }
}

enum Alarm {
    Retire,
    Close(&'static str),
}

async fn run(mut socket: Socket, mut outbox: Outbox, serving: Serving, pool: Arc<Pool>) {
    let backend = Arc::clone(&serving.connection.backend);
    let connection = Arc::downgrade(&serving.connection);
    let mut serving = Some(serving);

    let mut alarms = Alarms::new();
    alarms.set(Alarm::Retire, backend.removed.wait());
    alarms.set(Alarm::Retire, pool.retired.wait());
    alarms.set(Alarm::Close("the channel was stopped"), pool.cut.wait());
    if let Some(keepalive) = pool.settings.keepalive
        && let Some(pings) = socket.ping_pong()
    {
        // Relaxed: a statistic that orders nothing.
        let dead = keepalive.until_dead(pings, || backend.load.load(Ordering::Relaxed) > 0);
        alarms.set(Alarm::Close("it did not answer a keepalive ping"), dead);
    }

    let serve = poll_fn(|cx| {
        while let Some(alarm) = alarms.raised(cx) {
            serving = None;
            if let Alarm::Close(reason) = alarm {
                return Poll::Ready(Err(BoxError::from(reason)));
            }
        }
        if let Poll::Ready(closed) = Pin::new(&mut socket).poll(cx) {
            return Poll::Ready(closed.map_err(BoxError::from));
        }
        serving.take_if(|serving| !serving.keep_up(&socket, cx));
        Poll::Pending
    });
    let closed = outbox.during(serve).await;

    let (address, error) = (&backend.endpoint.place, closed.err());
    tracing::debug!(%address, ?error, "a connection closed");
    // Before the socket drops, which fails the calls that are left with a mere "broken pipe".
    if let Some((connection, error)) = connection.upgrade().zip(error) {
        _ = connection.closed_because.set(error.to_string());
    }
}

/// One call's share of a backend's load and, once it has one, its stream.
pub(super) struct Lease {
    pub(super) connection: Arc<Connection>,
    has_stream: bool,
}

// Relaxed, both: the load only steers picks.
impl Lease {
    pub(super) fn new(connection: &Arc<Connection>) -> Self {
        connection.backend.load.fetch_add(1, Ordering::Relaxed);
        if let Some(breaker) = &connection.backend.breaker {
            breaker.picked();
        }
        let has_stream = connection.streams.try_acquire().map(|permit| permit.forget()).is_ok();
        Self { connection: Arc::clone(connection), has_stream }
    }

    pub(super) fn has_stream(&self) -> bool {
        self.has_stream
    }

    /// Returns `None` if the connection retires first.
    pub(super) async fn wait_for_stream(mut self) -> Option<Self> {
        if !self.has_stream {
            self.connection.streams.acquire().await.ok()?.forget();
            self.has_stream = true;
        }
        Some(self)
    }

    /// Tells the backend's breaker, if it has one, how the call ended.
    pub(super) fn report(&self, code: impl FnOnce() -> Code) {
        if let Some(breaker) = &self.connection.backend.breaker {
            breaker.record(code());
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.connection.backend.load.fetch_sub(1, Ordering::Relaxed);
        if self.has_stream {
            self.connection.streams.add_permits(1);
        }
    }
}
