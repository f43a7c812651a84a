//! A server's services and options.

use std::fmt::{self, Display};
use std::time::Duration;

use tonic::server::NamedService;
use tower::Layer;

use super::{GrpcServer, Route, Server, Services, UnboundServer};
use crate::error::{Error, require};
use crate::layer::handlers::Handlers;
use crate::policy::engine::{Below, Engine, Setup};
use crate::policy::sealed::Side;
use crate::policy::setters::policy_setters;
use crate::transport::server::Settings;
use crate::{Http2, Keepalive, Listener};

/// Describes a [`Server`]. Nothing is checked until it is built.
#[derive(Default)]
#[must_use]
pub struct ServerBuilder {
    setup: Setup,
    settings: Settings,
    services: Vec<(&'static str, Route)>,
    routes: Vec<Route>,
    layers: Vec<Box<dyn FnOnce(Route) -> Route + Send>>,
}

impl ServerBuilder {
    policy_setters!();

    /// Serves a generated service, with or without `with_interceptor`.
    pub fn add_service<S: GrpcServer + NamedService>(mut self, service: S) -> Self {
        self.services.push((S::NAME, Route::new(service)));
        self
    }

    /// Gives tonic's `Routes`, or any such router, each request that no added service matches.
    pub fn add_routes(mut self, routes: impl GrpcServer) -> Self {
        self.routes.push(Route::new(routes));
        self
    }

    /// Wraps all services in a tower layer, inside the interceptors and the deadline. The first
    /// layer added is the outermost.
    pub fn layer(mut self, layer: impl Layer<Route, Service: GrpcServer> + Send + 'static) -> Self {
        self.layers.push(Box::new(move |inner| Route::new(layer.layer(inner))));
        self
    }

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

    /// How many connections may be open. Any more are closed at once. The default is 16,384.
    pub fn max_connections(mut self, connections: u32) -> Self {
        self.settings.max_connections = connections;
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

    /// Checks the options and first policy, without listening yet.
    pub fn build(mut self) -> Result<UnboundServer, Error> {
        self.settings.validate()?;
        require(self.routes.len() <= 1, "add_routes", "used at most once", self.routes.len())?;
        for (at, (name, _)) in self.services.iter().enumerate() {
            let is_new = self.services[..at].iter().all(|(earlier, _)| earlier != name);
            require(
                is_new,
                "add_service",
                "given each service once",
                format_args!("given {name} twice"),
            )?;
        }
        let by_name = Route::by_name(self.services, self.routes.pop());
        let route = self.layers.into_iter().rfold(by_name, |inner, wrap| wrap(inner));
        let below = Below { ends_calls_at_cut: true, ..Below::default() };
        let engine = Engine::new(Side::Server, self.setup, below)?;
        let services = Services { engine, handlers: Handlers(route) };
        Ok(UnboundServer { services, settings: self.settings })
    }

    /// [`build`](Self::build), then [`UnboundServer::bind`].
    pub async fn bind(self, address: impl Display) -> Result<Server, Error> {
        self.build()?.bind(address).await
    }

    /// [`build`](Self::build), then [`UnboundServer::serve`].
    pub fn serve(self, listener: impl Into<Listener>) -> Result<Server, Error> {
        Ok(self.build()?.serve(listener))
    }
}

impl fmt::Debug for ServerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let services: Vec<_> = self.services.iter().map(|(name, _)| name).collect();
        f.debug_struct("ServerBuilder").field("services", &services).finish_non_exhaustive()
    }
}
