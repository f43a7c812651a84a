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

    /// Returns whether it could. The dials that have begun can still be accepted.
    pub(super) fn refuse_new_dials(&self) -> bool {
        self.is_private && (bind_to_no_interface(&self.listener) || drop_new_dials(&self.listener))
    }

    /// Asks the system directly, since tokio may not have heard of the latest connections.
    pub(super) fn into_backlog(self, options: Tcp) -> impl Iterator<Item = TcpStream> {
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

/// Ties the listener to an interface that does not exist, so that no new SYN finds it. A dial that
/// has begun keeps its own interface. Returns whether it could, which takes Linux 5.7 or privileges.
#[cfg(target_os = "linux")]
fn bind_to_no_interface(listener: &TcpListener) -> bool {
    // On Linux this option is the same for IPv6.
    SockRef::from(listener).bind_device_by_index_v4(std::num::NonZero::new(u32::MAX / 2)).is_ok()
}

/// For a kernel that forbids the above. A new dial is then refused only when it repeats its SYN.
#[cfg(target_os = "linux")]
fn drop_new_dials(listener: &TcpListener) -> bool {
    SockRef::from(listener).attach_filter(&filter_by_syn(0, u32::MAX)).is_ok()
}

/// Classic BPF that keeps this many bytes of a SYN, and of any other packet. A TCP socket's filter
/// reads from the start of the TCP header.
#[cfg(target_os = "linux")]
fn filter_by_syn(of_syn: u32, of_other: u32) -> [socket2::SockFilter; 4] {
    use socket2::SockFilter;

    const LOAD_BYTE: u16 = 0x30;
    const JUMP_IF_ANY_SET: u16 = 0x45;
    const KEEP_BYTES: u16 = 0x06;
    const FLAGS_OFFSET: u32 = 13;
    const SYN: u32 = 0x02;
    [
        SockFilter::new(LOAD_BYTE, 0, 0, FLAGS_OFFSET),
        SockFilter::new(JUMP_IF_ANY_SET, 0, 1, SYN),
        SockFilter::new(KEEP_BYTES, 0, 0, of_syn),
        SockFilter::new(KEEP_BYTES, 0, 0, of_other),
    ]
}

#[cfg(not(target_os = "linux"))]
fn bind_to_no_interface(_: &TcpListener) -> bool {
    false
}

#[cfg(not(target_os = "linux"))]
fn drop_new_dials(_: &TcpListener) -> bool {
    false
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::{Read, Write};
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn a_dial_that_has_begun_is_accepted_and_a_new_one_is_refused() -> io::Result<()> {
        only_a_begun_dial_succeeds(TcpAcceptor::refuse_new_dials, io::ErrorKind::ConnectionRefused)
            .await
    }

    #[tokio::test]
    async fn on_an_older_kernel_the_new_dial_is_ignored() -> io::Result<()> {
        only_a_begun_dial_succeeds(|it| drop_new_dials(&it.listener), io::ErrorKind::TimedOut).await
    }

    async fn only_a_begun_dial_succeeds(
        refuse: fn(&TcpAcceptor) -> bool,
        late_error: io::ErrorKind,
    ) -> io::Result<()> {
        let acceptor = TcpAcceptor::bind("127.0.0.1:0").await?;
        let address = acceptor.local_addr().unwrap();
        // The client's acknowledgement is lost, so only the client has finished the handshake.
        SockRef::from(&acceptor.listener).attach_filter(&filter_by_syn(u32::MAX, 0))?;
        let mut client = std::net::TcpStream::connect(address)?;
        SockRef::from(&acceptor.listener).detach_filter()?;

        assert!(refuse(&acceptor));
        let late = std::net::TcpStream::connect_timeout(&address, Duration::from_millis(50));
        assert_eq!(late.unwrap_err().kind(), late_error);
        client.write_all(b"hello")?;
        let mut accepted = acceptor.accept(Tcp::default()).await?.into_std()?;
        accepted.set_nonblocking(false)?;
        accepted.read_exact(&mut [0; 5])
    }
}
