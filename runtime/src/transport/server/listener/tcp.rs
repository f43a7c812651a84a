//! A TCP listener that can close without resetting a connection.

use std::io;
use std::net::SocketAddr;

use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};

use crate::transport::Tcp;

pub(super) struct TcpAcceptor {
    listener: TcpListener,
    /// The server bound this socket itself. A user's may be shared with the server's successor.
    is_private: bool,
}

impl TcpAcceptor {
    pub(super) async fn bind(address: &str) -> io::Result<Self> {
        Ok(Self { is_private: true, ..Self::new(TcpListener::bind(address).await?) })
    }

    pub(super) fn new(listener: TcpListener) -> Self {
        // tokio listens with a backlog of 128, and a client past that waits a second to try again.
        // The system lowers this backlog to its maximum, and keeps the old one after an error.
        _ = SockRef::from(&listener).listen(i32::MAX);
        Self { listener, is_private: false }
    }

    pub(super) fn local_addr(&self) -> Option<SocketAddr> {
        self.listener.local_addr().ok()
    }

    pub(super) async fn accept(&self, options: Tcp) -> io::Result<TcpStream> {
        configure(self.listener.accept().await?.0, options)
    }

    /// Asks the system directly, since tokio may not have heard of the latest connections.
    pub(super) fn into_backlog(self, options: Tcp) -> impl Iterator<Item = TcpStream> {
        if self.is_private {
            ignore_new_dials(&self.listener);
        }
        std::iter::from_fn(move || {
            let (socket, _) = SockRef::from(&self.listener).accept().ok()?;
            socket.set_nonblocking(true).ok()?;
            configure(TcpStream::from_std(socket.into()).ok()?, options).ok()
        })
    }
}

fn configure(stream: TcpStream, options: Tcp) -> io::Result<TcpStream> {
    match options.apply(&stream) {
        // Some systems refuse options on a socket that the peer has reset. That is no reason for
        // the server to log an error and pause.
        Err(error) if stream.peer_addr().is_ok() => Err(error),
        _ => Ok(stream),
    }
}

/// Drops each SYN from now on. A dial between the last `accept` and the close would succeed and
/// then be reset, with its request sent. This way the dial repeats its SYN, and is refused.
#[cfg(target_os = "linux")]
fn ignore_new_dials(listener: &TcpListener) {
    use socket2::SockFilter;

    // These are classic BPF's opcodes. A TCP socket's filter reads from the start of the TCP header.
    const LOAD_BYTE: u16 = 0x30;
    const JUMP_IF_ANY_SET: u16 = 0x45;
    const KEEP_BYTES: u16 = 0x06;
    const FLAGS_OFFSET: u32 = 13;
    const SYN: u32 = 0x02;
    _ = SockRef::from(listener).attach_filter(&[
        SockFilter::new(LOAD_BYTE, 0, 0, FLAGS_OFFSET),
        SockFilter::new(JUMP_IF_ANY_SET, 0, 1, SYN),
        SockFilter::new(KEEP_BYTES, 0, 0, 0),
        SockFilter::new(KEEP_BYTES, 0, 0, u32::MAX),
    ]);
}

#[cfg(not(target_os = "linux"))]
fn ignore_new_dials(_: &TcpListener) {}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::{Read, Write};
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn no_dial_succeeds_while_the_backlog_is_taken() -> io::Result<()> {
        let acceptor = TcpAcceptor::bind("127.0.0.1:0").await?;
        let address = acceptor.local_addr().unwrap();
        let mut early = std::net::TcpStream::connect(address)?;
        let mut backlog = acceptor.into_backlog(Tcp::default());

        let late = std::net::TcpStream::connect_timeout(&address, Duration::from_millis(50));
        assert_eq!(late.unwrap_err().kind(), io::ErrorKind::TimedOut);
        let mut accepted = backlog.next().unwrap().into_std()?;
        accepted.set_nonblocking(false)?;
        early.write_all(b"hello")?;
        accepted.read_exact(&mut [0; 5])
    }
}
