//! One HTTP/2 connection and the task that runs its socket. It knows nothing of pools or backends.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use h2::client::SendRequest;
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderMap, Method, Request, Uri, Version};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, SetOnce};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;
use tonic::Status;

use crate::BoxError;
use crate::rt::Latch;
use crate::transport::alarms::Alarms;
use crate::transport::outbox::{Gathered, Outbox, gather};
use crate::transport::pump::Pump;
use crate::transport::{BoxIo, Http2, Keepalive};
use crate::wire::{headers, status};

type Socket = h2::client::Connection<Gathered, Bytes>;

/// The future of a response's headers.
pub(super) type Responding = h2::client::ResponseFuture;

/// The rest of that response, for [`Download::start`](super::Download::start).
pub(super) type Received = h2::RecvStream;

/// Room for the pseudo-headers, besides the path.
const PSEUDO_HEADERS_SIZE: usize = 450;

/// Opens one channel's connections, and holds what they share.
pub(super) struct Opener {
    http2: Http2,
    keepalive: Option<Keepalive>,
    connect_timeout: Duration,
    tasks: TaskTracker,
    cut: Latch,
}

/// Whom a connection is to.
pub(super) struct Remote {
    /// What errors call it.
    pub(super) name: String,
    pub(super) scheme: Scheme,
    pub(super) authority: Authority,
}

impl Opener {
    pub(super) fn new(
        http2: Http2,
        keepalive: Option<Keepalive>,
        connect_timeout: Duration,
        tasks: TaskTracker,
    ) -> Arc<Self> {
        Arc::new(Self { http2, keepalive, connect_timeout, tasks, cut: Latch::default() })
    }

    /// Closes every connection now, which fails the calls on them.
    pub(super) fn cut(&self) {
        self.cut.set();
    }

    /// Awaits `dial` and the server's settings, both within the connect timeout. The connection's
    /// tasks run on the runtime that awaits this.
    pub(super) async fn open(
        self: &Arc<Self>,
        dial: impl Future<Output = std::io::Result<BoxIo>>,
        remote: Remote,
    ) -> Result<Arc<Connection>, BoxError> {
        let handshake = async { self.handshake(dial.await?).await };
        let (sender, socket, outbox) = timeout(self.connect_timeout, handshake)
            .await
            .map_err(|_| format!("no answer within {:?}", self.connect_timeout))??;
        let granted = stream_limit(&socket);
        let connection = Arc::new(Connection {
            opener: Arc::clone(self),
            runtime: Handle::current(),
            remote,
            sender,
            streams: Semaphore::new(granted),
            open: AtomicUsize::new(0),
            retired: SetOnce::new(),
            closed_because: OnceLock::new(),
        });
        let serving = Serving { connection: Arc::downgrade(&connection), granted };
        self.tasks.spawn(run(socket, outbox, serving, Arc::clone(self)));
        Ok(connection)
    }

    async fn handshake(&self, io: BoxIo) -> Result<(SendRequest<Bytes>, Socket, Outbox), BoxError> {
        let (io, mut outbox) = gather(io, &self.tasks);
        let http2 = self.http2;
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
}

/// Why a connection takes no more calls. Those that it has may still finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Retired {
    /// The server sent GOAWAY, or the stream ids ran out.
    GoAway,
    /// It broke, went silent or was cut, or its runtime ended.
    Lost,
}

/// Dropping the last handle, slots included, closes the connection.
pub(super) struct Connection {
    opener: Arc<Opener>,
    runtime: Handle,
    remote: Remote,
    sender: SendRequest<Bytes>,
    /// The peer's stream limit. A call waits here and not in h2's queue, so that until it has a
    /// stream it can move to another connection, and leaves no trace if it is cancelled.
    streams: Semaphore,
    open: AtomicUsize,
    retired: SetOnce<Retired>,
    /// The error that ended its task.
    closed_because: OnceLock<String>,
}

impl Connection {
    /// `None` if it has retired, or can take no more calls just now.
    pub(super) fn try_slot(self: &Arc<Self>) -> Option<Slot> {
        self.streams.try_acquire().ok()?.forget();
        Some(Slot::new(self))
    }

    /// Waits its turn. Returns `None` if the connection retires first.
    pub(super) async fn slot(self: &Arc<Self>) -> Option<Slot> {
        self.streams.acquire().await.ok()?.forget();
        Some(Slot::new(self))
    }

    /// The peer's limit on streams has been reached.
    pub(super) fn is_full(&self) -> bool {
        self.streams.available_permits() == 0
    }

    pub(super) fn is_retired(&self) -> bool {
        self.retired.initialized()
    }

    pub(super) async fn retired(&self) -> Retired {
        *self.retired.wait().await
    }

    fn retire(&self, why: Retired) {
        _ = self.retired.set(why);
        self.streams.close();
    }
}

/// The right to one stream. Hold it until that stream ends.
pub(super) struct Slot(Arc<Connection>);

/// Why no stream was opened. Nothing was sent.
pub(super) enum Unopened {
    /// The connection has just retired, and another may take the call.
    Retired,
    /// The request itself is at fault.
    Invalid(Status),
}

