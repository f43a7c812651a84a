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
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tonic::transport::server::Connected;

use super::Settings;
use crate::transport::client::target::unix_path;
use crate::transport::{BoxIo, Io, Tcp};
use crate::{BoxError, Error};

/// A source of connections for [`serve`](crate::ServerBuilder::serve). tokio's `TcpListener` and
/// `UnixListener` convert into one.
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

    /// Listens on `host:port` or `unix:path`.
    pub(crate) async fn bind(address: &str) -> Result<Self, Error> {
        let bound = match unix_path(address) {
            #[cfg(unix)]
            Some(path) => socket_file::SocketFile::bind(path.as_ref()).await.map(Self::from_stream),
            #[cfg(not(unix))]
            Some(_) => Err(io::ErrorKind::Unsupported.into()),
            None => TcpListener::bind(address).await.map(Self::from),
        };
        bound.map_err(|cause| Error::Bind { address: address.to_owned(), cause })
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
            let accepted = ready!(listener.poll_accept(cx)).map(|(stream, _)| stream);
            // It fails only on a socket that the peer has already reset.
            Poll::Ready(Some(accepted.inspect(|stream| _ = tcp.apply(stream))))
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
