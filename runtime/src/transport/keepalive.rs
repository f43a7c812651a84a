//! HTTP/2 pings that find a peer which vanished without closing its connection.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;

use super::http2::Pings;
use super::outbox::Liveness;
use crate::error::{Error, positive};
use crate::rt::atomic::{AtomicUsize, Ordering};
use crate::rt::{self, Notify, sleep, timeout, yield_now};

/// How many times in each interval a connection is checked for arrivals.
const STEPS: u32 = 10;

/// When to ping a connection, and when to give it up. Its calls then fail with UNAVAILABLE.
///
/// Many gRPC servers close a quiet connection that pings more often than every five minutes, or
/// that pings with no call open, unless they are configured to allow it. When one says so, the
/// channel logs a warning and doubles the interval of its later connections.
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
    /// How long the peer may be silent before it is pinged.
    pub interval: Duration,
    /// How long the peer may then be silent. Any byte from it starts this time again.
    pub timeout: Duration,
    /// Whether to ping a connection that has no call open. If not, a ping that falls due then
    /// leaves with the next call.
    pub while_idle: bool,
}

impl Keepalive {
    /// Pings after this much silence while calls are open, and waits 20 s for each answer.
    pub fn every(interval: Duration) -> Self {
        Self { interval, timeout: Duration::from_secs(20), while_idle: false }
    }

    pub(super) fn validate(&self) -> Result<(), Error> {
        positive("keepalive.interval", self.interval)?;
        positive("keepalive.timeout", self.timeout)
    }

    /// Returns when a ping has met with silence. `until_busy` returns once a call is open.
    pub(super) async fn until_dead<F: Future>(
        self,
        mut pings: Pings,
        mut liveness: Liveness,
        until_busy: impl Fn() -> F,
    ) {
        loop {
            self.until_quiet(&mut liveness).await;
            if !self.while_idle {
                until_busy().await;
                if liveness.has_progressed() {
                    continue;
                }
            }
            // Boxed, since a connection spends its life asleep above.
            if !Box::pin(self.is_answered(&mut pings, &mut liveness)).await {
                return;
            }
        }
    }

    /// Returns once nothing has arrived for an interval (gRFC A8). Arrivals are sampled, and each is
    /// dated to the start of its step, so a dead peer is never found late.
    async fn until_quiet(&self, liveness: &mut Liveness) {
        let step = (self.interval / STEPS).max(Duration::from_millis(1));
        let mut left = self.interval;
        while !left.is_zero() {
            let step_began = rt::now();
            sleep(step.min(left)).await;
            if liveness.has_progressed() {
                left = self.interval;
            }
            // A step that this process slept through proves no more silence than any other.
            left = left.saturating_sub((rt::now() - step_began).min(2 * step));
        }
    }

    /// On a slow link the answer queues behind data, so this waits for as long as the peer shows
    /// signs of life. It checks for them in steps, so that no read has to look at the clock.
    async fn is_answered(&self, pings: &mut Pings, liveness: &mut Liveness) -> bool {
        let mut answer = pin!(pings.ping());
        liveness.has_progressed();
        let mut left = self.timeout;
        while !left.is_zero() {
            let step = left.min(self.interval);
            if let Ok(answer) = timeout(step, &mut answer).await {
                return answer.is_ok();
            }
            // If it was this process that stood still, the answer is waiting to be read.
            yield_now().await;
            left = if liveness.has_progressed() { self.timeout } else { left - step };
        }
        false
    }
}

/// Counts a connection's calls, for a ping that waits for one.
// Relaxed, all: the count and the flag are one word, whose changes have one order.
#[derive(Default)]
pub(super) struct OpenCalls {
    count: AtomicUsize,
    begun: Notify,
}

/// Set in the count while a ping waits.
const AWAITED: usize = 1 << (usize::BITS - 1);

impl OpenCalls {
    #[inline]
    pub(super) fn begin(&self) {
        if self.count.fetch_add(1, Ordering::Relaxed) == AWAITED {
            self.begun.notify_one();
        }
    }

    #[inline]
    pub(super) fn end(&self) {
        self.count.fetch_sub(1, Ordering::Relaxed);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.count.load(Ordering::Relaxed) & !AWAITED == 0
    }

    /// Returns once a call is open, or has been since this was called.
    pub(super) async fn any(&self) {
        // Calls that came and went while the last wait was ending may have left a notification.
        _ = self.begun.notified().now_or_never();
        if self.count.fetch_or(AWAITED, Ordering::Relaxed) == 0 {
            self.begun.notified().await;
        }
        self.count.fetch_and(!AWAITED, Ordering::Relaxed);
    }
}
