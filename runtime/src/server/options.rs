//! A server's options for its transport.

use std::time::Duration;

use super::ServerBuilder;
use crate::{Http2, Keepalive};

impl ServerBuilder {
    /// Accepts only TLS.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: crate::tls::ServerTls) -> Self {
        self.settings.tls = Some(tls);
        self
    }

    /// Windows and size limits.
    pub fn http2(mut self, http2: Http2) -> Self {
        self.settings.http2 = http2;
        self
    }

    /// Pings clients to find dead connections. The default is every two hours, also when idle.
    pub fn keepalive(mut self, keepalive: impl Into<Option<Keepalive>>) -> Self {
        self.settings.keepalive = keepalive.into();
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

    /// How many calls one connection may have open. The default is 16,384.
    pub fn max_concurrent_streams(mut self, streams: u32) -> Self {
        self.settings.max_concurrent_streams = streams;
        self
    }

    /// How many calls may be open over all connections. A connection is refused more, with
    /// RESOURCE_EXHAUSTED, once it has eight open for each that is still free. The default is 32,768.
    pub fn max_open_calls(mut self, calls: u32) -> Self {
        self.settings.max_open_calls = calls;
        self
    }

    /// How many connections may be open. A further one replaces the connection that has been idle
    /// longest, if that is at least 10 s, and is otherwise closed at once. The default is 4,096.
    pub fn max_connections(mut self, connections: u32) -> Self {
        self.settings.max_connections = connections;
        self
    }

    /// How many bytes of requests may wait to be read, over all connections. Past it, the calls
    /// that have held most for longest fail with RESOURCE_EXHAUSTED. The default is 512 MiB, and the
    /// least 4 MiB.
    pub fn max_unread_bytes(mut self, bytes: usize) -> Self {
        self.settings.max_unread_bytes = bytes;
        self
    }

    /// How many bytes of replies may wait to be sent, over all connections. Past it, the calls
    /// that have held most for longest fail with RESOURCE_EXHAUSTED. The default is 2 GiB, and the
    /// least 4 MiB.
    pub fn max_unsent_bytes(mut self, bytes: usize) -> Self {
        self.settings.max_unsent_bytes = bytes;
        self
    }

    /// The time allowed for a client's TLS and HTTP/2 handshakes together. The default is 10 s.
    pub fn handshake_timeout(mut self, timeout: Duration) -> Self {
        self.settings.handshake_timeout = timeout;
        self
    }

    /// Sends GOAWAY on a connection of this age, give or take 10%, so that clients rebalance.
    pub fn max_connection_age(mut self, age: Duration) -> Self {
        self.settings.max_connection_age = Some(age);
        self
    }

    /// Fails the calls that are still open this long after that GOAWAY. By default they go on.
    pub fn max_connection_age_grace(mut self, grace: Duration) -> Self {
        self.settings.max_connection_age_grace = Some(grace);
        self
    }
}
