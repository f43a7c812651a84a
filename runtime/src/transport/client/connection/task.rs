//! The task that runs a connection's socket.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use tokio::sync::Semaphore;

use super::{Retired, Shared};
use crate::BoxError;
use crate::transport::alarms::Alarms;
use crate::transport::inbox::Collector;
use crate::transport::outbox::Outbox;
use crate::transport::{Keepalive, http2};

pub(super) struct Task {
    /// First, so that however the task ends, new calls stay away before the socket fails the old.
    pub(super) serving: Serving,
    pub(super) socket: http2::client::Connection,
    pub(super) outbox: Outbox,
    pub(super) collector: Collector,
}

impl Task {
    pub(super) async fn run(mut self: Box<Self>) {
        let Self { serving, socket, outbox, collector } = &mut *self;
        let shared = Arc::clone(&serving.shared);
        let mut alarms = Alarms::new();
        alarms.set("the channel was stopped", shared.connector.cut.wait());
        if let Some(keepalive) = serving.keepalive
            && let Some(pings) = socket.pings()
        {
            let dead = keepalive.until_dead(pings, outbox.liveness(), || shared.calls.any());
            alarms.set("it did not answer a keepalive ping", dead);
        }

        let (mut swept_at, mut interval) = (0, 0);
        let serve = poll_fn(|cx| {
            if let Some(reason) = alarms.raised(cx) {
                return Poll::Ready(Err(BoxError::from(reason)));
            }
            let closed = socket.poll_closed(cx);
            serving.keep_up();
            collector.collect(cx, |window| socket.set_stream_window(window));
            let read = shared.peer_info.read();
            if read.wrapping_sub(swept_at) > interval {
                (swept_at, interval) = (read, shared.awaited.sweep());
            }
            closed.map_err(BoxError::from)
        });
        let error = outbox.during(serve).await.err();

        tracing::debug!(address = shared.remote.name, ?error, "a connection closed");
        // Before the socket drops, which fails the calls that are left with a mere "broken pipe".
        if let Some(error) = error {
            _ = shared.closed_because.set(error.to_string());
        }
    }
}

/// Passes on to the handle what the server announces, and retires it when dropped.
pub(super) struct Serving {
    shared: Arc<Shared>,
    /// `None` also once the server has objected to it.
    keepalive: Option<Keepalive>,
    granted: usize,
}

impl Serving {
    pub(super) fn new(shared: Arc<Shared>, keepalive: Option<Keepalive>) -> Self {
        let mut serving = Self { shared, keepalive, granted: 0 };
        serving.keep_up();
        serving
    }

    #[inline]
    fn keep_up(&mut self) {
        let Shared { peer_info, streams, connector, remote, .. } = &*self.shared;
        let limit = (peer_info.stream_limit().unwrap_or(0) as usize).min(Semaphore::MAX_PERMITS);
        if limit > self.granted {
            streams.add_permits(limit - self.granted);
            self.granted = limit;
        } else if limit < self.granted {
            self.granted -= streams.forget_permits(self.granted - limit);
        }
        if let Some(go_away) = peer_info.go_away() {
            // Before it retires, so that the connection which replaces it has the new interval.
            if let Some(refused) = self.keepalive.take_if(|_| go_away.is_for_pings()) {
                connector.ping_less(&remote.name, refused.interval);
            }
            self.shared.retire(Retired::GoAway);
        }
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.shared.retire(Retired::Lost);
    }
}
