//! HTTP/2 pings that find a peer which vanished without closing its connection.

use std::time::Duration;

use h2::{Ping, PingPong};
use tokio::time::{sleep, timeout};

use crate::error::{Error, positive};

/// When to ping a connection, and when to give it up. Its calls then fail with UNAVAILABLE.
///
/// Many gRPC servers close a quiet connection that pings more often than every five minutes, or
/// that pings with no call open, unless they are configured to allow it.
///
/// ```
/// use std::time::Duration;
/// use retune::{Channel, Keepalive};
///
/// let keepalive = Keepalive::every(Duration::from_secs(300));
/// let channel = Channel::builder("http://127.0.0.1:50051").keepalive(keepalive).build()?;
/// # Ok::<(), retune::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keepalive {
    /// The time from one answered ping to the next.
    pub interval: Duration,
    /// How long to wait for the answer.
    pub timeout: Duration,
    /// Whether to ping a connection that has no call open.
    pub while_idle: bool,
}

impl Keepalive {
    /// Pings at this interval while calls are open, and waits 20 s for each answer.
    pub fn every(interval: Duration) -> Self {
        Self { interval, timeout: Duration::from_secs(20), while_idle: false }
    }

    pub(super) fn validate(&self) -> Result<(), Error> {
        positive("keepalive.interval", self.interval)?;
        positive("keepalive.timeout", self.timeout)
    }

    /// Returns when a ping has gone unanswered.
    pub(super) async fn until_dead(self, mut pings: PingPong, has_calls: impl Fn() -> bool) {
        loop {
            sleep(self.interval).await;
            if self.while_idle || has_calls() {
                let answer = timeout(self.timeout, pings.ping(Ping::opaque())).await;
                if !matches!(answer, Ok(Ok(_))) {
                    return;
                }
            }
        }
    }
}
