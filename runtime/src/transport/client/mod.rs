//! The client's transport: a pool with one connection to each address of a target.
//!
//! A call sends its request from its own future. Tasks only resolve names, dial, run each
//! connection's socket, and carry on a request stream that outlasts its response headers.

mod backend;
mod breaker;
mod connection;
mod dial;
mod download;
mod lease;
mod pool;
mod resolve;
mod send;
pub(crate) mod target;

use std::sync::Arc;
use std::time::Duration;

use http::uri::Authority;
use http::{Extensions, HeaderValue, Request};
use tonic::body::Body;

pub(crate) use self::dial::Connector;
pub use self::download::Download;
use self::pool::{Pool, RetireOnDrop};
pub(crate) use self::resolve::Resolver;
pub use self::send::Sending;
pub use self::target::Target;
use super::{Http2, Keepalive, Tcp};
use crate::attempt::carrier::{Attempt, Carrier};
use crate::attempt::history::History;
use crate::engine::replay::ReplayBudget;
use crate::error::{Error, positive, require};
use crate::policy::balancing::CircuitBreaker;
use crate::wire::buffered::Buffered;

/// A request extension that overrides [`wait_for_ready`](crate::ChannelBuilder::wait_for_ready)
/// for one call.
///
/// ```
/// let mut request = tonic::Request::new(());
/// request.extensions_mut().insert(retune::WaitForReady(true));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitForReady(pub bool);

/// What the channel's builder collects for the transport.
pub(crate) struct Settings {
    pub(crate) http2: Http2,
    pub(crate) keepalive: Option<Keepalive>,
    pub(crate) tcp: Tcp,
    pub(crate) connect_timeout: Duration,
    pub(crate) initial_backoff: Duration,
    pub(crate) max_backoff: Duration,
    pub(crate) dns_refresh: Duration,
    pub(crate) wait_for_ready: bool,
    pub(crate) breaker: Option<CircuitBreaker>,
    pub(crate) authority: Option<Authority>,
    pub(crate) user_agent: HeaderValue,
    pub(crate) connector: Option<Connector>,
    pub(crate) resolver: Option<Resolver>,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<super::tls::ClientTls>,
}

pub(crate) const USER_AGENT: &str = concat!("grpc-rust-retune/", env!("CARGO_PKG_VERSION"));

impl Default for Settings {
    /// The times are those of gRPC's connection backoff document.
    fn default() -> Self {
        Self {
            http2: Http2::default(),
            keepalive: None,
            tcp: Tcp::default(),
            connect_timeout: Duration::from_secs(20),
            initial_backoff: Duration::from_secs(1),
            max_backoff: Duration::from_secs(120),
            dns_refresh: Duration::from_secs(30),
            wait_for_ready: false,
            breaker: None,
            authority: None,
            user_agent: HeaderValue::from_static(USER_AGENT),
            connector: None,
            resolver: None,
            #[cfg(feature = "tls")]
            tls: None,
        }
    }
}

impl Settings {
    fn validate(&self) -> Result<(), Error> {
        self.http2.validate()?;
        self.tcp.validate()?;
        self.keepalive.as_ref().map_or(Ok(()), Keepalive::validate)?;
        positive("connect_timeout", self.connect_timeout)?;
        positive("dns_refresh", self.dns_refresh)?;
        let backoff = (self.initial_backoff, self.max_backoff);
        let valid = !backoff.0.is_zero() && backoff.0 <= backoff.1;
        require(
            valid,
            "reconnect_backoff",
            "above zero, with the initial at most the maximum",
            backoff,
        )?;
        self.breaker.as_ref().map_or(Ok(()), CircuitBreaker::validate)
    }

    fn uses_tls(&self) -> bool {
        #[cfg(feature = "tls")]
        return self.tls.is_some();
        #[cfg(not(feature = "tls"))]
        false
    }
}

/// A handle to a pool. When the last one goes, the connections close as their calls end.
#[derive(Clone)]
pub struct Transport(Arc<RetireOnDrop>);

impl Transport {
    /// Does no I/O, and needs no runtime until the first call.
    pub(crate) fn new(
        target: Target,
        mut settings: Settings,
        replay: Arc<ReplayBudget>,
        _home: Arc<crate::rt::Home>,
    ) -> Result<Self, Error> {
        settings.validate()?;
        settings.connector = settings.connector.or_else(|| target.connector());
        let source = target.into_source(settings.uses_tls())?;
        Ok(Self(Arc::new(RetireOnDrop(Arc::new(Pool::new(source, settings, replay))))))
    }

    /// Waits for a connection, as a call would.
    pub(crate) async fn connect(&self) -> Result<(), tonic::Status> {
        let pool = Arc::clone(&self.0.0);
        let wait_for_ready = pool.settings.wait_for_ready;
        pool.lease(None, wait_for_ready).await.map(drop)
    }

    /// Closes every connection, which fails the calls on them, and waits for the tasks to end.
    pub(crate) async fn cut(&self) {
        self.0.0.cut().await;
    }
}

impl Carrier<Buffered<Body>> for Transport {
    type Body = Download;
    type Future = Sending;

    #[inline]
    fn carry(&mut self, request: Request<Buffered<Body>>, attempt: Attempt) -> Sending {
        Sending::new(self.clone(), request, attempt)
    }

    fn history(finished: &Sending) -> History {
        finished.history()
    }

    fn keep(extensions: &Extensions) -> Extensions {
        let mut kept = Extensions::new();
        if let Some(wait) = extensions.get::<WaitForReady>() {
            kept.insert(*wait);
        }
        kept
    }
}
