//! Starts a server and a client of one stack. Every stack gets the same HTTP/2 settings.

use std::any::Any;
use std::net::SocketAddr;

use futures_util::future::LocalBoxFuture;
use retune::internals::{WithoutPolicy, serve_without_policy};
use retune::tls::{ClientTls, Identity, ServerTls};
use retune::{Channel, ClientLayer, Http2, Methods, Server, ServerLayer};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, ServerTlsConfig};
use tower::Layer;

use crate::echo::Echo;
use crate::hand_built::{Chained, Retrying};
use crate::policy::pass;
use crate::stubs::DESCRIPTORS;
use crate::stubs::echo_client::EchoClient;
use crate::stubs::echo_server::EchoServer;
use crate::{Client, Policy};

/// What carries the calls.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stack {
    /// tonic at its best: one service, with no router.
    Tonic,
    /// The same, with one of its own interceptors on each side.
    InterceptedTonic,
    /// tonic as its examples have it, through `add_service`.
    RoutedTonic,
    /// tonic with an `ArcSwap` chain of one no-op on each side, and tower's retry.
    HandBuilt,
    /// tonic under Retune's layers, with these policies on the client and the server.
    Layered(Policy, Policy),
    /// Retune, with this policy on the client and the server. `None` leaves out that side's
    /// policy code: the stop gate, the capture and the deadline.
    Retune(Option<Policy>, Option<Policy>),
}

impl Stack {
    /// No policy code on either side: the reference for the direct path.
    pub const REFERENCE: Self = Self::Retune(None, None);
    /// The empty policy on both sides.
    pub const EMPTY: Self = Self::both(Policy::EMPTY, Policy::EMPTY);
    /// A no-op interceptor on each side, and retry armed.
    pub const FULL: Self =
        Self::both(Policy { retry: true, ..Policy::no_ops(1) }, Policy::no_ops(1));

    /// One of tonic's interceptors on each side, and retry armed.
    pub const WITH_POLICY: Self = {
        let start_only = Policy { start_only: true, ..Policy::EMPTY };
        Self::both(Policy { retry: true, ..start_only }, start_only)
    };

    /// Retune with these policies.
    pub const fn both(client: Policy, server: Policy) -> Self {
        Self::Retune(Some(client), Some(server))
    }
}

/// The connection between client and server.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Link {
    /// Whether it uses TLS.
    pub tls: bool,
    /// A limit on open streams, in place of Retune's default.
    pub max_streams: Option<u32>,
    /// Whether the server fails every other attempt.
    pub flaky: bool,
}

/// A stack that is serving. Dropping it stops the server.
pub struct Running {
    /// A connected client.
    pub client: Client,
    /// Where the server listens.
    pub address: SocketAddr,
    retune: Option<(Stack, Channel, Server)>,
    /// What the stack needs to go on running.
    _kept: Box<dyn Any>,
}

impl Running {
    /// Starts `stack` on loopback, with both ends on this runtime.
    pub async fn start(stack: Stack, link: Link) -> Self {
        Self::serving_on(Handle::current(), stack, link).await
    }

    /// Starts `stack` on loopback, with its client on this runtime and its server on `host`.
    pub fn serving_on(host: Handle, stack: Stack, link: Link) -> LocalBoxFuture<'static, Self> {
        // Boxed here, or every benchmark would compile every stack again.
        Box::pin(Self::join_ends(host, stack, link))
    }

    async fn join_ends(host: Handle, stack: Stack, link: Link) -> Self {
        let listener = host.spawn(TcpListener::bind("127.0.0.1:0")).await.unwrap().unwrap();
        let ends = Ends {
            host,
            address: listener.local_addr().unwrap(),
            listener,
            service: EchoServer::new(Echo { flaky: link.flaky.then(Default::default) }),
            max_streams: link.max_streams.unwrap_or(16_384),
            pem: link.tls.then(|| {
                let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
                (made.cert.pem(), made.signing_key.serialize_pem())
            }),
        };
        match stack {
            Stack::Retune(client, server) => ends.retune(client, server).await,
            _ => ends.tonic(stack).await,
        }
    }

    /// Returns a closure that publishes a new generation, like the current one, on each side.
    pub fn republisher(&self) -> impl Fn() + Send + use<> {
        let Some((Stack::Retune(Some(on_client), Some(on_server)), channel, server)) = &self.retune
        else {
            panic!("only Retune's policies can be republished");
        };
        let (client, server) = (channel.control(), server.control());
        let (on_client, on_server) = (*on_client, *on_server);
        move || {
            client.set_interceptors(on_client.chain()).unwrap();
            server.set_interceptors(on_server.chain()).unwrap();
        }
    }

    /// Replaces each side's chain `times` times, ending on the one that it had.
    pub fn churn(&self, times: usize) {
        let (restore, (_, channel, server)) = (self.republisher(), self.retune.as_ref().unwrap());
        for length in (1..times).map(|n| n % 3) {
            channel.control().set_interceptors(Policy::no_ops(length).chain()).unwrap();
            server.control().set_interceptors(Policy::no_ops(length).chain()).unwrap();
        }
        restore();
    }
}

