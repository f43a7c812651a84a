//! The server's transport: a task that accepts, a task per connection, and a task per call.

mod connection;
mod handshake;
mod listener;
mod stream;

use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use http::{Request, Response};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};
use tokio_util::task::TaskTracker;
use tonic::Status;

pub use self::listener::Listener;
pub(crate) use self::stream::Incoming;
use super::inbox::UnreadBudget;
use super::{Http2, Keepalive, Tcp};
use crate::call::Interrupt;
use crate::error::{Error, positive};
use crate::rt::{Latch, unconstrained};
use crate::wire::Messages;

/// What the transport gives each request to.
pub(crate) trait Responder: Send + Sync + 'static {
    type Accepted: Send;
    type Body: Messages + Interrupt;
    type Future: Future<Output = Result<Response<Self::Body>, Status>> + Interrupt + Send;

    /// `None` refuses the request untouched, which tells the client that it may send it elsewhere.
    /// The connection's task calls this as it reads the request, so it must run no user's code.
    fn accept<B>(&self, request: &Request<B>) -> Option<Self::Accepted>;

    /// When the whole call's time runs out.
    #[expect(dead_code)]
    fn deadline(accepted: &Self::Accepted) -> Option<Instant>;

    /// The call's own task calls this.
    fn answer(&self, accepted: Self::Accepted, request: Request<Incoming>) -> Self::Future;
}

/// What the server's builder collects for the transport.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) http2: Http2,
    pub(crate) keepalive: Option<Keepalive>,
    pub(crate) tcp: Tcp,
    pub(crate) max_concurrent_streams: u32,
    pub(crate) max_connections: u32,
    pub(crate) max_unread_bytes: usize,
    pub(crate) handshake_timeout: Duration,
    pub(crate) max_connection_age: Option<Duration>,
    pub(crate) max_connection_age_grace: Option<Duration>,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<super::tls::ServerTls>,
}

impl Default for Settings {
    fn default() -> Self {
        let two_hours = Keepalive::every(Duration::from_secs(2 * 3600));
        Self {
            http2: Http2::default(),
            keepalive: Some(Keepalive { while_idle: true, ..two_hours }),
            tcp: Tcp::default(),
            max_concurrent_streams: 16_384,
            max_connections: 16_384,
            max_unread_bytes: UnreadBudget::DEFAULT,
            handshake_timeout: Duration::from_secs(10),
            max_connection_age: None,
            max_connection_age_grace: None,
            #[cfg(feature = "tls")]
            tls: None,
        }
    }
}

impl Settings {
    pub(crate) fn validate(&self) -> Result<(), Error> {
        self.http2.validate()?;
        self.tcp.validate()?;
        self.keepalive.as_ref().map_or(Ok(()), Keepalive::validate)?;
        positive("max_concurrent_streams", self.max_concurrent_streams)?;
        positive("max_connections", self.max_connections)?;
        UnreadBudget::validate(self.max_unread_bytes)?;
        positive("handshake_timeout", self.handshake_timeout)?;
        self.max_connection_age.map_or(Ok(()), |age| positive("max_connection_age", age))
    }
}

/// A running server's settings, signals and tasks.
pub(crate) struct Transport {
    settings: Settings,
    budget: Arc<UnreadBudget>,
    draining: Latch,
    cut: Latch,
    tasks: TaskTracker,
}

impl Transport {
    pub(crate) fn start(
        listener: Listener,
        settings: Settings,
        answer: impl Responder + Clone,
    ) -> Arc<Self> {
        let (draining, cut, tasks) = Default::default();
        let budget = UnreadBudget::new(settings.max_unread_bytes);
        let transport = Arc::new(Self { settings, budget, draining, cut, tasks });
        let accepting = Arc::clone(&transport);
        transport.tasks.spawn(async move {
            accepting.accept(listener, answer).await;
        });
        transport.tasks.close();
        transport
    }

    /// Closes the listener and sends GOAWAY. Connections close as their calls end.
    pub(crate) fn drain(&self) {
        self.draining.set();
    }

    /// Ends every call with UNAVAILABLE, and closes the connections once that is sent.
    pub(crate) fn cut(&self) {
        self.cut.set();
    }

    /// Returns when the listener, every connection and every call have ended.
    pub(crate) async fn finished(&self) {
        self.tasks.wait().await;
    }

    async fn accept(self: &Arc<Self>, listener: Listener, answer: impl Responder + Clone) {
        let mut incoming = listener.into_stream(self.settings.tcp);
        let permits = Arc::new(Semaphore::new(self.settings.max_connections as usize));
        let (mut failures, mut refusals) = (Complaints::default(), Complaints::default());
        let mut pause = MIN_PAUSE;
        // Closing the listener resets the connections in its backlog, which may carry requests.
        // So a drain still takes those that are ready, unless the listener has no end of them.
        let mut backlog = 0..self.settings.max_connections.min(MAX_BACKLOG);
        while let Some(accepted) = match self.draining.unless_set(incoming.next()).await {
            Some(accepted) => accepted,
            None => backlog.next().and_then(|_| unconstrained(|| incoming.next().now_or_never())?),
        } {
            match (accepted, Arc::clone(&permits).try_acquire_owned()) {
                (Ok(socket), Ok(permit)) => {
                    pause = MIN_PAUSE;
                    self.tasks.spawn(connection::serve(
                        Arc::clone(self),
                        socket,
                        answer.clone(),
                        permit,
                    ));
                }
                (Ok(_closed_at_once), Err(_)) => {
                    refusals.log("refused a connection", &"`max_connections` is reached");
                }
                // Usually out of file descriptors, which only a connection's end can cure.
                (Err(error), _) => {
                    failures.log("cannot accept a connection", &error);
                    if self.draining.unless_set(sleep(pause)).await.is_none() {
                        return;
                    }
                    pause = (pause * 2).min(MAX_PAUSE);
                }
            }
        }
    }
}

const MAX_BACKLOG: u32 = 1 << 16;
const MIN_PAUSE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_millis(500);

/// Logs a recurring trouble at most once in ten seconds.
#[derive(Default)]
struct Complaints {
    last: Option<Instant>,
    times: u64,
}

impl Complaints {
    fn log(&mut self, trouble: &str, cause: &dyn std::fmt::Display) {
        self.times += 1;
        if self.last.is_none_or(|last| last.elapsed() >= Duration::from_secs(10)) {
            tracing::warn!(%cause, times = self.times, "{trouble}");
            *self = Self { last: Some(Instant::now()), times: 0 };
        }
    }
}
