//! A channel's settings for its transport, and their defaults.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::uri::Authority;
use http::{HeaderValue, Uri};

use crate::balance::pick::PickInfo;
use crate::balance::redial::RedialPolicy;
use crate::error::{Error, positive, require};
use crate::policy::{Balancer, Breaker, CircuitBreaker, PickOptions};
use crate::transport::inbox::UnreadBudget;
use crate::transport::{BoxIo, Http2, Keepalive, Tcp};

pub(crate) type Connecting = BoxFuture<'static, io::Result<BoxIo>>;
/// The application's own way to open a connection.
pub(crate) type Dialer = Arc<dyn Fn(Uri) -> Connecting + Send + Sync>;

/// The application's own way to look up a host and port.
pub(crate) type Resolver =
    Box<dyn Fn(String, u16) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> + Send + Sync>;

/// What the channel's builder collects for the transport.
pub(crate) struct Settings {
    pub(crate) http2: Http2,
    pub(crate) keepalive: Option<Keepalive>,
    pub(crate) tcp: Tcp,
    pub(crate) connect_timeout: Duration,
    /// The initial and the longest pause, if the user has set them.
    pub(crate) reconnect_backoff: Option<(Duration, Duration)>,
    pub(crate) max_connections_per_endpoint: u32,
    pub(crate) max_waiting_calls: u32,
    pub(crate) max_unread_bytes: usize,
    pub(crate) dns_refresh: Duration,
    pub(crate) wait_for_ready: bool,
    pub(crate) balancer: Balancer,
    pub(crate) breaker: Option<CircuitBreaker>,
    pub(crate) authority: Option<Authority>,
    pub(crate) user_agent: HeaderValue,
    pub(crate) connector: Option<Dialer>,
    pub(crate) resolver: Option<Resolver>,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<crate::transport::tls::ClientTls>,
}

pub(crate) const USER_AGENT: &str = concat!("grpc-rust-retune/", env!("CARGO_PKG_VERSION"));

impl Default for Settings {
    fn default() -> Self {
        Self {
            http2: Http2::default(),
            keepalive: None,
            tcp: Tcp::default(),
            connect_timeout: Duration::from_secs(20),
            reconnect_backoff: None,
            max_connections_per_endpoint: 10,
            max_waiting_calls: 1 << 18,
            max_unread_bytes: UnreadBudget::DEFAULT,
            dns_refresh: Duration::from_secs(30),
            wait_for_ready: false,
            balancer: Balancer::default(),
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
    pub(super) fn validate(&self) -> Result<(), Error> {
        self.http2.validate()?;
        self.tcp.validate()?;
        self.keepalive.as_ref().map_or(Ok(()), Keepalive::validate)?;
        positive("connect_timeout", self.connect_timeout)?;
        positive("dns_refresh", self.dns_refresh)?;
        positive("max_connections_per_endpoint", self.max_connections_per_endpoint)?;
        positive("max_waiting_calls", self.max_waiting_calls)?;
        UnreadBudget::validate(self.max_unread_bytes)?;
        if let Some(backoff @ (initial, max)) = self.reconnect_backoff {
            let allowed = "above zero, with the initial at most the maximum";
            require(!initial.is_zero() && initial <= max, "reconnect_backoff", allowed, backoff)?;
        }
        self.breaker.as_ref().map_or(Ok(()), CircuitBreaker::validate)
    }

    pub(super) fn redial_policy(&self) -> RedialPolicy {
        self.reconnect_backoff
            .map_or_else(RedialPolicy::default, |(initial, max)| RedialPolicy::fixed(initial, max))
    }

    /// What a call's generation says, and these settings where it says nothing.
    #[inline]
    pub(super) fn pick_info<'a>(&self, pick_options: &'a PickOptions, tried: u64) -> PickInfo<'a> {
        let breaker = match pick_options.breaker {
            None => self.breaker,
            Some(Breaker::Off) => None,
            Some(Breaker::On(breaker)) => Some(breaker),
        };
        let balancer = pick_options.balancer.unwrap_or(self.balancer);
        let (routing, health_check) = (pick_options.routing(), pick_options.health_check);
        PickInfo { balancer, picker: None, routing, breaker, health_check, tried }
    }

    pub(super) fn uses_tls(&self) -> bool {
        #[cfg(feature = "tls")]
        return self.tls.is_some();
        #[cfg(not(feature = "tls"))]
        false
    }
}
