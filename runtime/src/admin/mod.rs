//! The service through which the `retune` command reads and changes a running process.
//!
//! ```no_run
//! use retune::admin::Admin;
//! use retune::config::{Group, Registry};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let server = retune::Server::builder().bind("127.0.0.1:50051").await?;
//! let group = Group::new().with("shop", &server.control(), &Registry::with_stock());
//! let admin = Admin::new(&group).writable().bind("unix:/run/shop/retune.sock").await?;
//! # Ok(()) }
//! ```
//!
//! It is plain gRPC, with reflection. `docs/operating.md` is the manual.

mod access;
mod decision;
mod layers;
mod ledger;
mod operator;
mod proposal;
mod request;
mod schema;
mod service;
mod upkeep;
mod views;

/// The messages and stubs of `proto/retune/admin/v1/admin.proto`.
#[allow(missing_docs, clippy::all, reason = "it is generated")]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/retune.admin.v1.rs"));

    /// The encoded `FileDescriptorSet`.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/admin.bin"));
}

use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use tokio::sync::oneshot;

use self::access::Access;
use self::proto::admin_server::AdminServer;
pub use self::schema::schema;
use self::service::Service;
use self::upkeep::Shared;
use crate::config::Group;
use crate::{Error, Listener, Server, ServerBuilder};

/// Callers of the service must not use up the application's descriptors or threads.
const MAX_CONNECTIONS: u32 = 128;
const MAX_THREADS: usize = 16;

/// Describes the admin service of a [`Group`].
///
/// It has a listener and a thread of its own, so it answers while the process is overloaded. It
/// never shows a setting's value, and each member's [`Registry`](crate::config::Registry) binds it
/// as it does a source.
#[derive(Debug)]
#[must_use]
pub struct Admin {
    group: Group,
    server: ServerBuilder,
    is_writable: bool,
}

impl Admin {
    /// A service that only reads.
    pub fn new(group: &Group) -> Self {
        let server = Server::builder().max_connections(MAX_CONNECTIONS).max_concurrent_streams(16);
        Self { group: group.clone(), server, is_writable: false }
    }

    /// Lets callers change policies. Each write is logged with its peer.
    pub fn writable(self) -> Self {
        Self { is_writable: true, ..self }
    }

    /// Accepts only TLS. Any client whose certificate `tls` accepts may use the whole service, so
    /// trust an authority that certifies operators alone.
    #[cfg(feature = "tls")]
    pub fn tls(self, tls: crate::tls::ServerTls) -> Self {
        Self { server: self.server.tls(tls), ..self }
    }

    /// Listens on `unix:path`, whose file gets mode 0600, or on `host:port`. Anything but a socket
    /// file needs mutual TLS, except to read on loopback.
    pub async fn bind(self, address: impl Display) -> Result<BoundAdmin, Error> {
        let address = address.to_string();
        let failed = |cause| Error::Bind { address: address.clone(), cause };
        let members = self.group.members().map_err(|error| failed(io::Error::other(error)))?;
        let shared = Arc::new(Shared::new(members));
        let (bound, binding) = oneshot::channel();
        let (stop, stopping) = oneshot::channel();
        let (finished, finishing) = oneshot::channel();
        let at = address.clone();
        let body = move || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            runtime.enable_all().thread_name("retune-admin").max_blocking_threads(MAX_THREADS);
            match runtime.build() {
                Ok(runtime) => runtime.block_on(self.serve(at, shared, bound, stopping)),
                Err(cause) => _ = bound.send(Err(Error::Bind { address: at, cause })),
            }
            _ = finished.send(());
        };
        thread::Builder::new().name("retune-admin".to_owned()).spawn(body).map_err(failed)?;
        let local_addr = binding.await.map_err(|cause| failed(io::Error::other(cause)))??;
        Ok(BoundAdmin { local_addr, stop, finishing })
    }

    async fn serve(
        self,
        address: String,
        shared: Arc<Shared>,
        bound: oneshot::Sender<Result<SocketAddr, Error>>,
        stopping: oneshot::Receiver<()>,
    ) {
        let server = match self.listen(&address, &shared).await {
            Ok(server) => server,
            Err(error) => return drop(bound.send(Err(error))),
        };
        // The history starts from what runs now.
        _ = shared.run(|shared| drop(shared.operator.ledgers())).await;
        _ = bound.send(Ok(server.local_addr()));
        tokio::select! {
            _ = stopping => {}
            () = shared.sample_statistics() => {}
            () = shared.follow_changes() => {}
        }
        server.stop(Duration::from_secs(1)).await;
        // Nothing would be left to take them back.
        _ = shared.run(|shared| shared.operator.expire(None)).await;
    }

    async fn listen(self, address: &str, shared: &Arc<Shared>) -> Result<Server, Error> {
        let listener = Listener::bind_private(address).await?;
        let access = Access::new(address, &listener, self.is_writable);
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
        };
        let invalid =
            |error: tonic_reflection::server::Error| Error::InvalidDescriptors(error.to_string());
        let unbound = (self.server)
            .add_service(AdminServer::new(Service { shared: Arc::clone(shared), access }))
            .add_service(reflection().build_v1().map_err(invalid)?)
            .add_service(reflection().build_v1alpha().map_err(invalid)?)
            .build()?;
        access.check(address, unbound.transport.settings.asks_for_certificates())?;
        Ok(unbound.serve(listener))
    }
}

/// An admin service that is listening. While it is, each member keeps the last minute's statistics.
///
/// Dropping it stops the service, which first takes back every temporary change.
#[derive(Debug)]
#[must_use = "dropping it stops the admin service"]
pub struct BoundAdmin {
    local_addr: SocketAddr,
    stop: oneshot::Sender<()>,
    finishing: oneshot::Receiver<()>,
}

impl BoundAdmin {
    /// The TCP address that it listens on, or `0.0.0.0:0` for a Unix socket.
    pub fn local_addr(&self) -> SocketAddr {
        self.local_addr
    }

    /// Stops the service. When this returns, its socket file and its threads' work are gone.
    pub async fn stop(self) {
        drop(self.stop);
        _ = self.finishing.await;
    }
}

#[cfg(all(doctest, feature = "file", feature = "tls"))]
#[doc = include_str!("../../../docs/operating.md")]
struct Manual;