struct Ends {
    /// The server's runtime.
    host: Handle,
    address: SocketAddr,
    listener: TcpListener,
    service: EchoServer<Echo>,
    max_streams: u32,
    /// A self-signed certificate and its key.
    pem: Option<(String, String)>,
}

impl Ends {
    async fn retune(self, on_client: Option<Policy>, on_server: Option<Policy>) -> Running {
        // Descriptors would reject a rule for no method.
        let methods = match on_client.is_some_and(|policy| policy.other_rules > 0) {
            true => Methods::new().idempotent("/echo.Echo/Get").unwrap(),
            false => methods(),
        };
        let mut server = Server::builder().methods(methods.clone()).add_service(self.service);
        let mut channel = Channel::builder(self.address).methods(methods);
        if let Some((cert, key)) = &self.pem {
            #[allow(
                deprecated,
                reason = "it builds with a C compiler alone, and tonic's side uses it"
            )]
            let provider = rustls::crypto::ring::default_provider;
            let identity = Identity::from_pem(provider(), cert.as_bytes(), key.as_bytes()).unwrap();
            server = server.tls(ServerTls::new(&identity).unwrap());
            channel = channel.tls(ClientTls::new(provider(), cert.as_bytes()).unwrap());
        }
        if let Some(telemetry) = on_server.and_then(Policy::metrics) {
            server = server.telemetry(telemetry);
        }
        // tonic sends no keepalive pings by default, so neither server does here.
        let server =
            server.max_concurrent_streams(self.max_streams).keepalive(None).build().unwrap();
        let channel = channel.build().unwrap();

        let kept = (
            on_client.map(|policy| policy.publish_on_client(&channel.control())),
            on_server.map(|policy| policy.publish_on_server(&server.control())),
        );
        let server = within(&self.host, || match on_server {
            Some(_) => server.serve(self.listener),
            None => serve_without_policy(server, self.listener),
        });
        let client = match on_client {
            Some(_) => Client::Retune(EchoClient::new(channel.clone())),
            None => Client::Reference(EchoClient::new(WithoutPolicy(channel.clone()))),
        };
        channel.connect().await.unwrap();
        let retune = Some((Stack::Retune(on_client, on_server), channel, server));
        Running { client, address: self.address, retune, _kept: Box::new(kept) }
    }

    async fn tonic(self, stack: Stack) -> Running {
        let http2 = Http2::default();
        let mut server = tonic::transport::Server::builder()
            .initial_stream_window_size(http2.stream_window)
            .initial_connection_window_size(http2.connection_window)
            .max_frame_size(http2.max_frame_size)
            .max_concurrent_streams(self.max_streams);
        let scheme = if self.pem.is_some() { "https" } else { "http" };
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{}", self.address))
            .unwrap()
            .initial_stream_window_size(http2.stream_window)
            .initial_connection_window_size(http2.connection_window)
            .max_frame_size(http2.max_frame_size)
            // Room for every caller, so that none waits for tonic's own queue.
            .buffer_size(4096);
        if let Some((cert, key)) = &self.pem {
            let identity = tonic::transport::Identity::from_pem(cert, key);
            server = server.tls_config(ServerTlsConfig::new().identity(identity)).unwrap();
            let trust = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(cert));
            endpoint = endpoint.tls_config(trust).unwrap();
        }

        let incoming = TcpIncoming::from(self.listener).with_nodelay(Some(true));
        let (mut serving, mut kept) = (JoinSet::new(), Vec::new());
        within(&self.host, || match stack {
            Stack::HandBuilt => {
                serving.spawn(server.serve_with_incoming(Chained::new(self.service), incoming))
            }
            Stack::InterceptedTonic => {
                let service = InterceptedService::new(self.service, pass);
                serving.spawn(server.serve_with_incoming(service, incoming))
            }
            Stack::Layered(_, policy) => {
                let layer = ServerLayer::builder().methods(methods()).build().unwrap();
                kept.push(policy.publish_on_server(&layer.control()));
                serving.spawn(server.serve_with_incoming(layer.layer(self.service), incoming))
            }
            Stack::RoutedTonic => {
                serving.spawn(server.add_service(self.service).serve_with_incoming(incoming))
            }
            _ => serving.spawn(server.serve_with_incoming(self.service, incoming)),
        });
        let channel = endpoint.connect().await.unwrap();
        let client = match stack {
            Stack::HandBuilt => Client::HandBuilt(EchoClient::new(Chained::new(Retrying(channel)))),
            Stack::InterceptedTonic => {
                Client::InterceptedTonic(EchoClient::with_interceptor(channel, pass))
            }
            Stack::Layered(policy, _) => {
                let layer = ClientLayer::builder().methods(methods()).build().unwrap();
                kept.push(policy.publish_on_client(&layer.control()));
                Client::Layered(EchoClient::new(layer.layer(channel)))
            }
            _ => Client::Tonic(EchoClient::new(channel)),
        };
        Running { client, address: self.address, retune: None, _kept: Box::new((serving, kept)) }
    }
}

fn methods() -> Methods {
    Methods::from_descriptors(DESCRIPTORS).unwrap()
}

/// Runs `start` so that the tasks that it spawns go to `runtime`.
fn within<T>(runtime: &Handle, start: impl FnOnce() -> T) -> T {
    let _entered = runtime.enter();
    start()
}
