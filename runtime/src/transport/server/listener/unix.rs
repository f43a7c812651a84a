//! A Unix listener that can close without resetting a connection.

use std::io;
use std::path::Path;

use socket2::SockRef;
use tokio::net::{UnixListener, UnixStream};

use super::socket_file::SocketFile;

pub(super) struct UnixAcceptor {
    /// The file is dropped first. While the listener is open, no other server replaces the file.
    file: Option<SocketFile>,
    listener: UnixListener,
}

impl UnixAcceptor {
    pub(super) async fn bind(path: &Path, mode: Option<u32>) -> io::Result<Self> {
        let (listener, file) = SocketFile::bind(path, mode).await?;
        Ok(Self { file: Some(file), listener })
    }

    pub(super) fn new(listener: UnixListener) -> Self {
        Self { file: None, listener }
    }

    pub(super) async fn accept(&self) -> io::Result<UnixStream> {
        Ok(self.listener.accept().await?.0)
    }

    /// Asks the system directly, since tokio may not have heard of the latest connections.
    pub(super) fn into_backlog(self) -> impl Iterator<Item = UnixStream> {
        let Self { file, listener } = self;
        // With the file gone, no dial can succeed between the last `accept` and the close.
        drop(file);
        std::iter::from_fn(move || {
            let (socket, _) = SockRef::from(&listener).accept().ok()?;
            socket.set_nonblocking(true).ok()?;
            UnixStream::from_std(socket.into()).ok()
        })
    }
}
