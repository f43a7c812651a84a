//! The server's transport: a task that accepts, a task per connection, and a task per call.

mod accept;
mod call_limit;
mod connection;
mod connection_limit;
mod handshake;
mod interrupts;
mod listener;
mod refusal;
mod stream;
mod stream_table;
mod unsent;

use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use tonic::Status;

use self::call_limit::CallLimit;
use self::connection_limit::ConnectionLimit;
pub use self::listener::Listener;
pub(crate) use self::stream::Incoming;
use self::stream_table::{StreamTables, TableLimits};
use self::unsent::UnsentBudget;
use super::inbox::UnreadBudget;
use super::{Http2, Keepalive, Tcp};
use crate::call::Interrupt;
use crate::engine::{OlderCalls, TransportReport};
use crate::error::{Error, positive, require};
use crate::rt::{Instant, Latch, TaskTracker};
use crate::wire::Messages;

/// What the transport gives each request to.
pub(crate) trait Responder: Send + Sync + 'static {
    type Accepted: Send;
    type Body: Messages + Interrupt;
    type Future: Future<Output = Result<Response<Self::Body>, Status>> + Interrupt + Send;

    /// `None` refuses the request untouched, which tells the client that it may send it elsewhere.
    /// The connection's task calls this as it reads the request, so it must run no user's code.
    fn accept<B>(&self, request: &Request<B>) -> Option<Self::Accepted>;

    /// The transport has turned a request away by itself, with this code.
    fn refused(&self, _path: &str, _code: tonic::Code) {}

    /// When the whole call's time runs out.
    fn deadline(accepted: &Self::Accepted) -> Option<Instant>;

    /// What [`older_calls`](Self::older_calls) knows the call by.
    fn generation(_accepted: &Self::Accepted) -> u64 {
        u64::MAX
    }

    /// What says that a call must end before its time.
    fn older_calls(&self) -> Option<&OlderCalls> {
        None
    }

    /// The call's own task calls this, once.
    fn answer(&self, accepted: &mut Self::Accepted, request: Request<Incoming>) -> Self::Future;
}

/// What the server's builder collects for the transport.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) http2: Http2,
    pub(crate) keepalive: Option<Keepalive>,
    pub(crate) tcp: Tcp,
    pub(crate) max_concurrent_streams: u32,
    pub(crate) max_connections: u32,
    pub(crate) max_open_calls: u32,
    pub(crate) max_unread_bytes: usize,
    pub(crate) max_unsent_bytes: usize,
    pub(crate) table_limits: TableLimits,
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
            max_connections: 4_096,
            max_open_calls: 32_768,
            max_unread_bytes: UnreadBudget::DEFAULT,
            max_unsent_bytes: 2 << 30,
            table_limits: TableLimits::default(),
            handshake_timeout: Duration::from_secs(10),
            max_connection_age: None,
            max_connection_age_grace: None,
            #[cfg(feature = "tls")]
            tls: None,
        }
    }
}

impl Settings {
    /// Whether a call can have a peer identity.
    pub(crate) fn asks_for_certificates(&self) -> bool {
        #[cfg(feature = "tls")]
        return self.tls.as_ref().is_some_and(super::tls::ServerTls::asks_for_certificates);
        #[cfg(not(feature = "tls"))]
        false
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        self.http2.validate()?;
        self.tcp.validate()?;
        self.keepalive.as_ref().map_or(Ok(()), Keepalive::validate)?;
        positive("max_concurrent_streams", self.max_concurrent_streams)?;
        positive("max_connections", self.max_connections)?;
        positive("max_open_calls", self.max_open_calls)?;
        UnreadBudget::validate(self.max_unread_bytes)?;
        let unsent = self.max_unsent_bytes;
        require(unsent >= 4 << 20, "max_unsent_bytes", "at least 4 MiB", unsent)?;
        positive("handshake_timeout", self.handshake_timeout)?;
        self.max_connection_age.map_or(Ok(()), |age| positive("max_connection_age", age))
    }
}

/// A server's settings, limits, signals and tasks.
pub(crate) struct Transport {
    pub(crate) settings: Settings,
    connections: ConnectionLimit,
    calls: Arc<CallLimit>,
    stream_tables: StreamTables,
    unread: Arc<UnreadBudget>,
    unsent: Arc<UnsentBudget>,
    draining: Latch,
    cut: Latch,
    tasks: TaskTracker,
}

impl Transport {
    pub(crate) fn new(settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            connections: ConnectionLimit::new(settings.max_connections),
            calls: Arc::new(CallLimit::new(settings.max_open_calls)),
            stream_tables: StreamTables::new(settings.table_limits),
            unread: UnreadBudget::for_server(settings.max_unread_bytes),
            unsent: Arc::new(UnsentBudget::new(settings.max_unsent_bytes)),
            draining: Latch::default(),
            cut: Latch::default(),
            tasks: TaskTracker::new(),
            settings,
        })
    }

    pub(crate) fn start(self: &Arc<Self>, listener: Listener, responder: impl Responder + Clone) {
        self.tasks.spawn(accept::run(Arc::clone(self), listener, responder));
        self.tasks.close();
    }

    pub(crate) fn report(&self) -> TransportReport {
        TransportReport {
            connections: self.connections.open(),
            open_calls: self.calls.open(),
            unread_bytes: self.unread.held(),
            unsent_bytes: self.unsent.held(),
        }
    }

    /// Returns once [`drain`](Self::drain) has been called.
    pub(crate) async fn draining(&self) {
        self.draining.wait().await;
    }

    /// Refuses new clients and sends GOAWAY. Connections close as their calls end.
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
}
