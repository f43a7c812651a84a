//! The server: the policy code between Retune's own transport and the application's services.

mod builder;
mod health;
mod options;
mod route;

use std::fmt::{self, Display};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use http::Request;
use tokio::time::Instant;
use tonic::body::Body;

pub use self::builder::ServerBuilder;
pub(crate) use self::route::InnerRoute;
pub use self::route::{GrpcServer, Route};
use crate::call::{Accepted, Dispatcher, ResponseBody, ResponseFuture};
use crate::contain::Contained;
use crate::engine::{Engine, OlderCalls};
use crate::layer::handlers::{Handlers, Handling};
use crate::transport::server::{Incoming, Responder, Transport};
use crate::{Control, Error, Listener, ServerControl};

/// Takes the place of tonic's `Server` for any generated service.
///
/// It serves in the background from the moment it is bound. Dropping it begins a stop with no
/// limit on the grace.
///
/// ```
/// # use std::time::Duration;
/// # use retune_protos::orders::{Shop, orders_server::OrdersServer};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let server = retune::Server::builder()
///     .add_service(OrdersServer::new(Shop))
///     .bind("127.0.0.1:0")
///     .await?;
/// println!("serving on {}", server.local_addr());
/// server.stop(Duration::from_secs(30)).await;
/// # Ok(()) }
/// ```
#[must_use = "dropping a server stops it"]
pub struct Server {
    engine: Arc<Engine>,
    transport: Arc<Transport>,
    local_addr: SocketAddr,
}

impl Server {
    /// Starts to describe a server.
    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }

    pub(crate) fn start(
        control: ServerControl,
        listener: Listener,
        transport: Arc<Transport>,
        responder: impl Responder + Clone,
    ) -> Self {
        let local_addr = listener.local_addr().unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into());
        transport.start(listener, responder);
        Self { engine: control.engine, local_addr, transport }
    }

    /// The handle that changes this server's policy.
    pub fn control(&self) -> ServerControl {
        Control::new(&self.engine)
    }

    /// The TCP address that it listens on, or `0.0.0.0:0` for any other kind of listener.
    pub fn local_addr(&self) -> SocketAddr {
        self.local_addr
    }

    /// Sends GOAWAY, refuses new clients, updates and new calls, and gives running calls
    /// `grace` to end. It then fails the rest with UNAVAILABLE. Interceptors get 5 s more to
    /// unwind, and no task is left when this returns.
    ///
    /// A request that its client sent before the GOAWAY reached it counts as a running call.
    /// Each watch of the health service is told NOT_SERVING, and ends at once. On Linux, a TCP port
    /// that the server bound stays bound for 50 ms, to serve the dials that had begun.
    ///
    /// Once polled, a stop runs to its end even if this future is dropped.
    pub async fn stop(&self, grace: Duration) {
        self.transport.drain();
        let [draining, cutting] = [(); 2].map(|()| Arc::clone(&self.transport));
        let cut = async move {
            cutting.cut();
            cutting.finished().await;
        };
        self.engine.stop_after_drain(grace, async move { draining.finished().await }, cut).await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.transport.drain();
        self.engine.close_updates();
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("local_addr", &self.local_addr).finish_non_exhaustive()
    }
}

/// A server that has a [`control`](Self::control) but no listener yet. Use it to load a policy
/// before the first request can arrive.
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let unbound = retune::Server::builder().build()?;
/// unbound.control().set_timeout(Some(Duration::from_secs(2)))?;
/// let server = unbound.bind("127.0.0.1:0").await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct UnboundServer {
    pub(crate) services: Services,
    pub(crate) transport: Arc<Transport>,
}

impl UnboundServer {
    /// The handle that changes the policy, now and once the server runs.
    pub fn control(&self) -> ServerControl {
        Control::new(&self.services.dispatcher.engine)
    }

    /// Listens on `host:port` or `unix:path`, and starts to serve. A Unix socket's file is
    /// removed at stop.
    pub async fn bind(self, address: impl Display) -> Result<Server, Error> {
        let address = address.to_string();
        Ok(self.serve(Listener::bind(&address).await?))
    }

    /// Starts to serve the application's own listener.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn serve(self, listener: impl Into<Listener>) -> Server {
        Server::start(self.control(), listener.into(), self.transport, self.services)
    }
}

impl fmt::Debug for UnboundServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UnboundServer")
            .field("settings", &self.transport.settings)
            .finish_non_exhaustive()
    }
}

/// The application's services under the policy code.
#[derive(Clone)]
pub(crate) struct Services {
    dispatcher: Arc<Dispatcher>,
    pub(crate) handlers: Handlers<InnerRoute>,
}

impl Responder for Services {
    type Accepted = Accepted;
    type Body = ResponseBody<Contained<Body>>;
    type Future = ResponseFuture<Handling<route::Routed, Body>>;

    #[inline(always)]
    fn accept<B>(&self, request: &Request<B>) -> Option<Accepted> {
        self.dispatcher.accept(request)
    }

    fn refused(&self, path: &str, code: tonic::Code) {
        self.dispatcher.engine.record_refusal(path, code);
    }

    #[inline]
    fn generation(accepted: &Accepted) -> u64 {
        accepted.generation()
    }

    #[inline]
    fn older_calls(&self) -> Option<&OlderCalls> {
        Some(&self.dispatcher.engine.shared.older_calls)
    }

    fn deadline(accepted: &Accepted) -> Option<Instant> {
        accepted.deadline()
    }

    #[inline(always)]
    fn answer(&self, accepted: &mut Accepted, request: Request<Incoming>) -> Self::Future {
        self.dispatcher.serve(accepted, &mut self.handlers.clone(), request)
    }
}
