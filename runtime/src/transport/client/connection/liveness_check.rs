//! Finds a connection that has gone silent, without keepalive pings.
//!
//! When a request is followed by silence, the connection repeats its SETTINGS. The server's HTTP/2
//! layer must acknowledge those (RFC 9113, section 6.5.3) however slow its handlers are, and gRPC's
//! servers limit only pings. A middlebox that merely acknowledges TCP cannot answer.

use std::time::Duration;

use crate::rt::atomic::{AtomicUsize, Ordering};
use crate::rt::{Notify, sleep, yield_now};
use crate::transport::frame_observer::PeerInfo;
use crate::transport::outbox::Liveness;

/// The server is probed after one period of silence.
pub(super) const PERIOD: Duration = Duration::from_secs(5);

/// After this many periods of silence in a row, the connection counts as silent.
const SILENT_PERIODS: u32 = 4;

pub(super) struct LivenessCheck {
    /// [`PeerInfo::read`] at the latest request. Relaxed: `requested` orders it.
    read_at_request: AtomicUsize,
    requested: Notify,
}

impl LivenessCheck {
    pub(super) fn new() -> Self {
        Self { read_at_request: AtomicUsize::new(usize::MAX), requested: Notify::new() }
    }

    /// A call needs an answer from the server. A connection with no new call is never probed.
    #[inline]
    pub(super) fn note_request(&self, peer_info: &PeerInfo) {
        self.read_at_request.store(peer_info.read(), Ordering::Relaxed);
        self.requested.notify_one();
    }

    /// Returns once a request, and then a `probe`, have both met silence.
    pub(super) async fn until_silent(
        &self,
        peer_info: &PeerInfo,
        mut liveness: Liveness,
        probe: impl Fn(),
    ) {
        'watch: loop {
            while self.read_at_request.load(Ordering::Relaxed) != peer_info.read() {
                self.requested.notified().await;
            }
            liveness.has_progressed();
            for period in 0..SILENT_PERIODS {
                if period == 1 {
                    probe();
                }
                sleep(PERIOD).await;
                // If it was this process that stood still, the answer is waiting to be read.
                yield_now().await;
                if liveness.has_progressed() {
                    continue 'watch;
                }
            }
            return;
        }
    }
}