impl Slot {
    fn new(connection: &Arc<Connection>) -> Self {
        // Relaxed, here and at the drop: a statistic that orders nothing.
        connection.open.fetch_add(1, Ordering::Relaxed);
        Self(Arc::clone(connection))
    }

    /// Sends a request's head.
    pub(super) fn open(
        &self,
        path: PathAndQuery,
        headers: HeaderMap,
    ) -> Result<(Responding, Pump), Unopened> {
        let Connection { opener, remote, sender, .. } = &*self.0;
        let limit = opener.http2.max_header_list_size as usize;
        if PSEUDO_HEADERS_SIZE + path.as_str().len() + headers::list_size(&headers) > limit {
            // h2 servers close the connection over a block far past their limit.
            let message =
                format!("the request's metadata is over `max_header_list_size` ({limit} bytes)");
            return Err(Unopened::Invalid(Status::resource_exhausted(message)));
        }
        let mut uri = http::uri::Parts::default();
        (uri.scheme, uri.authority) = (Some(remote.scheme.clone()), Some(remote.authority.clone()));
        uri.path_and_query = Some(path);
        let mut head = Request::new(());
        (*head.method_mut(), *head.version_mut()) = (Method::POST, Version::HTTP_2);
        *head.uri_mut() = Uri::from_parts(uri).expect("a scheme, authority and path make a URI");
        *head.headers_mut() = headers;

        let mut sender = sender.clone();
        match sender.send_request(head, false) {
            Ok((response, stream)) => Ok((response, Pump::new(stream))),
            Err(_) if has_ended(&mut sender) => {
                self.0.retire(Retired::GoAway);
                Err(Unopened::Retired)
            }
            Err(error) => Err(Unopened::Invalid(Status::internal(format!(
                "HTTP/2 forbids this metadata: {error}"
            )))),
        }
    }

    pub(super) fn status_of(&self, error: &h2::Error) -> Status {
        let name = &self.0.remote.name;
        let message = match self.0.closed_because.get() {
            Some(reason) if error.is_io() => format!("lost the connection to {name}: {reason}"),
            _ if error.is_io() => format!("lost the connection to {name}: {error}"),
            _ => format!("the stream to {name} failed: {error}"),
        };
        Status::new(status::code_of_h2(error), message)
    }

    /// Runs `task` beside the connection's own, wherever the caller is.
    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        self.0.opener.tasks.spawn_on(task, &self.0.runtime)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Ordering::Relaxed);
        self.0.streams.add_permits(1);
    }
}

fn has_ended(sender: &mut SendRequest<Bytes>) -> bool {
    let mut cx = Context::from_waker(std::task::Waker::noop());
    matches!(sender.poll_ready(&mut cx), Poll::Ready(Err(_)))
}

fn stream_limit(socket: &Socket) -> usize {
    socket.max_concurrent_send_streams().min(Semaphore::MAX_PERMITS)
}

/// The task's view of its handle.
struct Serving {
    connection: Weak<Connection>,
    granted: usize,
}

impl Serving {
    /// Follows the peer's stream limit, and its GOAWAY.
    fn keep_up(&mut self, socket: &Socket) {
        let Some(connection) = self.connection.upgrade() else { return };
        let (limit, streams) = (stream_limit(socket), &connection.streams);
        if limit > self.granted {
            streams.add_permits(limit - self.granted);
            self.granted = limit;
        } else if limit < self.granted {
            self.granted -= streams.forget_permits(self.granted - limit);
        }
        if !connection.is_retired() && has_ended(&mut connection.sender.clone()) {
            connection.retire(Retired::GoAway);
        }
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.upgrade() {
            connection.retire(Retired::Lost);
        }
    }
}

async fn run(mut socket: Socket, mut outbox: Outbox, mut serving: Serving, opener: Arc<Opener>) {
    let connection = serving.connection.clone();
    let mut alarms = Alarms::new();
    alarms.set("the channel was stopped", opener.cut.wait());
    if let Some(keepalive) = opener.keepalive
        && let Some(pings) = socket.ping_pong()
    {
        let has_calls =
            || connection.upgrade().is_some_and(|it| it.open.load(Ordering::Relaxed) > 0);
        alarms.set("it did not answer a keepalive ping", keepalive.until_dead(pings, has_calls));
    }

    let serve = poll_fn(|cx| {
        if let Some(reason) = alarms.raised(cx) {
            return Poll::Ready(Err(BoxError::from(reason)));
        }
        if let Poll::Ready(closed) = Pin::new(&mut socket).poll(cx) {
            return Poll::Ready(closed.map_err(BoxError::from));
        }
        serving.keep_up(&socket);
        Poll::Pending
    });
    let error = outbox.during(serve).await.err();

    // Before the socket drops, which fails the calls that are left with a mere "broken pipe".
    if let Some(connection) = connection.upgrade() {
        tracing::debug!(address = connection.remote.name, ?error, "a connection closed");
        if let Some(error) = error {
            _ = connection.closed_because.set(error.to_string());
        }
    }
}
