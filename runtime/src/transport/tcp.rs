//! The socket options that clients and servers share.

use std::io;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

use crate::error::{Error, require};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tcp {
    /// The idle time before the first keepalive probe.
    pub(crate) keepalive: Option<Duration>,
    /// The time between probes, and how many may go unanswered.
    pub(crate) probes: Option<(Duration, u32)>,
}

impl Tcp {
    /// Linux refuses anything outside these ranges, and every connection would then fail.
    pub(super) fn validate(&self) -> Result<(), Error> {
        let is_valid = |time: Duration| (1..=32_767).contains(&time.as_secs());
        if let Some(idle) = self.keepalive {
            require(is_valid(idle), "tcp_keepalive", "from 1 s to 32767 s", idle)?;
        }
        let Some(probes @ (interval, count)) = self.probes else { return Ok(()) };
        let allowed = "set if `tcp_keepalive_probes` is";
        require(self.keepalive.is_some(), "tcp_keepalive", allowed, format_args!("not"))?;
        let valid = is_valid(interval) && (1..=127).contains(&count);
        require(valid, "tcp_keepalive_probes", "from 1 s to 32767 s, and from 1 to 127", probes)
    }

    pub(super) fn apply(&self, stream: &TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let Some(idle) = self.keepalive else { return Ok(()) };
        let mut keepalive = TcpKeepalive::new().with_time(idle);
        if let Some((interval, count)) = self.probes {
            keepalive = keepalive.with_interval(interval).with_retries(count);
        }
        SockRef::from(stream).set_tcp_keepalive(&keepalive)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_options_reach_the_socket() -> io::Result<()> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let stream = TcpStream::connect(listener.local_addr()?).await?;
        let (idle, interval) = (Duration::from_secs(11), Duration::from_secs(7));
        Tcp { keepalive: Some(idle), probes: Some((interval, 3)) }.apply(&stream)?;

        let socket = SockRef::from(&stream);
        assert!(socket.tcp_nodelay()? && socket.keepalive()?);
        assert_eq!(socket.tcp_keepalive_time()?, idle);
        assert_eq!(socket.tcp_keepalive_interval()?, interval);
        assert_eq!(socket.tcp_keepalive_retries()?, 3);
        Ok(())
    }
}
