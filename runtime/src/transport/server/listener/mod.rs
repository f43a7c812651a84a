//! Where a server's connections come from.

#[cfg(unix)]
mod socket_file;
mod tcp;
#[cfg(unix)]
mod unix;

use std::any::Any;
use std::net::SocketAddr;
use std::{fmt, io, iter};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, Stream, StreamExt};
use http::Extensions;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tonic::transport::server::Connected;

use self::tcp::TcpAcceptor;
#[cfg(unix)]
use self::unix::UnixAcceptor;
use super::Settings;
use crate::transport::client::target::unix_path;
use crate::transport::{BoxIo, Io, Tcp};
use crate::{BoxError, Error, rt};

/// A source of connections for [`serve`](crate::ServerBuilder::serve). tokio's `TcpListener` and
/// `UnixListener` convert into one. A `TcpListener` then gets the largest backlog that the system
/// allows.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
/// let server = retune::Server::builder().serve(listener)?;
/// # Ok(()) }
/// ```
pub struct Listener(Kind);

enum Kind {
    Tcp(TcpAcceptor),
    #[cfg(unix)]
    Unix(UnixAcceptor),
    Stream(BoxStream<'static, Accepted>),
}

type Accepted = Result<Box<dyn Socket>, BoxError>;

impl Listener {
    /// Serves each connection that `incoming` yields. Its [`Connected::connect_info`] reaches
    /// handlers as a request extension, as under tonic. After an error the server pauses and
    /// carries on.
    pub fn from_stream<S, T, E>(incoming: S) -> Self
    where
        S: Stream<Item = Result<T, E>> + Send + 'static,
        T: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        Self(Kind::Stream(incoming.map(|accepted| accepted.map(erase).map_err(Into::into)).boxed()))
    }

    /// Listens on `host:port`, `unix:path` or, on Linux, `unix-abstract:name`.
    pub(crate) async fn bind(address: &str) -> Result<Self, Error> {
        Self::bind_with_mode(address, None).await
    }

    /// The same, but only its owner can connect to a socket file.
    #[cfg(feature = "admin")]
    pub(crate) async fn bind_private(address: &str) -> Result<Self, Error> {
        Self::bind_with_mode(address, Some(0o600)).await
    }

    #[cfg_attr(not(unix), expect(unused_variables))]
    async fn bind_with_mode(address: &str, mode: Option<u32>) -> Result<Self, Error> {
        let failed = |cause| Error::Bind { address: address.to_owned(), cause };
        if let Some(name) = address.strip_prefix("unix-abstract:") {
            return Self::bind_abstract(name).map_err(failed);
        }
        let bound = match unix_path(address) {
            #[cfg(unix)]
            Some(path) => UnixAcceptor::bind(path.as_ref(), mode).await.map(Kind::Unix),
            #[cfg(not(unix))]
            Some(_) => Err(io::ErrorKind::Unsupported.into()),
            None => TcpAcceptor::bind(address).await.map(Kind::Tcp),
        };
        bound.map(Self).map_err(failed)
    }

    /// tokio takes a path that starts with a zero byte as an abstract name.
    #[cfg(target_os = "linux")]
    fn bind_abstract(name: &str) -> io::Result<Self> {
        tokio::net::UnixListener::bind(format!("\0{name}")).map(Self::from)
    }

    #[cfg(not(target_os = "linux"))]
    fn bind_abstract(_: &str) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn local_addr(&self) -> Option<SocketAddr> {
        let Kind::Tcp(listener) = &self.0 else { return None };
        listener.local_addr()
    }

    /// The next connection, or `None` if a user's stream of them has ended.
    pub(super) async fn accept(&mut self, options: Tcp) -> Option<Accepted> {
        let accepted = match &mut self.0 {
            Kind::Tcp(listener) => listener.accept(options).await.map(erase),
            #[cfg(unix)]
            Kind::Unix(listener) => listener.accept().await.map(erase),
            Kind::Stream(incoming) => return incoming.next().await,
        };
        Some(accepted.map_err(Into::into))
    }

    /// Returns whether it could, and so whether dials that have begun may still be accepted.
    pub(super) fn refuse_new_dials(&self) -> bool {
        matches!(&self.0, Kind::Tcp(listener) if listener.refuse_new_dials())
    }

    /// The connections that wait to be accepted. Dropping the iterator closes the listener.
    pub(super) fn into_backlog(self, options: Tcp) -> Box<dyn Iterator<Item = Box<dyn Socket>>> {
        match self.0 {
            Kind::Tcp(listener) => Box::new(listener.into_backlog(options).map(erase)),
            #[cfg(unix)]
            Kind::Unix(listener) => Box::new(listener.into_backlog().map(erase)),
            Kind::Stream(mut incoming) => Box::new(iter::from_fn(move || {
                rt::unconstrained(|| incoming.next().now_or_never())??.ok()
            })),
        }
    }
}

fn erase(socket: impl Io + Connected) -> Box<dyn Socket> {
    Box::new(socket)
}

impl From<TcpListener> for Listener {
    fn from(listener: TcpListener) -> Self {
        Self(Kind::Tcp(TcpAcceptor::new(listener)))
    }
}

#[cfg(unix)]
impl From<tokio::net::UnixListener> for Listener {
    fn from(listener: tokio::net::UnixListener) -> Self {
        Self(Kind::Unix(UnixAcceptor::new(listener)))
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").field("local_addr", &self.local_addr()).finish()
    }
}

/// An accepted connection. It keeps its type until TLS is done, because only that type can make
/// the `TlsConnectInfo` which tonic's `peer_certs` looks for.
pub(super) trait Socket: Send {
    /// Returns the plain-text stream, and the extensions for each request on it.
    fn open(self: Box<Self>, settings: &Settings)
    -> BoxFuture<'_, io::Result<(BoxIo, Extensions)>>;
}

impl<T: Io + Connected> Socket for T {
    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    fn open(
        self: Box<Self>,
        settings: &Settings,
    ) -> BoxFuture<'_, io::Result<(BoxIo, Extensions)>> {
        Box::pin(async move {
            let mut extensions = Extensions::new();
            let info = self.connect_info();
            // Copying even an empty value into each request would allocate.
            if !(&info as &dyn Any).is::<()>() {
                extensions.insert(info);
            }
            #[cfg(feature = "tls")]
            if let Some(tls) = &settings.tls {
                return tls.accept(*self, extensions).await;
            }
            Ok((self as BoxIo, extensions))
        })
    }
}
