//! The task that runs a connection's socket.

use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::task::Poll;

use super::{Shared, liveness_check};
use crate::BoxError;
use crate::rt::atomic::{AtomicBool, Ordering};
use crate::rt::sleep;
use crate::transport::events::Events;
use crate::transport::inbox::Collector;
use crate::transport::outbox::{Liveness, Outbox};
use crate::transport::trust::Trust;
use crate::transport::{Keepalive, http2};

pub(super) struct Task {
    /// This field drops first, so that new calls stay away before the socket fails the open ones.
    pub(super) peer_tracker: PeerTracker,
    pub(super) socket: http2::client::Connection,
    pub(super) outbox: Outbox,
    pub(super) collector: Collector,
    pub(super) trust: Option<Trust>,
}

impl Task {
    pub(super) async fn run(mut self: Box<Self>) {
        let Self { peer_tracker, socket, outbox, collector, trust } = &mut *self;
        let shared = Arc::clone(&peer_tracker.shared);
        // Relaxed: only this task touches the flag.
        let wants_probe = AtomicBool::new(false);
        let probe = || wants_probe.store(true, Ordering::Relaxed);
        let mut events = Events::new();
        events.emit_when("it went silent", drain_if_silent(&shared, outbox.liveness(), probe));
        events.emit_when("the channel was stopped", shared.connector.cut.wait());
        if let Some(trust) = trust {
            events.emit_when("its certificate expired", retire_at_expiry(trust));
        }
        if let Some(keepalive) = peer_tracker.keepalive
            && let Some(pings) = socket.pings()
        {
            let dead = keepalive.until_dead(pings, outbox.liveness(), || shared.calls.any());
            events.emit_when("it did not answer a keepalive ping", dead);
        }

        let (mut swept_at, mut interval) = (0, 0);
        let serve = poll_fn(|cx| {
            if let Some(reason) = events.next_ready(cx) {
                return Poll::Ready(Err(BoxError::from(reason)));
            }
            if wants_probe.load(Ordering::Relaxed) {
                wants_probe.store(false, Ordering::Relaxed);
                // This fails only while earlier SETTINGS are unacknowledged, and those serve as well.
                socket.set_stream_window(collector.window());
            }
            let closed = socket.poll_closed(cx);
            peer_tracker.update();
            collector.collect(cx, |window| socket.set_stream_window(window));
            let read = shared.peer_info.read();
            if read.wrapping_sub(swept_at) > interval {
                (swept_at, interval) = (read, shared.awaited.sweep());
            }
            closed.map_err(BoxError::from)
        });
        let error = outbox.during(serve).await.err();

        tracing::debug!(address = &*shared.remote.name, ?error, "a connection closed");
        // This is set before the socket drops, which fails the remaining calls with a mere "broken
        // pipe".
        if let Some(error) = error {
            _ = shared.closed_because.set(error.to_string());
        }
    }
}

/// Retires a connection that goes silent, and returns once its calls have ended. They are not
/// failed, since the server or the network may only have paused.
async fn drain_if_silent(shared: &Shared, liveness: Liveness, probe: impl Fn()) {
    shared.liveness_check.until_silent(&shared.peer_info, liveness, probe).await;
    tracing::warn!(
        address = &*shared.remote.name,
        "a connection is silent, so it takes no new calls"
    );
    shared.retire();
    // h2 would close the connection with its last call, but not through a socket that is full.
    while !shared.calls.is_empty() {
        sleep(liveness_check::PERIOD).await;
    }
}

/// Never returns, since h2 closes a retired connection with its last call.
async fn retire_at_expiry(trust: &Trust) {
    trust.until_lapsed().await;
    pending().await
}

/// Applies the server's stream limit and GOAWAY to the connection, and retires it when dropped.
pub(super) struct PeerTracker {
    shared: Arc<Shared>,
    /// This also becomes `None` once the server has objected to the pings.
    keepalive: Option<Keepalive>,
}

impl PeerTracker {
    pub(super) fn new(shared: Arc<Shared>, keepalive: Option<Keepalive>) -> Self {
        let mut tracker = Self { shared, keepalive };
        tracker.update();
        tracker
    }

    #[inline]
    fn update(&mut self) {
        let Shared { peer_info, streams, connector, remote, .. } = &*self.shared;
        streams.set_limit(peer_info.stream_limit().unwrap_or(0));
        if let Some(go_away) = peer_info.go_away() {
            // This comes before the connection retires, so that its replacement has the new
            // interval.
            if let Some(refused) = self.keepalive.take_if(|_| go_away.is_for_pings()) {
                connector.ping_less(&remote.name, refused.interval);
            }
            self.shared.retire();
        }
    }
}

impl Drop for PeerTracker {
    fn drop(&mut self) {
        self.shared.retire();
    }
}
