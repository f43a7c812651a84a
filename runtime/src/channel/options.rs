//! A channel's options for its transport.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};
use http::{HeaderValue, Uri};
use tokio::io::{AsyncRead, AsyncWrite};

use super::ChannelBuilder;
use crate::error::Error;
use crate::transport::BoxIo;
use crate::transport::client::USER_AGENT;
use crate::{Balancer, CircuitBreaker, Http2, Keepalive};

impl ChannelBuilder {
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

    /// How many bytes of replies may wait to be read, over all connections. Past it, the calls
    /// that have held most for longest fail with RESOURCE_EXHAUSTED. The default is 512 MiB, and the
    /// least 4 MiB.
    pub fn max_unread_bytes(mut self, bytes: usize) -> Self {
        self.settings.max_unread_bytes = bytes;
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

    /// The pause after a failed dial, which grows by 1.6 times up to `max`, with 20% jitter, however
    /// many calls come. By default it grows from 25 ms to under a second while calls come, and from
    /// 1 s to 120 s while none does.
    pub fn reconnect_backoff(mut self, initial: Duration, max: Duration) -> Self {
        self.settings.reconnect_backoff = Some((initial, max));
        self
    }

    /// How many connections an endpoint may have. A further one is opened only when the others are
    /// at the server's limit on streams. The default is 10.
    pub fn max_connections_per_endpoint(mut self, connections: u32) -> Self {
        self.settings.max_connections_per_endpoint = connections;
        self
    }

    /// How many calls may wait for a connection or a stream. One more fails with
    /// RESOURCE_EXHAUSTED. The default is 262,144.
    pub fn max_waiting_calls(mut self, calls: u32) -> Self {
        self.settings.max_waiting_calls = calls;
        self
    }

    /// How each attempt picks an endpoint, unless the policy says otherwise. The default is
    /// [`Balancer::LeastLoaded`].
    pub fn balancer(mut self, balancer: Balancer) -> Self {
        self.settings.balancer = balancer;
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

    /// Steers calls away from endpoints that keep failing, unless the policy says otherwise. It is
    /// off by default.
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

    /// Moves the options that were given as text into the settings.
    pub(super) fn parse_options(&mut self) -> Result<(), Error> {
        let invalid = |field, allowed: &str, found: &str| Error::Invalid {
            field,
            allowed: allowed.to_owned(),
            found: format!("{found:?}"),
        };
        if let Some(text) = &self.authority {
            let parsed =
                text.parse().map_err(|_| invalid("authority", "a host or host:port", text));
            self.settings.authority = Some(parsed?);
        }
        if let Some(product) = &self.user_agent {
            self.settings.user_agent = HeaderValue::try_from(format!("{product} {USER_AGENT}"))
                .map_err(|_| invalid("user_agent", "text without control characters", product))?;
        }
        Ok(())
    }
}
