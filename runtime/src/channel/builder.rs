//! A channel's options.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures_util::{FutureExt, TryFutureExt};
use http::{HeaderValue, Uri};
use tokio::io::{AsyncRead, AsyncWrite};

use super::Channel;
use crate::error::{Error, positive};
use crate::policy::engine::{Below, Engine, Setup};
use crate::policy::sealed::Side;
use crate::policy::setters::policy_setters;
use crate::transport::BoxIo;
use crate::transport::client::{Settings, Transport, USER_AGENT};
use crate::{CircuitBreaker, Http2, Keepalive, Target};

/// Describes a [`Channel`]. Nothing is checked until [`build`](Self::build).
#[must_use]
pub struct ChannelBuilder {
    target: Target,
    setup: Setup,
    settings: Settings,
    authority: Option<String>,
    user_agent: Option<String>,
    max_one_way_calls: u32,
}

impl ChannelBuilder {
    pub(super) fn new(target: Target) -> Self {
        let (setup, settings) = Default::default();
        Self { target, setup, settings, authority: None, user_agent: None, max_one_way_calls: 1024 }
    }

    policy_setters!(client);

    /// Connects over TLS.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: crate::tls::ClientTls) -> Self {
        self.settings.tls = Some(tls);
        self
    }

    /// Windows and size limits.
    pub fn http2(mut self, http2: Http2) -> Self {
        self.settings.http2 = http2;
        self
    }

    /// Pings servers to find dead connections. It is off by default.
    pub fn keepalive(mut self, keepalive: Keepalive) -> Self {
        self.settings.keepalive = Some(keepalive);
        self
    }

    /// Has the operating system probe a TCP connection that has been idle this long.
    pub fn tcp_keepalive(mut self, idle: Duration) -> Self {
        self.settings.tcp.keepalive = Some(idle);
        self
    }

    /// The time between those probes, and how many may go unanswered. The defaults are the
    /// operating system's.
    pub fn tcp_keepalive_probes(mut self, interval: Duration, count: u32) -> Self {
        self.settings.tcp.probes = Some((interval, count));
        self
    }

    /// The time allowed for a lookup, and for a dial with its handshakes. The default is 20 s.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.settings.connect_timeout = timeout;
        self
    }

    /// The pause after a failed dial, which grows by 1.6 times up to `max`, with 20% jitter. The
    /// defaults are gRPC's: 1 s and 120 s.
    pub fn reconnect_backoff(mut self, initial: Duration, max: Duration) -> Self {
        (self.settings.initial_backoff, self.settings.max_backoff) = (initial, max);
        self
    }

    /// Makes calls wait, up to their deadline, while no endpoint can be reached. By default they
    /// fail with UNAVAILABLE. [`WaitForReady`](crate::WaitForReady) sets this for one call.
    pub fn wait_for_ready(mut self, wait: bool) -> Self {
        self.settings.wait_for_ready = wait;
        self
    }

    /// How often names are looked up again. The default is 30 s. A lost connection also causes a
    /// lookup, at most once a second.
    pub fn dns_refresh(mut self, interval: Duration) -> Self {
        self.settings.dns_refresh = interval;
        self
    }

    /// Looks up each host and port with `resolve`, in place of the system's resolver.
    pub fn resolver<F>(mut self, resolve: impl Fn(String, u16) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<Vec<SocketAddr>>> + Send + 'static,
    {
        self.settings.resolver = Some(Box::new(move |host, port| resolve(host, port).boxed()));
        self
    }

    /// Opens each connection with `connect`, in place of DNS and TCP. Its URI always has a port.
    /// TLS, if set, runs on top.
    pub fn connector<F, T>(mut self, connect: impl Fn(Uri) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<T>> + Send + 'static,
        T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let erased = move |uri| connect(uri).map_ok(|io| Box::new(io) as BoxIo).boxed();
        self.settings.connector = Some(Arc::new(erased));
        self
    }

    /// Steers calls away from endpoints that keep failing. It is off by default.
    pub fn circuit_breaker(mut self, breaker: CircuitBreaker) -> Self {
        self.settings.breaker = Some(breaker);
        self
    }

    /// The `host:port` that requests name, in place of the endpoint's own.
    pub fn authority(mut self, authority: impl Into<String>) -> Self {
        self.authority = Some(authority.into());
        self
    }

    /// Goes before Retune's own name in `user-agent`.
    pub fn user_agent(mut self, product: impl Into<String>) -> Self {
        self.user_agent = Some(product.into());
        self
    }

    /// How many one-way calls may be outstanding before callers wait. The default is 1,024.
    pub fn max_one_way_calls(mut self, calls: u32) -> Self {
        self.max_one_way_calls = calls;
        self
    }

    /// Checks the target, options and first policy. The channel connects on first use, on the
    /// runtime that makes that call.
    pub fn build(mut self) -> Result<Channel, Error> {
        let invalid = |field, allowed: &str, found: &str| Error::Invalid {
            field,
            allowed: allowed.to_owned(),
            found: format!("{found:?}"),
        };
        positive("max_one_way_calls", self.max_one_way_calls)?;
        if let Some(text) = &self.authority {
            let parsed =
                text.parse().map_err(|_| invalid("authority", "a host or host:port", text));
            self.settings.authority = Some(parsed?);
        }
        if let Some(product) = &self.user_agent {
            self.settings.user_agent = HeaderValue::try_from(format!("{product} {USER_AGENT}"))
                .map_err(|_| invalid("user_agent", "text without control characters", product))?;
        }
        let below = Below {
            ends_calls_at_cut: true,
            one_way_calls: Some(self.max_one_way_calls as usize),
            replay: Arc::default(),
            target: self.target.canonical_name(),
        };
        let transport = Transport::new(self.target, self.settings, Arc::clone(&below.replay))?;
        Ok(Channel { engine: Engine::new(Side::Client, self.setup, below)?, transport })
    }
}

impl fmt::Debug for ChannelBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChannelBuilder").field("target", &self.target).finish_non_exhaustive()
    }
}
