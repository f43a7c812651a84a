//! Where a server's connections come from.

#[cfg(unix)]
mod socket_file;

use std::any::Any;
use std::net::SocketAddr;
use std::task::{Poll, ready};
use std::{fmt, io};

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use http::Extensions;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tonic::transport::server::Connected;

use super::Settings;
use crate::transport::client::target::unix_path;
use crate::transport::{BoxIo, Io, Tcp};
use crate::{BoxError, Error};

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
    Tcp(TcpListener),
    Other(Sockets),
}

type Sockets = BoxStream<'static, Result<Box<dyn Socket>, BoxError>>;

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
        Self(Kind::Other(erase(incoming)))
    }

    /// Listens on `host:port`, `unix:path` or, on Linux, `unix-abstract:name`.
    pub(crate) async fn bind(address: &str) -> Result<Self, Error> {
        let failed = |cause| Error::Bind { address: address.to_owned(), cause };
        if let Some(name) = address.strip_prefix("unix-abstract:") {
            return Self::bind_abstract(name).map_err(failed);
        }
        let bound = match unix_path(address) {
            #[cfg(unix)]
            Some(path) => socket_file::SocketFile::bind(path.as_ref()).await.map(Self::from_stream),
            #[cfg(not(unix))]
            Some(_) => Err(io::ErrorKind::Unsupported.into()),
            None => TcpListener::bind(address).await.map(Self::from),
        };
        bound.map_err(failed)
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
        listener.local_addr().ok()
    }

    pub(super) fn into_stream(self, tcp: Tcp) -> Sockets {
        let listener = match self.0 {
            Kind::Tcp(listener) => listener,
            Kind::Other(sockets) => return sockets,
        };
        erase(stream::poll_fn(move |cx| {
            let accepted = ready!(listener.poll_accept(cx));
            Poll::Ready(Some(accepted.and_then(|(stream, _)| match tcp.apply(&stream) {
                // Some systems refuse options on a socket that the peer has reset. That is no
                // reason for the server to log an error and pause.
                Err(error) if stream.peer_addr().is_ok() => Err(error),
                _ => Ok(stream),
            })))
        }))
    }
}

fn erase<T: Io + Connected, E: Into<BoxError>>(
    incoming: impl Stream<Item = Result<T, E>> + Send + 'static,
) -> Sockets {
    incoming.map(|accepted| Ok(Box::new(accepted.map_err(Into::into)?) as Box<dyn Socket>)).boxed()
}

impl From<TcpListener> for Listener {
    fn from(listener: TcpListener) -> Self {
        // tokio listens with a backlog of 128, and a client past that waits a second to try again.
        // The system lowers this backlog to its maximum, and keeps the old one after an error.
        _ = SockRef::from(&listener).listen(i32::MAX);
        Self(Kind::Tcp(listener))
    }
}

#[cfg(unix)]
impl From<tokio::net::UnixListener> for Listener {
    fn from(listener: tokio::net::UnixListener) -> Self {
        Self::from_stream(stream::poll_fn(move |cx| {
            listener.poll_accept(cx).map_ok(|(stream, _)| stream).map(Some)
        }))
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
                let stream = tls.acceptor().accept(*self).await?;
                extensions.insert(stream.connect_info());
                return Ok((Box::new(stream) as BoxIo, extensions));
            }
            Ok((self as BoxIo, extensions))
        })
    }
}
